//! What `eddy get` has in common with a copy: it verifies, keeps blocks by their hashes, and carries on.

use std::io::Read;

use super::tree::random;
use crate::setup::{Home, Process, Server, fails, free_address, succeeds};

const HELLO: &str = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824";

#[test]
fn another_programs_partial_file_is_kept_as_far_as_it_is_right() {
    let (home, content) = (Home::new(), random(0, 2_000_000));
    home.write("www/big", &content);
    let server = home.serve("");
    let damaged = [&content[..600_000], b"wrong", &content[600_005..900_000]].concat();
    let longer = [&content[..], b"more"].concat();
    for (held, fetched) in [
        (&content[..700_001], 1_299_999),
        (&damaged, 2_000_000 - (512 << 10)),
        (&longer, 0),
        (b"other", 2_000_000),
    ] {
        _ = std::fs::remove_file(home.path("out"));
        home.write("out", held);
        succeeds(home.run(&format!("get -kc {}big -o out --stats-json stats.json", server.url)));
        assert!(home.read("out") == content && home.leftovers() == 0);
        assert_eq!(home.stats()["bytes"], fetched);
    }
}

#[test]
fn a_download_with_another_hash_replaces_nothing() {
    let home = Home::new();
    let server = home.serve("");
    let get = |flags: &str| home.run(&format!("get -k {}hello.txt {flags}", server.url));
    home.write("out", "hel");
    for flags in ["-o out", "-c -o out", "-JO"] {
        fails(get(&format!("{flags} --sha256 {}", "0".repeat(64))), 6, &[HELLO]);
        assert_eq!(
            (home.read("out"), home.leftovers(), home.path("hello.txt").exists()),
            (b"hel".into(), 0, false)
        );
    }
    for flags in ["-c -o out", "-c -o out", "-o out", "-o /dev/null"] {
        succeeds(get(&format!("{flags} --sha256 {}", HELLO.to_uppercase())));
        assert_eq!(home.read("out"), b"hello");
    }
}

#[test]
fn a_file_of_urls_is_read_as_editors_save_it() {
    let home = Home::new();
    let server = home.serve("");
    let text = format!("\u{feff}# mirrors\r\n{0}hello.txt \r\n\r\n{0}hello.txt", server.url);
    for bytes in
        [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        home.write("urls", bytes);
        assert_eq!(succeeds(home.run("get -k --urls urls")), b"hellohello");
    }
    home.write("urls", format!("{0}\n{0} {0}\n", server.url));
    fails(home.run("get -k --urls urls"), 2, &["urls:2", "one URL"]);
    home.write("urls", "\n");
    fails(home.run("get -k --urls urls"), 2, &["no URL"]);
}

#[test]
fn a_download_outlasts_a_restart_unless_the_file_has_changed() {
    let (home, content) = (Home::new(), random(0, 40_000_000));
    home.write("www/big", &content);
    for (version, is_changed) in [("--http3-only", false), ("--http2", false), ("--http2", true)] {
        let restart = format!("serve www --listen {}", free_address());
        let server = Server::start(&mut home.eddy(&restart));
        let mut client =
            Process(home.eddy(&format!("get -k {version} {}big", server.url)).spawn().unwrap());
        let (mut output, mut received) = (client.0.stdout.take().unwrap(), vec![0; 1000]);
        output.read_exact(&mut received).unwrap();
        drop(server);
        if is_changed {
            home.write("www/big", random(1, content.len()));
        }
        let _server = Server::start(&mut home.eddy(&restart));
        output.read_to_end(&mut received).unwrap();
        assert_eq!(client.0.wait().unwrap().code(), Some(if is_changed { 6 } else { 0 }));
        assert!(content.starts_with(&received) && (received.len() < content.len()) == is_changed);
    }
}
