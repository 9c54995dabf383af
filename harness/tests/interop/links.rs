//! Links between network namespaces: `eddy get` over two, which the benchmark also times, and the
//! emulated link itself.

use std::time::{Duration, Instant};

use anyhow::Result;
use harness::emulated::{Counts, Host, Network, Shape};
use harness::links::{Links, Use};
use harness::setup::udp_socket_on;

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

/// Sends 200 numbered packets of 1000 bytes at once. Returns the numbers that arrive, how long that
/// takes, and the link's counts.
fn burst(shape: Shape, seed: u64) -> Result<(Vec<u8>, Duration, Counts)> {
    let network = Network::new(shape, seed, &["cubic"])?;
    let sender = network.client.enter(|| udp_socket_on(Host::Client.address(0).into()))?;
    let receiver = network.server.enter(|| udp_socket_on(Host::Server.address(0).into()))?;
    let (start, to) = (Instant::now(), receiver.local_addr()?);
    for number in 0..200 {
        sender.send_to(&[number; 972], to)?;
    }
    let (mut numbers, mut time, mut buffer) = (Vec::new(), Duration::ZERO, [0]);
    receiver.set_read_timeout(Some(Duration::from_secs(1)))?;
    while receiver.recv(&mut buffer).is_ok() {
        numbers.extend(buffer);
        time = start.elapsed();
    }
    Ok((numbers, time, network.finish()?[0]))
}

#[test]
fn the_emulated_link_has_its_rate_delay_queue_and_seeded_loss() -> Result<()> {
    let shape = Shape { rate: 8e6, delay: Duration::from_millis(50), queue: 1e6, loss: 0.0 };
    let (numbers, time, _) = burst(shape, 0)?;
    assert!(numbers.into_iter().eq(0..200) && time >= Duration::from_millis(250), "{time:?}");

    let (numbers, _, counts) = burst(Shape { rate: 80e3, queue: 3500.0, ..shape }, 0)?;
    assert!((3..20).contains(&numbers.len()), "{numbers:?}");
    assert_eq!((counts.overflowed, counts.lost), (200 - numbers.len() as u64, 0));

    let lossy = |seed| burst(Shape { loss: 0.25, ..shape }, seed).map(|(numbers, ..)| numbers);
    let numbers = lossy(1)?;
    assert!((130..170).contains(&numbers.len()) && lossy(1)? == numbers && lossy(2)? != numbers);
    Ok(())
}
