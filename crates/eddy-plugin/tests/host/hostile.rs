//! Plugins that try to take more than their share.

use std::sync::LazyLock;
use std::time::Duration;

use eddy_plugin::abi::{Timestamp, Value};
use eddy_plugin::{CallError, Limits, MemoryBudget, Plugin, PluginSet};
use proptest::prelude::*;

use crate::{Fields, Rig, plugin};

#[test]
fn a_fault_names_its_plugin_and_ends_the_session() {
    let fill = "(memory.fill (i32.const 0) (i32.const 0) (i32.const 65536))";
    let cases = [
        ("(loop (br 0))", "ran out of instructions"),
        (&*format!("(loop {fill} (br 0))"), "ran out of instructions"),
        ("(loop (call $print OUT) (br 0))", "ran out of instructions"),
        ("(loop (drop (call $poctl (i64.const 9) <00> OUT)) (br 0))", "ran out of instructions"),
        (
            "(loop (drop (memory.grow (i32.const 16))) (br 0))",
            "exceeded its 16777216 bytes of memory",
        ),
        ("(unreachable)", "trapped: it panicked or aborted"),
        ("(drop (i32.load (i32.const -8)))", "trapped: out of bounds memory access"),
        ("(drop (call $plugin_control_2 (i32.const 0)))", "trapped: call stack exhausted"),
    ];
    let caller = plugin("caller", &[("plugin_control_1", "(call $poctl (i64.const 2) <00> OUT)")]);
    for (body, problem) in cases {
        let culprit = plugin("culprit", &[("plugin_control_2", &format!("{body} (i64.const 0)"))]);
        let mut rig = Rig::new([caller.clone(), culprit]);
        for _ in 0..2 {
            let error = rig.control(1, &[]).unwrap_err().to_string();
            assert_eq!(error, format!("plugin culprit: plugin_control_2 {problem}"));
        }
    }
}

#[test]
fn a_plugin_that_stays_just_under_the_limit_for_one_call_is_stopped_too() {
    let mut rig = Rig::running(
        "(local.set 0 (i32.const 200000))
         (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))) (i64.const 0)",
    );
    let calls = (0..1000).take_while(|_| rig.control(1, &[]).is_ok()).count();
    assert!((5..20).contains(&calls), "{calls}");
}

#[test]
fn connections_share_one_budget_of_memory_and_return_their_part() {
    let mut limits = Limits::default();
    limits.shared_memory = MemoryBudget::new(40 << 20);
    let hog = plugin("hog", &[("init", "(drop (memory.grow (i32.const 240))) (i64.const 0)")]);
    let set = PluginSet::new([hog], limits).unwrap();
    let attach = || set.attach(&mut Fields::default());
    let (first, _second) = (attach().unwrap(), attach().unwrap());
    let error = attach().unwrap_err().to_string();
    assert_eq!(error, "plugin hog: init exceeded the memory that all connections share");
    drop(first);
    assert!(attach().is_ok());
}

#[test]
fn nesting_ends_with_an_error_code() {
    let mut rig = Rig::running("(call $print <'in>) (call $poctl (i64.const 1) <00> OUT)");
    assert_eq!(rig.code(), -5);
    assert_eq!(rig.stack.printed.len(), 1 + Limits::default().nesting);
}

#[test]
fn each_list_has_a_limit() {
    let limits = Limits::default();
    let cases = [
        ("(call $save_output <00 01>)", limits.values),
        ("(call $register <01 42 00 00 01 01>)", limits.registrations),
        ("(call $set_timer <09 00> (local.get 1) (i64.const 0))", limits.timers),
    ];
    for (call, limit) in cases {
        let count = "(local.set 1 (i64.add (local.get 1) (i64.const 1)))";
        let body =
            format!("(local i64) (loop (if (i64.eqz {call}) (then {count} (br 1)))) (local.get 1)");
        assert_eq!(Rig::running(&body).code(), limit as i64, "{call}");
    }
    assert_eq!(Rig::running("(call $save_outputs <ff ff ff ff 0f 00 01>)").code(), -5);
}

#[test]
fn printing_stops_at_its_limit() {
    let mut limits = Limits::default();
    limits.printed_bytes = 10;
    let chatty = plugin("test", &[("plugin_control_1", "(call $print <'four>) (i64.const 0)")]);
    let mut rig = Rig::limited([chatty], limits);
    (0..5).for_each(|_| assert_eq!(rig.code(), 0));
    assert_eq!(rig.stack.printed.len(), 2);
}

