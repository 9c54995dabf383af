//! The bundled plugins, alone and together.

use std::fs;

use eddy_core::{Side, Version, ZeroRtt};
use eddy_plugin_bridge::abi::Value;
use eddy_plugin_bridge::{BUNDLED, ControlError};

use crate::world::{CLIENT, MTU, SECOND_CLIENT, VERSIONS, World, bundled, link, ms};

#[test]
fn the_logger_writes_a_line_for_each_acknowledgement() {
    let (folder, mut logger) = (tempfile::tempdir().unwrap(), bundled("ack-logger"));
    logger.permissions.folder = Some(folder.path().into());
    let mut world = World::with(Version::Reverso, &[bundled("ack-logger")], &[logger]);
    world.download(300_000);
    let files: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    let [file] = &files[..] else { panic!("{files:?}") };
    let log = fs::read_to_string(file).unwrap();
    assert!(file.to_str().unwrap().contains("acks-server-"));
    assert!(log.lines().next().unwrap().contains("path=0 space=initial largest="), "{log}");
    assert!(log.matches("space=application").count() > 10, "{log}");
    assert!(world.printed(Side::Client)[0].contains("space=initial"));
}

#[test]
fn an_idle_path_is_probed_although_the_peer_has_no_plugin() {
    for version in VERSIONS {
        let mut world = World::with(version, &[bundled("probe-path")], &[]);
        let client = world.download(1000);
        world.sim.run_for(ms(1000)).unwrap();
        assert_eq!(world.control(client, 1, &[]), Ok(vec![]));
        assert_eq!(world.control(client, 2, &[]), Ok(vec![]));
        world.sim.run_for(ms(100)).unwrap();
        let [Value::Duration(rtt)] = world.control(client, 2, &[]).unwrap()[..] else { panic!() };
        assert!((ms(40)..ms(41)).contains(&rtt), "{rtt:?}");
        assert_eq!(world.control(client, 3, &[]), Err(ControlError::Undefined));
    }
}

#[test]
fn a_negotiated_plugin_on_one_end_stays_off_and_changes_nothing() {
    let negotiated = [bundled("bdp-frame"), bundled("dummy-frame")];
    for version in VERSIONS {
        let run = |client: &[_], server: &[_]| {
            let mut world = World::with(version, client, server);
            for node in [world.download(500_000), world.accepted()] {
                assert_eq!(world.control(node, 0xbd01, &[]), Err(ControlError::Undefined));
            }
            (world.sim.elapsed(), world.sent(Side::Server).len())
        };
        let plain = run(&[], &[]);
        for (time, datagrams) in [run(&negotiated, &[]), run(&[], &negotiated)] {
            // The handshake grows by the two parameters.
            assert!(time.abs_diff(plain.0) < ms(1) && datagrams.abs_diff(plain.1) <= 1, "{time:?}");
        }
    }
}

#[test]
fn early_data_is_refused_once_the_server_has_dropped_a_negotiated_plugin() {
    let dummy = [bundled("dummy-frame")];
    let mut world = World::with(Version::Reverso, &dummy, &dummy);
    let outcome = |world: &mut World| {
        let client = world.download(100_000);
        world.sim.connection(client).zero_rtt()
    };
    assert_eq!([(); 2].map(|()| outcome(&mut world)), [ZeroRtt::Unused, ZeroRtt::Accepted]);
    world.load(&dummy, &[]);
    assert_eq!(outcome(&mut world), ZeroRtt::Rejected);
}

#[test]
fn a_server_takes_a_clients_word_with_care() {
    let cases =
        [(3_000_000, 40_000, 1_500_000), (u32::MAX, 40_000, 4 << 20), (3_000_000, 500_000, 0)];
    for (bytes, micros, expected) in cases {
        let mut world = World::with(Version::V1, &[bundled("bdp-frame")], &[bundled("bdp-frame")]);
        let client = world.connect(1);
        let mut claim = |bytes: u32| {
            world.control(client, 0xbd00, &[Value::U64(bytes.into()), Value::U64(micros)]).unwrap();
            world.sim.run_for(ms(100)).unwrap();
            world.sim.connection(world.accepted()).paths()[0].window
        };
        let window = claim(bytes);
        assert!((expected..expected + 20_000).contains(&window), "{window}");
        assert_eq!(claim(8_000_000), window, "only the first claim counts");
    }
}

#[test]
fn all_work_together_under_loss() {
    let all = BUNDLED.iter().map(|(name, _)| bundled(name)).collect::<Vec<_>>();
    for (version, seed) in VERSIONS.into_iter().flat_map(|it| (0..8).map(move |seed| (it, seed))) {
        let mut lossy = link(ms(30));
        lossy.loss = 0.08;
        let mut world = World::new(version, lossy, seed);
        let reversed: Vec<_> = all.iter().rev().cloned().collect();
        world.load(&all, &reversed);
        let client = world.connect(300_000);
        world.control(client, 1, &[]).unwrap();
        world.finish(client);
        assert_eq!(world.control(client, 0xbd01, &[]).unwrap().len(), 2, "seed {seed}");
    }
}

#[test]
fn plugins_work_on_every_path_of_a_multipath_connection() {
    for version in VERSIONS {
        let both = ["ack-logger", "dummy-frame", "bdp-frame"].map(bundled);
        let client = [&both[..], &[bundled("privacy-padding"), bundled("probe-path")]].concat();
        let mut world = World::with(version, &client, &both);
        let client = world.connect(20_000_000);
        world.add_path(client, link(ms(60)));
        world.control(client, 1, &[]).unwrap();
        world.finish(client);
        let (sent, log) = (world.sent(Side::Client), world.printed(Side::Server));
        for (path, address) in [CLIENT, SECOND_CLIENT].into_iter().enumerate() {
            let count = |sizes: std::ops::Range<usize>| {
                sent.iter().filter(|it| it.from == address && sizes.contains(&it.size)).count()
            };
            assert!(count(MTU..MTU + 1) > 25 && count(0..200) > 10, "padding is on and off");
            assert!(log.iter().filter(|line| line.contains(&format!("path={path}"))).count() > 20);
        }
        assert_eq!(world.control(client, 2, &[]).unwrap().len(), 1);
    }
}

#[test]
fn a_simulation_with_plugins_is_repeatable() {
    let run = || {
        let mut world = World::with(Version::Reverso, &[], &[bundled("privacy-padding")]);
        world.download(100_000);
        world.sent(Side::Server)
    };
    assert_eq!(run(), run());
}
