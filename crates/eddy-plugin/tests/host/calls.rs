//! Inputs, outputs, anchors, enabling, timers and calls between plugins.

use std::time::Duration;

use eddy_plugin::abi::{ConnectionField, CustomName, Field, Routine, Timestamp, Value};
use eddy_plugin::{CallError, Reading};

use crate::{Rig, plugin};

const ECHO: &str = "(drop (call $get_inputs OUT)) (call $save_outputs OUT)";

fn says(text: &str, code: i64) -> String {
    format!("(call $print <'{text}>) (i64.const {code})")
}

#[test]
fn values_pass_through_address_one() {
    let values = [Value::Usize(10), Value::I32(-7), Duration::from_millis(1500).into()];
    assert_eq!(Rig::running(ECHO).control(1, &values).unwrap(), values);
    let mut rig =
        Rig::running("(drop (call $get_input (i32.const 1) OUT)) (call $save_output OUT)");
    assert_eq!(rig.control(1, &values).unwrap(), values[1..2]);
    assert_eq!(rig.control(2, &[]), Err(CallError::Undefined));
}

#[test]
fn a_custom_routine_can_be_called() {
    let mut rig = Rig::new([plugin("test", &[("my_own", ECHO)])]);
    let routine = Routine::Custom(CustomName::new("my_own").unwrap());
    let outputs = rig.session.call(&mut rig.stack, routine, |inputs| _ = inputs.push(true));
    assert_eq!(outputs.unwrap(), [Value::Bool(true)]);
}

#[test]
fn hooks_run_in_load_order_and_give_no_outputs() {
    let noisy = "(call $print <'after>) (call $save_output <00 01>)";
    let hooks = [("pre_plugin_control_1", &*says("before", 0)), ("after_plugin_control_1", noisy)];
    let mut rig = Rig::new([
        plugin("a", &hooks),
        plugin("b", &[("plugin_control_1", "(call $print <'define>) (call $save_output <07 0a>)")]),
        plugin("c", &hooks),
    ]);
    assert_eq!(rig.control(1, &[]).unwrap(), [Value::Usize(10)]);
    assert_eq!(rig.stack.printed, ["a: before", "c: before", "b: define", "a: after", "c: after"]);
}

#[test]
fn a_hooks_error_aborts_a_plugins_routine_but_not_the_stacks() {
    let mut rig = Rig::new([plugin(
        "a",
        &[
            ("before_plugin_control_1", &says("refuses", 5)),
            ("plugin_control_1", &says("unreached", 0)),
            ("before_update_rtt", &says("before", 5)),
            ("post_update_rtt", &says("after", 5)),
        ],
    )]);
    assert_eq!(rig.code(), 5);
    assert_eq!(rig.session.enter(&mut rig.stack, Routine::UpdateRtt, |_| {}), Ok(false));
    assert_eq!(rig.stack.printed, ["a: refuses", "a: before"]);
    assert_eq!(rig.session.leave(&mut rig.stack, Routine::UpdateRtt, |_| {}), Ok(()));
    assert_eq!(rig.stack.printed[2..], ["a: after"]);
}

#[test]
fn a_negotiated_plugin_is_on_only_while_the_peer_has_its_parameter() {
    let mut rig = Rig::new([plugin(
        "test",
        &[
            ("init", "(call $register <00 2a>)"),
            (
                "write_transport_parameter_2a",
                "(drop (call $put_bytes (i64.const 0) <2a 00>)) (i64.const 0)",
            ),
            ("decode_transport_parameter_2a", "(call $enable) (i64.const -1)"),
            ("plugin_control_1", ECHO),
        ],
    )]);
    assert_eq!(rig.session.parameters(), [0x2a]);
    assert_eq!(rig.session.write_parameter(&mut rig.stack, 0x2a).unwrap(), [0x2a, 0]);
    assert_eq!(rig.control(1, &[]), Err(CallError::Undefined));
    for (id, expected) in [(0x2a, Ok(vec![])), (0x2b, Err(CallError::Undefined))] {
        rig.session.read_parameters(&mut rig.stack, [(id, &[][..])]).unwrap();
        assert_eq!(rig.control(1, &[]), expected);
    }
}

