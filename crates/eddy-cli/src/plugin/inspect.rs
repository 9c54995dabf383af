//! What can be told of a plugin without running it.

use eddy_quic::plugin::Plugin;
use eddy_quic::plugin::abi::{Anchor, Routine};

/// Continues a list under its first item.
const NEXT_LINE: &str = "\n          ";
const PROTECTS: &str = "the traffic, which therefore does not go over TCP";

pub(super) fn render(plugin: &Plugin) -> String {
    let routines = |anchor| {
        let entry_points = plugin.entry_points().iter().filter(move |it| it.anchor == anchor);
        entry_points.map(|it| it.routine)
    };
    let named = |anchor| routines(anchor).map(describe).collect::<Vec<_>>();
    let imports = |names: &[&str]| plugin.imports().any(|import| names.contains(&import));
    let defines = |test: fn(Routine) -> bool| routines(Anchor::Define).any(test);
    let needs = [
        (imports(&["get_connection", "get_recovery"]), "read: reads fields"),
        (imports(&["set_connection", "set_recovery"]), "write: writes fields"),
        (imports(&["register"]) || defines(Routine::sends), "send: decides what is sent"),
        (defines(Routine::receives), "receive: acts on what arrives"),
        (imports(&["create_file"]), "files: creates files, if --plugin-dir names a folder"),
    ];
    let starts = match defines(|it| matches!(it, Routine::DecodeTransportParameter(_))) {
        _ if !imports(&["enable"]) => "never enables itself, so only init and parameters run",
        true => "may wait for the peer's transport parameter",
        false => "needs nothing of the peer to start",
    };
    let rows = [
        ("Plugin", vec![plugin.name().escape_debug().to_string(), starts.into()]),
        ("Protects", plugin.protects_traffic().then(|| PROTECTS.into()).into_iter().collect()),
        ("Defines", named(Anchor::Define)),
        ("Before", named(Anchor::Before)),
        ("After", named(Anchor::After)),
        ("Needs", needs.iter().filter(|need| need.0).map(|need| need.1.into()).collect()),
        (
            "Imports",
            plugin.imports().collect::<Vec<_>>().chunks(5).map(|it| it.join(" ")).collect(),
        ),
        ("Memory", vec![format!("{} KiB at the start", plugin.initial_memory() >> 10)]),
    ];
    let rows = rows.iter().filter(|(_, lines)| !lines.is_empty());
    rows.map(|(title, lines)| format!("{title:10}{}\n", lines.join(NEXT_LINE))).collect()
}

/// A misspelt routine is a custom one that nothing calls, which its author should see.
fn describe(routine: Routine) -> String {
    match routine {
        Routine::Custom(_) => format!("{routine} (custom: Eddy never calls it)"),
        _ => routine.to_string(),
    }
}
