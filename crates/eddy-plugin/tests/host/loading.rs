//! What is refused at load, and with which words.

use eddy_plugin::{BUNDLED, Limits, Plugin, PluginSet};

use crate::{Fields, plugin};

const MEMORY: &str = r#"(memory (export "memory") 1)"#;
const INIT: &str = r#"(func (export "init") (param i32) (result i64) (i64.const 0))"#;

fn refusal(fields: &[&str]) -> String {
    let wasm = wat::parse_str(format!("(module {})", fields.concat())).unwrap();
    let set = Plugin::new("x", &wasm).and_then(|it| PluginSet::new([it], Limits::default()));
    match set {
        Ok(set) => set.attach(&mut Fields::default()).unwrap_err().to_string(),
        Err(error) => error.to_string(),
    }
}

#[test]
fn a_module_that_is_no_plugin_is_refused_with_the_reason() {
    let wasi = r#"(import "wasi_snapshot_preview1" "fd_write" (func))"#;
    let mistyped = r#"(import "env" "enable_from_plugin" (func (param i32)))"#;
    let unnumbered = INIT.replace("init", "process_frame_ack");
    let cases: [(&[&str], _); 10] = [
        (&[wasi, MEMORY, INIT], "x imports wasi_snapshot_preview1.fd_write, which"),
        (&[mistyped, MEMORY, INIT], "env::enable_from_plugin"),
        (&[MEMORY, &INIT.replace("init", "parse_frame_8")], "x defines parse_frame_8, but a frame"),
        (&[INIT], "x is not a Core QUIC plugin: it exports no memory"),
        (&[MEMORY], "it exports no function of type (i32) -> i64"),
        (&[MEMORY, &unnumbered], "\"process_frame_ack\" lacks a hexadecimal number"),
        (&[&MEMORY.replace('1', "1000"), INIT], "x needs 65536000 bytes of memory"),
        (&[MEMORY, "(table 9999999 funcref)", INIT], "plugin x: cannot start"),
        (&[MEMORY, INIT, "(func $f (loop (br 0))) (start $f)"], "ran out of instructions"),
        (&[MEMORY, &INIT.replace("const 0", "const -2")], "plugin x: init returned -2"),
    ];
    for (fields, expected) in cases {
        let refusal = refusal(fields);
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn a_file_that_is_no_module_is_refused_with_the_reason() {
    let folder = tempfile::tempdir().unwrap();
    let (path, wasm) = (folder.path().join("x.wasm"), BUNDLED[0].1);
    let error = Plugin::load(&path).unwrap_err().to_string();
    assert!(
        error.contains("x.wasm is neither a file nor a bundled plugin (ack-logger, "),
        "{error}"
    );
    let huge = [wasm, &vec![0; 4 << 20]].concat();
    let cases = [
        (&b""[..], "not a WebAssembly module"),
        (b"(module)", "not a WebAssembly module"),
        (&wasm[..wasm.len() / 2], "its code is invalid"),
        (&huge, "larger than 4 MiB"),
    ];
    for (contents, expected) in cases {
        std::fs::write(&path, contents).unwrap();
        let error = Plugin::load(&path).unwrap_err().to_string();
        assert!(error.contains("x.wasm is not a Core QUIC") && error.contains(expected), "{error}");
    }
}

#[test]
fn two_definitions_of_one_routine_name_both_plugins() {
    let shared = [("on_plugin_timeout_1", "(i64.const 0)"), ("pre_wire_len_2", "(i64.const 0)")];
    let with = |name, export| plugin(name, &[shared[0], shared[1], (export, "(i64.const 0)")]);
    let set =
        |export| PluginSet::new([with("a", "wire_len_a"), with("b", export)], Limits::default());
    assert!(set("wire_len_b").is_ok());
    assert_eq!(set("wire_len_0A").unwrap_err().to_string(), "a and b both define wire_len_a");
}
