//! Certificates as `openssl` makes them, and whom each vouches for.

use crate::setup::{Home, fails, succeeds};

const HOST: &str = "subjectAltName=IP:127.0.0.1";
const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

fn openssl(home: &Home, arguments: &str) {
    succeeds(home.command("openssl").args(arguments.split_whitespace()).output().unwrap());
}

/// Makes `FILE.crt` and `FILE.key` by `openssl req -x509`.
fn self_sign(home: &Home, file: &str, name: &str, flags: &str) {
    let files = format!("-keyout {file}.key -out {file}.crt");
    openssl(home, &format!("req -x509 {NEW_KEY} -subj /CN={name} {files} {flags}"));
}

/// Without `extensions`, OpenSSL before 3.2 makes a certificate of version 1.
fn issue(home: &Home, file: &str, name: &str, issuer: &str, extensions: &str) {
    openssl(home, &format!("req {NEW_KEY} -subj /CN={name} -keyout {file}.key -out request"));
    home.write("extensions", extensions);
    let flag = if extensions.is_empty() { "" } else { "-extfile extensions" };
    let signer = format!("-CA {issuer}.crt -CAkey {issuer}.key -set_serial 1");
    openssl(home, &format!("x509 -req -in request {signer} -out {file}.crt {flag}"));
}

/// Whether a client that trusts `trusted` accepts a server with `own`, and a server a client.
#[track_caller]
fn is_accepted(home: &Home, own: &str, trusted: &[&str]) -> [bool; 2] {
    let all: Vec<_> = trusted.iter().flat_map(|name| home.read(&format!("{name}.crt"))).collect();
    home.write("trusted", all);
    let identity = format!("--cert {own}.crt --key {own}.key");
    [(&*identity, "--cacert trusted"), ("--client-ca trusted", &format!("-k {identity}"))].map(
        |(serve, get)| {
            let server = home.serve(serve);
            let get = |version| home.run(&format!("get {}hello.txt {get} {version}", server.url));
            let [quic, tcp] = ["--http3-only", "--http2"].map(|it| get(it).stdout == b"hello");
            assert_eq!(quic, tcp);
            quic
        },
    )
}

#[test]
fn what_curl_accepts_is_accepted_at_both_ends() {
    let home = Home::new();
    self_sign(&home, "ca", "ca", "");
    self_sign(&home, "plain", "127.0.0.1", "");
    issue(&home, "listed", "a", "ca", HOST);
    issue(&home, "version-1", "127.0.0.1", "ca", "");
    issue(&home, "marked", "b", "ca", &format!("{HOST}\nbasicConstraints=CA:TRUE"));
    assert_eq!(is_accepted(&home, "plain", &["plain"]), [true; 2]);
    for own in ["listed", "version-1", "marked"] {
        assert_eq!(is_accepted(&home, own, &[own]), [true; 2], "{own}");
        assert_eq!(is_accepted(&home, own, &["ca"]), [true; 2], "{own}");
    }
}

#[test]
fn a_signature_a_purpose_and_a_name_are_still_checked() {
    let home = Home::new();
    self_sign(&home, "ca", "ca", "");
    self_sign(&home, "impostor", "ca", "");
    self_sign(&home, "narrow", "narrow", "-addext nameConstraints=permitted;IP:10.0.0.0/255.0.0.0");
    for (issuer, extensions, trusted, verdicts) in [
        ("impostor", "", "ca", [false, false]),
        ("impostor", "basicConstraints=CA:TRUE", "ca", [false, false]),
        ("ca", "extendedKeyUsage=clientAuth", "own", [false, true]),
        ("ca", "subjectAltName=DNS:elsewhere.test", "own", [false, true]),
        ("narrow", "basicConstraints=CA:FALSE", "narrow", [false, true]),
    ] {
        issue(&home, "own", "127.0.0.1", issuer, extensions);
        assert_eq!(is_accepted(&home, "own", &[trusted]), verdicts, "{issuer} {extensions}");
    }
}

#[test]
fn a_certificate_that_is_no_ca_vouches_for_itself_alone() {
    let home = Home::new();
    home.identity("ann", "127.0.0.1");
    home.identity("bob", "bob.test");
    assert_eq!(is_accepted(&home, "ann", &["ann", "bob"]), [true; 2]);
    for extensions in [HOST, ""] {
        issue(&home, "forged", "127.0.0.1", "bob", extensions);
        assert_eq!(is_accepted(&home, "forged", &["bob"]), [false; 2]);
    }
}

