//! The certificate that `eddy serve` makes, and the commands that it prints.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::setup::{DATA, Home, Server, fails, pattern, reload, succeeds, wait_for};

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
        home.write("own.key~", home.read("own.key"));
        ["own.key", "own.key~"].into_iter().for_each(|name| fails(get(name), 5, &["404"]));
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux has 127.0.0.9 by default")]
fn a_server_on_another_address_takes_no_trust_from_the_first() {
    let home = Home::new();
    let start =
        |last| Server::start(&mut home.eddy(&format!("serve www --listen 127.0.0.{last}:0")));
    let first = start(8);
    home.write("copied.pem", home.read(&kept("cert.pem")));
    let servers = [first, start(9), start(7), start(9), start(8)];
    for server in &servers {
        assert_eq!(paste(&home, printed(server, " get ")), b"hello");
    }
    succeeds(home.run(&format!("get --cacert copied.pem {}hello.txt", servers[4].url)));
    let bundle = String::from_utf8(home.read(&kept("cert.pem"))).unwrap();
    assert_eq!(bundle.matches("BEGIN CERTIFICATE").count(), 3);
    // curl's OpenSSL must find each of them among the others.
    let mut verify = home.command("openssl");
    verify.args(["verify", "-CAfile", &kept("cert.pem"), &kept("pair-2.pem"), &kept("pair-3.pem")]);
    succeeds(verify.output().unwrap());
}

#[test]
fn the_pair_of_the_first_release_is_used_as_it_is() {
    let home = Home::new();
    let names = ["127.0.0.1", "::1", "localhost"].map(String::from);
    let pair = rcgen::generate_simple_self_signed(names).unwrap();
    fs::create_dir_all(home.path(&kept(""))).unwrap();
    home.write(&kept("cert.pem"), pair.cert.pem());
    home.write(&kept("key.pem"), pair.signing_key.serialize_pem());
    assert_eq!(paste(&home, printed(&home.serve(""), " get ")), b"hello");
    assert_eq!(home.read(&kept("cert.pem")), pair.cert.pem().as_bytes());
}

#[test]
fn one_that_is_not_valid_now_replaces_none_and_fails_the_check() {
    let home = Home::new();
    home.identity("site", "127.0.0.1");
    home.write("good.crt", home.read("site.crt"));
    let key = rcgen::KeyPair::from_pem(&String::from_utf8(home.read("site.key")).unwrap()).unwrap();
    let mut server = home.serve("--cert site.crt --key site.key");
    for (years, phrase) in
        [([2000, 2001], "expired on Mon, 01 Jan 2001"), ([3000, 3001], "not valid before")]
    {
        let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        [params.not_before, params.not_after] = years.map(|year| rcgen::date_time_ymd(year, 1, 1));
        home.write("site.crt", params.self_signed(&key).unwrap().pem());
        assert!(wait_for(&mut server, phrase).contains("keeping the old certificates"));
        assert!(reload(&mut server).contains(phrase));
        succeeds(home.run(&format!("get --cacert good.crt {}hello.txt", server.url)));
        fails(
            home.run("serve www --check --cert site.crt --key site.key"),
            1,
            &["site.crt", phrase],
        );
    }
}
