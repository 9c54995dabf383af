//! `eddy-core` with `eddy-h3`.

use std::time::Instant;

use anyhow::Result;
use eddy_core::StreamId;
use eddy_h3::session::{Event, RequestError, Session};
use eddy_h3::{Config, Part};
use harness::credentials::SERVER_NAME;
use harness::setup::Setup;
use harness::stacks::Version;
use http::{Request, Response};

use super::super::eddy::Eddy;
use super::super::pair::{End, establish};
use super::site::{BATCH, Browser, RESOURCES, Resource, Site, path};

pub struct Pair {
    client: Http3,
    server: Http3,
    unanswered: Vec<StreamId>,
}

impl Pair {
    pub fn new(setup: &Setup, version: Version, speculate: bool) -> Result<Self> {
        let (mut client, mut server) = (
            Eddy::client(setup, version, &|it| it.speculate = speculate)?,
            Eddy::server(setup, &|_| {})?,
        );
        establish(&mut client, &mut server, version)?;
        let (client, server) = (Http3::new(client)?, Http3::new(server)?);
        Ok(Self { client, server, unanswered: Vec::new() })
    }
}

impl Site for Pair {
    fn request(&mut self) -> Result<u64> {
        // The server's settings, or its credit for more streams.
        self.server.end.write(usize::MAX)?;
        self.client.read(&mut self.server.end, |_, _| {})?;
        let Http3 { end, session } = &mut self.client;
        for index in 0..RESOURCES {
            let request = Request::get(format!("https://{SERVER_NAME}{}", path(index))).body(())?;
            let stream = session.send_request(end.connection()?, &request.into_parts().0)?;
            session.finish(end.connection()?, stream)?;
            self.unanswered.push(stream);
        }
        self.acknowledge()?;
        self.handle_acks()?;
        Ok(self.unanswered[0].into())
    }

    fn send(&mut self, page: &[Resource]) -> Result<usize> {
        let (quic, session) = (self.server.end.connection()?, &mut self.server.session);
        for (rank, (stream, resource)) in (1..).zip(self.unanswered.drain(..).zip(page)) {
            let fields = resource.fields.iter();
            let response =
                fields.fold(Response::builder(), |r, (name, value)| r.header(*name, value));
            // One response after the other, as the peers send them.
            quic.send_stream(stream).set_priority(-rank);
            session.send_response(quic, stream, &response.body(())?.into_parts().0)?;
            session.send_data(quic, stream, resource.content.clone())?;
            session.finish(quic, stream)?;
        }
        self.server.end.write(BATCH)
    }

    fn receive(&mut self, browser: &mut Browser) -> Result<()> {
        self.client.read(&mut self.server.end, |stream, part| match part {
            Some(Part::Data(data)) => browser.deliver(stream, &data, false),
            Some(Part::Response(head)) => browser.is_wrong |= head.status != 200,
            other => browser.deliver(stream, &[], other.is_none()),
        })
    }

    fn acknowledge(&mut self) -> Result<()> {
        self.client.end.write(usize::MAX).map(drop)
    }

    fn handle_acks(&mut self) -> Result<()> {
        self.server.read(&mut self.client.end, |_, _| {})
    }
}

/// One end.
struct Http3 {
    end: Eddy,
    session: Session,
}

impl Http3 {
    fn new(mut end: Eddy) -> Result<Self> {
        let session = Session::new(end.connection()?, Instant::now(), &Config::default());
        Ok(Self { end, session })
    }

    /// Gives `deliver` the parts of each message, and `None` at its end.
    fn read(&mut self, other: &mut Eddy, mut deliver: impl FnMut(u64, Option<Part>)) -> Result<()> {
        self.end.take_datagrams(other.written())?;
        let (quic, session, now) = (self.end.connection()?, &mut self.session, Instant::now());
        while let Some(event) = quic.poll_event() {
            session.handle_event(quic, now, event);
        }
        while session.resume(quic, now) {}
        while let Some(event) = session.poll_event() {
            let (Event::Request(id) | Event::Readable(id)) = event else { continue };
            loop {
                let part = match session.read(quic, now, id) {
                    Err(RequestError::Blocked | RequestError::ClosedStream) => break,
                    part => part?,
                };
                let is_end = part.is_none();
                deliver(id.into(), part);
                if is_end {
                    break;
                }
            }
        }
        Ok(())
    }
}
