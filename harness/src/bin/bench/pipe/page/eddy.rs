//! `eddy-core` with `eddy-h3`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use eddy_core::{Connection, Dir, Event, ReadError, StreamId};
use eddy_h3::{Config, CriticalStream, MessageReader, MessageWriter, Part, Role, UniReader};
use harness::credentials::SERVER_NAME;
use harness::setup::Setup;
use harness::stacks::Version;
use http::{Method, Request, Response};

use super::super::eddy::Eddy;
use super::super::pair::{End, establish};
use super::site::{BATCH, Browser, RESOURCES, Resource, Site, path};

pub struct Pair {
    client: Http3,
    server: Http3,
    unanswered: Vec<StreamId>,
}

impl Pair {
    pub fn new(setup: &Setup, version: Version) -> Result<Self> {
        let (mut client, mut server) =
            (Eddy::client(setup, version, &|_| {})?, Eddy::server(setup, &|_| {})?);
        establish(&mut client, &mut server, version)?;
        let (client, server) =
            (Http3::new(client, Role::Client)?, Http3::new(server, Role::Server)?);
        Ok(Self { client, server, unanswered: Vec::new() })
    }
}

impl Site for Pair {
    fn request(&mut self) -> Result<u64> {
        // The server's settings, or its credit for more streams.
        self.server.write(usize::MAX)?;
        self.client.read(&mut self.server.end, |_, _| {})?;
        let Http3 { end, h3, messages, .. } = &mut self.client;
        for index in 0..RESOURCES {
            let stream = end.connection()?.open(Dir::Bi).context("no stream is allowed")?;
            let request = Request::get(format!("https://{SERVER_NAME}{}", path(index))).body(())?;
            let head = MessageWriter::new(stream.into()).request(&request.into_parts().0, h3)?;
            write_message(end.connection()?, stream, &mut [head])?;
            messages.insert(stream, MessageReader::response(stream.into(), Method::GET));
            self.unanswered.push(stream);
        }
        self.acknowledge()?;
        self.handle_acks()?;
        Ok(self.unanswered[0].into())
    }

    fn send(&mut self, page: &[Resource]) -> Result<usize> {
        let Http3 { end, h3, .. } = &mut self.server;
        for (rank, (stream, resource)) in (1..).zip(self.unanswered.drain(..).zip(page)) {
            let fields = resource.fields.iter();
            let response =
                fields.fold(Response::builder(), |r, (name, value)| r.header(*name, value));
            let mut writer = MessageWriter::new(stream.into());
            let head = writer.response(&response.body(())?.into_parts().0, &Method::GET, h3)?;
            let [header, content] = writer.data(resource.content.clone())?;
            // One response after the other, as the peers send them.
            end.connection()?.send_stream(stream).set_priority(-rank);
            write_message(end.connection()?, stream, &mut [head, header, content])?;
        }
        self.server.write(BATCH)
    }

    fn receive(&mut self, browser: &mut Browser) -> Result<()> {
        self.client.read(&mut self.server.end, |stream, part| match part {
            Some(Part::Data(data)) => browser.deliver(stream, &data, false),
            Some(Part::Response(head)) => browser.is_wrong |= head.status != 200,
            other => browser.deliver(stream, &[], other.is_none()),
        })
    }

    fn acknowledge(&mut self) -> Result<()> {
        self.client.write(usize::MAX).map(drop)
    }

    fn handle_acks(&mut self) -> Result<()> {
        self.server.read(&mut self.client.end, |_, _| {})
    }
}

fn write_message(quic: &mut Connection, stream: StreamId, chunks: &mut [Bytes]) -> Result<()> {
    let mut stream = quic.send_stream(stream);
    stream.write_chunks(chunks)?;
    ensure!(chunks.iter().all(Bytes::is_empty), "a message is blocked");
    Ok(stream.finish()?)
}

/// One end, with the state machine of each stream.
struct Http3 {
    end: Eddy,
    h3: eddy_h3::Connection,
    own: Vec<(CriticalStream, StreamId)>,
    peers: BTreeMap<StreamId, UniReader>,
    messages: BTreeMap<StreamId, MessageReader>,
}

impl Http3 {
    fn new(mut end: Eddy, role: Role) -> Result<Self> {
        let quic = end.connection()?;
        let own = CriticalStream::ALL.into_iter().map(|kind| Some((kind, quic.open(Dir::Uni)?)));
        let own = own.collect::<Option<_>>().context("no stream is allowed")?;
        let h3 = eddy_h3::Connection::new(role, &Config::default());
        Ok(Self { end, h3, own, peers: BTreeMap::new(), messages: BTreeMap::new() })
    }

    fn write(&mut self, limit: usize) -> Result<usize> {
        for &(kind, stream) in &self.own {
            if let Some(bytes) = self.h3.poll_transmit(kind) {
                self.end.connection()?.send_stream(stream).write_chunks(&mut [bytes])?;
            }
        }
        self.end.write(limit)
    }

    /// Gives `deliver` the parts of each message, and `None` at its end.
    fn read(&mut self, other: &mut Eddy, mut deliver: impl FnMut(u64, Option<Part>)) -> Result<()> {
        self.end.take_datagrams(other.written())?;
        while let Some(event) = self.end.connection()?.poll_event() {
            match event {
                Event::Readable(stream) => self.read_stream(stream, &mut deliver)?,
                Event::Incoming(dir) => {
                    while let Some(stream) = self.end.connection()?.accept(dir) {
                        match dir {
                            Dir::Uni => _ = self.peers.insert(stream, UniReader::default()),
                            Dir::Bi => {
                                _ = self
                                    .messages
                                    .insert(stream, MessageReader::request(stream.into()))
                            }
                        }
                        self.read_stream(stream, &mut deliver)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn read_stream(
        &mut self,
        id: StreamId,
        deliver: &mut impl FnMut(u64, Option<Part>),
    ) -> Result<()> {
        let mut stream = self.end.connection()?.recv_stream(id);
        if let Some(reader) = self.peers.get_mut(&id) {
            while let Ok(Some(input)) = stream.read(usize::MAX) {
                reader.read(input, &mut self.h3)?;
            }
        }
        let Some(reader) = self.messages.get_mut(&id) else { return Ok(()) };
        while let Some(mut input) = match stream.read(usize::MAX) {
            Err(ReadError::Blocked) => return Ok(()),
            result => result?,
        } {
            while let Some(part) = reader.read(&mut input, &mut self.h3)? {
                deliver(id.into(), Some(part));
            }
        }
        reader.finish()?;
        self.messages.remove(&id);
        deliver(id.into(), None);
        Ok(())
    }
}