#[test]
fn a_plugin_can_enable_itself_as_it_writes_its_parameter() {
    let mut rig = Rig::new([plugin(
        "test",
        &[
            ("init", "(call $register <00 2a>)"),
            ("write_transport_parameter_2a", "(call $enable) (i64.const 0)"),
            ("plugin_control_1", ECHO),
        ],
    )]);
    rig.session.write_parameter(&mut rig.stack, 0x2a).unwrap();
    rig.session.read_parameters(&mut rig.stack, [(0x2b, &[][..])]).unwrap();
    assert_eq!(rig.control(1, &[]), Ok(vec![]));
}

#[test]
fn timers_are_private_and_replace_their_slot() {
    let arm = |secs: u8, callback: u8| {
        format!("(call $set_timer <{secs:02x} 00> (i64.const 9) (i64.const {callback}))")
    };
    let (late, early) = (arm(3, 1), arm(2, 1));
    let mut rig = Rig::new([
        plugin("a", &[("plugin_control_1", &late), ("on_plugin_timeout_1", &says("rings", 0))]),
        plugin(
            "b",
            &[
                ("plugin_control_2", &format!("(drop {}) {early}", arm(1, 2))),
                ("plugin_control_3", "(call $cancel_timer (i64.const 9))"),
                ("on_plugin_timeout_1", &says("rings", 0)),
                ("on_plugin_timeout_2", &says("replaced", 0)),
            ],
        ),
    ]);
    (1..=2).for_each(|id| _ = rig.control(id, &[]).unwrap());
    assert_eq!(rig.session.deadline(), Some(Timestamp(Duration::from_secs(2))));
    rig.wait(2000).unwrap();
    assert_eq!(rig.stack.printed, ["b: rings"]);
    assert_eq!(rig.control(3, &[]), Err(CallError::Code(-1)));
    (2..=3).for_each(|id| _ = rig.control(id, &[]).unwrap());
    rig.wait(5000).unwrap();
    assert_eq!(rig.stack.printed, ["b: rings", "a: rings"]);
    assert_eq!(rig.session.deadline(), None);
}

#[test]
fn a_nested_call_leaves_its_callers_inputs_and_outputs() {
    let outer = "
        (drop (call $save_output <00 01>))
        (drop (call $poctl (i64.const 2) <01 07 0a> OUT))
        (drop (call $save_output (i32.const 2) (i32.const 2)))
        (drop (call $get_input (i32.const 0) OUT))
        (call $save_output OUT)";
    let expected = [Value::Bool(true), Value::Usize(10), Value::U32(3)];
    let apart = [("plugin_control_1", outer), ("plugin_control_2", ECHO)];
    let together = vec![plugin("both", &apart)];
    for plugins in [together, vec![plugin("a", &apart[..1]), plugin("b", &apart[1..])]] {
        assert_eq!(Rig::new(plugins).control(1, &[Value::U32(3)]).unwrap(), expected);
    }
    assert_eq!(Rig::running("(call $poctl (i64.const 2) <00> OUT)").code(), -5);
}

#[test]
fn a_field_of_bytes_can_be_read_once() {
    let read = "(call $get_bytes (i64.const 0) (i64.const 2) OUT)";
    let mut rig = Rig::running(&format!(
        "(drop (call $get_connection <07> OUT)) (drop {read})
         (call $print (i32.const 1) (i32.const 2)) {read}"
    ));
    let token = Field::Connection(ConnectionField::Token);
    rig.stack.values.push((token, Reading::Bytes(b"abc".into())));
    assert_eq!(rig.code(), -3);
    assert_eq!(rig.stack.printed, ["test: ab"]);
}

#[test]
fn a_refused_field_leaves_no_earlier_value_in_the_buffer() {
    let mut rig = Rig::running(
        "(drop (call $get_input (i32.const 0) OUT))
         (drop (call $get_recovery <0f> OUT)) (call $save_output OUT)",
    );
    assert_eq!(rig.control(1, &[Value::Usize(5)]).unwrap(), [Value::Bool(false)]);
    assert_eq!(Rig::running("(call $get_recovery <0f> OUT)").code(), -6);
    assert_eq!(Rig::running("(call $get_recovery <12> OUT)").code(), -3);
}