#[test]
fn a_peer_from_plain_openssl_cannot_pose_as_another() {
    let home = Home::new();
    self_sign(&home, "ann", "127.0.0.1", "");
    self_sign(&home, "bob", "bob", "");
    self_sign(&home, "ca", "ca", "-addext keyUsage=keyCertSign");
    for (issuer, verdict) in [("bob", false), ("ann", true), ("ca", true)] {
        issue(&home, "own", "127.0.0.1", issuer, HOST);
        assert_eq!(is_accepted(&home, "own", &["ann", "bob", "ca"]), [verdict; 2], "{issuer}");
    }
}

#[test]
fn a_pinned_peer_has_its_name_in_every_spelling_whoever_signed_it() {
    let home = Home::new();
    for name in ["ann", "bob", "ca"] {
        self_sign(&home, name, name, "");
    }
    issue(&home, "carol", "carol", "ca", HOST);
    home.write("wide.cnf", "[req]\nstring_mask=MASK:0x800\ndistinguished_name=dn\n[dn]");
    let as_client = |trusted: &[&str]| is_accepted(&home, "own", trusted)[1];
    for name in ["ANN", "carol", "ann -config wide.cnf"] {
        issue(&home, "own", name, "bob", "basicConstraints=CA:FALSE");
        assert!(!as_client(&["ann", "bob", "carol"]) && as_client(&["bob"]), "{name}");
    }
    issue(&home, "own", "carol", "ca", HOST);
    assert!(as_client(&["ca", "carol"]));
}

#[test]
fn every_authority_of_a_chain_must_be_fit_to_sign() {
    let home = Home::new();
    let ca = "basicConstraints=CA:TRUE";
    for (root, middle, own, verdict) in [
        ("", ca, "", true),
        ("", &format!("{ca}\nkeyUsage=digitalSignature"), "", false),
        ("", ca, "keyUsage=cRLSign", false),
        ("-addext extendedKeyUsage=codeSigning", ca, "", false),
    ] {
        self_sign(&home, "root", "root", root);
        issue(&home, "middle", "middle", "root", middle);
        issue(&home, "own", "own", "middle", &format!("{HOST}\n{own}"));
        home.write("own.crt", [home.read("own.crt"), home.read("middle.crt")].concat());
        assert_eq!(is_accepted(&home, "own", &["root"]), [verdict; 2], "{root} {middle} {own}");
    }
    // A root that has expired.
    let key = rcgen::KeyPair::generate().unwrap();
    let mut root = rcgen::CertificateParams::default();
    root.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    root.not_after = rcgen::date_time_ymd(2001, 1, 1);
    home.write("root.crt", root.self_signed(&key).unwrap().pem());
    home.write("root.key", key.serialize_pem());
    issue(&home, "own", "own", "root", HOST);
    assert_eq!(is_accepted(&home, "own", &["root"]), [false; 2]);
}

#[test]
fn without_a_flag_a_plain_certificate_gets_advice_and_with_insecure_any_passes() {
    let home = Home::new();
    self_sign(&home, "ca", "127.0.0.1", "");
    issue(&home, "version-1", "127.0.0.1", "ca", "");
    home.identity("root", "root.test");
    for own in ["ca", "version-1"] {
        let server = home.serve(&format!("--cert {own}.crt --key {own}.key"));
        let get = format!("get {}hello.txt", server.url);
        let output = home.eddy(&get).env("SSL_CERT_FILE", "root.crt").output().unwrap();
        fails(output, 4, &["not trusted", "--cacert"]);
        assert_eq!(succeeds(home.run(&format!("{get} -k"))), b"hello");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_list_of_the_system_follows_the_same_rules() {
    let home = Home::new();
    self_sign(&home, "plain", "127.0.0.1", "");
    home.identity("bob", "bob.test");
    issue(&home, "forged", "ann", "bob", HOST);
    // Debian's list has a certificate for the machine's own name, which must not displace a CA.
    self_sign(&home, "ca", "ca", "");
    issue(&home, "issued", "issued", "ca", HOST);
    home.write("both.crt", [home.read("plain.crt"), home.read("ca.crt")].concat());
    for (own, trusted, code) in
        [("plain", "plain.crt", 0), ("forged", "bob.crt", 4), ("issued", "both.crt", 0)]
    {
        let server = home.serve(&format!("--cert {own}.crt --key {own}.key"));
        let mut get = home.eddy(&format!("get {}hello.txt", server.url));
        assert_eq!(get.env("SSL_CERT_FILE", trusted).output().unwrap().status.code(), Some(code));
    }
}
