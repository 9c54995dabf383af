//! `eddy cp` to and from `eddy serve`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use super::tree::{assert_same, describe, random};
use super::{counts, leaves_out, wait_for_bytes, with_tree};
use crate::setup::{Home, Process, Server, fails, free_address, succeeds};

const TOKEN: &str = "a-token-that-is-long-enough";
const UPLOAD: &str = "--upload --upload-token-file token";

fn with_token() -> Home {
    let home = with_tree();
    home.write("token", format!("\u{feff}{TOKEN}\r\n"));
    home
}

#[test]
fn a_tree_goes_up_and_down_in_every_version_of_http() {
    let home = with_token();
    symlink("/nowhere", home.path("data/dangling")).unwrap();
    home.write("data/.env", "x");
    let server = home.serve(UPLOAD);
    for version in ["--http3-only", "--http2", "--http1.1"] {
        let (url, flags) =
            (format!("{}in{version}/", server.url), format!("-rk --token-file token {version}"));
        succeeds(home.run(&format!("cp {flags} data/ {url}")));
        assert_same(&home.path("data"), &home.path(&format!("www/in{version}/data")));
        succeeds(home.run(&format!("cp {flags} {url}data back{version}")));
        assert_same(&home.path("data"), &home.path(&format!("back{version}")));
        assert_eq!(
            counts(&home, &mut home.eddy(&format!("cp {flags} {url}data/. back{version}"))),
            (0, 0)
        );
        assert!(succeeds(home.run(&format!("get -k {url}data/big"))) == home.read("data/big"));
    }
}

#[test]
fn the_printed_upload_works_with_a_token_that_is_kept() {
    let home = with_tree();
    let first = home.serve("--upload");
    let line =
        first.banner.lines().find(|line| line.contains(" cp ")).unwrap().replace("FOLDER", "data");
    let second = home.serve("--upload");
    succeeds(
        home.command("sh").args(["-c", &line.replace(&first.url, &second.url)]).output().unwrap(),
    );
    assert_same(&home.path("data"), &home.path("www/data"));
}

#[test]
fn an_upload_needs_the_flag_and_a_token_or_a_certificate() {
    let home = with_token();
    home.write("wrong", "another-token-that-is-long");
    home.identity("user", "user");
    let upload =
        |server: &Server, flags| home.run(&format!("cp -k {flags} data/big {}", server.url));
    fails(upload(&home.serve(""), "--token-file token"), 5, &["403", "--upload"]);
    let certified = "--cert user.crt --key user.key";
    fails(upload(&home.serve("--client-ca user.crt"), certified), 5, &["403", "--upload"]);
    for flags in ["", "--token-file wrong"] {
        fails(upload(&home.serve(UPLOAD), flags), 5, &["401", "--token-file"]);
    }
    fails(
        upload(&home.serve(&format!("{UPLOAD} --max-body 1MB")), "--token-file token"),
        6,
        &["--max-body"],
    );
    assert!(!home.path("www/big").exists());
    succeeds(upload(&home.serve("--upload --client-ca user.crt"), certified));
    assert!(home.read("www/big") == home.read("data/big"));

    home.write("www/token", TOKEN);
    home.write("short", "secret");
    fails(home.run("serve www --upload --upload-token-file www/token"), 2, &["inside the folder"]);
    fails(home.run("serve www --upload --upload-token-file short"), 2, &["16 to 1024"]);
}

#[test]
fn an_upload_reaches_neither_outside_nor_the_servers_own_files() {
    let home = with_token();
    home.write("www/eddy.toml", "listing = true");
    home.write("eddy.toml", "dot-files = true");
    symlink("../data", home.path("www/exit")).unwrap();
    let (server, before) =
        (home.serve(&format!("{UPLOAD} --config www/eddy.toml")), describe(&home.path("data")));
    let upload =
        |path| home.run(&format!("cp -k --token-file token eddy.toml {}{path}", server.url));
    leaves_out(upload(""), 1, &["keeps that name"]);
    for path in ["eddy.toml", "exit/", "exit/big", "a%2f..%2f..%2fdata/"] {
        assert!(!upload(path).status.success(), "{path}");
    }
    assert_eq!(
        (home.read("www/eddy.toml"), describe(&home.path("data"))),
        (b"listing = true".into(), before)
    );
}

#[test]
fn a_copy_gets_no_more_than_requests_would() {
    let home = Home::new();
    home.identity("www/site", "site");
    ["www/indexed", "www/.git"].iter().for_each(|name| fs::create_dir(home.path(name)).unwrap());
    ["www/indexed/index.html", "www/.git/config", "www/private", "outside"]
        .iter()
        .for_each(|name| home.write(name, "x"));
    fs::set_permissions(home.path("www/private"), Permissions::from_mode(0o600)).unwrap();
    symlink("../outside", home.path("www/exit")).unwrap();
    let names = |folder| {
        describe(&home.path(folder))
            .into_keys()
            .map(|it| it.display().to_string())
            .collect::<Vec<_>>()
    };

    let server = home.serve("");
    leaves_out(home.run(&format!("cp -rk {} out", server.url)), 1, &["--copy-folders"]);
    for name in [".git/config", "private", "exit", "site.key", "absent"] {
        leaves_out(home.run(&format!("cp -rk {}{name} out", server.url)), 1, &["not found"]);
    }
    succeeds(home.run(&format!("cp -k {}hello.txt out", server.url)));
    assert_eq!(home.read("out"), b"hello");

    let server = home.serve("--listing");
    leaves_out(home.run(&format!("cp -rk {} listed", server.url)), 2, &["site.key", "indexed"]);
    assert_eq!(names("listed"), ["hello.txt", "site.crt"]);
    let server = home.serve("--copy-folders");
    leaves_out(home.run(&format!("cp -rk {} all", server.url)), 1, &["site.key"]);
    assert_eq!(names("all"), ["hello.txt", "indexed", "indexed/index.html", "site.crt"]);
}

#[test]
fn a_copy_outlasts_a_restart_and_a_rerun_takes_over_from_a_killed_client() {
    let home = with_token();
    let restart = format!("serve www {UPLOAD} --listen {}", free_address());
    let server = Server::start(&mut home.eddy(&restart));
    let url = server.url.clone();
    let upload = |flags| home.eddy(&format!("cp -k --token-file token {flags} data/big {url}"));
    let mut client = Process(upload("--limit-rate 2MB").spawn().unwrap());
    wait_for_bytes(&home, "www/.big.eddy-part");
    drop(server);
    let _server = Server::start(&mut home.eddy(&restart));
    assert!(client.0.wait().unwrap().success() && home.read("www/big") == home.read("data/big"));

    home.write("data/big", random(1, 3_000_000));
    let client = Process(upload("--limit-rate 500kB").spawn().unwrap());
    wait_for_bytes(&home, "www/.big.eddy-part");
    drop(client);
    assert!(
        counts(&home, &mut upload("")).1 < 3_000_000
            && home.read("www/big") == home.read("data/big")
    );
}
