//! Plugins as congestion controllers and path schedulers.

use std::sync::Arc;
use std::time::Duration;

use eddy_core::congestion::Algorithm;
use eddy_core::multipath::Policy;
use eddy_core::{Side, Version};
use eddy_plugin_bridge::Plugin;
use eddy_sim::Link;

use crate::world::{Sent, World, bundled, link, ms, plugin};

const TRAPS: &str = "unreachable";
const SPINS: &str = "(loop $again (br $again)) (i64.const 0)";
const FAILS: &str = "(i64.const -7)";
const GIVES_BOOL: &str = "(call $save_output <00 01>)";

/// The time of a download, and the server's last state.
fn download(link: Link, size: u64, cc: Algorithm, server: &[Plugin]) -> (Duration, &'static str) {
    let mut world = World::new(Version::Reverso, link, 1);
    Arc::make_mut(&mut world.server.transport).congestion = Arc::new(cc);
    world.load(&[], server);
    world.download(size);
    (world.sim.elapsed(), world.sim.connection(world.accepted()).paths()[0].congestion_state)
}

#[test]
fn the_bundled_controller_is_as_fast_as_its_native_twin() {
    let mut lossy = link(ms(40));
    lossy.loss = 0.005;
    for (link, size) in [(Link::new(1_000_000_000, ms(5)), 100_000_000), (lossy, 10_000_000)] {
        let (native, _) = download(link.clone(), size, Algorithm::NewReno, &[]);
        let (plugged, state) = download(link, size, Algorithm::Eddy, &[bundled("newreno")]);
        let ratio = native.div_duration_f64(plugged);
        assert!((0.9..1.1).contains(&ratio), "{plugged:?} against {native:?}");
        assert_eq!(state, "congestion_avoidance");
    }
}

#[test]
fn any_routine_of_a_controller_makes_a_plugin_one() {
    let fixed = plugin(&[("congestion_on_sent", "(call $save_output <04 a0 c2 1e>)")]);
    let (time, _) = download(link(ms(4)), 1_000_000, Algorithm::Eddy, &[fixed]);
    assert!(time > ms(2000), "{time:?}");
}

#[test]
fn a_controller_sets_the_window_and_the_pacing_rate() {
    // A window of 1 MiB, and a U64 of 500,000 bytes a second.
    let body = "(drop (call $set_recovery <0f> <07 80 80 40>)) (call $save_output <04 a0 c2 1e>)";
    let fixed = plugin(&[("congestion_on_ack", body)]);
    let (time, _) = download(link(ms(40)), 2_000_000, Algorithm::Eddy, &[fixed]);
    assert!((ms(4000)..ms(4500)).contains(&time), "{time:?}");
}

#[test]
fn the_configured_controller_takes_over_from_one_that_fails() {
    let run = |server: &[_]| download(link(ms(40)), 3_000_000, Algorithm::Bbr, server);
    let (plain, mut denied) = (run(&[]), bundled("newreno"));
    for body in [TRAPS, SPINS, FAILS, GIVES_BOOL] {
        assert_eq!(run(&[plugin(&[("congestion_on_ack", body)])]), plain, "{body}");
    }
    for init in [TRAPS, "(i64.const 0)"] {
        assert_eq!(
            run(&[plugin(&[("init", init), ("congestion_on_ack", FAILS)])]),
            plain,
            "{init}"
        );
    }
    denied.permissions.write = false;
    let (time, state) = run(&[denied]);
    assert!(time.abs_diff(plain.0) < ms(100) && state == plain.1, "{time:?} in {state}");
}

/// The server's datagrams in a download over two paths.
fn over_two_paths(policy: Policy, server: &[Plugin]) -> Vec<Sent> {
    let mut world = World::with(Version::Reverso, &[], server);
    Arc::make_mut(&mut world.server.transport).multipath.scheduler = Arc::new(policy);
    // A sender that fills both paths would leave a scheduler no choice.
    Arc::make_mut(&mut world.client.transport).stream_window = eddy_core::Window::fixed(60_000);
    let client = world.connect(3_000_000);
    world.add_path(client, link(ms(60)));
    world.finish(client);
    world.sent(Side::Server)
}

#[test]
fn the_bundled_scheduler_chooses_as_its_native_twin_does() {
    let native = over_two_paths(Policy::RoundRobin, &[]);
    assert!(over_two_paths(Policy::FirstAvailable, &[bundled("round-robin")]) == native);
    assert!(over_two_paths(Policy::FirstAvailable, &[]) != native);
}

#[test]
fn the_configured_scheduler_takes_over_from_one_that_fails() {
    let plain = over_two_paths(Policy::LowestRtt, &[]);
    for body in [TRAPS, SPINS, FAILS, GIVES_BOOL, "(call $save_output <07 09>)"] {
        assert!(
            over_two_paths(Policy::LowestRtt, &[plugin(&[("choose_path", body)])]) == plain,
            "{body}"
        );
    }
}

#[test]
fn a_scheduler_that_always_waits_does_not_stall_its_connection() {
    let sent = over_two_paths(Policy::LowestRtt, &[plugin(&[("choose_path", "(i64.const 0)")])]);
    assert!(sent.iter().map(|it| it.size).sum::<usize>() > 3_000_000);
}

/// As the BDP plugin of Core QUIC's authors does.
#[test]
fn the_window_and_the_threshold_can_be_set_under_every_controller() {
    let body =
        "(i64.or (call $set_recovery <0f> <07 80 80 40>) (call $set_recovery <11> <07 80 80 40>))";
    for &cc in Algorithm::ALL {
        let mut world = World::with(Version::V1, &[], &[plugin(&[("plugin_control_1", body)])]);
        Arc::make_mut(&mut world.server.transport).congestion = Arc::new(cc);
        world.download(100_000);
        assert_eq!(world.control(world.accepted(), 1, &[]), Ok(vec![]), "{cc}");
        assert!(world.sim.connection(world.accepted()).paths()[0].window >= 1 << 20, "{cc}");
    }
}
