//! A connection with its queue of events. Its streams are QUIC's, or HTTP/3's messages.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::time::Instant;

use bytes::Bytes;
use eddy_core::{Connection as Quic, Dir, Event, ReadError, StreamId, VarInt};
use eddy_h3::Code;

use crate::event::EventKind::*;
use crate::event::Queued;
use crate::http3::Http3;
use crate::status::{Error, Result, Status};

/// The most that one write copies on HTTP/3, whose session takes all that it is given.
const MAX_COPY: usize = 256 << 10;

/// Repeats a `write`, which is told how much is done, until that is `len` or the stream is blocked.
/// Only a write that has been blocked is followed by an event.
fn until_blocked(len: usize, mut write: impl FnMut(usize) -> Result<usize>) -> Result<usize> {
    let mut done = write(0)?;
    while done < len
        && let Ok(more @ 1..) = write(done)
    {
        done += more;
    }
    Ok(done)
}

#[derive(Debug)]
pub(crate) struct Connection {
    pub(crate) id: u64,
    pub(crate) quic: Quic,
    pub(crate) user_data: *mut c_void,
    pub(crate) events: VecDeque<Queued>,
    /// Whether it is in its endpoint's queue of those with events.
    pub(crate) is_ready: bool,
    is_http3: bool,
    /// It begins when the handshake is complete.
    http3: Option<Http3>,
}

impl Connection {
    pub(crate) fn new(id: u64, quic: Quic, is_http3: bool) -> Self {
        let (user_data, events) = (std::ptr::null_mut(), VecDeque::new());
        Self { id, quic, user_data, events, is_ready: false, is_http3, http3: None }
    }

    /// Takes QUIC's events, unless C has yet to take earlier ones. QUIC's own queue is bounded.
    pub(crate) fn collect_events(&mut self, now: Instant) {
        if !self.events.is_empty() {
            return;
        }
        let mut has_closed = false;
        while let Some(event) = self.quic.poll_event() {
            has_closed |= event == Event::Closed;
            if event == Event::Connected {
                self.http3 = self.is_http3.then(|| Http3::new(&mut self.quic, now));
                self.events.push_back(Queued::of_connection(EddyEventConnected));
            }
            self.events.extend(Queued::of_transport(event));
            match &mut self.http3 {
                Some(http3) => http3.session.handle_event(&mut self.quic, now, event),
                None if self.is_http3 => {}
                None => self.on_stream_event(event),
            }
        }
        if let Some(http3) = &mut self.http3 {
            http3.collect_events(&mut self.quic, now, &mut self.events);
        }
        if let Some(error) = self.quic.error().filter(|_| has_closed) {
            let violation = self.http3.as_ref().and_then(|http3| http3.violation(&self.quic));
            self.events.push_back(Queued::closed(error, violation));
        }
    }

    fn on_stream_event(&mut self, event: Event) {
        let event = match event {
            Event::Incoming(dir) => {
                let accepted = std::iter::from_fn(|| self.quic.accept(dir));
                return self.events.extend(accepted.map(|id| Queued::new(EddyEventStream, id)));
            }
            Event::Openable(_) => Queued::of_connection(EddyEventOpenable),
            Event::Readable(id) => Queued::new(EddyEventReadable, id),
            Event::Writable(id) => Queued::new(EddyEventWritable, id),
            Event::Finished(id) => Queued::new(EddyEventFinished, id),
            Event::Stopped(id, code) => {
                // This frees the half, as HTTP/3's session does.
                self.quic.send_stream(id).reset(code);
                Queued::stopped(id, code.into())
            }
            _ => return,
        };
        self.events.push_back(event);
    }

    pub(crate) fn check_open(&self) -> Result {
        self.quic
            .error()
            .map_or(Ok(()), |error| Err(Error::new(Status::EddyErrConnectionLost, error)))
    }

    /// The session and its connection. `EddyAgain` during the handshake.
    pub(crate) fn http3(&mut self) -> Result<(&mut Http3, &mut Quic)> {
        if !self.is_http3 {
            return Err(Error::invalid("the connection's protocol is not h3"));
        }
        self.check_open()?;
        Ok((self.http3.as_mut().ok_or(Error::AGAIN)?, &mut self.quic))
    }

