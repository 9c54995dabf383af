//! Makes test plugins from WebAssembly text.

use std::fmt::Write;

const IMPORTS: [(&str, &str); 19] = [
    ("get_input", "i32 i32 i32"),
    ("get_inputs", "i32 i32"),
    ("save_output", "i32 i32"),
    ("save_outputs", "i32 i32"),
    ("get_connection", "i32 i32 i32 i32"),
    ("get_recovery", "i32 i32 i32 i32"),
    ("set_connection", "i32 i32 i32 i32"),
    ("set_recovery", "i32 i32 i32 i32"),
    ("get_bytes", "i64 i64 i32 i32"),
    ("put_bytes", "i64 i32 i32"),
    ("register", "i32 i32"),
    ("set_timer", "i32 i32 i64 i64"),
    ("cancel_timer", "i64"),
    ("get_unix_instant", "i32 i32"),
    ("create_file", "i32 i32"),
    ("write_file", "i64 i32 i32"),
    ("poctl", "i64 i32 i32 i32 i32"),
    ("print", "i32 i32"),
    ("enable", ""),
];

/// A plugin with these exports, each a name and a body that leaves an `i64`.
///
/// In a body, `<07 0a>` and `<'text>` stand for the address and the length of those bytes, and
/// `OUT` for the buffer that the SDK uses. Without an `init`, it gets one that enables it.
pub(crate) fn assemble(exports: &[(&str, &str)]) -> Vec<u8> {
    let (mut text, mut data) = (String::from("(module"), Vec::new());
    for (name, params) in IMPORTS {
        let result = if matches!(name, "print" | "enable") { "" } else { "(result i64)" };
        let function = format!("(func ${name} (param {params}) {result})");
        write!(text, "(import \"env\" \"{name}_from_plugin\" {function})").unwrap();
    }
    let lacks_init = exports.iter().all(|(name, _)| *name != "init");
    let init = lacks_init.then_some(("init", "(call $enable) (i64.const 0)"));
    for (name, body) in exports.iter().copied().chain(init) {
        let body =
            place_literals(&body.replace("OUT", "(i32.const 1) (i32.const 1500)"), &mut data);
        write!(text, "(func ${name} (export \"{name}\") (param i32) (result i64) {body})").unwrap();
    }
    let data: String = data.iter().map(|byte| format!("\\{byte:02x}")).collect();
    write!(text, "(memory (export \"memory\") 1) (data (i32.const 4096) \"{data}\"))").unwrap();
    wat::parse_str(text).unwrap()
}

fn place_literals(body: &str, data: &mut Vec<u8>) -> String {
    let mut pieces = body.split('<');
    let mut text = pieces.next().unwrap().to_owned();
    for (literal, rest) in pieces.map(|piece| piece.split_once('>').unwrap()) {
        let hex = |byte| u8::from_str_radix(byte, 16).unwrap();
        let bytes: Vec<u8> = match literal.strip_prefix('\'') {
            Some(text) => text.into(),
            None => literal.split_whitespace().map(hex).collect(),
        };
        write!(text, "(i32.const {}) (i32.const {}){rest}", 4096 + data.len(), bytes.len())
            .unwrap();
        data.extend(bytes);
    }
    text
}
