//! The [`transfer`](crate::transfer) workload on HTTP/3: `GET /N` is answered with N bytes, and the
//! client checks every one. Both ends are the real [`Session`].

use std::collections::BTreeMap;

use eddy_core::{Event as QuicEvent, StreamId};
use eddy_h3::session::{Event, RequestError, Session};
use eddy_h3::{Config, Part};
use http::header::CONTENT_LENGTH;

use crate::application::{Application, Context};
use crate::tls::Tls;
use crate::transfer::{Content, Response};

/// The most content that a server gives its session at once.
const CHUNK: u64 = 64 << 10;

/// What one end does with its session.
pub trait Handler: 'static {
    /// Acts on one of the session's events. An error other than `Blocked` fails the run.
    fn on_event(
        &mut self,
        session: &mut Session,
        cx: &mut Context<'_>,
        event: Event,
    ) -> Result<(), RequestError>;
}

/// An application that runs a session for its `handler`. A client's handler first gets
/// [`Event::Openable`] when it may send early data, or when the handshake is complete.
#[derive(Debug)]
pub struct Http3<H> {
    /// What uses the session.
    pub handler: H,
    config: Config,
    session: Option<Session>,
}

impl<H: Handler> Http3<H> {
    /// An end with these HTTP/3 settings.
    pub fn new(handler: H, config: Config) -> Self {
        Self { handler, config, session: None }
    }
}

impl<H: Handler> Application for Http3<H> {
    fn on_event(&mut self, cx: &mut Context<'_>, event: QuicEvent) {
        let now = cx.now();
        let session =
            self.session.get_or_insert_with(|| Session::new(cx.connection, now, &self.config));
        session.handle_event(cx.connection, now, event);
        while session.resume(cx.connection, now) {}
        while let Some(event) = session.poll_event() {
            match self.handler.on_event(session, cx, event) {
                Ok(()) | Err(RequestError::Blocked) => {}
                Err(error) => cx.fail(format_args!("after {event:?}: {error}")),
            }
        }
    }
}

/// The client. It leaves the connection open, and fails the run on a wrong byte or length.
#[derive(Debug)]
pub struct Get {
    responses: Vec<Response>,
    requested: usize,
    /// The index of each response that is under way.
    streams: BTreeMap<StreamId, usize>,
}

impl Get {
    /// Asks for each of `sizes`, as early as it can.
    pub fn new(sizes: impl IntoIterator<Item = u64>) -> Self {
        let responses = sizes.into_iter().map(|size| Response { size, ..Response::default() });
        Self { responses: responses.collect(), requested: 0, streams: BTreeMap::new() }
    }

    /// One for each size.
    pub fn responses(&self) -> &[Response] {
        &self.responses
    }

    /// Whether every response has ended.
    pub fn is_done(&self) -> bool {
        self.requested == self.responses.len() && self.streams.is_empty()
    }

    fn request(&mut self, session: &mut Session, cx: &mut Context<'_>) -> Result<(), RequestError> {
        while let Some(Response { size, .. }) = self.responses.get(self.requested) {
            let request =
                http::Request::get(format!("https://{}/{size}", Tls::SERVER_NAME)).body(());
            let (head, ()) = request.expect("a number makes a valid path").into_parts();
            let id = session.send_request(cx.connection, &head)?;
            session.finish(cx.connection, id)?;
            self.streams.insert(id, self.requested);
            self.requested += 1;
        }
        Ok(())
    }

    fn read(
        &mut self,
        session: &mut Session,
        cx: &mut Context<'_>,
        id: StreamId,
    ) -> Result<(), RequestError> {
        let Some(&index) = self.streams.get(&id) else { return Ok(()) };
        let (response, now) = (&mut self.responses[index], cx.now());
        while let Some(part) = session.read(cx.connection, now, id)? {
            let Part::Data(data) = part else { continue };
            if !Content::new(response.size).matches(response.received, &data) {
                cx.fail(format_args!("wrong bytes after {} on {id}", response.received));
            }
            response.first_byte.get_or_insert(cx.elapsed());
            response.received += data.len() as u64;
        }
        if response.received != response.size {
            cx.fail(format_args!(
                "{id} ended after {} of {} bytes",
                response.received, response.size
            ));
        }
        response.finished = Some(cx.elapsed());
        self.streams.remove(&id);
        Ok(())
    }
}

impl Handler for Get {
    fn on_event(
        &mut self,
        session: &mut Session,
        cx: &mut Context<'_>,
        event: Event,
    ) -> Result<(), RequestError> {
        match event {
            Event::Openable => self.request(session, cx),
            Event::Readable(id) => self.read(session, cx, id),
            _ => Ok(()),
        }
    }
}

/// The server.
#[derive(Debug, Default)]
pub struct Answer {
    /// How much has been sent of each response that is under way, and its size.
    responses: BTreeMap<StreamId, (u64, u64)>,
}

impl Answer {
    fn read(
        &mut self,
        session: &mut Session,
        cx: &mut Context<'_>,
        id: StreamId,
    ) -> Result<(), RequestError> {
        let now = cx.now();
        while let Some(part) = session.read(cx.connection, now, id)? {
            let Part::Request(request) = part else { continue };
            let size = request.uri.path().get(1..).and_then(|path| path.parse().ok()).unwrap_or(0);
            let (mut head, ()) = http::Response::new(()).into_parts();
            head.headers.insert(CONTENT_LENGTH, size.into());
            session.send_response(cx.connection, id, &head)?;
            self.responses.insert(id, (0, size));
            self.write(session, cx, id)?;
        }
        Ok(())
    }

    fn write(
        &mut self,
        session: &mut Session,
        cx: &mut Context<'_>,
        id: StreamId,
    ) -> Result<(), RequestError> {
        let Some((sent, size)) = self.responses.get_mut(&id) else { return Ok(()) };
        while !session.is_blocked(id) {
            if sent == size {
                self.responses.remove(&id);
                return session.finish(cx.connection, id);
            }
            let data = Content::new(*size).at(*sent, CHUNK.min(*size - *sent));
            *sent += data.len() as u64;
            session.send_data(cx.connection, id, data)?;
        }
        Ok(())
    }
}

impl Handler for Answer {
    fn on_event(
        &mut self,
        session: &mut Session,
        cx: &mut Context<'_>,
        event: Event,
    ) -> Result<(), RequestError> {
        let result = match event {
            Event::Request(id) | Event::Readable(id) => self.read(session, cx, id),
            Event::Writable(id) => self.write(session, cx, id),
            Event::Stopped(id, _) => {
                self.responses.remove(&id);
                Ok(())
            }
            _ => Ok(()),
        };
        // A client may give up a request, or leave.
        result.or_else(|error| match error {
            RequestError::Protocol(_) | RequestError::Unsendable(_) => Err(error),
            _ => Ok(()),
        })
    }
}
