//! What a plugin is denied, and what hooks are.

use std::fs;
use std::path::Path;

use eddy_plugin::abi::{Field, PacketType, RecoveryField, Routine, Value};
use eddy_plugin::{CallError, Limits, Offer, Opening, Permissions, Plugin, PluginSet, Stack};

use crate::{Fields, Rig, plugin};

const SET_WINDOW: &str = "(call $set_recovery <0f> <07 ff ff ff ff 7f>)";
const REGISTER: &str = "(call $register <01 42 00 00 01 01>)";
const WINDOW: Field = Field::Recovery(RecoveryField::CongestionWindow);

#[test]
fn a_denial_is_an_error_code_for_that_plugin_alone() {
    type Deny = fn(&mut Permissions);
    let cases: [(_, Deny, _); 3] = [
        ("(call $get_recovery <0f> OUT)", |it| it.read = false, -6),
        (SET_WINDOW, |it| it.write = false, -6),
        (REGISTER, |it| it.send = false, -4),
    ];
    for (body, deny, code) in cases {
        let mut denied = plugin("denied", &[("plugin_control_1", body)]);
        deny(&mut denied.permissions);
        let mut rig = Rig::new([denied, plugin("trusted", &[("plugin_control_2", body)])]);
        rig.stack.set(WINDOW, Value::Usize(1));
        assert_eq!(rig.code(), code);
        assert_eq!((rig.stack.values.len(), rig.session.frames().len()), (1, 0));
        assert_eq!(rig.control(2, &[]), Ok(vec![]));
    }
}

#[test]
fn a_failure_after_a_denial_names_the_permission() {
    let mut sender = plugin("x", &[("init", REGISTER)]);
    sender.permissions.send = false;
    let fault = PluginSet::new([sender], Limits::default()).unwrap().attach(&mut Fields::default());
    assert_eq!(fault.unwrap_err().to_string(), "plugin x: init returned -4; it may not send");
}

#[test]
fn definitions_need_their_permission() {
    let exports = [("should_send_frame_2", "(i64.const 0)"), ("process_frame_2", "(i64.const 0)")];
    let mut meddler = plugin("x", &exports);
    meddler.permissions.send = false;
    assert!(!Rig::new([meddler.clone()]).session.defines(Routine::ShouldSendFrame(2)));
    meddler.permissions.receive = false;
    let error = PluginSet::new([meddler], Limits::default()).unwrap_err().to_string();
    assert_eq!(error, "x defines process_frame_2, but lacks the permission to receive");
}

#[test]
fn a_hook_changes_nothing_even_through_another_routine() {
    let nested = "(call $poctl (i64.const 2) <00> OUT)";
    for (body, code) in [(SET_WINDOW, -6), (REGISTER, -4), (nested, -5)] {
        let exports = [
            ("post_plugin_control_1", body),
            ("plugin_control_1", "(i64.const 0)"),
            ("plugin_control_2", SET_WINDOW),
        ];
        let mut rig = Rig::new([plugin("test", &exports)]);
        assert_eq!(rig.code(), code);
        assert_eq!((rig.stack.values.len(), rig.session.frames().len()), (0, 0));
    }
}

#[test]
fn a_hook_cannot_overrule_a_plugin_that_may_do_more() {
    let sender = plugin(
        "sender",
        &[
            ("should_send_frame_1", "(call $save_output <00 01>)"),
            ("prepare_frame_1", "(call $save_output <0c 01 01>)"),
        ],
    );
    let mut meddler = plugin("meddler", &[("pre_prepare_frame_1", "(i64.const -1000)")]);
    for may_send in [true, false] {
        meddler.permissions.send = may_send;
        let mut rig = Rig::new([meddler.clone(), sender.clone()]);
        let opening = Opening::new(PacketType::Short, 9);
        let offer = rig.session.offer(&mut rig.stack, 1, opening).unwrap();
        assert_eq!(matches!(offer, Offer::Written(_)), !may_send);
    }
}

#[test]
fn another_plugins_control_is_closed_to_hooks_and_to_plugins_that_may_do_less() {
    let nested = "(call $poctl (i64.const 2) <00> OUT)";
    let callee = plugin("callee", &[("plugin_control_2", "(call $print <'called>) (i64.const 0)")]);
    let mut caller = plugin("caller", &[("plugin_control_1", nested), ("pre_update_rtt", nested)]);
    for (may_send, result) in [(true, Ok(vec![])), (false, Err(CallError::Code(-5)))] {
        caller.permissions.send = may_send;
        let mut rig = Rig::new([caller.clone(), callee.clone()]);
        rig.session.observe(&mut rig.stack, Routine::UpdateRtt, |_| {}).unwrap();
        assert_eq!(rig.control(1, &[]), result);
        assert_eq!(rig.stack.printed.len(), usize::from(may_send));
    }
}

#[test]
fn a_window_is_lowered_to_the_ceiling() {
    let mut limits = Limits::default();
    limits.window = 70_000;
    let mut rig = Rig::limited([plugin("test", &[("plugin_control_1", SET_WINDOW)])], limits);
    assert_eq!(rig.code(), 0);
    assert_eq!(rig.stack.get(WINDOW), Some(Value::Usize(70_000).into()));
    assert_eq!(Rig::running("(call $set_recovery <0f> <04 ff ff ff ff 7f>)").code(), -6);
}

fn writer(name: &str, folder: &Path) -> Plugin {
    let create = format!("(call $create_file <'{name}>)");
    let write = "(call $write_file (i64.const 0) <'data>)";
    let mut writer = plugin("test", &[("plugin_control_1", &create), ("plugin_control_2", write)]);
    writer.permissions.folder = Some(folder.to_owned());
    writer
}

#[test]
fn files_stay_in_their_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("granted"), root.path().join("outside"));
    fs::create_dir_all(folder.join("inner")).unwrap();
    fs::write(&outside, "precious").unwrap();
    let absolute = outside.to_str().unwrap();
    for name in ["../outside", "inner/../../outside", absolute, "inner/x", "inner", "..", ".", ""] {
        assert_eq!(Rig::new([writer(name, &folder)]).code(), -4, "{name}");
    }
    assert_eq!(Rig::running("(call $create_file <'log>)").code(), -4);

    fs::hard_link(&outside, folder.join("hard")).unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink(&outside, folder.join("soft")).unwrap();
    for name in ["hard", "soft", "./new"] {
        let mut rig = Rig::new([writer(name, &folder)]);
        assert_eq!(rig.code(), 0);
        _ = rig.control(2, &[]);
        assert_eq!(fs::read(folder.join(name)).unwrap(), b"data");
    }
    assert_eq!(fs::read(&outside).unwrap(), b"precious");
}

#[test]
fn files_are_limited_in_number_and_size() {
    let (folder, mut limits) = (tempfile::tempdir().unwrap(), Limits::default());
    (limits.files, limits.file_bytes) = (2, 9);
    let mut rig = Rig::limited([writer("log", folder.path())], limits);
    assert_eq!([(); 3].map(|()| rig.code()), [0, 1, -4]);
    (0..5).for_each(|_| _ = rig.control(2, &[]));
    assert_eq!(fs::read(folder.path().join("log")).unwrap(), b"datadata");
}
