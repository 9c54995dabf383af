//! `eddy cp` and `eddy send`. The harness has the tests that need root or a real sshd.

mod downloads;
mod over_ssh;
mod send;
mod served;
mod tree;
mod trees;

use std::process::{Command, Output};

use crate::setup::{Home, succeeds};

/// A home with the tree `data`.
fn with_tree() -> Home {
    let home = Home::new();
    tree::make(&home.path("data"));
    home
}

/// Runs a copy that must succeed, and gives how many files it copied and how many bytes it sent.
#[track_caller]
fn counts(home: &Home, command: &mut Command) -> (u64, u64) {
    succeeds(command.args(["--stats-json", "stats.json"]).output().unwrap());
    let stats = home.stats();
    (stats["files_copied"].as_u64().unwrap(), stats["bytes_sent"].as_u64().unwrap())
}

/// Checks that a copy has left out so many things, and said each of these `phrases`.
#[track_caller]
fn leaves_out(output: Output, count: usize, phrases: &[&str]) {
    let notes = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), notes.matches(": not copied: ").count()),
        (Some(7), count),
        "{notes}"
    );
    assert!(phrases.iter().all(|phrase| notes.contains(phrase)), "{notes}");
}

/// Waits until a copy has written something to the file called `name`.
fn wait_for_bytes(home: &Home, name: &str) {
    for _ in 0..6000 {
        if home.path(name).metadata().is_ok_and(|it| it.len() > 300_000) {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    panic!("{name} has not grown");
}
