//! `eddy send`.

use std::fs;

use super::tree::assert_same;
use super::{leaves_out, with_tree};
use crate::setup::{Home, Server, fails, succeeds};

fn send(home: &Home, arguments: &str) -> Server {
    Server::start(&mut home.eddy(&format!("send --listen 127.0.0.1:0 {arguments}")))
}

#[test]
fn the_line_works_as_pasted_and_the_sender_ends_once_all_is_confirmed() {
    let home = with_tree();
    let mut sender = send(&home, "data/ www/hello.txt");
    assert_eq!(sender.banner, format!("eddy cp {} .\n", sender.url));
    fs::create_dir_all(home.path("blocked/hello.txt")).unwrap();
    succeeds(home.run(&format!("cp -n {} dry", sender.url)));
    succeeds(home.run(&format!("cp --exclude data {} some", sender.url)));
    leaves_out(home.run(&format!("cp {} blocked", sender.url)), 1, &["hello.txt"]);

    let script = format!("eddy() {{ \"$0\" \"$@\"; }}; mkdir there; cd there; {}", sender.banner);
    succeeds(
        home.command("sh").args(["-c", &script, env!("CARGO_BIN_EXE_eddy")]).output().unwrap(),
    );
    assert_same(&home.path("data"), &home.path("there/data"));
    assert_eq!(home.read("there/hello.txt"), b"hello");
    assert!(sender.process.0.wait().unwrap().success());
}

#[test]
fn only_the_whole_link_gets_anything_and_only_what_is_offered() {
    let home = with_tree();
    std::os::unix::fs::symlink("../www", home.path("data/exit")).unwrap();
    let sender = send(&home, "data --keep --exclude many/");
    let (link, fingerprint) = sender.url.split_once('#').unwrap();
    fails(home.run(&format!("cp {link}0#{fingerprint} out")), 5, &["404"]);
    fails(home.run(&format!("cp {link}#{} out", "0".repeat(64))), 4, &["not the machine"]);
    fails(home.run(&format!("cp www/hello.txt {}", sender.url)), 5, &["no uploads"]);
    for path in
        ["data/many/1", "data/exit/hello.txt", "www/hello.txt", "data%2f..%2fwww/hello.txt", "data"]
    {
        fails(home.run(&format!("get -k {link}/{path}")), 5, &["404"]);
    }
    let list = String::from_utf8(succeeds(home.run(&format!("get -k {link}")))).unwrap();
    assert!(list.contains("data/not%20%FF%20text\n") && !list.contains("many"), "{list}");
    assert!(succeeds(home.run(&format!("get -k {link}/data/big"))) == home.read("data/big"));
    for folder in ["first", "second"] {
        succeeds(home.run(&format!("cp {} {folder}", sender.url)));
        assert!(home.path(folder).join("big").exists() && !home.path(folder).join("many").exists());
    }
}

#[test]
fn a_link_expires() {
    let home = Home::new();
    let mut sender = send(&home, "www --expires 100ms");
    assert_eq!(sender.process.0.wait().unwrap().code(), Some(6));
    let output = home.run(&format!("cp {} out", sender.url));
    assert!(!String::from_utf8_lossy(&output.stderr).contains(&sender.url[30..50]));
    fails(output, 3, &["still running"]);
    fails(home.run("send missing"), 1, &["missing"]);
}

#[test]
fn the_pasted_line_replaces_no_file_that_differs() {
    let home = Home::new();
    for (name, theirs, mine) in
        [("same", "one", "one"), ("equal-size", "one", "two"), (".profile", "one", "mine")]
    {
        home.write(&format!("www/{name}"), theirs);
        home.write(name, mine);
    }
    let mut sender = send(&home, "www/.");
    let output = home.run(&format!("cp {} .", sender.url));
    assert!(output.stdout.starts_with(b"hello.txt\nCopied 1 of 4"));
    leaves_out(output, 2, &["--overwrite"]);
    assert_eq!(
        (home.read("equal-size"), home.read(".profile"), home.leftovers()),
        (b"two".into(), b"mine".into(), 0)
    );
    succeeds(home.run(&format!("cp --overwrite {} .", sender.url)));
    assert!(home.read(".profile") == b"one" && sender.process.0.wait().unwrap().success());
}
