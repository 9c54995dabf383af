//! The page, and what each stack has to do to load it.

use anyhow::Result;
use bytes::Bytes;
use harness::data::pattern_period;

use super::super::link::Stopwatch;

pub const RESOURCES: usize = 80;
const RESOURCE_SIZE: usize = 2_500_000 / RESOURCES;
pub const BATCH: usize = 157;

/// Both ends of an established HTTP/3 connection.
pub trait Site {
    /// The client asks for every resource, and the server takes the requests. Returns the first
    /// request's stream.
    fn request(&mut self) -> Result<u64>;
    /// The server writes up to a batch of datagrams, and returns how many.
    fn send(&mut self, page: &[Resource]) -> Result<usize>;
    /// The client takes them, and gives the heads and the content to the application.
    fn receive(&mut self, browser: &mut Browser) -> Result<()>;
    /// The client writes all that it has to send.
    fn acknowledge(&mut self) -> Result<()>;
    /// The server takes that.
    fn handle_acks(&mut self) -> Result<()>;
}

pub struct Resource {
    pub fields: [(&'static str, String); 6],
    pub content: Bytes,
}

impl Resource {
    pub fn new(index: usize) -> Self {
        let kind = ["image/png", "text/css", "application/javascript", "image/webp"][index % 4];
        let fields = [
            ("content-type", kind.into()),
            ("content-length", RESOURCE_SIZE.to_string()),
            ("date", "Mon, 01 Jan 2024 12:00:00 GMT".into()),
            ("etag", format!("\"{:08x}-7a12\"", 0x6592_a940 + index * 7919)),
            ("cache-control", "public, max-age=86400".into()),
            ("server", "harness".into()),
        ];
        Self { fields, content: pattern_period().slice(index * 2003..).slice(..RESOURCE_SIZE) }
    }
}

pub fn path(index: usize) -> String {
    format!("/assets/{index}")
}

/// Checks delivered bytes while the stopwatch stands still.
pub struct Browser {
    pub stopwatch: Stopwatch,
    pub first_stream: u64,
    /// What each response has yet to bring.
    pub expected: Vec<Bytes>,
    pub finished: usize,
    pub is_wrong: bool,
}

impl Browser {
    pub fn deliver(&mut self, stream: u64, data: &[u8], fin: bool) {
        self.stopwatch.stop();
        let expected = &mut self.expected[(stream - self.first_stream) as usize / 4];
        self.is_wrong |= expected.split_to(data.len().min(expected.len())) != data;
        self.is_wrong |= fin && !expected.is_empty();
        self.finished += usize::from(fin);
        self.stopwatch.start();
    }
}
