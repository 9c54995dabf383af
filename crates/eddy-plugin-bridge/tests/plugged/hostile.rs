//! A plugin costs at most its own connection, and the error names it.

use eddy_core::{Side, Version};
use eddy_plugin_bridge::{ControlError, Plugin};

use crate::world::{VERSIONS, World, ms, plugin};

const YES: &str = "(call $save_output <00 01>)";

/// Wants a frame of type 0x21 first in every packet, and writes it with `write`.
fn writer(write: &str) -> Plugin {
    plugin(&[
        ("init", "(call $enable) (call $register <01 21 00 01 00 00>)"),
        ("should_send_frame_21", YES),
        ("prepare_frame_21", "(call $save_output <0c 01 14 21 00>)"),
        ("wire_len_21", "(call $save_output <07 02>)"),
        ("write_frame_21", write),
    ])
}

fn parameter(encoded: &str) -> Plugin {
    let write = format!("(drop (call $put_bytes (i64.const 0) <{encoded}>)) (i64.const 0)");
    plugin(&[("init", "(call $register <00 2a>)"), ("write_transport_parameter_2a", &write)])
}

#[test]
fn a_failing_plugin_closes_its_connection_wherever_it_fails() {
    let trap = |export| plugin(&[(export, "(unreachable)")]);
    let arm = "(call $enable) (call $set_timer <00 00> (i64.const 0) (i64.const 0))";
    let truncated = "(drop (call $put_bytes (i64.const 0) <10 40>)) (call $save_output <07 02>)";
    let cases = [
        (trap("init"), "init trapped"),
        (trap("decode_transport_parameter_4"), "decode_transport_parameter_4 trapped"),
        (trap("pre_process_frame_6"), "process_frame_6 trapped"),
        (trap("post_process_frame_8"), "process_frame_8 trapped"),
        (trap("pre_write_frame_8"), "write_frame_8 trapped"),
        (trap("pre_notify_frame_8"), "notify_frame_8 trapped"),
        (trap("should_send_frame_2"), "should_send_frame_2 trapped"),
        (trap("update_rtt"), "update_rtt trapped"),
        (plugin(&[("init", arm), ("on_plugin_timeout_0", "(unreachable)")]), "timeout_0 trapped"),
        (writer(truncated), "write_frame_21 wrote a malformed frame"),
        (parameter("2a 05 00"), "wrote a malformed, repeated or late transport parameter"),
        (parameter("04 01 00"), "wrote a malformed, repeated or late transport parameter"),
    ];
    for (culprit, problem) in cases {
        for side in [Side::Client, Side::Server] {
            let mut world = World::with(Version::Reverso, &[], &[]);
            let bystander = world.connect(1_000_000);
            let culprit = std::slice::from_ref(&culprit);
            if side == Side::Client {
                world.load(culprit, &[])
            } else {
                world.load(&[], culprit)
            }
            let client = world.begin(1_000_000);
            world.sim.run_for(ms(500)).unwrap();
            let failed = if side == Side::Client { client } else { world.accepted() };
            let error = world.error(failed).unwrap();
            assert!(error.starts_with("plugin test: ") && error.contains(problem), "{error}");
            assert!(matches!(world.control(failed, 1, &[]), Err(ControlError::Failed(_))));
            if side == Side::Server {
                assert!(world.error(client).expect(problem).contains("an extension failed"));
            }
            world.finish(bystander);
        }
    }
}

#[test]
fn a_plugin_that_crowds_out_everything_else_sends_no_flood() {
    let one_rtt_only = "(drop (call $get_input (i32.const 0) OUT))
        (i32.store8 (i32.const 2) (i32.eq (i32.load8_u (i32.const 3)) (i32.const 5)))
        (i32.store8 (i32.const 1) (i32.const 0)) (call $save_output OUT)";
    let crowd = crowd(one_rtt_only);
    for version in VERSIONS {
        let mut world = World::with(version, &[], std::slice::from_ref(&crowd));
        let client = world.begin(1_000_000);
        world.settle(client);
        assert!(world.error(client).is_some() && world.sent(Side::Server).len() < 50);
    }
}

/// Pads whatever room there is, ahead of Eddy's frames, in the packets that `should_send` picks.
fn crowd(should_send: &str) -> Plugin {
    // The `Usize` becomes the length of a PADDING frame.
    let pad = "(drop (call $get_input (i32.const 1) (i32.const 3) (i32.const 9)))
        (i32.store16 (i32.const 1) (i32.const 0x010c)) (i32.store8 (i32.const 3) (i32.const 0))
        (call $save_output OUT)";
    plugin(&[
        ("init", "(call $enable) (call $register <01 00 00 00 00 00>)"),
        ("should_send_frame_0", should_send),
        ("prepare_frame_0", pad),
        ("notify_frame_0", "(i64.const 0)"),
    ])
}

