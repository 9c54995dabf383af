//! Plugins on Eddy's own frames, and their frames in Eddy's packets.

use eddy_core::{Dir, Side, Version};
use eddy_plugin_bridge::{ControlError, Plugin, call};
use eddy_sim::transfer::Download;

use crate::world::{VERSIONS, World, link, ms, plugin};

fn says(text: &str) -> String {
    format!("(call $print <'{text}>) (i64.const 0)")
}

/// Prints the name of each of these exports when it runs.
fn reporter(names: &[&str]) -> Plugin {
    let bodies: Vec<_> = names.iter().map(|name| says(name)).collect();
    plugin(&names.iter().copied().zip(bodies.iter().map(String::as_str)).collect::<Vec<_>>())
}

#[test]
fn every_routine_of_a_built_in_frame_can_be_hooked() {
    let sending = [
        "pre_should_send_frame_8",
        "pre_prepare_frame_8",
        "post_wire_len_8",
        "post_write_frame_8",
        "pre_on_frame_reserved_8",
        "post_notify_frame_8",
    ];
    let receiving = ["pre_parse_frame_8", "pre_process_frame_8", "post_process_frame_8"];
    for version in VERSIONS {
        let mut world = World::with(version, &[reporter(&receiving)], &[reporter(&sending)]);
        world.download(50_000);
        world.sim.run_for(ms(200)).unwrap();
        let (received, sent) = (world.printed(Side::Client), world.printed(Side::Server));
        let frames = received.len() / 3;
        assert!((38..45).contains(&frames), "{frames}");
        assert_eq!(received, receiving.repeat(frames));
        assert_eq!(sent[..5], sending[..5]);
        assert!(sending.iter().all(|name| sent.iter().filter(|it| it == name).count() == frames));
    }
}

#[test]
fn hooks_on_every_frame_type_do_no_harm() {
    let anchors =
        ["pre_write_frame", "pre_notify_frame", "pre_process_frame", "post_process_frame"];
    let names: Vec<_> =
        (0..0x20).chain([0xaf]).flat_map(|ty| anchors.map(|it| format!("{it}_{ty:x}"))).collect();
    let all = [reporter(&names.iter().map(String::as_str).collect::<Vec<_>>())];
    let mut world = World::with(Version::Reverso, &all, &all);
    let client = world.download(2_000_000);
    world.sim.act(client, |cx| cx.connection.close(cx.now(), 7u32.into(), b"bye"));
    world.sim.run_for(ms(100)).unwrap();
    let seen = [Side::Client, Side::Server].map(|side| world.printed(side)).concat();
    for ty in [0, 2, 6, 7, 8, 0x11, 0x1d, 0x1e] {
        assert!(seen.contains(&format!("post_process_frame_{ty:x}")), "{ty:x}");
    }
}

#[test]
fn a_definition_takes_a_built_in_frame_away_from_eddy() {
    // MAX_STREAM_DATA is ignored, or read as a PING.
    let parse = "(call $save_output <0c 01 01>)";
    for export in [("process_frame_11", "(i64.const 0)"), ("parse_frame_11", parse)] {
        let mut world = World::with(Version::Reverso, &[], &[plugin(&[export])]);
        let client = world.begin(5_000_000);
        world.sim.run_for(ms(5000)).unwrap();
        assert_eq!(world.sim.application::<Download>(client).received(), 1 << 20);
    }
}

#[test]
fn a_plugin_can_hold_back_acknowledgements() {
    let only_in_handshake = "(drop (call $get_input (i32.const 1) OUT))
        (if (result i64) (i32.eq (i32.load8_u (i32.const 3)) (i32.const 2))
            (then (call $save_output <00 00>)) (else (call $save_output <00 01>)))";
    let mut world =
        World::with(Version::V1, &[plugin(&[("should_send_frame_2", only_in_handshake)])], &[]);
    let client = world.begin(1_000_000);
    world.sim.run_for(ms(1000)).unwrap();
    let received = world.sim.application::<Download>(client).received();
    assert!((10_000..40_000).contains(&received), "{received}");
}