    pub(crate) fn open(&mut self, dir: Dir) -> Result<StreamId> {
        if self.is_http3 {
            return Err(Error::invalid("on HTTP/3, eddy_send_request opens the streams"));
        }
        self.check_open()?;
        self.quic.open(dir).ok_or(Error::AGAIN)
    }

    /// The next `len` bytes in one piece, or with 0 whatever has arrived.
    pub(crate) fn read(&mut self, now: Instant, id: StreamId, len: usize) -> Result<Bytes> {
        if let Some(http3) = &mut self.http3 {
            return http3.read((&mut self.quic, now), id, len, &mut self.events);
        }
        let mut stream = self.quic.recv_stream(id);
        let read = match len {
            0 => stream.read(usize::MAX),
            _ => stream.gather(len).and_then(|()| stream.read(len)),
        };
        if read == Err(ReadError::Blocked) {
            self.check_open()?;
        }
        read?.ok_or(Error::END)
    }

    /// Copies as much of `data` as there is room for.
    pub(crate) fn write(&mut self, id: StreamId, data: &[u8]) -> Result<usize> {
        self.check_open()?;
        until_blocked(data.len(), |done| match (&self.http3, &data[done..]) {
            (Some(http3), _) if http3.session.is_blocked(id) => Err(Error::AGAIN),
            (Some(_), rest) => {
                self.write_chunk(id, Bytes::copy_from_slice(&rest[..rest.len().min(MAX_COPY)]))
            }
            (None, rest) => Ok(self.quic.send_stream(id).write(rest)?),
        })
    }

    pub(crate) fn write_chunk(&mut self, id: StreamId, chunk: Bytes) -> Result<usize> {
        self.check_open()?;
        let (len, mut chunks) = (chunk.len(), [chunk]);
        match &mut self.http3 {
            Some(http3) if http3.session.is_blocked(id) => Err(Error::AGAIN),
            Some(http3) => {
                let [chunk] = chunks;
                Ok(http3.session.send_data(&mut self.quic, id, chunk).map(|()| len)?)
            }
            None => {
                until_blocked(len, |_| Ok(self.quic.send_stream(id).write_chunks(&mut chunks)?))
            }
        }
    }

    pub(crate) fn close_when_flushed(&mut self, code: VarInt, reason: &[u8]) {
        match &mut self.http3 {
            Some(http3) => http3.session.close_with(&mut self.quic, Code(code.into()), reason),
            None => self.quic.close_when_flushed(code, reason),
        }
    }

    pub(crate) fn send_datagram(&mut self, data: &[u8]) -> Result {
        if self.is_http3 {
            return Err(Error::invalid("on HTTP/3, datagrams belong to tunnels"));
        }
        self.check_open()?;
        Ok(self.quic.send_datagram(Bytes::copy_from_slice(data))?)
    }

    pub(crate) fn finish(&mut self, id: StreamId) -> Result {
        self.check_open()?;
        match &mut self.http3 {
            Some(http3) => Ok(http3.session.finish(&mut self.quic, id)?),
            None => Ok(self.quic.send_stream(id).finish()?),
        }
    }

    fn check_sending(&mut self, id: StreamId) -> Result {
        // HTTP/3's own streams are unidirectional.
        let is_known = self.quic.send_stream(id).priority().is_some()
            && !(self.is_http3 && id.dir() == Dir::Uni);
        is_known.then_some(()).ok_or_else(|| Error::unknown("stream"))
    }

    pub(crate) fn reset(&mut self, id: StreamId, code: VarInt) -> Result {
        self.check_sending(id)?;
        if let Some(http3) = &mut self.http3 {
            http3.session.reset(&mut self.quic, id, Code(code.into()));
        }
        self.quic.send_stream(id).reset(code);
        Ok(())
    }

    pub(crate) fn set_priority(&mut self, id: StreamId, priority: i32) -> Result {
        self.check_sending(id).map(|()| self.quic.send_stream(id).set_priority(priority))
    }

    pub(crate) fn stop(&mut self, now: Instant, id: StreamId, code: VarInt) -> Result {
        if let Some(http3) = &mut self.http3 {
            return http3.stop(&mut self.quic, now, id, Code(code.into()));
        }
        let mut stream = self.quic.recv_stream(id);
        if stream.peek() == Err(ReadError::ClosedStream) {
            return Err(Error::unknown("stream"));
        }
        stream.stop(code);
        Ok(())
    }
}
