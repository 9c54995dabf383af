//! `eddy cp` with a script in the place of ssh.

use std::net::UdpSocket;
use std::process::Command;

use super::tree::assert_same;
use super::{counts, leaves_out, with_tree};
use crate::setup::{Home, fails, succeeds};

/// It greets, as some login shells do, and runs its last argument in `www`.
const SSH: &str = r#"echo "$@" >arguments; cd www; echo Welcome; for last; do :; done; HOME=$PWD exec sh -c "$last""#;

fn cp(home: &Home, arguments: &str) -> Command {
    home.write("my ssh", SSH);
    let mut command = home.eddy("cp --remote-eddy");
    command.args([env!("CARGO_BIN_EXE_eddy"), "-e", "sh 'my ssh'"]).args(arguments.split(' '));
    command
}

#[test]
fn a_tree_goes_there_and_back_over_quic_or_else_through_ssh() {
    let taken = UdpSocket::bind("0.0.0.0:0").unwrap();
    let no_port = format!("--remote-port={}", taken.local_addr().unwrap().port());
    for (flag, transport) in [("--cc=cubic", "quic"), (&no_port, "ssh")] {
        let home = with_tree();
        for (paths, copy) in [
            ("data me@127.0.0.1:there/", "www/there/data"),
            ("127.0.0.1:~/there/data back", "back"),
        ] {
            counts(&home, &mut cp(&home, &format!("-r {flag} {paths}")));
            assert_eq!(home.stats()["transport"], transport);
            assert_same(&home.path("data"), &home.path(copy));
        }
        assert_eq!(
            counts(&home, &mut cp(&home, &format!("-r {flag} 127.0.0.1:there/data/. back"))),
            (0, 0)
        );
    }
}

#[test]
fn remote_paths_may_have_wildcards_and_never_reach_a_shell() {
    let home = Home::new();
    ["www/b.txt", "www/.c.txt", "www/$(touch${IFS}run);x"]
        .iter()
        .for_each(|name| home.write(name, "x"));
    succeeds(
        cp(&home, "-P 2 me@127.0.0.1:*.txt me@127.0.0.1:$(touch${IFS}run);x out").output().unwrap(),
    );
    assert_eq!(std::fs::read_dir(home.path("out")).unwrap().count(), 3);
    let arguments = String::from_utf8(home.read("arguments")).unwrap();
    assert!(
        arguments.starts_with("-p 2 -l me 127.0.0.1 ") && arguments.ends_with(" far-end\n"),
        "{arguments}"
    );
    leaves_out(cp(&home, "127.0.0.1:*.none out").output().unwrap(), 1, &["*.none", "No such file"]);
}

#[test]
fn a_far_end_that_cannot_start_or_write_is_explained() {
    let home = Home::new();
    let output = cp(&home, "--remote-eddy ./absent www/hello.txt 127.0.0.1:").output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&output.stderr).contains("name it with --remote-eddy"));
    fails(home.run("cp -e ./absent www/hello.txt 127.0.0.1:"), 3, &["cannot run ./absent"]);
    fails(
        cp(&home, "www/hello.txt 127.0.0.1:no/such/place").output().unwrap(),
        6,
        &["No such file"],
    );
}
