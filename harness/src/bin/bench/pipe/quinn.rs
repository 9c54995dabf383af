//! quinn-proto in the pipe.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};
use harness::credentials::SERVER_NAME;
use harness::setup::Setup;
use harness::stacks::quinn::{client_config, server_config};
use quinn_proto::{
    Connection, ConnectionHandle, DatagramEvent, Dir, Endpoint, ReadError, StreamId, WriteError,
};

use super::link::{Application, Bursts, Link, RECEIVER, SENDER, SETTLING_ROUNDS, Source};

/// How the application gets its bytes.
pub enum Delivery {
    /// Copied into one buffer, which is the same work as the other contenders'.
    Contiguous,
    /// As quinn has them, one chunk per packet.
    Chunks,
}

pub struct Pair {
    sender: End,
    receiver: End,
    stream: StreamId,
    delivery: Delivery,
    buffer: Vec<u8>,
    chunks: Vec<Bytes>,
}

impl Pair {
    pub fn new(setup: &Setup, delivery: Delivery) -> Result<Self> {
        let mut sender = End::new(Endpoint::new(Arc::default(), None, false, None), RECEIVER);
        let server = Some(Arc::new(server_config(setup)?));
        let mut receiver = End::new(Endpoint::new(Arc::default(), server, false, None), SENDER);
        let config = client_config(setup)?;
        sender.connection =
            Some(sender.endpoint.connect(Instant::now(), config, RECEIVER, SERVER_NAME)?);
        for _ in 0..SETTLING_ROUNDS {
            sender.write(usize::MAX)?;
            receiver.take_from(&mut sender);
            receiver.read()?;
            receiver.write(usize::MAX)?;
            sender.take_from(&mut receiver);
            sender.read()?;
        }
        let stream =
            sender.connection()?.streams().open(Dir::Uni).context("no stream is allowed")?;
        Ok(Self { sender, receiver, stream, delivery, buffer: Vec::new(), chunks: Vec::new() })
    }
}

impl Link for Pair {
    fn send(&mut self, batch: usize, source: &mut Source) -> Result<usize> {
        let mut stream = self.sender.connection()?.send_stream(self.stream);
        source.offer(|data| match stream.write_chunks(std::slice::from_mut(data)) {
            Ok(_) | Err(WriteError::Blocked) => Ok(()),
            Err(error) => Err(error.into()),
        })?;
        self.sender.write(batch)
    }

    fn carry(&mut self) {
        self.receiver.take_from(&mut self.sender);
        self.sender.take_from(&mut self.receiver);
    }

    fn receive(&mut self, application: &mut Application) -> Result<()> {
        self.receiver.read()?;
        let mut stream = self.receiver.connection()?.recv_stream(self.stream);
        let mut chunks = stream.read(true)?;
        loop {
            match (chunks.next(usize::MAX), &self.delivery) {
                (Ok(Some(chunk)), Delivery::Contiguous) => {
                    self.buffer.extend_from_slice(&chunk.bytes)
                }
                (Ok(Some(chunk)), Delivery::Chunks) => self.chunks.push(chunk.bytes),
                (Err(ReadError::Blocked), _) => break,
                (other, _) => bail!("the stream ended: {other:?}"),
            }
        }
        let _ = chunks.finalize();
        application.deliver(self.chunks.iter().map(|chunk| &chunk[..]).chain([&self.buffer[..]]));
        self.buffer.clear();
        self.chunks.clear();
        Ok(())
    }

    fn acknowledge(&mut self) -> Result<()> {
        self.receiver.write(usize::MAX).map(drop)
    }

    fn handle_acks(&mut self) -> Result<()> {
        self.sender.read()
    }
}

struct End {
    endpoint: Endpoint,
    connection: Option<(ConnectionHandle, Connection)>,
    peer: SocketAddr,
    written: Bursts,
    /// quinn-proto takes datagrams as owned buffers. Making them is not charged to it.
    arrived: Vec<BytesMut>,
    arena: BytesMut,
}

impl End {
    fn new(endpoint: Endpoint, peer: SocketAddr) -> Self {
        let (written, arrived, arena) = Default::default();
        Self { endpoint, connection: None, peer, written, arrived, arena }
    }

    fn connection(&mut self) -> Result<&mut Connection> {
        Ok(&mut self.connection.as_mut().context("no connection")?.1)
    }

    fn write(&mut self, limit: usize) -> Result<usize> {
        let (_, connection) = self.connection.as_mut().context("no connection")?;
        let now = Instant::now();
        Ok(self.written.fill(limit, |buffer, most| {
            buffer.clear();
            let transmit = connection.poll_transmit(now, most, buffer)?;
            Some((transmit.size, transmit.segment_size.unwrap_or(transmit.size)))
        }))
    }

    fn take_from(&mut self, other: &mut Self) {
        for (burst, segment) in other.written.drain() {
            for datagram in burst.chunks(segment) {
                self.arena.extend_from_slice(datagram);
                self.arrived.push(self.arena.split());
            }
        }
    }

    fn read(&mut self) -> Result<()> {
        let (now, mut response) = (Instant::now(), Vec::new());
        for datagram in self.arrived.drain(..) {
            let event = self.endpoint.handle(now, self.peer, None, None, datagram, &mut response);
            match (event, &mut self.connection) {
                (Some(DatagramEvent::ConnectionEvent(_, event)), Some((_, connection))) => {
                    connection.handle_event(event);
                }
                (Some(DatagramEvent::NewConnection(incoming)), None) => {
                    let accepted = self.endpoint.accept(incoming, now, &mut response, None);
                    self.connection = Some(accepted.map_err(|error| error.cause)?);
                }
                _ => bail!("a datagram was not for the connection"),
            }
        }
        let (handle, connection) = self.connection.as_mut().context("no connection")?;
        while let Some(event) = connection.poll_endpoint_events() {
            if let Some(answer) = self.endpoint.handle_event(*handle, event) {
                connection.handle_event(answer);
            }
        }
        while connection.poll().is_some() {}
        Ok(())
    }
}
