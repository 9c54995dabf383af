//! The body of the fuzz target for the host's functions. It needs only the crate's public items.
//!
//! Two plugins interpret the input as a list of calls, in controls, a hook and timers.

#[allow(clippy::duplicate_mod, reason = "each target includes its body on its own")]
#[path = "../../../fuzz/input.rs"]
mod input;

use std::fmt::Write;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use input::Input;

use super::abi::{Field, RecoveryField, Routine, Timestamp, Value};
use super::{CallError, Limits, Plugin, PluginSet, Reading, Stack};

/// Each import's parameters: `n` is an `i32`, `N` an `i64`, and `ps` an address and a length.
const IMPORTS: [(&str, &str); 19] = [
    ("get_input", "nps"),
    ("get_inputs", "ps"),
    ("save_output", "ps"),
    ("save_outputs", "ps"),
    ("get_connection", "psps"),
    ("get_recovery", "psps"),
    ("set_connection", "psps"),
    ("set_recovery", "psps"),
    ("get_bytes", "NNps"),
    ("put_bytes", "Nps"),
    ("register", "ps"),
    ("set_timer", "psNN"),
    ("cancel_timer", "N"),
    ("get_unix_instant", "ps"),
    ("create_file", "ps"),
    ("write_file", "Nps"),
    ("poctl", "Npsps"),
    ("print", "ps"),
    ("enable", ""),
];
/// A call is six `i64`: the import's number and its arguments.
const CALL: usize = 48;
/// The memory starts with two lists of calls, one for each plugin, and then what they point to.
const LIST: usize = 16 * CALL;
const IMAGE: usize = 4096;
const MEMORY: u64 = 1 << 16;
const WRITABLE: usize = 40;

static PLUGINS: LazyLock<[Plugin; 2]> = LazyLock::new(|| {
    let first = interpreter(0, &["plugin_control_1", "plugin_control_2", "on_plugin_timeout_0"]);
    let second =
        interpreter(LIST, &["plugin_control_3", "before_plugin_control_1", "on_plugin_timeout_1"]);
    [first, second].map(|text| Plugin::new("fuzzed", &wat::parse_str(text).unwrap()).unwrap())
});

