//! The experiments of the Core QUIC paper's §VI. With `EDDY_PLOTS=DIR` they draw their figures.

use std::time::Duration;

use eddy_core::{Side, Version};
use eddy_sim::plot::{Panel, Point, over_time};
use eddy_sim::transfer::Download;

use crate::world::{MTU, Sent, VERSIONS, World, bundled, link, ms};

fn draw(name: &str, title: &str, labels: &[&str], panels: Vec<Panel>) {
    let Ok(folder) = std::env::var("EDDY_PLOTS") else { return };
    let labels: Vec<_> = labels.iter().map(ToString::to_string).collect();
    std::fs::write(format!("{folder}/{name}.svg"), over_time(title, &labels, panels)).unwrap();
}

fn sizes(sent: &[Sent]) -> Vec<Point> {
    sent.iter().map(|it| (it.at.as_secs_f64(), it.size as f64)).collect()
}

/// The share of the datagrams that has left by each time.
fn progress(sent: &[Sent]) -> Vec<Point> {
    let share = |(count, it): (u32, &Sent)| {
        (it.at.as_secs_f64(), 100.0 * f64::from(count) / sent.len() as f64)
    };
    (1..).zip(sent).map(share).collect()
}

/// Figures 3 and 4: 500 KB over 50 Mbit/s and 40 ms.
#[test]
fn padded_packets_all_have_the_paths_size() {
    let run = |version, plugins: &[_], seed| {
        let mut world = World::new(version, link(ms(40)), seed);
        world.load(plugins, plugins);
        world.download(500_000);
        [Side::Client, Side::Server].map(|side| world.sent(side))
    };
    for (version, seed) in VERSIONS.into_iter().flat_map(|it| (0..5).map(move |seed| (it, seed))) {
        for sent in run(version, &[bundled("privacy-padding")], seed) {
            // Until the handshake is confirmed, a path is known to take only 1200 bytes.
            let (handshake, rest) =
                sent.split_at(sent.iter().position(|it| it.size == MTU).unwrap());
            assert!(
                handshake.len() < 15 && handshake.iter().all(|it| it.size == 1200),
                "{handshake:?}"
            );
            assert!(rest.len() > 50 && rest.iter().all(|it| it.size == MTU), "{rest:?}");
            let mut gaps: Vec<_> = rest.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
            gaps.sort();
            assert!(gaps[0] >= ms(1) && gaps[gaps.len() / 2] - gaps[0] > ms(2), "{gaps:?}");
        }
    }
    let runs = [&[][..], &[bundled("privacy-padding")]].map(|it| run(Version::Reverso, it, 0));
    assert!(runs[0][0].iter().filter(|it| it.size < 100).count() > 10);
    let ends = runs.each_ref().map(|run| run[1].last().unwrap().at);
    println!("padding: the last datagram leaves at {ends:.2?}, without and with it");
    let lines =
        |end: usize, line: fn(&[Sent]) -> _| runs.iter().map(|run| line(&run[end])).collect();
    let panels = vec![
        Panel::dots("The server's datagrams (bytes)", lines(1, sizes)),
        Panel::dots("The client's datagrams (bytes)", lines(0, sizes)),
        Panel::lines("The client's datagrams sent so far (%)", lines(0, progress)),
    ];
    draw("padding", "500 KB over 50 Mbit/s and 40 ms", &["no plugin", "privacy-padding"], panels);
}

/// Figure 5: 20 MB over 50 Mbit/s and 500 ms.
#[test]
fn the_bdp_frame_shortens_a_second_download() {
    for version in VERSIONS {
        let mut world = World::new(version, link(ms(500)), 1);
        world.load(&[bundled("bdp-frame")], &[bundled("bdp-frame")]);
        // Both downloads begin with a full handshake.
        let tls = std::sync::Arc::make_mut(&mut world.client.tls);
        (tls.enable_early_data, tls.resumption) = (false, rustls::client::Resumption::disabled());
        let (mut saved, mut times, mut curves) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..2 {
            let (start, client) = (world.sim.elapsed(), world.connect(20_000_000));
            if !saved.is_empty() {
                world.control(client, 0xbd00, &saved).unwrap();
            }
            let mut curve = Vec::new();
            let is_done =
                |sim: &eddy_sim::Simulation| sim.application::<Download>(client).is_done();
            while !world.sim.run_at_most(ms(50), is_done).unwrap() {
                let received = world.sim.application::<Download>(client).received();
                curve.push(((world.sim.elapsed() - start).as_secs_f64(), received as f64 / 1e6));
                assert_eq!(world.error(client), None);
            }
            times.push(world.sim.elapsed() - start);
            curves.push(curve);
            saved = world.control(client, 0xbd01, &[]).unwrap();
            println!(
                "BDP, {version}: {:.2?}, and the server said {saved:?}",
                times.last().unwrap()
            );
            world.sim.run_for(ms(2000)).unwrap();
        }
        assert!(times[1] + ms(2000) < times[0], "{times:?}");
        let labels = ["first connection", "with the BDP frame"];
        let panels = vec![Panel::lines("Received (MB)", curves)];
        draw("bdp", "20 MB over 50 Mbit/s and 500 ms", &labels, panels);
    }
}

/// Figure 6: only the client pads, over 50 Mbit/s and 100 ms.
#[test]
fn dummy_frames_toggle_the_padding() {
    for version in VERSIONS {
        let mut world = World::new(version, link(ms(100)), 1);
        let (padding, dummy) = (bundled("privacy-padding"), bundled("dummy-frame"));
        world.load(&[padding, dummy.clone()], &[dummy]);
        world.download(20_000_000);
        let sent = world.sent(Side::Client);
        let phases: Vec<_> = sent.chunk_by(|a, b| (a.size >= 1200) == (b.size >= 1200)).collect();
        let lengths: Vec<Duration> =
            phases.windows(2).map(|it| it[1][0].at - it[0][0].at).collect();
        println!("DUMMY, {version}: phases of {lengths:.0?}");
        // Four round trips each, which grow to twice their length as the queue fills.
        assert!(lengths.len() >= 5 && phases[0][0].size == 1200, "{lengths:?}");
        assert!(lengths.iter().all(|it| (ms(380)..ms(1200)).contains(it)), "{lengths:?}");
        let panels = vec![Panel::dots("The client's datagrams (bytes)", vec![sizes(&sent)])];
        draw("dummy", "DUMMY frames toggle the padding, over 50 Mbit/s and 100 ms", &[], panels);
    }
}