#[test]
fn the_round_trip_can_be_hooked_or_estimated_by_a_plugin() {
    let mut world =
        World::with(Version::V1, &[], &[reporter(&["pre_update_rtt", "post_update_rtt"])]);
    world.download(100_000);
    let printed = world.printed(Side::Server);
    assert!(
        printed.len() > 20
            && printed.chunks(2).all(|it| it == ["pre_update_rtt", "post_update_rtt"])
    );
    assert!((ms(40)..ms(50)).contains(&world.sim.connection(world.accepted()).rtt()));

    world.load(&[], &[plugin(&[("update_rtt", "(call $set_recovery <01> <09 01 00>)")])]);
    world.download(100_000);
    assert_eq!(world.sim.connection(world.accepted()).rtt(), ms(1000));
}

/// Sends frames of type 0x20 + `position`, whose body is the type's digit, while its count lasts.
/// Control 1 sets that. It prints the bodies that arrive, and where Eddy's frames fall among them.
fn positioned(many: bool) -> Plugin {
    let count = |position| format!("(i32.const {})", 3000 + position);
    let mut exports = Vec::new();
    let (mut init, mut control) = (String::from("(call $enable)"), String::new());
    for position in 0..4 {
        let (ty, many, count) = (format!("2{position}"), u8::from(many), count(position));
        init += &format!("(drop (call $register <01 {ty} 0{position} 0{many} 01 01>))");
        control += &format!("(i32.store8 {count} (i32.const 2))");
        let frame = format!("(call $save_output <0c 01 14 {ty} 00>)");
        let routines = [
            (
                "should_send_frame",
                format!(
                    "(if (result i64) (i32.load8_u {count})
                (then (call $save_output <00 01>)) (else (call $save_output <00 00>)))"
                ),
            ),
            ("prepare_frame", frame.clone()),
            (
                "write_frame",
                format!(
                    "(drop (call $put_bytes (i64.const 0) <{ty} 3{position}>))
                (call $save_output <07 02>)"
                ),
            ),
            (
                "on_frame_reserved",
                format!(
                    "(i32.store8 {count} (i32.sub (i32.load8_u {count}) (i32.const 1))) (i64.const 0)"
                ),
            ),
            ("notify_frame", says("notified")),
            (
                "parse_frame",
                format!(
                    "(drop (call $get_bytes (i64.const 0) (i64.const 1) OUT))
                (call $print (i32.const 1) (i32.const 1)) {frame}"
                ),
            ),
        ];
        exports.extend(routines.map(|(name, body)| (format!("{name}_{ty}"), body)));
    }
    let rest = [
        ("init", init),
        ("plugin_control_1", control),
        ("pre_process_frame_2", "(call $print <'A>)".into()),
    ];
    exports.extend(rest.map(|(name, body)| (name.to_owned(), format!("{body} (i64.const 0)"))));
    plugin(&exports.iter().map(|(name, body)| (&**name, &**body)).collect::<Vec<_>>())
}

#[test]
fn frames_go_in_all_four_positions_once_or_many_times() {
    for (version, many) in VERSIONS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut world = World::with(version, &[positioned(many)], &[positioned(many)]);
        let (client, server) = (world.download(1), world.accepted());
        world.sim.run_for(ms(1000)).unwrap();
        // The client owes an acknowledgement when its application calls.
        world.sim.act(server, |cx| cx.connection.ping());
        world.sim.run_for(ms(21)).unwrap();
        let earlier = [Side::Client, Side::Server].map(|side| world.printed(side).len());
        world.control(client, 1, &[]).unwrap();
        world.sim.run_for(ms(200)).unwrap();
        let (expected, frames) = if many { ("00A112233", 8) } else { ("0A123", 4) };
        assert_eq!(world.printed(Side::Server)[earlier[1]..].concat(), expected, "{version}");
        let notified = world.printed(Side::Client).iter().filter(|it| *it == "notified").count();
        assert_eq!(notified, frames);
    }
}