#[test]
fn a_timer_in_the_past_waits_a_millisecond_each_time() {
    let arm = "(call $print <'armed>) (call $set_timer <00 00> (i64.const 0) (i64.const 0))";
    let mut rig =
        Rig::new([plugin("test", &[("plugin_control_1", arm), ("on_plugin_timeout_0", arm)])]);
    assert_eq!(rig.code(), 0);
    rig.wait(5000).unwrap();
    assert_eq!(rig.stack.printed.len(), 2);
    assert_eq!(rig.session.deadline(), Some(Timestamp(Duration::from_millis(5001))));
}

#[test]
fn timers_cannot_spend_faster_than_time_passes() {
    let arm = "(call $set_timer <00 00> (i64.const 0) (i64.const 0))";
    let busy = format!("(memory.fill (i32.const 8192) (i32.const 0) (i32.const 50000)) {arm}");
    for (callback, survives) in [(arm, true), (&*busy, false)] {
        let exports = [("plugin_control_1", arm), ("on_plugin_timeout_0", callback)];
        let mut rig = Rig::new([plugin("test", &exports)]);
        assert_eq!(rig.code(), 0);
        assert_eq!((0..3000).all(|_| rig.wait(1).is_ok()), survives);
    }
}

#[test]
fn a_nested_call_gets_only_the_buffers_that_are_passed_to_it() {
    let read = "(call $get_bytes (i64.const 0) (i64.const 1) OUT)";
    let callee = plugin("b", &[("plugin_control_2", &format!("(i64.sub {read} (i64.const 1))"))]);
    for (inputs, expected) in [("00", Err(CallError::Code(-5))), ("01 08 00 01 00", Ok(0))] {
        let call = format!("(call $poctl (i64.const 2) <{inputs}> OUT)");
        let mut rig = Rig::new([plugin("a", &[("plugin_control_1", &call)]), callee.clone()]);
        let routine = eddy_plugin::abi::Routine::Control(1);
        let result = rig.session.call(&mut rig.stack, routine, |it| _ = it.push_readable(b"x"));
        assert_eq!(result.map(<[_]>::len), expected);
    }
}

/// Control N passes the four numbers of its inputs, and whatever they point at, to one import.
static SPRAYER: LazyLock<Plugin> = LazyLock::new(|| {
    let calls = [
        "(drop (call $get_input C A B))",
        "(drop (call $get_inputs A B))",
        "(drop (call $save_output A B))",
        "(drop (call $save_outputs A B))",
        "(drop (call $get_connection A B C D))",
        "(drop (call $get_recovery A B C D))",
        "(drop (call $set_connection A B C D))",
        "(drop (call $set_recovery A B C D))",
        "(drop (call $get_bytes (i64.extend_i32_s C) (i64.extend_i32_s D) A B))",
        "(drop (call $put_bytes (i64.extend_i32_s C) A B))",
        "(drop (call $register A B))",
        "(drop (call $set_timer A B (i64.extend_i32_s C) (i64.extend_i32_s D)))",
        "(drop (call $get_unix_instant A B))",
        "(drop (call $create_file A B))",
        "(drop (call $write_file (i64.extend_i32_s C) A B))",
        "(drop (call $poctl (i64.const 0) A B C D))",
        "(call $print A B)",
    ];
    // A float is its index and four plain bytes.
    let load = |body: String, (index, name): (usize, char)| {
        body.replace(name, &format!("(i32.load (i32.const {}))", 3 + 5 * index))
    };
    let exports = calls.iter().enumerate().map(|(index, call)| {
        let call = "ABCD".chars().enumerate().fold(call.to_string(), load);
        let body = format!("(drop (call $get_inputs OUT)) {call} (i64.const 0)");
        (format!("plugin_control_{index:x}"), body)
    });
    let exports: Vec<_> = exports.collect();
    plugin("sprayer", &exports.iter().map(|(name, body)| (&**name, &**body)).collect::<Vec<_>>())
});

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn bad_pointers_and_bad_bytes_get_error_codes(
        import in 0..17u64,
        numbers in prop::array::uniform4(prop_oneof![
            4 => 0..60u32, 1 => 65_500..65_600u32, 1 => u32::MAX - 9.., 1 => any::<u32>(),
        ]),
        noise in prop::array::uniform8(prop::array::uniform4(prop_oneof![0..21u8, any::<u8>()])),
    ) {
        let words = numbers.into_iter().chain(noise.map(u32::from_le_bytes));
        let inputs: Vec<_> = words.map(|word| Value::F32(f32::from_bits(word))).collect();
        let mut rig = Rig::new([SPRAYER.clone()]);
        prop_assert!(rig.control(import, &inputs).is_ok());
        prop_assert!(rig.wait(1000).is_ok());
    }
}
