//! HTTP/3 for several clients of one shard at once, over random links and with random settings.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use eddy_sim::h3::Config;
use eddy_sim::http3::{Answer, Get, Http3};
use eddy_sim::{Access, Simulation};

use super::dice::Dice;
use super::world;

fn settings(dice: &mut Dice) -> Config {
    let mut config = Config::default();
    config.qpack_table_capacity = dice.pick(&[0, 100, 4096]);
    config.qpack_blocked_streams = dice.pick(&[0, 100]);
    config
}

fn transport(dice: &mut Dice) -> eddy_sim::quic::TransportConfig {
    let mut config = world::transport(dice);
    // RFC 9114 §6.2
    config.max_uni_streams = config.max_uni_streams.max(3);
    config
}

fn run(seed: u64) {
    let (mut sim, mut dice) = (Simulation::new(seed), Dice(fastrand::Rng::with_seed(!seed)));
    let address = |host: u8| SocketAddr::from(([192, 0, 2, host], 443));
    let (host, mut server) = (sim.add_host(address(1), Access::default()), sim.tls().server());
    server.transport = Arc::new(transport(&mut dice));
    let config = settings(&mut dice);
    sim.listen(host, server.clone(), move || Http3::new(Answer::default(), config.clone()));
    let mut clients = Vec::new();
    for host in 2..3 + dice.scale(0, 4) as u8 {
        let access = sim.network().add_duplex(world::link(&mut dice));
        sim.add_host(address(host), access);
        let mut client = sim.tls().client();
        client.transport = Arc::new(transport(&mut dice));
        let max_size = world::max_stream_size(&mut dice, [&client.transport, &server.transport]);
        let sizes: Vec<_> = (0..dice.scale(1, 20)).map(|_| dice.scale(0, max_size)).collect();
        let get = Http3::new(Get::new(sizes), settings(&mut dice));
        clients.push(sim.connect(address(host), address(1), client, get));
    }
    let is_done = |sim: &Simulation| {
        clients.iter().all(|&it| sim.application::<Http3<Get>>(it).handler.is_done())
    };
    sim.run_until(Duration::from_secs(6 * 3600), is_done).unwrap();
}

#[test]
fn every_response_arrives_whole() {
    super::seeds().step_by(2).for_each(run);
}