#[test]
fn a_plugin_that_always_has_a_frame_starts_no_packets_and_rides_along_with_data() {
    let eager = plugin(&[
        ("init", "(call $enable) (call $register <01 14 00 00 00 01>)"),
        ("should_send_frame_14", "(call $save_output <00 01>)"),
        ("prepare_frame_14", "(call $save_output <0c 01 0b 09>)"),
    ]);
    for version in VERSIONS {
        let mut world = World::new(version, link(ms(40)), 1);
        world.load(&[reporter(&["pre_process_frame_14"])], std::slice::from_ref(&eager));
        world.download(100_000);
        world.sim.run_for(ms(1000)).unwrap();
        let (blocked, datagrams) =
            (world.printed(Side::Client).len(), world.sent(Side::Server).len());
        assert!((75..90).contains(&blocked) && datagrams < 95, "{blocked} in {datagrams}");
    }
}

#[test]
fn a_control_call_leaves_no_work_for_a_plugin_that_never_sends() {
    let mut world = World::with(Version::V1, &[reporter(&["plugin_control_1"])], &[]);
    let client = world.download(1);
    world.sim.run_for(ms(1000)).unwrap();
    world.control(client, 1, &[]).unwrap();
    assert!(!world.sim.connection(client).needs_polling());
}

#[test]
fn a_frame_that_no_plugin_knows_is_the_peers_fault() {
    for (version, knows_others) in VERSIONS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let server = knows_others.then(|| reporter(&["pre_process_frame_2"]));
        let mut world = World::with(version, &[positioned(false)], server.as_slice());
        let client = world.download(1);
        world.control(client, 1, &[]).unwrap();
        world.sim.run_for(ms(100)).unwrap();
        assert!(world.error(client).unwrap().contains("FRAME_ENCODING_ERROR"));
    }
}

#[test]
fn a_parsed_frame_that_eddy_cannot_act_on_names_its_plugin() {
    let parser = plugin(&[("parse_frame_1e", "(call $save_output <0c 01 14 21 00>)")]);
    let mut world = World::with(Version::V1, &[parser], &[]);
    let client = world.begin(1_000_000);
    world.settle(client);
    let error = world.error(client).unwrap();
    assert_eq!(error, "plugin test: parse_frame_1e gave a frame that Eddy cannot act on");
}

#[test]
fn the_application_can_call_a_routine_by_its_name() {
    let mut world = World::with(Version::V1, &[reporter(&["my_own"])], &[]);
    let client = world.download(1);
    for (name, expected) in [("my_own", Ok(vec![])), ("init", Err(ControlError::Undefined))] {
        let result = world.sim.act(client, |cx| {
            let now = cx.now();
            call(cx.connection, now, name, &[])
        });
        assert_eq!(result, expected);
    }
    assert_eq!(world.printed(Side::Client), ["my_own"]);
}

#[test]
fn a_late_halt_sends_its_packet_and_ends_the_burst() {
    for (code, is_one_datagram) in [("(i64.const -1)", false), ("(i64.const -1000)", true)] {
        let halter = plugin(&[
            ("init", "(call $enable) (call $register <01 21 03 00 00 00>)"),
            ("should_send_frame_21", "(call $save_output <00 01>)"),
            ("prepare_frame_21", code),
        ]);
        let mut world = World::with(Version::V1, &[halter], &[]);
        let client = world.download(1);
        world.sim.run_for(ms(1000)).unwrap();
        let burst = world.sim.act(client, |cx| {
            let (now, id) = (cx.now(), cx.connection.open(Dir::Bi).unwrap());
            cx.connection.send_stream(id).write(&[0; 10_000]).unwrap();
            cx.connection.poll_transmit(now, 10, &mut vec![0; 1 << 16]).unwrap()
        });
        assert_eq!(burst.len == burst.segment_size, is_one_datagram);
    }
}
