//! A ready-made protocol: a client asks for so many bytes on each stream, and checks every one.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use eddy_core::multipath::{PathError, PathEvent, PathStatus};
use eddy_core::{Dir, Event, ReadError, Route, StreamId, VarInt, WriteError};

use crate::application::{Application, Context};

/// A prime, so that no misplacement by a power of two or by a few packets goes unseen.
const PERIOD: u64 = 1_048_573;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; PERIOD as usize];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    noise
});

/// Endless pseudo-random bytes that both ends can derive, so that a receiver can check them.
#[derive(Clone, Copy, Debug)]
pub struct Content {
    start: u64,
}

impl Content {
    /// Different keys give different bytes.
    pub fn new(key: u64) -> Self {
        Self { start: fastrand::Rng::with_seed(key).u64(..PERIOD) }
    }

    /// Some of the bytes from `offset` on: at most `max`, and none only if that is zero.
    pub fn at(self, offset: u64, max: u64) -> Bytes {
        Bytes::from_static(self.slice(offset, max))
    }

    /// Whether `data` is what belongs at `offset`.
    pub fn matches(self, mut offset: u64, mut data: &[u8]) -> bool {
        while !data.is_empty() {
            let expected = self.slice(offset, data.len() as u64);
            let Some(rest) = data.strip_prefix(expected) else { return false };
            (offset, data) = (offset + expected.len() as u64, rest);
        }
        true
    }

    fn slice(self, offset: u64, max: u64) -> &'static [u8] {
        let from = (self.start + offset % PERIOD) % PERIOD;
        &NOISE[from as usize..PERIOD.min(from.saturating_add(max)) as usize]
    }
}

/// How far one response has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// The bytes asked for.
    pub size: u64,
    /// The bytes read and checked.
    pub received: u64,
    /// The virtual time of the first of them.
    pub first_byte: Option<Duration>,
    /// The virtual time of the stream's end.
    pub finished: Option<Duration>,
}

/// The client. It leaves the connection open, and fails the run on a wrong byte or length.
#[derive(Debug)]
pub struct Download {
    responses: Vec<Response>,
    streams: BTreeMap<StreamId, usize>,
    /// What flow control has kept back of the requests.
    unsent: BTreeMap<StreamId, Bytes>,
    finished: usize,
    received: u64,
    /// The paths that have yet to be opened.
    routes: Vec<Route>,
}

impl Download {
    /// Asks for each of `sizes` on a stream of its own, as early as it can.
    pub fn new(sizes: impl IntoIterator<Item = u64>) -> Self {
        let responses = sizes.into_iter().map(|size| Response { size, ..Response::default() });
        let (streams, unsent, routes) = Default::default();
        Self { responses: responses.collect(), streams, unsent, finished: 0, received: 0, routes }
    }

    /// Also opens a path over each of these `routes` as early as it can, if the server allows.
    pub fn with_paths(self, routes: Vec<Route>) -> Self {
        Self { routes, ..self }
    }

    /// Asks for more.
    pub(crate) fn request(&mut self, cx: &mut Context<'_>, sizes: Vec<u64>) {
        self.responses
            .extend(sizes.into_iter().map(|size| Response { size, ..Response::default() }));
        self.open(cx);
    }

    /// One for each size.
    pub fn responses(&self) -> &[Response] {
        &self.responses
    }

    /// The bytes read so far, of all responses.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Whether every response has ended.
    pub fn is_done(&self) -> bool {
        self.finished == self.responses.len()
    }

    fn open(&mut self, cx: &mut Context<'_>) {
        while let Some(response) = self.responses.get(self.streams.len())
            && let Some(id) = cx.connection.open(Dir::Bi)
        {
            self.unsent.insert(id, Bytes::copy_from_slice(&response.size.to_be_bytes()));
            self.streams.insert(id, self.streams.len());
            self.ask(cx, id);
        }
    }

    fn open_paths(&mut self, cx: &mut Context<'_>) {
        self.routes.retain(|&route| {
            let outcome = cx.connection.open_path(cx.now(), route, PathStatus::Available);
            outcome == Err(PathError::Blocked)
        });
    }

