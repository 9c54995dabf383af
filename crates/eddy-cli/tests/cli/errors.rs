//! Each failure has its exit code, and one line that says what to do.

use std::net::UdpSocket;

use crate::setup::{Home, Process, fails, pattern, succeeds};

#[test]
fn a_missing_or_mismatched_key() {
    let home = Home::new();
    home.identity("a", "localhost");
    home.identity("b", "localhost");
    let serve = |flags| home.run(&format!("serve --listen 127.0.0.1:0 {flags}"));
    fails(serve("--cert a.crt"), 2, &["add --key"]);
    fails(serve("--key a.key"), 2, &["add --cert"]);
    fails(serve("--cert a.crt --key absent.key"), 1, &["absent.key", "--key"]);
    fails(serve("--cert absent.crt --key a.key"), 1, &["absent.crt", "--cert"]);
    fails(serve("--cert a.crt --key b.key"), 1, &["b.key", "give the key that"]);
    fails(serve("--cert a.key --key a.crt"), 1, &["a.key", "give an X.509 certificate"]);
}

#[test]
fn a_port_in_use_a_missing_folder_and_no_place_for_a_certificate() {
    let home = Home::new();
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let taken = socket.local_addr().unwrap().to_string();
    let both = format!("serve --listen 127.0.0.1:0 --listen {taken}");
    fails(home.run(&both), 1, &[&format!("listen on {taken}:"), "in use", "--listen"]);
    fails(home.run("serve absent"), 1, &["absent", "name a folder"]);
    fails(home.run("serve www/hello.txt"), 1, &["not a directory"]);
    let homeless = home.eddy(&both).env("XDG_DATA_HOME", home.path("www/hello.txt")).output();
    fails(homeless.unwrap(), 1, &["XDG_DATA_HOME", "--cert"]);
}

#[test]
fn an_untrusted_certificate() {
    let home = Home::new();
    home.identity("a", "localhost");
    home.identity("b", "localhost");
    let server = home.serve("--cert a.crt --key a.key");
    let by_name = server.url.replace("127.0.0.1", "localhost") + "hello.txt";
    succeeds(home.run(&format!("get {by_name} --cacert a.crt")));
    let system = home.eddy(&format!("get {}", server.url)).env("SSL_CERT_FILE", "b.crt").output();
    fails(system.unwrap(), 4, &["not trusted", "--cacert", "--insecure"]);
    fails(home.run(&format!("get {by_name} --cacert b.crt")), 4, &["not trusted", "--cacert"]);
    fails(home.run(&format!("get {} --cacert a.crt", server.url)), 4, &["127.0.0.1", "use a name"]);
    fails(home.run(&format!("get {by_name} --cacert absent.crt")), 1, &["absent.crt", "--cacert"]);
}

#[test]
fn an_expired_certificate() {
    let (home, key) = (Home::new(), rcgen::KeyPair::generate().unwrap());
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    home.write("a.crt", params.self_signed(&key).unwrap().pem());
    home.write("a.key", key.serialize_pem());
    let server = home.serve("--cert a.crt --key a.key");
    fails(home.run(&format!("get {} --cacert a.crt", server.url)), 4, &["expired", "renew"]);
}

#[test]
fn an_unreachable_server() {
    let (home, silent) = (Home::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let address = silent.local_addr().unwrap().to_string();
    let output = home.run(&format!("get -k https://{address}/ -o out --timeout 0.3"));
    fails(output, 3, &["no answer", &address, "firewall"]);
    assert!(!home.path("out").exists() && home.leftovers() == 0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_closed_port() {
    // The port stays taken, but the kernel answers others with Port Unreachable.
    let closed = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = closed.local_addr().unwrap();
    closed.connect(address).unwrap();
    let output = Home::new().run(&format!("get -k https://{address}/ --http3-only"));
    fails(output, 3, &["nothing listens on that UDP port", "check the port"]);
}

#[test]
fn an_http_error_keeps_the_good_file() {
    let home = Home::new();
    home.write("out", "good");
    std::fs::create_dir(home.path("www/sub")).unwrap();
    let server = home.serve("");
    let url = &server.url;
    fails(home.run(&format!("get -k {url}absent -o out")), 5, &["absent", "404 Not Found"]);
    fails(home.run(&format!("get -k {url}hello.txt {url}absent -o out")), 5, &["404"]);
    fails(
        home.run(&format!("get -k {url}sub -o out")),
        5,
        &["307", &format!("get {url}sub/ instead")],
    );
    assert_eq!((home.read("out"), home.leftovers()), (b"good".to_vec(), 0));
}

#[test]
fn an_output_that_cannot_be_written() {
    let home = Home::new();
    home.write("www/big", pattern(8 << 20));
    let server = home.serve("");
    let get = format!("get -k {}big", server.url);
    fails(home.run(&format!("{get} -o www")), 1, &["www", "is a directory", "-o"]);
    fails(home.run(&format!("{get} -o absent/out")), 1, &["absent/out", "-o"]);
    fails(home.run(&format!("{get} -o out --stats-json absent/s")), 1, &["statistics", "absent/s"]);
    fails(home.eddy(&get).args(["-o", "a\nb/c"]).output().unwrap(), 1, &["a\\nb/c"]);
    fails(home.run(&format!("{get} -o new --stats-json www/../new")), 2, &["two files"]);
    fails(home.run(&format!("{get} -o - --continue")), 2, &["regular file"]);
    fails(home.run(&format!("{get} {} -o out --continue", server.url)), 2, &["one URL"]);

    let mut client = Process(home.eddy(&get).spawn().unwrap());
    drop(client.0.stdout.take());
    let message = std::io::read_to_string(client.0.stderr.take().unwrap()).unwrap();
    assert!(message.contains("cannot write to standard output"), "{message}");
    assert_eq!(client.0.wait().unwrap().code(), Some(1));
}

#[test]
fn bad_arguments() {
    for (arguments, phrase) in [
        ("get http://localhost/", "https://"),
        ("get localhost:99999", "port"),
        ("get localhost --max-udp-payload 1199", "1200"),
        ("get localhost --cc vegas", "eddy, cubic, newreno or bbr"),
        ("get localhost --continue", "--output"),
        ("serve --listen 127.0.0.1:99999", "such as"),
    ] {
        let output = Home::new().run(arguments);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8(output.stderr).unwrap().contains(phrase), "{arguments}");
    }
}
