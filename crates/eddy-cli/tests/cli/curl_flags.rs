//! Flags and URLs mean what they mean to curl.

use std::io::Write;
use std::process::Stdio;

use eddy_http::{RequestBody, RequestBodyError};
use http::{Request, Response};
use http_body_util::BodyExt;

use crate::requests::Mirror;
use crate::setup::{Home, fails, succeeds};

#[test]
fn each_output_and_each_upload_is_for_one_url() {
    let Mirror { home, url, .. } = &Mirror::new();
    let outputs = format!("--create-dirs -o a/b/x {url}n1 -O {url}n2 {url}n3 -o y {url}n4");
    assert!(succeeds(home.run(&format!("get -k {outputs}"))).starts_with(b"GET /n4"));
    for (file, start) in [("a/b/x", "GET /n1"), ("n2", "GET /n2"), ("y", "GET /n3")] {
        assert!(home.read(file).starts_with(start.as_bytes()), "{file}");
    }
    succeeds(home.run(&format!("get -k -o z {url}n5 {url}n6 --remote-name-all")));
    assert!(home.read("z").starts_with(b"GET /n5") && home.read("n6").starts_with(b"GET /n6"));
    fails(home.run(&format!("get -k -o y {url}n1 -o ./y {url}n2")), 2, &["two files"]);

    home.write("one", "first");
    home.write("two", "second");
    succeeds(home.run(&format!("get -k -T one {url}in/?q -o x -T two {url}other -o y")));
    assert!(home.read("x").starts_with(b"PUT /in/one") && home.read("x").ends_with(b"first"));
    assert!(home.read("y").starts_with(b"PUT /other") && home.read("y").ends_with(b"second"));
}

#[test]
fn a_method_of_the_user_outlasts_a_redirect() {
    let mirror = Mirror::new();
    for (status, flags, expected) in [
        (302, "-X POST -d a", "POST /to\ncontent-length: 0\n\n"),
        (302, "-d a", "GET /to\n\n"),
        (300, "-d a -X GET -H content-type:", "GET /to\ncontent-length: 1\n\na"),
        (303, "-X OPTIONS", "OPTIONS /to\n\n"),
        (303, "-X PUT -d a", "GET /to\n\n"),
    ] {
        let flags: Vec<_> = flags.split(' ').chain(["-L", "--max-redirs", "-1"]).collect();
        assert_eq!(mirror.text(&format!("{status}?/to"), &flags), expected);
    }
}

#[test]
fn flags_repeat_and_mix() {
    let mirror = Mirror::new();
    mirror.home.write("data", "b\n");
    for (flags, part) in [
        (
            "-X PUT -X GET -kk -ss -LL -m 0 --http2 --http1.1 -r 1-2 -r 5",
            "GET /\nrange: bytes=5-\n",
        ),
        ("--data-raw @a --data-binary @data -d @data", "\n\n@a&b\n&b"),
        ("-T data -r 0-1", "content-range: bytes 0-1/2\n"),
    ] {
        let text = mirror.text("", &flags.split(' ').collect::<Vec<_>>());
        assert!(text.contains(part), "{text}");
    }
    assert!(mirror.text("", &["-IX", "GET"]).ends_with("\r\n\r\n"));
    fails(mirror.get("404", &["--fail-with-body", "-o", "out"]), 5, &["404"]);
    assert!(mirror.home.read("out").starts_with(b"GET /404"));
    mirror.home.write("out", "good");
    fails(mirror.get("404", &["--fail-with-body", "-o", "out"]), 5, &["404"]);
    assert_eq!(mirror.home.read("out"), b"good");
}

#[test]
fn a_url_may_have_a_password_a_zone_or_a_unicode_host() {
    let Mirror { home, url, .. } = &Mirror::new();
    let get =
        |host| succeeds(home.run(&format!("get -k {}a/../b", url.replace("127.0.0.1", host))));
    let text = String::from_utf8(get("a:b@bücher.localhost")).unwrap();
    assert!(text.starts_with("GET /b\n") && text.contains("authorization: Basic YTpi"), "{text}");

    if cfg!(target_os = "linux") && std::net::UdpSocket::bind("[::1]:0").is_ok() {
        let server = crate::setup::Server::start(&mut home.eddy("serve www --listen [::1]:0"));
        // The loopback interface has index 1.
        let url = server.url.replace("::1", "::1%251");
        for version in ["--http3-only", "--http2", "--http1.1"] {
            assert_eq!(succeeds(home.run(&format!("get -k {url}hello.txt {version}"))), b"hello");
        }
    }
}

#[test]
fn a_setting_for_sending_is_said_to_be_void_for_a_download() {
    let home = Home::new();
    let server = home.serve("");
    for (command, is_void) in
        [("get --http3-only", true), ("bench -n 1", true), ("get --http3-only -d a", false)]
    {
        let output = home.run(&format!("{command} -k {}hello.txt --cc bbr", server.url));
        assert_eq!(String::from_utf8(output.stderr).unwrap().contains("no effect"), is_void);
    }
}

#[test]
fn an_input_that_stalls_is_blamed_and_not_the_server() {
    let mirror = Mirror::serving(tower::service_fn(async |request: Request<RequestBody>| {
        request.into_body().collect().await?;
        Ok::<_, RequestBodyError>(Response::new(String::new()))
    }));
    let clients = ["--http3-only", "--http2", "--http1.1"].map(|version| {
        let mut get =
            mirror.home.eddy(&format!("get -k {} -T - --timeout 3 {version}", mirror.url));
        let mut client = get.stdin(Stdio::piped()).spawn().unwrap();
        let mut input = client.stdin.take().unwrap();
        input.write_all(b"some").unwrap();
        (client, input)
    });
    for (client, _open_input) in clients {
        fails(client.wait_with_output().unwrap(), 1, &["waiting for standard input"]);
    }
}
