//! curl's flags for requests, against a server that says what it got.

use std::fs::File;
use std::process::Output;

use bytes::Bytes;
use eddy_http::{HttpService, RequestBody, RequestBodyError, Server};
use eddy_quic::tls::Identity;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tokio::runtime::Runtime;

use crate::setup::{Home, fails, pattern, succeeds};

pub(crate) struct Mirror {
    pub(crate) home: Home,
    pub(crate) url: String,
    _runtime: Runtime,
}

/// `/STATUS?LOCATION` gives that status, and `/named?NAME` suggests a file name. The body is the
/// request line, the headers in order of name, and the request's body.
async fn reflect(request: Request<RequestBody>) -> Result<Response<Full<Bytes>>, RequestBodyError> {
    let (head, body) = request.into_parts();
    let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
    let response = match path[1..].parse::<u16>() {
        Ok(status) => Response::builder().status(status).header("location", query),
        _ => Response::builder()
            .header("content-disposition", format!("attachment; filename={query}")),
    };
    let fields = head.headers.iter().filter(|(name, _)| *name != "host");
    let mut lines: Vec<_> =
        fields.map(|(n, v)| format!("{n}: {}\n", v.to_str().unwrap())).collect();
    lines.sort();
    let text = format!("{} {path}\n{}\n", head.method, lines.concat());
    let body = [text.as_bytes(), &body.collect().await?.to_bytes()].concat();
    Ok(response.body(body.into()).unwrap())
}

impl Mirror {
    pub(crate) fn new() -> Self {
        Self::serving(tower::service_fn(reflect))
    }

    pub(crate) fn serving(service: impl HttpService) -> Self {
        let runtime = Runtime::new().unwrap();
        let server = runtime.block_on(async {
            Server::bind(([127, 0, 0, 1], 0).into(), &Identity::self_signed(&["a.test"]).unwrap())
                .unwrap()
        });
        let url = format!("https://{}/", server.local_addr().unwrap());
        runtime.spawn(server.serve(service));
        Self { home: Home::new(), url, _runtime: runtime }
    }

    /// Without the default headers.
    pub(crate) fn get(&self, path: &str, flags: &[&str]) -> Output {
        let get = format!("get -k {}{path} -H accept: -H user-agent:", self.url);
        self.home.eddy(&get).args(flags).output().unwrap()
    }

    pub(crate) fn text(&self, path: &str, flags: &[&str]) -> String {
        String::from_utf8(succeeds(self.get(path, flags))).unwrap()
    }
}

#[test]
fn methods_headers_and_data_are_sent_as_curl_sends_them() {
    let mirror = Mirror::new();
    mirror.home.write("data", "a\r\nb\n");
    mirror.home.write("headers", "\u{feff}X-A: 1\r\n\r\nX-A: 2\r\n");
    let form = |data: &str| {
        let kind = "application/x-www-form-urlencoded";
        format!("POST /\ncontent-length: {}\ncontent-type: {kind}\n\n{data}", data.len())
    };
    for version in ["--http3-only", "--http2", "--http1.1"] {
        for (flags, expected) in [
            (
                &["-X", "DELETE", "-H", "@headers", "-H", "X-B;"][..],
                "DELETE /\ncontent-length: 0\nx-a: 1\nx-a: 2\nx-b: \n\n",
            ),
            (&["-d", "x=1", "-d", "@data"], &form("x=1&ab")),
            (&["--data-binary", "@data"], &form("a\r\nb\n")),
            (&["--data-raw", "@data"], &form("@data")),
            (
                &["--json", "[]", "-XPUT"],
                "PUT /\ncontent-length: 2\ncontent-type: application/json\n\n[]",
            ),
            (
                &["-sSfu", "a:b", "-r", "-5"],
                "GET /\nauthorization: Basic YTpi\nrange: bytes=-5\n\n",
            ),
        ] {
            assert_eq!(mirror.text("", &[flags, &[version]].concat()), expected, "{version}");
        }
    }
    fails(mirror.get("", &["-H", "x: a\nb: c"]), 2, &["control character"]);
    fails(mirror.get("", &["-H", "no colon"]), 2, &["NAME: VALUE"]);
    fails(mirror.get("", &["-d", "@absent"]), 1, &["absent"]);
    fails(mirror.get("", &["-d", "a", "-o", "out", "-c"]), 2, &["GET"]);
}

