//! Reads a server's metrics as Prometheus would.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::setup::Server;

pub(crate) fn connect(server: &Server) -> TcpStream {
    let url = server.banner.split_whitespace().find(|word| word.ends_with("/metrics")).unwrap();
    TcpStream::connect(url.trim_start_matches("http://").trim_end_matches("/metrics")).unwrap()
}

/// The response, or as much of it as came before a reset.
pub(crate) fn ask(server: &Server, request: &str) -> String {
    let (mut stream, mut response) = (connect(server), Vec::new());
    _ = stream.write_all(format!("{request}\r\nhost: a\r\n\r\n").as_bytes());
    _ = stream.read_to_end(&mut response);
    String::from_utf8(response).unwrap()
}

pub(crate) struct Scrape(pub(crate) String);

impl Scrape {
    pub(crate) fn of(server: &Server) -> Self {
        let response = ask(server, "GET /metrics HTTP/1.1");
        assert!(response.starts_with("HTTP/1.1 200"), "{response}");
        Self(response.split_once("\r\n\r\n").unwrap().1.into())
    }

    /// Scrapes until `query` gives at least `value`. A client can be done before its server.
    #[track_caller]
    pub(crate) fn when(server: &Server, query: &str, value: f64) -> Self {
        Self::until(|| Self::of(server), query, value)
    }

    #[track_caller]
    pub(crate) fn until(scrape: impl Fn() -> Self, query: &str, value: f64) -> Self {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let scrape = scrape();
            if scrape.sum(query) >= value {
                return scrape;
            }
            assert!(Instant::now() < deadline, "{query} stays below {value}:\n{}", scrape.0);
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub(crate) fn samples(&self) -> impl Iterator<Item = &str> {
        self.0.lines().filter(|line| line.starts_with("eddy_"))
    }

    /// The sum of the series that match a query such as `quic_closed_total arm=a reason=peer`.
    pub(crate) fn sum(&self, query: &str) -> f64 {
        let mut words = query.split(' ');
        let name = format!("eddy_{}", words.next().unwrap());
        let labels: Vec<_> =
            words.map(|label| format!("{}\"", label.replace('=', "=\""))).collect();
        let named = self.samples().filter(|line| line.split(['{', ' ']).next() == Some(&name));
        let matching = named.filter(|line| labels.iter().all(|label| line.contains(label)));
        matching.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}
