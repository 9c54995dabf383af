//! Sending and parsing, with routines that are missing, refuse or lie.

use eddy_plugin::abi::{Frame, PacketType};
use eddy_plugin::{Offer, Opening};

use crate::{Rig, plugin};

const YES: (&str, &str) = ("should_send_frame_10", "(call $save_output <00 01>)");
const MAX_DATA_5: (&str, &str) = ("prepare_frame_10", "(call $save_output <0c 01 08 05>)");
const PUT: &str = "(drop (call $put_bytes (i64.const 0) <10 40 05>))";

fn offer(exports: &[(&str, &str)], room: usize) -> Result<(Offer, Vec<u8>), String> {
    let mut rig = Rig::new([plugin("test", exports)]);
    let opening = Opening::new(PacketType::Short, room);
    let offer = rig.session.offer(&mut rig.stack, 0x10, opening).map_err(|e| e.to_string())?;
    let is_written = matches!(offer, Offer::Written(_));
    Ok((offer, if is_written { rig.session.written().to_vec() } else { vec![] }))
}

#[test]
fn a_standard_frame_needs_no_routines_to_measure_or_write_it() {
    let written = Offer::Written(Frame::MaxData(5));
    assert_eq!(offer(&[YES, MAX_DATA_5], 2), Ok((written, vec![0x10, 5])));
    assert_eq!(offer(&[YES, MAX_DATA_5], 1), Ok((Offer::Declined, vec![])));
    assert_eq!(offer(&[MAX_DATA_5], 9), Ok((Offer::Declined, vec![])));
}

#[test]
fn a_plugin_cannot_write_past_the_room() {
    let write = "(i64.sub (call $put_bytes (i64.const 0) <10 40 05>) (i64.const 3))
                 (drop (call $save_output <07 03>))";
    let exports = [YES, MAX_DATA_5, ("write_frame_10", write)];
    assert_eq!(offer(&exports, 3), Ok((Offer::Written(Frame::MaxData(5)), vec![0x10, 0x40, 5])));
    assert_eq!(offer(&exports, 2), Ok((Offer::Declined, vec![])));
}

#[test]
fn preparing_can_skip_or_halt() {
    for (code, expected) in [(-1, Offer::Declined), (-1000, Offer::Halt)] {
        let prepare = format!("(i64.const {code})");
        assert_eq!(offer(&[YES, ("prepare_frame_10", &prepare)], 9), Ok((expected, vec![])));
    }
}

#[test]
fn nonsense_names_the_plugin_and_the_routine() {
    let lie = format!("{PUT} (call $save_output <07 09>)");
    let cases: [(&[_], _); 6] = [
        (&[(YES.0, "(i64.const 0)")], "should_send_frame_10 gave no Bool"),
        (&[YES, (MAX_DATA_5.0, "(i64.const 7)")], "prepare_frame_10 returned 7"),
        (&[YES, (MAX_DATA_5.0, YES.1)], "prepare_frame_10 gave no Frame"),
        (&[YES, MAX_DATA_5, ("wire_len_10", YES.1)], "wire_len_10 gave no Usize"),
        (&[YES, MAX_DATA_5, ("write_frame_10", &lie)], "write_frame_10 wrote 3 bytes, not 9"),
        (
            &[YES, (MAX_DATA_5.0, "(call $save_output <0c 01 14 10 00>)")],
            "write_frame_10 is missing",
        ),
    ];
    for (exports, problem) in cases {
        assert_eq!(offer(exports, 99), Err(format!("plugin test: {problem}")));
    }
}

#[test]
fn a_frame_is_as_long_as_what_its_parser_read_and_hooks_read_for_free() {
    let read = |count| format!("(drop (call $get_bytes (i64.const 0) (i64.const {count}) OUT))");
    let hook = format!("{} (call $print (i32.const 1) (i32.const 3)) (i64.const 0)", read(3));
    let parse = format!("{} (call $save_output <0c 01 14 42 07>)", read(2));
    let exports = [("pre_parse_frame_42", &*hook), ("parse_frame_42", &*parse)];
    let mut rig = Rig::new([plugin("test", &exports)]);
    let mut parse = |ty| rig.session.parse(&mut rig.stack, ty, PacketType::Short, b"abcd");
    assert_eq!(parse(0x42), Ok(Some((Frame::Extension { ty: 0x42, tag: 7 }, 2))));
    assert_eq!(parse(0x43), Ok(None));
    assert_eq!(rig.stack.printed, ["test: abc"]);
}

#[test]
fn a_plugin_describes_its_frame_in_one_line() {
    let log = "(drop (call $put_bytes (i64.const 0) <61 0a 1b 62>)) (i64.const 0)";
    let mut rig = Rig::new([plugin("test", &[("log_frame_1", log)])]);
    let text = rig.session.describe(&mut rig.stack, 1, Frame::Ping).unwrap();
    assert_eq!(text.unwrap(), "a\u{fffd}\u{fffd}b");
}
