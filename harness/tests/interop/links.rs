//! `eddy get` over two links between network namespaces. The benchmark times the same transfers.

use anyhow::Result;
use harness::links::{Links, Use};

const SIZE: usize = 12_000_000;

fn both_carry_data(how: Use) -> Result<()> {
    let stats = Links::new(SIZE)?.fetch(how)?.stats;
    let received: Vec<_> = stats.paths.iter().map(|path| path.bytes_received as usize).collect();
    assert!(received.len() == 2 && received.iter().all(|&it| it > SIZE / 20), "{received:?}");
    Ok(())
}

#[test]
fn two_links_share_a_download() -> Result<()> {
    both_carry_data(Use::Both)
}

#[test]
fn a_download_survives_the_first_link() -> Result<()> {
    both_carry_data(Use::Losing(0))
}

#[test]
fn a_download_survives_the_second_link() -> Result<()> {
    both_carry_data(Use::Losing(1))
}
