//! The certificate that `eddy serve` makes, and the commands that it prints.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::setup::{DATA, Home, Server, fails, pattern, succeeds};

fn kept(name: &str) -> String {
    format!("{DATA}/eddy/{name}")
}

fn printed<'a>(server: &'a Server, word: &str) -> &'a str {
    server.banner.lines().find(|line| line.contains(word)).unwrap()
}

fn paste(home: &Home, line: &str) -> Vec<u8> {
    succeeds(home.command("sh").args(["-c", line]).output().unwrap())
}

#[test]
fn the_printed_commands_work_as_pasted() {
    let home = Home::new();
    let server = home.serve("");
    assert_eq!(paste(&home, printed(&server, " get ")), b"hello");
    let arguments = |word| printed(&server, word).split_once("--cacert").unwrap().1;
    assert_eq!(arguments("curl --http3-only"), arguments(" get "));

    fs::remove_file(home.path("www/hello.txt")).unwrap();
    fs::create_dir(home.path("www/a b")).unwrap();
    home.write("www/a b/it's 100%?.bin", pattern(100));
    assert_eq!(paste(&home, printed(&home.serve(""), " get ")), b"");
    assert_eq!(home.read("copy-of-it's 100%?.bin"), pattern(100));
}

#[test]
fn it_is_kept_with_a_private_key_also_when_servers_start_together() {
    let home = Home::new();
    let servers = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| home.serve(""))).map(|t| t.join().unwrap())
    });
    for server in &servers {
        assert_eq!(paste(&home, printed(server, " get ")), b"hello");
    }
    assert_eq!(home.path(&kept("key.pem")).metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn it_is_remade_when_it_lacks_an_address_has_expired_or_is_damaged() {
    let home = Home::new();
    drop(home.serve(""));
    let key = rcgen::KeyPair::generate().unwrap();
    let mut expired =
        rcgen::CertificateParams::new(["localhost", "127.0.0.1", "::1"].map(String::from)).unwrap();
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let narrow = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
    let [expired, narrow] = [expired, narrow].map(|params| params.self_signed(&key).unwrap().pem());
    for certificate in [expired, narrow, "damaged".into()] {
        home.write(&kept("cert.pem"), certificate);
        home.write(&kept("key.pem"), key.serialize_pem());
        assert_eq!(paste(&home, printed(&home.serve(""), " get ")), b"hello");
    }
    if cfg!(target_os = "linux") {
        let server = Server::start(&mut home.eddy("serve www --listen 127.0.0.9:0"));
        assert_eq!(paste(&home, printed(&server, " get ")), b"hello");
    }
}

#[test]
fn no_key_is_served() {
    let home = Home::new();
    home.identity("own", "127.0.0.1");
    let data = DATA.replace(' ', "%20");
    for flags in ["", "--cert own.crt --key own.key"] {
        let server = Server::start(
            &mut home.eddy(&format!("serve --dot-files --listen 127.0.0.1:0 {flags}")),
        );
        let get = |path: &str| home.run(&format!("get -k {}{path}", server.url));
        succeeds(get("own.crt"));
        fails(get(&format!("{data}/eddy/key.pem")), 5, &["404"]);
        fails(get(&format!("{data}/eddy/cert.pem")), 5, &["404"]);
        assert_eq!(get("own.key").status.success(), flags.is_empty());
    }
}
