//! Transfers that are cut off, and `--continue`.

use std::convert::Infallible;
use std::io;
use std::process::Child;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use eddy_http::{ALPN, RequestBody, Server};
use eddy_quic::tls::{self, Identity};
use eddy_quic::{Endpoint, ServerConfig, Version};
use http::{HeaderMap, Request, Response};
use http_body_util::channel::{Channel, Sender};
use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use crate::setup::{Home, fails, pattern, succeeds};

type Body = Channel<Bytes, io::Error>;

/// A QUIC v1 server whose every answer the test gives, and a good file that it must not spoil.
pub(crate) struct Script {
    pub(crate) home: Home,
    pub(crate) url: String,
    requests: mpsc::Receiver<(HeaderMap, oneshot::Sender<Response<Body>>)>,
    runtime: Runtime,
}

impl Script {
    pub(crate) fn new() -> Self {
        let (home, runtime) = (Home::new(), Runtime::new().unwrap());
        home.write("out", "good");
        let (sender, requests) = mpsc::channel();
        let service = tower::service_fn(move |request: Request<RequestBody>| {
            let (reply, response) = oneshot::channel();
            sender.send((request.headers().clone(), reply)).unwrap();
            async { Ok::<_, Infallible>(response.await.unwrap()) }
        });
        let identity = Identity::self_signed(&["localhost"]).unwrap();
        let mut config = ServerConfig::new(tls::server(&identity, ALPN).unwrap());
        config.versions = vec![Version::V1];
        let _context = runtime.enter();
        let endpoint = Endpoint::server(config, "127.0.0.1:0".parse().unwrap()).unwrap();
        let url = format!("https://{}/file", endpoint.local_addr().unwrap());
        runtime.spawn(Server::new(endpoint).serve(service));
        Self { home, url, requests, runtime }
    }

    pub(crate) fn get(&self, flags: &str) -> Child {
        self.home
            .eddy(&format!("get -k {} -o out --retry-for 0 {flags}", self.url))
            .spawn()
            .unwrap()
    }

    /// Expects a request with this `range`, and starts to answer it. The body ends with the result.
    pub(crate) fn answer(
        &self,
        range: Option<&str>,
        status: u16,
        headers: &[(&str, &str)],
        data: &'static str,
    ) -> Sender<Bytes, io::Error> {
        let (request, reply) = self.requests.recv_timeout(Duration::from_secs(30)).unwrap();
        assert_eq!(request.get("range").map(|value| value.to_str().unwrap()), range);
        assert_eq!(request.contains_key("if-range"), range.is_some_and(|r| r.ends_with('-')));
        let (mut sender, body) = Body::new(1);
        self.runtime.block_on(sender.send_data(data.into())).unwrap();
        let response =
            headers.iter().fold(Response::builder(), |r, &(name, value)| r.header(name, value));
        reply.send(response.status(status).body(body).unwrap()).unwrap();
        sender
    }

    /// Starts a download of "0123456789", and holds it after four bytes.
    fn stall(&self, flags: &str) -> (Child, Sender<Bytes, io::Error>) {
        self.hold(self.get(flags))
    }

    pub(crate) fn hold(&self, client: Child) -> (Child, Sender<Bytes, io::Error>) {
        let body = self.answer(None, 200, &[V1, ("content-length", "10")], "0123");
        let deadline = Instant::now() + Duration::from_secs(30);
        let record = || std::fs::read_to_string(self.home.path("out.eddy-source"));
        while !record().is_ok_and(|record| record.contains("\n4 ")) {
            assert!(Instant::now() < deadline);
            std::thread::sleep(Duration::from_millis(5));
        }
        (client, body)
    }

    pub(crate) fn cut_off(&self) {
        let (client, body) = self.stall("");
        drop(body);
        fails(
            client.wait_with_output().unwrap(),
            6,
            &["cut off after 4 of 10 bytes", "--continue"],
        );
    }

    /// Checks the result, and returns what the client has said.
    pub(crate) fn expect(&self, client: Child, contents: &str) -> String {
        let output = client.wait_with_output().unwrap();
        let notes = String::from_utf8(output.stderr.clone()).unwrap();
        succeeds(output);
        assert_eq!((self.home.read("out"), self.home.leftovers()), (contents.into(), 0));
        notes
    }
}

pub(crate) const V1: (&str, &str) = ("etag", "\"1\"");
const V2: (&str, &str) = ("etag", "\"2\"");
pub(crate) const REST: [(&str, &str); 2] =
    [("content-range", "bytes 4-9/10"), ("content-length", "6")];

#[test]
fn a_download_resumes_however_it_was_stopped() {
    for signal in [None, Some(Signal::INT), Some(Signal::KILL)] {
        let script = Script::new();
        match signal {
            None => script.cut_off(),
            Some(signal) => {
                let (mut client, _body) = script.stall("");
                kill_process(Pid::from_child(&client), signal).unwrap();
                assert_eq!(client.wait().unwrap().code(), (signal == Signal::INT).then_some(130));
            }
        }
        assert_eq!(script.home.read("out"), b"good");
        let client = script.get("--continue");
        script.answer(Some("bytes=4-"), 206, &[V1, REST[0], REST[1]], "456789");
        script.expect(client, "0123456789");
    }
}

