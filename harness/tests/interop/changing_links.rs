//! `eddy get` while the kernel's interfaces, addresses and routes change under it.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use harness::links::{Download, Links};

const SIZE: usize = 30_000_000;
/// So much is read before a change.
const START: usize = 1_000_000;
/// With it, the second link too reaches the server's first address.
const SECOND_ROUTE: &str = "route add default via 10.0.1.2";

fn expect_line(download: &mut Download<'_>, source: &str, end: &str) -> Result<()> {
    download.client.line(|line| line.contains(source) && line.ends_with(end)).map(drop)
}

/// Takes the first link away, and checks that the second carries much of the file.
fn finish_on_the_second_link(links: &Links, download: Download<'_>) -> Result<()> {
    links.client_ip("link set dev link0 down")?;
    let paths = download.finish()?.stats.paths;
    let received: u64 = paths[1..].iter().map(|path| path.bytes_received).sum();
    assert!(received > SIZE as u64 / 4, "{received}");
    Ok(())
}

#[test]
fn an_interface_that_appears_takes_over() -> Result<()> {
    let links = Links::new(SIZE)?;
    links.client_ip("link set dev link1 down")?;
    let mut download = links.start(&["--multipath"])?;
    download.read(START)?;
    links.client_ip("link set dev link1 up")?;
    links.client_ip(SECOND_ROUTE)?;
    expect_line(&mut download, "10.0.1.1", "is now in use")?;
    finish_on_the_second_link(&links, download)
}

#[test]
fn a_link_that_returns_is_reported_and_takes_over() -> Result<()> {
    let links = Links::new(SIZE)?;
    let mut download = links.start(&["--path", "10.0.1.1=10.0.1.2"])?;
    // The client must have seen the second path work, or it reports one that never opened.
    download.read(10 * START)?;
    links.client_ip("link set dev link1 down")?;
    expect_line(&mut download, "10.0.1.1", "has stopped answering")?;
    links.client_ip("link set dev link1 up")?;
    expect_line(&mut download, "10.0.1.1", "is back")?;
    finish_on_the_second_link(&links, download)
}

#[test]
fn the_loss_of_the_only_link_is_reported() -> Result<()> {
    let links = Links::new(SIZE)?;
    links.client_ip("link set dev link1 down")?;
    let mut download = links.start(&["--multipath"])?;
    download.read(START)?;
    links.server_ip("route add blackhole 10.0.0.1")?;
    expect_line(&mut download, "10.0.0.1", "has stopped answering")?;
    links.server_ip("route del blackhole 10.0.0.1")?;
    expect_line(&mut download, "10.0.0.1", "is back")?;
    download.finish().map(drop)
}

#[test]
fn a_single_path_follows_the_routing_table() -> Result<()> {
    let links = Links::new(SIZE)?;
    links.client_ip(SECOND_ROUTE)?;
    let mut download = links.start(&["--http3-only"])?;
    download.read(START)?;
    links.client_ip("address flush dev link0")?;
    download.finish().map(drop)
}

#[test]
fn a_missing_route_is_named() -> Result<()> {
    let links = Links::new(1)?;
    links.client_ip("link set dev link0 down")?;
    expect_line(&mut links.start(&["--http3-only"])?, "no route", "network connection")
}

/// The outage is a few seconds short of the idle timeout, and the client's sends do not fail.
fn survives_an_outage(flags: &[&str]) -> Result<()> {
    let links = Links::new(SIZE)?;
    let mut download = links.start(flags)?;
    download.read(START)?;
    links.server_ip("route add blackhole 10.0.0.1")?;
    let fetched = std::thread::scope(|scope| {
        scope.spawn(|| {
            sleep(Duration::from_secs(24));
            links.server_ip("route del blackhole 10.0.0.1")
        });
        download.finish()
    })?;
    assert!(fetched.longest_pause > Duration::from_secs(20), "the outage came too late");
    assert_eq!(fetched.stats.http_version, "3");
    Ok(())
}

#[test]
fn a_download_survives_a_long_outage() -> Result<()> {
    survives_an_outage(&["--http3-only"])
}

#[test]
fn a_long_outage_is_not_taken_for_blocked_quic() -> Result<()> {
    survives_an_outage(&[])
}