    fn ask(&mut self, cx: &mut Context<'_>, id: StreamId) {
        let Some(request) = self.unsent.get_mut(&id) else { return };
        let mut stream = cx.connection.send_stream(id);
        while stream.write_chunks(std::slice::from_mut(request)).is_ok() {
            if request.is_empty() {
                self.unsent.remove(&id);
                _ = stream.finish();
                return;
            }
        }
    }

    fn read(&mut self, cx: &mut Context<'_>, id: StreamId) {
        let Some(&index) = self.streams.get(&id) else { return };
        let (response, content) = (&mut self.responses[index], Content::new(id.into()));
        while response.finished.is_none() {
            let offset = response.received;
            match cx.connection.recv_stream(id).read(usize::MAX) {
                Ok(Some(data)) if content.matches(offset, &data) => {
                    response.first_byte.get_or_insert(cx.elapsed());
                    response.received += data.len() as u64;
                    self.received += data.len() as u64;
                }
                Ok(None) if offset == response.size => {
                    response.finished = Some(cx.elapsed());
                    self.finished += 1;
                }
                Err(ReadError::Blocked) => return,
                Ok(Some(_)) => return cx.fail(format!("stream {id} is wrong after byte {offset}")),
                Ok(None) => return cx.fail(format!("stream {id} ended at byte {offset}")),
                Err(error) => return cx.fail(format!("stream {id}: {error}")),
            }
        }
    }
}

impl Application for Download {
    fn on_start(&mut self, cx: &mut Context<'_>) {
        self.open(cx);
    }

    fn on_event(&mut self, cx: &mut Context<'_>, event: Event) {
        match event {
            Event::Connected | Event::Openable(Dir::Bi) => self.open(cx),
            Event::Path(PathEvent::Openable) => self.open_paths(cx),
            Event::Writable(id) => self.ask(cx, id),
            Event::Readable(id) => self.read(cx, id),
            _ => {}
        }
    }
}

/// The server. A request is a size in eight bytes, and the response is so much of the
/// [`Content`] whose key is the stream's ID.
#[derive(Debug, Default)]
pub struct Serve {
    /// The bytes written, and the size.
    responses: BTreeMap<StreamId, (u64, u64)>,
}

impl Serve {
    fn read(&mut self, cx: &mut Context<'_>, id: StreamId) {
        let mut stream = cx.connection.recv_stream(id);
        if stream.gather(8).is_err() {
            return;
        }
        let Ok(Some(request)) = stream.read(8) else { return };
        let Ok(size) = request[..].try_into().map(u64::from_be_bytes) else {
            return cx.fail(format!("stream {id} has a short request"));
        };
        // Frees the stream if it has ended. If not, its end will bring us here again.
        if let Ok(Some(_)) = stream.read(1) {
            stream.stop(VarInt::default());
        }
        self.responses.insert(id, (0, size));
        self.write(cx, id);
    }

    fn write(&mut self, cx: &mut Context<'_>, id: StreamId) {
        let Some((written, size)) = self.responses.get_mut(&id) else { return };
        let (mut stream, content) = (cx.connection.send_stream(id), Content::new(id.into()));
        while written < size {
            match stream.write_chunks(&mut [content.at(*written, *size - *written)]) {
                Ok(len) => *written += len as u64,
                Err(WriteError::Blocked) => return,
                Err(_) => break,
            }
        }
        _ = stream.finish();
        self.responses.remove(&id);
    }
}

impl Application for Serve {
    fn on_event(&mut self, cx: &mut Context<'_>, event: Event) {
        match event {
            Event::Incoming(_) | Event::EarlyDataAccepted | Event::Connected => {
                while let Some(id) = cx.connection.accept(Dir::Bi) {
                    self.read(cx, id);
                }
            }
            Event::Readable(id) => self.read(cx, id),
            Event::Writable(id) | Event::Stopped(id, _) => self.write(cx, id),
            _ => {}
        }
    }
}