#[test]
fn an_upload_streams_and_a_file_follows_a_redirect() {
    let (mirror, data) = (Mirror::new(), pattern(3_000_000));
    mirror.home.write("a b", &data);
    for version in ["--http3-only", "--http2", "--http1.1"] {
        for (path, arrives_at) in [("in/", "/in/a%20b"), ("307?/moved", "/moved")] {
            let head = format!("PUT {arrives_at}\ncontent-length: 3000000\n\n");
            assert!(
                succeeds(mirror.get(path, &["-LT", "a b", version]))
                    == [head.as_bytes(), &data].concat()
            );
        }
        let mut piped = mirror.home.eddy(&format!("get -k {} -T - {version}", mirror.url));
        let input = File::open(mirror.home.path("a b")).unwrap();
        assert!(succeeds(piped.stdin(input).output().unwrap()).ends_with(&data));
    }
    fails(mirror.get("", &["-T", "www"]), 1, &["upload www", "directory"]);
}

#[test]
fn an_upload_goes_on_after_an_early_answer() {
    let (bodies, received) = std::sync::mpsc::channel();
    let mirror = Mirror::serving(tower::service_fn(move |request: Request<RequestBody>| {
        let bodies = bodies.clone();
        tokio::spawn(async move {
            // Only the bytes count: on HTTP/1.1 hyper may end a whole body with an error if the
            // response came first.
            let (mut body, mut bytes) = (request.into_body(), Vec::new());
            while let Some(Ok(frame)) = body.frame().await {
                bytes.extend_from_slice(&frame.into_data().unwrap());
            }
            _ = bodies.send(bytes);
        });
        async { Ok::<_, RequestBodyError>(Response::new(String::new())) }
    }));
    let data = pattern(8_000_000);
    mirror.home.write("big", &data);
    for version in ["--http3-only", "--http2", "--http1.1"] {
        for flags in [["-T", "big"], ["--data-binary", "@big"]] {
            succeeds(mirror.get("", &[flags[0], flags[1], version]));
            let body = received.recv().unwrap();
            assert!(body == data, "{version} {flags:?}: {} bytes", body.len());
        }
    }
}

#[test]
fn an_upload_that_the_connection_does_not_outlast_fails() {
    let mirror = Mirror::serving(tower::service_fn(async |_: Request<RequestBody>| {
        Response::builder().header("connection", "close").body(String::new())
    }));
    let mut get = mirror.home.eddy(&format!("get -k {} -T - --http1.1", mirror.url));
    let mut child = get.stdin(std::process::Stdio::piped()).spawn().unwrap();
    let _unfinished = child.stdin.take();
    fails(child.wait_with_output().unwrap(), 6, &["upload was cut off"]);
}

#[test]
fn credentials_do_not_follow_a_redirect_to_another_origin() {
    let (mirror, other) = (Mirror::new(), Mirror::new());
    let flags = ["-Lu", "a:b", "-H", "Cookie: c", "-H", "X-Api-Key: k", "-H", "X-Trace: t"];
    assert_eq!(
        mirror.text("302?/", &flags),
        "GET /\nauthorization: Basic YTpi\ncookie: c\nx-api-key: k\nx-trace: t\n\n"
    );
    assert_eq!(mirror.text(&format!("302?{}", other.url), &flags), "GET /\nx-trace: t\n\n");
    fails(mirror.get("302?/302?/", &["-L", "--max-redirs", "1"]), 5, &["one too many"]);
}

#[test]
fn headers_and_the_body_of_an_error_can_be_shown() {
    let mirror = Mirror::new();
    let shown = mirror.text("302?/", &["-iL", "--http3-only", "-D", "heads"]);
    let parts: Vec<_> = shown.split("\r\n\r\n").collect();
    assert!(
        parts[0].starts_with("HTTP/3 302 \r\nlocation: /\r\n")
            && parts[1].starts_with("HTTP/3 200")
    );
    assert_eq!([mirror.home.read("heads"), b"GET /\n\n".into()].concat(), shown.as_bytes());
    let head = mirror.text("", &["-I", "--http1.1"]);
    assert!(head.starts_with("HTTP/1.1 200 OK\r\n") && head.ends_with("\r\n\r\n"));

    for (flag, start) in [("-I", "HTTP/2 404"), ("--fail-with-body", "GET /404")] {
        let output = mirror.get("404", &[flag, "--http2"]);
        assert!(output.status.code() == Some(5) && output.stdout.starts_with(start.as_bytes()));
    }
}

#[test]
fn a_client_certificate_is_presented() {
    let home = Home::new();
    home.identity("me", "me.test");
    let server = home.serve("--client-ca me.crt");
    for version in ["--http3-only", "--http2"] {
        let get = format!("get -k {}hello.txt {version}", server.url);
        assert_eq!(succeeds(home.run(&format!("{get} --cert me.crt --key me.key"))), b"hello");
        assert!(!home.run(&get).status.success());
        fails(home.run(&format!("{get} --cert me.crt")), 1, &["me.crt", "--key"]);
    }
}
