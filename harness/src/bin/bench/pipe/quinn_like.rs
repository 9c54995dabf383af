//! quinn-proto and its fork noq-proto in the pipe.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};
use harness::credentials::SERVER_NAME;
use harness::stacks::Version;

use super::link::Application;
use super::pair::End;
use super::wire::{Bursts, CLIENT, SERVER, Written, path_of};

/// How the application gets its bytes.
#[derive(Clone, Copy)]
pub enum Delivery {
    /// Copied into one buffer, which is the same work as the other contenders'.
    Contiguous,
    /// As the stack has them, one chunk per packet.
    Chunks,
}

/// All that the two crates have in common. The rest follows the macro.
macro_rules! bind {
    ($name:ident, $lib:ident) => {
        pub struct $name {
            endpoint: $lib::Endpoint,
            connection: Option<($lib::ConnectionHandle, $lib::Connection)>,
            /// The peer's address on each path.
            peer: [SocketAddr; 2],
            stream: Option<$lib::StreamId>,
            written: Bursts,
            /// The stack takes datagrams as owned buffers. Making them is not charged to it.
            arrived: Vec<(SocketAddr, BytesMut)>,
            arena: BytesMut,
            delivery: Delivery,
            buffer: Vec<u8>,
            chunks: Vec<Bytes>,
        }

        impl $name {
            pub fn client(config: $lib::ClientConfig) -> Result<Self> {
                let mut end = Self::new(Self::endpoint(None), [SERVER; 2], Delivery::Contiguous);
                let now = Instant::now();
                end.connection = Some(end.endpoint.connect(now, config, SERVER, SERVER_NAME)?);
                Ok(end)
            }

            pub fn server(config: $lib::ServerConfig, delivery: Delivery) -> Self {
                Self::new(Self::endpoint(Some(Arc::new(config))), CLIENT, delivery)
            }

            fn new(endpoint: $lib::Endpoint, peer: [SocketAddr; 2], delivery: Delivery) -> Self {
                let (connection, stream, written, arrived, arena, buffer, chunks) =
                    Default::default();
                Self {
                    endpoint,
                    connection,
                    peer,
                    stream,
                    written,
                    arrived,
                    arena,
                    delivery,
                    buffer,
                    chunks,
                }
            }

            fn connection(&mut self) -> Result<&mut $lib::Connection> {
                Ok(&mut self.connection.as_mut().context("no connection")?.1)
            }
        }

        impl End for $name {
            fn offer(&mut self, data: &mut Bytes) -> Result<()> {
                if self.stream.is_none() {
                    self.stream = self.connection()?.streams().open($lib::Dir::Bi);
                }
                let id = self.stream.context("no stream is allowed")?;
                match Self::write_chunk(self.connection()?.send_stream(id), data) {
                    Ok(()) | Err($lib::WriteError::Blocked) => Ok(()),
                    Err(error) => Err(error.into()),
                }
            }

            fn write(&mut self, limit: usize) -> Result<usize> {
                let (_, connection) = self.connection.as_mut().context("no connection")?;
                let now = Instant::now();
                self.written.fill(limit, |buffer, most| {
                    buffer.clear();
                    let most = NonZeroUsize::try_from(most)?;
                    Ok(Self::transmit(connection, now, most, buffer).map(|transmit| Written {
                        len: transmit.size,
                        segment: transmit.segment_size.unwrap_or(transmit.size),
                        path: path_of(transmit.destination),
                    }))
                })
            }

            fn written(&mut self) -> &mut Bursts {
                &mut self.written
            }

            fn prepare(&mut self, arrived: &mut Bursts) -> Result<()> {
                arrived.drain(|data, written| {
                    for datagram in data.chunks(written.segment) {
                        self.arena.extend_from_slice(datagram);
                        self.arrived.push((self.peer[written.path], self.arena.split()));
                    }
                    Ok(())
                })
            }

            fn read(&mut self, _: &mut Bursts) -> Result<()> {
                use $lib::DatagramEvent::{ConnectionEvent, NewConnection};
                let (now, mut response) = (Instant::now(), Vec::new());
                for (peer, datagram) in self.arrived.drain(..) {
                    let event =
                        Self::handle(&mut self.endpoint, now, peer, datagram, &mut response);
                    match (event, &mut self.connection) {
                        (Some(ConnectionEvent(_, event)), Some((_, connection))) => {
                            connection.handle_event(event);
                        }
                        (Some(NewConnection(incoming)), None) => {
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

            fn deliver(&mut self, application: &mut Application) -> Result<()> {
                let (_, connection) = self.connection.as_mut().context("no connection")?;
                self.stream = self.stream.or_else(|| connection.streams().accept($lib::Dir::Bi));
                let Some(id) = self.stream else { return Ok(()) };
                let mut stream = connection.recv_stream(id);
                let mut chunks = stream.read(true)?;
                loop {
                    match (chunks.next(usize::MAX), self.delivery) {
                        (Ok(Some(chunk)), Delivery::Contiguous) => {
                            self.buffer.extend_from_slice(&chunk.bytes)
                        }
                        (Ok(Some(chunk)), Delivery::Chunks) => self.chunks.push(chunk.bytes),
                        (Err($lib::ReadError::Blocked), _) => break,
                        (other, _) => bail!("the stream ended: {other:?}"),
                    }
                }
                let _ = chunks.finalize();
                let chunks = self.chunks.iter().map(|chunk| &chunk[..]);
                application.deliver(chunks.chain([&self.buffer[..]]));
                self.buffer.clear();
                self.chunks.clear();
                Ok(())
            }

            fn negotiated(&mut self) -> Result<Option<Version>> {
                Ok((!self.connection()?.is_handshaking()).then_some(Version::V1))
            }
        }
    };
}

bind!(Quinn, quinn_proto);
bind!(Noq, noq_proto);

impl Quinn {
    fn endpoint(server: Option<Arc<quinn_proto::ServerConfig>>) -> quinn_proto::Endpoint {
        quinn_proto::Endpoint::new(Arc::default(), server, false, None)
    }

    fn write_chunk(
        mut stream: quinn_proto::SendStream,
        data: &mut Bytes,
    ) -> Result<(), quinn_proto::WriteError> {
        stream.write_chunks(std::slice::from_mut(data)).map(drop)
    }

    fn transmit(
        connection: &mut quinn_proto::Connection,
        now: Instant,
        most: NonZeroUsize,
        buffer: &mut Vec<u8>,
    ) -> Option<quinn_proto::Transmit> {
        connection.poll_transmit(now, most.get(), buffer)
    }

    fn handle(
        endpoint: &mut quinn_proto::Endpoint,
        now: Instant,
        peer: SocketAddr,
        datagram: BytesMut,
        response: &mut Vec<u8>,
    ) -> Option<quinn_proto::DatagramEvent> {
        endpoint.handle(now, peer, None, None, datagram, response)
    }
}

impl Noq {
    fn endpoint(server: Option<Arc<noq_proto::ServerConfig>>) -> noq_proto::Endpoint {
        noq_proto::Endpoint::new(Arc::default(), server, false)
    }

    fn write_chunk(
        mut stream: noq_proto::SendStream,
        data: &mut Bytes,
    ) -> Result<(), noq_proto::WriteError> {
        stream.write_chunks(&mut std::slice::from_mut(data)).map(drop)
    }

    fn transmit(
        connection: &mut noq_proto::Connection,
        now: Instant,
        most: NonZeroUsize,
        buffer: &mut Vec<u8>,
    ) -> Option<noq_proto::Transmit> {
        connection.poll_transmit(now, most, buffer)
    }

    fn handle(
        endpoint: &mut noq_proto::Endpoint,
        now: Instant,
        peer: SocketAddr,
        datagram: BytesMut,
        response: &mut Vec<u8>,
    ) -> Option<noq_proto::DatagramEvent> {
        endpoint.handle(now, noq_proto::FourTuple::from_remote(peer), None, datagram, response)
    }
}