#[test]
fn a_range_that_does_not_continue_the_file_is_never_spliced() {
    for (status, headers, data) in [
        (206, &[V2, REST[0], REST[1]][..], "efghij"),
        (206, &REST, "efghij"),
        (206, &[V1, ("content-range", "bytes 3-8/10"), REST[1]], "345678"),
        (206, &[V1, REST[0]], "456"),
        (416, &[], ""),
    ] {
        let script = Script::new();
        script.cut_off();
        let client = script.get("--continue");
        script.answer(Some("bytes=4-"), status, headers, data);
        script.answer(None, 200, &[V2], "new");
        script.expect(client, "new");
    }
}

#[test]
fn a_server_error_keeps_the_partial_download_and_no_continue_discards_it() {
    let script = Script::new();
    script.cut_off();
    let client = script.get("--continue");
    script.answer(Some("bytes=4-"), 503, &[], "busy");
    fails(client.wait_with_output().unwrap(), 5, &["503"]);
    assert_eq!(script.home.read("out.eddy-part"), b"0123");
    let client = script.get("");
    script.answer(None, 200, &[], "new");
    assert!(script.expect(client, "new").contains("without --continue"));
}

#[test]
fn a_range_that_was_not_asked_for_is_an_error() {
    let script = Script::new();
    let client = script.get("");
    script.answer(None, 206, &REST, "456789");
    fails(client.wait_with_output().unwrap(), 5, &["206"]);
    assert_eq!(script.home.read("out"), b"good");
}

#[test]
fn two_downloads_cannot_share_a_file_and_a_silent_server_times_out() {
    let script = Script::new();
    let (client, body) = script.stall("--timeout 2");
    fails(script.get("").wait_with_output().unwrap(), 1, &["another eddy get"]);
    drop(script.runtime);
    fails(client.wait_with_output().unwrap(), 6, &["stopped answering"]);
    assert_eq!(script.home.read("out"), b"good");
    drop(body);
}

#[test]
fn a_server_that_is_alive_but_sends_nothing_times_out() {
    let script = Script::new();
    let (client, _body) = script.stall("--timeout 2");
    fails(client.wait_with_output().unwrap(), 6, &["after 4 of 10", "stopped answering"]);
    fails(script.get("--timeout 2").wait_with_output().unwrap(), 6, &["no response"]);
}

#[test]
fn a_file_stays_as_it_is_when_its_new_download_fails() {
    let script = Script::new();
    let client = script.get("--continue");
    let (client, body) = script.hold(client);
    drop(body);
    assert_eq!(client.wait_with_output().unwrap().status.code(), Some(6));
    assert_eq!(script.home.read("out"), b"good");
}

#[test]
fn a_download_outlives_the_rebinding_of_a_nat_while_the_client_has_nothing_to_say() {
    let mut script = Script::new();
    let server = script.url.split('/').nth(2).unwrap().parse().unwrap();
    let (nat, rebind) = script.runtime.block_on(crate::nat::start(server));
    script.url = format!("https://{nat}/file");
    let (client, mut body) = script.stall("");
    // The last acknowledgements must be out of the way.
    std::thread::sleep(Duration::from_millis(300));
    rebind.blocking_send(()).unwrap();
    script.runtime.block_on(body.send_data("456789".into())).unwrap();
    drop(body);
    script.expect(client, "0123456789");
}

#[test]
fn reverso_falls_back_to_a_server_without_it() {
    let script = Script::new();
    let client = script.get("--quic-version reverso --stats-json stats.json");
    script.answer(None, 200, &[], "plain");
    script.expect(client, "plain");
    assert_eq!(script.home.stats()["quic_version"], "v1");
}

#[test]
fn eddy_serve_resumes_only_an_unchanged_file() {
    let (home, old) = (Home::new(), pattern(4 << 20));
    let server = home.serve("");
    let get = format!("get -k {}big -o out --stats-json stats.json", server.url);
    for new in [&old[..], &old[1..]] {
        home.write("www/big", &old);
        // A limit on the size of files stands in for a full disk.
        let limited = format!("ulimit -f 1000; exec \"$0\" {get}");
        let output = home.command("sh").args(["-c", &limited, env!("CARGO_BIN_EXE_eddy")]).output();
        fails(output.unwrap(), 1, &["cannot write to out", "--continue"]);
        let mut held = home.read("out.eddy-part").len();
        if new != old {
            home.write("www/big", new);
            held = 0;
        }
        succeeds(home.run(&format!("{get} --continue")));
        assert!(home.read("out") == new);
        assert_eq!(home.stats()["bytes"], new.len() - held);
    }
}

#[test]
fn a_response_that_breaks_off_is_asked_for_again_while_the_version_lasts() {
    let script = Script::new();
    let (client, body) = script.stall("--retry-for 60");
    drop(body);
    script.answer(Some("bytes=4-"), 503, &[], "busy");
    script.answer(Some("bytes=4-"), 206, &[V1, REST[0], REST[1]], "456789");
    assert!(script.expect(client, "0123456789").contains("trying again"));

    let (client, body) = script.stall("--retry-for 60");
    drop(body);
    script.answer(Some("bytes=4-"), 206, &[V2, REST[0], REST[1]], "efghij");
    fails(client.wait_with_output().unwrap(), 6, &["cut off after 4 of 10"]);
}

#[test]
fn without_a_servers_hashes_bytes_of_another_url_are_not_kept() {
    let mut script = Script::new();
    script.cut_off();
    script.url += "?token=new";
    let client = script.get("--continue");
    script.answer(None, 200, &[V1], "abcdefghij");
    assert!(script.expect(client, "abcdefghij").contains("another URL"));
}