/// Each of the `exports` loads a memory image from the first buffer, if it can read one, and then
/// goes on in the list of calls at `start` until a number is no import's.
fn interpreter(start: usize, exports: &[&str]) -> String {
    let (mut text, mut cases) = (String::from("(module"), String::new());
    for (number, (name, parameters)) in IMPORTS.into_iter().enumerate() {
        let types = parameters.chars().map(|kind| if kind == 'N' { "i64" } else { "i32" });
        let load = |(i, ty)| format!("({ty}.load offset={} (local.get $call))", 8 * (i + 1));
        let arguments: String = types.clone().enumerate().map(load).collect();
        let types = types.collect::<Vec<_>>().join(" ");
        let result = if matches!(name, "print" | "enable") { "" } else { "(result i64)" };
        let import = format!("(func ${name} (param {types}) {result})");
        write!(text, "(import \"env\" \"{name}_from_plugin\" {import})").unwrap();
        let is_chosen = format!("(i32.eq (i32.load (local.get $call)) (i32.const {}))", number + 1);
        write!(cases, "(if {is_chosen} (then (call ${name} {arguments}) (br $next)))").unwrap();
    }
    let exports: String = exports.iter().map(|name| format!("(export \"{name}\")")).collect();
    text + &format!(
        "(memory (export \"memory\") 1)
         (global $cursor (mut i32) (i32.const 0))
         (func (export \"init\") (param i32) (result i64) (call $enable) (i64.const 0))
         (func {exports} (param i32) (result i64) (local $call i32)
           (call $get_bytes (i64.const 0) (i64.const {IMAGE}) (i32.const 0) (i32.const {IMAGE}))
           (if (i64.gt_s (i64.const 0)) (then (global.set $cursor (i32.const {start}))))
           (loop $next
             (local.set $call (global.get $cursor))
             (global.set $cursor (i32.add (local.get $call) (i32.const {CALL})))
             {cases})
           (i64.const 0)))"
    )
}

fn image(input: &mut Input<'_>) -> Vec<u8> {
    let mut image = vec![0; 2 * LIST];
    for list in [0, LIST] {
        for at in (list..).step_by(CALL).take(input.below(16)) {
            let number = input.below(IMPORTS.len() + 1);
            let mut words = vec![number as u64];
            for kind in number.checked_sub(1).map_or("", |index| IMPORTS[index].1).chars() {
                match kind {
                    'p' => words.extend(span(input, &mut image)),
                    's' => {}
                    _ => words.push(if input.rarely() { !input.number() } else { input.number() }),
                }
            }
            let call: Vec<_> = words.into_iter().flat_map(u64::to_le_bytes).collect();
            image[at..][..call.len()].copy_from_slice(&call);
        }
    }
    image.resize(IMAGE, 0);
    image
}

/// An address and a length: mostly of bytes that are added to the `image`, or of free room.
fn span(input: &mut Input<'_>, image: &mut Vec<u8>) -> [u64; 2] {
    let bytes = match input.below(8) {
        0 => return [MEMORY.wrapping_sub(input.number()), input.number()],
        1 => return [!input.number(), input.number()],
        2 | 3 => return [IMAGE as u64, 1500],
        4 => input.pick(&["a", "b", "c", "../a", "/a", "./a/", "..", "a\0", "a\n\x1b[m"]).into(),
        // Small numbers choose variants, so most of these decode.
        5 | 6 => (0..input.below(8)).map(|_| input.below(16) as u8).collect(),
        _ => input.bytes(24).to_vec(),
    };
    let span = [image.len() as u64, bytes.len() as u64];
    image.extend(bytes);
    span
}

/// Checks that permissions and limits have been applied to all that reaches it.
struct Connection {
    now: Duration,
    may_read: bool,
    may_write: bool,
    window: u64,
}

impl Stack for Connection {
    fn now(&self) -> Timestamp {
        Timestamp(self.now)
    }

    fn get(&self, field: Field) -> Option<Reading> {
        assert!(self.may_read);
        Some(if let Field::Connection(_) = field {
            Reading::Bytes(vec![7; 20])
        } else {
            7u64.into()
        })
    }

    fn set(&mut self, field: Field, value: Value) -> bool {
        assert!(self.may_write);
        if let Field::Recovery(RecoveryField::CongestionWindow | RecoveryField::Ssthresh) = field {
            assert!(matches!(value, Value::Usize(size) if size <= self.window));
        }
        true
    }

    fn print(&mut self, _plugin: &str, text: &str) {
        assert!(text.chars().count() <= 1024 && !text.contains(char::is_control));
    }
}

/// Low enough for a short input to reach each.
fn limits() -> Limits {
    let mut limits = Limits::default();
    (limits.timers, limits.values, limits.nesting, limits.registrations) = (2, 3, 3, 2);
    (limits.files, limits.file_bytes, limits.window) = (2, 2000, 5);
    (limits.instructions, limits.instructions_per_call) = (1_000_000, 10_000);
    limits
}

/// Calls of the host's functions with any arguments, under any permissions.
pub(crate) fn plugin_host(data: &[u8]) {
    let (mut input, limits) = (Input(data), limits());
    let outside = input.flag().then(|| tempfile::tempdir().unwrap());
    let folder = outside.as_ref().map(|outside| outside.path().join("inside"));
    folder.iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
    let plugins = PLUGINS.clone().map(|mut plugin| {
        let granted = &mut plugin.permissions;
        (granted.read, granted.write, granted.send) = (input.flag(), input.flag(), input.flag());
        granted.folder = folder.clone();
        plugin
    });
    let [may_read, may_write, may_send] = [0, 1, 2].map(|index| {
        let granted = plugins.iter().map(|plugin| &plugin.permissions);
        granted.into_iter().any(|it| [it.read, it.write, it.send][index])
    });
    let mut stack = Connection { now: Duration::ZERO, may_read, may_write, window: limits.window };
    let mut session = PluginSet::new(plugins, limits.clone()).unwrap().attach(&mut stack).unwrap();
    while !input.is_empty() {
        let (routine, image) = (Routine::Control(input.pick(&[1, 2, 3])), image(&mut input));
        let outputs = session.call(&mut stack, routine, |inputs| {
            inputs.push_readable(&image).push_writable(WRITABLE).push(true);
        });
        match outputs {
            Ok(outputs) => assert!(outputs.len() <= limits.values),
            Err(CallError::Fault(_)) => break,
            Err(other) => panic!("{other}"),
        }
        assert!(session.written().len() <= WRITABLE);
        let registered = session.frames().len() + session.parameters().len();
        assert!(registered <= if may_send { 2 * limits.registrations } else { 0 });
        stack.now += Duration::from_secs(input.below(20) as u64);
        if session.on_timeout(&mut stack).is_err() {
            break;
        }
        assert!(session.deadline().is_none_or(|deadline| deadline.0 > stack.now));
    }
    folder.iter().for_each(|folder| check_files(folder, &limits));
}

fn check_files(folder: &Path, limits: &Limits) {
    let list = |folder| std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    assert_eq!(list(folder.join("..")).count(), 1);
    let sizes: Vec<_> = list(folder.into()).map(|file| file.metadata().unwrap().len()).collect();
    assert!(sizes.len() <= 2 * limits.files && sizes.iter().sum::<u64>() <= 2 * limits.file_bytes);
}

#[test]
fn replay() {
    input::replay("plugin_host", plugin_host, 2000);
}