#[test]
fn a_client_that_crowds_out_or_withholds_its_handshake_sends_no_flood() {
    let mute = plugin(&[("should_send_frame_2", "(call $save_output <00 00>)")]);
    for culprit in [crowd(YES), mute] {
        for version in VERSIONS {
            let mut world = World::with(version, std::slice::from_ref(&culprit), &[]);
            world.begin(1_000_000);
            world.sim.run_for(ms(1000)).unwrap();
            assert!((1..50).contains(&world.sent(Side::Client).len()));
        }
    }
}

#[test]
fn packets_that_draw_no_acknowledgement_leave_a_millisecond_apart() {
    let armed = "(i32.store8 (i32.const 3000) (i32.const 1)) (i64.const 0)";
    let answer = "(i32.store8 (i32.const 2999) (i32.const 0))
        (call $save_output (i32.const 2999) (i32.const 2))";
    let padder = plugin(&[
        ("init", "(call $enable) (call $register <01 00 00 00 00 00>)"),
        ("plugin_control_1", armed),
        ("should_send_frame_0", answer),
        ("prepare_frame_0", "(call $save_output <0c 01 00 20>)"),
    ]);
    let mut world = World::with(Version::V1, &[padder], &[]);
    let client = world.download(1);
    world.sim.run_for(ms(1000)).unwrap();
    let before = world.sent(Side::Client).len();
    for _ in 0..40 {
        world.control(client, 1, &[]).unwrap();
        world.sim.run_for(ms(1) / 4).unwrap();
    }
    assert_eq!(world.sent(Side::Client).len() - before, 10);
}

#[test]
fn more_calls_for_each_packet_earn_no_more_instructions() {
    let burn = "(memory.fill (i32.const 8192) (i32.const 0) (i32.const 50000))
        (call $save_output <00 00>)";
    for (registrations, survives) in [(1, true), (32, false)] {
        let register = "(drop (call $register <01 21 00 00 00 00>))".repeat(registrations);
        let init = format!("(call $enable) {register} (i64.const 0)");
        let greedy = plugin(&[("init", &init), ("should_send_frame_21", burn)]);
        let mut world = World::with(Version::V1, &[], &[greedy]);
        let client = world.begin(1_000_000);
        world.settle(client);
        let error = world.error(world.accepted());
        assert_eq!(error.is_none(), survives, "{error:?}");
        assert!(error.is_none_or(|it| it.contains("ran out of instructions")));
    }
}

#[test]
fn only_a_parsers_error_code_blames_the_peer() {
    let write = "(drop (call $put_bytes (i64.const 0) <21>)) (call $save_output <07 01>)";
    let cases = [
        ("(i64.const -1)", "FRAME_ENCODING_ERROR"),
        ("(unreachable)", "INTERNAL_ERROR"),
        ("(loop (br 0)) (i64.const 0)", "INTERNAL_ERROR"),
    ];
    for (parse, code) in cases {
        let parser = plugin(&[("parse_frame_21", parse)]);
        let mut world = World::with(Version::V1, &[writer(write)], &[parser]);
        let client = world.begin(1000);
        world.settle(client);
        let error = world.error(client).unwrap();
        assert!(error.contains(code), "{error}");
    }
}

#[test]
fn timers_in_the_past_and_the_far_future_neither_spin_nor_overflow() {
    let arm = "(drop (call $set_timer <00 00> (i64.const 0) (i64.const 0)))
        (drop (call $set_timer <ff ff ff ff ff ff ff ff ff 01 00> (i64.const 1) (i64.const 0)))";
    let restless = plugin(&[
        ("init", &format!("{arm} (call $enable) (call $register <01 21 00 00 01 01>)")),
        ("should_send_frame_21", &format!("{arm} (call $save_output <00 00>)")),
        ("on_plugin_timeout_0", &format!("{arm} (i64.const 0)")),
    ]);
    let mut world = World::with(Version::Reverso, &[], &[restless]);
    world.download(1_000_000);
    let before = world.sent(Side::Server).len();
    world.sim.run_for(ms(2000)).unwrap();
    assert!(world.sent(Side::Server).len() < before + 10);
}
