//! `--config`, `--check` and SIGHUP.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use crate::scrape::Scrape;
use crate::setup::{DATA, Home, Server, fails, reload, succeeds};

const CHECK: &str = "serve --config eddy.toml --check";

#[test]
fn a_file_reads_the_same_from_windows_and_its_paths_start_from_its_folder() {
    let home = Home::new();
    fs::create_dir_all(home.path("etc/clés")).unwrap();
    home.identity("etc/clés/a", "127.0.0.1");
    let unix =
        "dir = '../www'\nlisten = 0\ncert = 'clés/a.crt'\nkey = ['clés/a.key']\nlisting = true\n";
    let windows = format!("\u{feff}{}", unix.replace('\n', "\r\n").replace('/', "\\"));
    let utf16 = |order: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(order).collect();
    let saved: [Vec<u8>; 4] =
        [unix.into(), windows.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
    for bytes in saved {
        home.write("etc/eddy.toml", bytes);
        let server = Server::start(&mut home.eddy("serve --config etc/eddy.toml"));
        let page = succeeds(home.run(&format!("get --cacert etc/clés/a.crt {}", server.url)));
        assert!(String::from_utf8(page).unwrap().contains("hello.txt"));
    }
}

#[test]
fn flags_win_and_the_file_is_not_served() {
    let home = Home::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = format!("listen = ['{}']\n", taken.local_addr().unwrap());
    home.write("www/eddy.toml", format!("proxy = 'http://127.0.0.1:9'\nno-quic = true\n{listen}"));
    // A check binds nothing, and a flag may rest on a key.
    succeeds(home.run("serve --config www/eddy.toml --check --proxy-timeout 1"));
    fails(home.run("serve --config www/eddy.toml"), 1, &["www/eddy.toml:3: cannot listen"]);

    let server = home.serve("--config www/eddy.toml --no-tcp");
    assert!(server.banner.starts_with("Serving www over HTTP/3 at"), "{}", server.banner);
    fails(home.run(&format!("get -k {}eddy.toml", server.url)), 5, &["404"]);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let home = Home::new();
    home.identity("a", "localhost");
    for (text, code, message) in [
        ("lisen = 1", 2, r#":2: unknown key "lisen"; did you mean "listen"?"#),
        ("max_body = 1", 2, r#"did you mean "max-body"?"#),
        ("check = true", 2, ":2: --check works only on the command line"),
        ("\n\ncc = bbr", 2, ":4: string values must be quoted"),
        ("cc\u{a0}= 'bbr'", 2, "U+00A0 in place of a plain space"),
        ("dir = 'again'", 2, ":2: duplicate key"),
        ("cc = 'fast'", 2, r#":2: cc: "fast" is not valid: "#),
        ("cc = ['bbr']", 2, ":2: cc: expected one string or number"),
        ("listen = [\n1,\n'1:2:3',\n]", 2, r#":4: listen: "1:2:3" is not valid"#),
        ("head-timeout = -1", 2, "expected a number of seconds"),
        ("retry = 'yes'", 2, ":2: retry: expected true or false"),
        ("access-log = true", 2, ":2: access-log: expected a path"),
        (r#"cert = "C:\www""#, 2, "in single quotes"),
        (r#"cert = "certs\new""#, 2, "in single quotes"),
        (
            "no-tcp = true\nretry = true\nno-quic = true",
            2,
            ":4: no-quic cannot be used with no-tcp",
        ),
        ("proxy = 'http://a'", 2, ":2: proxy cannot be used with dir"),
        ("version = 2\nnovelty = 1", 2, ":2: this eddy reads only version 1"),
        ("[arm.a]\ncc = 'bbr'", 2, ":2: the arm a needs a weight"),
        ("[arm.a]\nweight = 0.5", 2, ":3: weight: "),
        ("[arm.a]\nwieght = 1", 2, r#":3: unknown key "wieght"; did you mean "weight"?"#),
        ("[arm.a]\nweight = 1\nretry = true", 2, ":4: retry is for the whole server"),
        ("reverso = false", 2, ":2: reverso is for an arm"),
        ("[arm.'a b']\nweight = 1", 2, ":2: an arm's name has"),
        ("[[arm]]\nweight = 1", 2, ":2: an arm is a table with a name"),
        ("cert = 'a.crt'", 2, ":2: each --cert needs its private key"),
        ("cert = 'a.crt'\nkey = 'b.key'", 1, ":3: "),
        ("client-ca = 'www/hello.txt'", 1, ":2: "),
        ("access-log = 'no/log'", 1, ":2: cannot write the access log"),
        #[cfg(feature = "plugins")]
        ("plugin-dir = 'logs'\nretry = true", 2, ":2: plugin-dir needs plugin"),
        #[cfg(feature = "plugins")]
        ("[arm.a]\nweight = 1\nplugin = 'a.crt'", 1, ":4: a.crt is not a Core QUIC plugin"),
    ] {
        home.write("eddy.toml", format!("dir = 'www'\n{text}\n"));
        fails(home.run(CHECK), code, &["eddy: eddy.toml:", message]);
    }
    for (bytes, code, message) in [
        (&b""[..], 2, "nothing to serve"),
        (b"dir = 'caf\xe9'", 2, ":1: dir: this is not UTF-8"),
        (b"dir = 'nowhere'", 1, ":1: cannot serve nowhere"),
        (&[b'#'; 2 << 20], 2, "over 1 MiB"),
    ] {
        home.write("eddy.toml", bytes);
        fails(home.run(CHECK), code, &[message]);
    }
    assert!(!home.path(DATA).exists());
}

#[cfg(feature = "plugins")]
#[test]
fn a_check_finds_plugins_by_name_and_by_path_and_writes_nothing() {
    let home = Home::new();
    home.write("www/a.wasm", crate::plugin::assembler::assemble(&[("init", "(i64.const 0)")]));
    let plugins =
        "plugin = ['ack-logger', 'a.wasm']\nplugin-deny = ['a.wasm=send', 'ack-logger=send']";
    let rest = "dir = '.'\nplugin-dir = 'out'\naccess-log = '../log'\nverbose = 1";
    home.write("www/eddy.toml", format!("{plugins}\n{rest}"));
    succeeds(home.run("serve --config www/eddy.toml --check"));
    assert_eq!(fs::read_dir(home.path("www")).unwrap().count(), 3);
    assert!(!home.path("log").exists());
}

#[test]
fn a_reload_changes_all_or_nothing_and_says_what_needs_a_restart() {
    let home = Home::new();
    let configure = |name: &str, rest: &str| {
        let identity = format!("cert = 'www/{name}.crt'\nkey = 'www/{name}.key'");
        home.write("eddy.toml", format!("dir = 'www'\nmetrics = 0\n{identity}\n{rest}"));
    };
    ["www/old", "www/new"].into_iter().for_each(|name| home.identity(name, "127.0.0.1"));
    configure("old", "listen = 0");
    let mut server = Server::start(&mut home.eddy("serve --config eddy.toml"));
    let url = server.url.clone();
    let get = |name, path| home.run(&format!("get --cacert www/{name}.crt {url}{path}"));

    configure("new", "listen = 0\ncc = 'fast'");
    assert!(reload(&mut server).contains("keeping the running configuration: eddy.toml:6: cc"));
    configure("absent", "listen = 0\n[arm.a]\nweight = 1");
    assert!(reload(&mut server).contains("keeping the running configuration: eddy.toml:3: "));
    succeeds(get("old", "hello.txt"));
    assert!(!Scrape::of(&server).0.contains("arm=\"a\""));

    configure("new", "listen = 1\ncc = 'bbr'\nretry = true\nmax-qlog = '1GiB'");
    for _ in 0..2 {
        assert!(reload(&mut server).ends_with("; these changes need a restart: listen, retry"));
    }
    succeeds(get("new", "hello.txt"));
    fails(get("new", "new.key"), 5, &["404"]);
    assert_eq!(Scrape::of(&server).sum("reloads_total result=refused"), 2.0);
}

#[test]
fn a_reload_changes_the_site_and_keeps_the_secrets_hidden() {
    let home = Home::new();
    fs::create_dir(home.path("next")).unwrap();
    home.write("next/hello.txt", "next");
    home.identity("next/a", "127.0.0.1");
    let configure = |site: &str| {
        let rest = "listen = 0\ncert = 'next/a.crt'\nkey = 'next/a.key'";
        home.write("eddy.toml", format!("{rest}\n{site}"));
    };
    symlink("www", home.path("current")).unwrap();
    configure("dir = 'current'");
    let mut server = Server::start(&mut home.eddy("serve --config eddy.toml"));
    let url = server.url.clone();
    let get = |path| home.run(&format!("get -k {url}{path}"));

    fs::remove_file(home.path("current")).unwrap();
    symlink("next", home.path("current")).unwrap();
    configure("dir = 'current'\nsecret-file = 'www'");
    assert!(reload(&mut server).contains("keeping the running configuration"));
    assert_eq!(succeeds(get("hello.txt")), b"hello");

    configure("dir = 'current'\nlisting = true");
    assert_eq!(reload(&mut server), "eddy: reloaded the configuration");
    assert_eq!(succeeds(get("hello.txt")), b"next");
    assert!(String::from_utf8(succeeds(get(""))).unwrap().contains("a.crt"));
    fails(get("a.key"), 5, &["404"]);

    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    configure(&format!("proxy = '{}'\nproxy-timeout = 0.01", mute.local_addr().unwrap()));
    assert_eq!(reload(&mut server), "eddy: reloaded the configuration");
    fails(get("hello.txt"), 5, &["504"]);
}

#[test]
fn a_reload_says_that_an_edited_authority_is_not_in_force() {
    let home = Home::new();
    home.identity("ca", "a.test");
    home.write("eddy.toml", "client-ca = 'ca.crt'");
    let mut server = home.serve("--config eddy.toml");
    assert_eq!(reload(&mut server), "eddy: reloaded the configuration");
    home.identity("ca", "b.test");
    assert!(reload(&mut server).ends_with("need a restart: client-ca"));

    fs::remove_file(home.path("eddy.toml")).unwrap();
    succeeds(home.command("mkfifo").arg("eddy.toml").output().unwrap());
    assert!(reload(&mut server).ends_with("it is not a regular file"));
}

#[test]
fn the_shipped_example_is_valid() {
    let home = Home::new();
    home.identity("a", "localhost");
    fs::rename(home.path("a.crt"), home.path("fullchain.pem")).unwrap();
    fs::rename(home.path("a.key"), home.path("key.pem")).unwrap();
    home.write("eddy.toml", include_str!("../../../../deploy/eddy.toml"));
    let report = succeeds(home.run(&format!("{CHECK} www --access-log log")));
    assert_eq!(report, b"The configuration is valid; the arms are control 100.0%\n");
}

#[test]
fn the_words_of_nginx_and_caddy_mean_what_they_mean_there() {
    let home = Home::new();
    let rest = "max-body = 0\nworkers = 'auto'\nsend-timeout = 'off'";
    for log in ["'off'", "false"] {
        home.write("eddy.toml", format!("dir = 'www'\nlisten = 0\naccess-log = {log}\n{rest}"));
        let server = Server::start(&mut home.eddy("serve --config eddy.toml"));
        fails(home.run(&format!("get -k {}hello.txt -d content", server.url)), 5, &["405"]);
    }
    assert!(!home.path("off").exists() && !home.path("false").exists());
    for listen in [":443", "*:443"] {
        home.write("eddy.toml", format!("dir = 'www'\nlisten = '{listen}'"));
        succeeds(home.run("serve --config eddy.toml --check"));
    }
}

/// With every key that it had, but for those that need a plugin or exclude these.
#[test]
fn a_configuration_and_a_secret_file_of_the_first_release_still_serve() {
    let home = Home::new();
    home.identity("site", "127.0.0.1");
    home.write("fleet.secret", format!("eddy-secrets 1\n{}\n", "5e".repeat(32)));
    home.write("lb.key", "8f95f09245765f80256934e50c66207f\n");
    home.write("eddy.toml", include_str!("stored/eddy-1.toml"));
    let server = Server::start(&mut home.eddy("serve --config eddy.toml"));
    assert_eq!(
        succeeds(home.run(&format!("get --cacert site.crt {}hello.txt", server.url))),
        b"hello"
    );
}
