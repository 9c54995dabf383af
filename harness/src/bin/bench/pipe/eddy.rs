//! Eddy's core in the pipe.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use eddy_core::congestion::{Acked, Congestion, Controller, ControllerFactory};
use eddy_core::multipath::PathStatus;
use eddy_core::{
    Batch, ClientConfig, Connection, ConnectionHandle, Dir, Dispatch, Endpoint, EndpointConfig,
    ReadError, Route, StreamId, TransportConfig, WriteError,
};
use harness::credentials::SERVER_NAME;
use harness::setup::Setup;
use harness::stacks::eddy::{client_config, server_config, version};
use harness::stacks::{Offer, Version};

use super::link::Application;
use super::pair::End;
use super::wire::{Bursts, CLIENT, SERVER, Written, path_of};

/// How long a batch takes on a clock that counts batches. Batches of 10 then make about 1 Gbit/s.
const TICK: Duration = Duration::from_micros(100);

/// Changes the settings that [`Setup`] gives.
pub type Tune<'a> = &'a dyn Fn(&mut TransportConfig);

/// An endpoint with its connections.
pub struct Eddy {
    endpoint: Endpoint,
    /// `None` on a server.
    client: Option<ClientConfig>,
    pub connections: Vec<Connection>,
    indexes: HashMap<ConnectionHandle, usize>,
    /// The connection that writes: the one last made or spoken to.
    pub current: usize,
    stream: Option<StreamId>,
    written: Bursts,
    /// The time, if it is not the real one.
    clock: Option<Instant>,
    /// Whether timers expire. Pacing and delayed ACKs need that.
    has_timers: bool,
}

impl Eddy {
    pub fn server(setup: &Setup, tune: Tune) -> Result<Self> {
        let mut config = server_config(setup)?;
        tune(Arc::make_mut(&mut config.transport));
        Ok(Self::new(Endpoint::new(&EndpointConfig::default(), Some(config)), None))
    }

    /// A client that has begun one connection.
    pub fn client(setup: &Setup, wanted: Version, tune: Tune) -> Result<Self> {
        let offer = if wanted == Version::V1 { Offer::OnlyV1 } else { Offer::ReversoFirst };
        let mut config = client_config(setup, offer)?;
        tune(Arc::make_mut(&mut config.transport));
        let mut client = Self::new(Endpoint::new(&EndpointConfig::default(), None), Some(config));
        client.connect()?;
        Ok(client)
    }

    /// A client that fills every batch whatever the network does. It has no congestion control.
    pub fn steady_client(setup: &Setup, wanted: Version, tune: Tune) -> Result<Self> {
        let client = Self::client(setup, wanted, &|transport| {
            transport.congestion = Arc::new(Unlimited);
            tune(transport);
        })?;
        Ok(Self { has_timers: false, ..client.counting_batches() })
    }

    /// Its clock then counts batches, so that another contender's turn looks like neither loss nor
    /// a long round trip.
    pub fn counting_batches(self) -> Self {
        Self { clock: Some(Instant::now()), has_timers: true, ..self }
    }

    fn new(endpoint: Endpoint, client: Option<ClientConfig>) -> Self {
        let (connections, indexes, written) = Default::default();
        Self {
            endpoint,
            client,
            connections,
            indexes,
            current: 0,
            stream: None,
            written,
            clock: None,
            has_timers: false,
        }
    }

    pub fn connect(&mut self) -> Result<()> {
        let config = self.client.clone().context("not a client")?;
        let connection = self.endpoint.connect(self.now(), config, self.route(0), SERVER_NAME)?;
        self.adopt(connection);
        Ok(())
    }

    pub fn open_second_path(&mut self) -> Result<()> {
        let (now, route) = (self.now(), self.route(1));
        self.connection()?.open_path(now, route, PathStatus::Available)?;
        Ok(())
    }

    pub fn connection(&mut self) -> Result<&mut Connection> {
        self.connections.get_mut(self.current).context("no connection")
    }

    /// As [`End::read`], but the events are left to the caller.
    pub fn take_datagrams(&mut self, arrived: &mut Bursts) -> Result<()> {
        self.clock = self.clock.map(|clock| clock + TICK);
        let now = self.now();
        arrived.drain(|data, written| {
            let mut batch = Batch::new(self.route(written.path), None, data, written.segment);
            while let Some(dispatch) = self.endpoint.dispatch(now, &mut batch) {
                match dispatch {
                    Dispatch::Deliver(handle, batch) => {
                        self.select(handle)?.handle_batch(now, batch)
                    }
                    Dispatch::Accept(connection) => self.adopt(connection),
                    _ => bail!("a datagram was not for a connection"),
                }
            }
            Ok(())
        })
    }

    fn adopt(&mut self, connection: Connection) {
        self.current = self.connections.len();
        self.indexes.insert(connection.handle(), self.current);
        self.connections.push(connection);
    }

    fn select(&mut self, handle: ConnectionHandle) -> Result<&mut Connection> {
        if self.connection()?.handle() != handle {
            self.current = self.indexes[&handle];
        }
        self.connection()
    }

    fn now(&self) -> Instant {
        self.clock.unwrap_or_else(Instant::now)
    }

    fn route(&self, path: usize) -> Route {
        match self.client {
            Some(_) => Route { local: CLIENT[path], remote: SERVER },
            None => Route { local: SERVER, remote: CLIENT[path] },
        }
    }
}

/// Takes what it can from the front of `data`.
pub fn offer(connection: &mut Connection, stream: StreamId, data: &mut Bytes) -> Result<()> {
    match connection.send_stream(stream).write_chunks(std::slice::from_mut(data)) {
        Ok(_) | Err(WriteError::Blocked) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Hands over all that can be read of a stream.
pub fn read_all(
    connection: &mut Connection,
    id: StreamId,
    mut take: impl FnMut(Bytes),
) -> Result<()> {
    let mut stream = connection.recv_stream(id);
    loop {
        match stream.read(usize::MAX) {
            Ok(Some(data)) => take(data),
            Err(ReadError::Blocked) => return Ok(()),
            other => bail!("the stream ended: {other:?}"),
        }
    }
}

impl End for Eddy {
    fn offer(&mut self, data: &mut Bytes) -> Result<()> {
        if self.stream.is_none() {
            self.stream = self.connection()?.open(Dir::Bi);
        }
        let stream = self.stream.context("no stream is allowed")?;
        offer(self.connection()?, stream, data)
    }

    fn write(&mut self, limit: usize) -> Result<usize> {
        let now = self.now();
        let connection = self.connections.get_mut(self.current).context("no connection")?;
        if self.has_timers && connection.poll_timeout().is_some_and(|due| due <= now) {
            connection.handle_timeout(now);
        }
        self.written.fill(limit, |buffer, most| {
            Ok(connection.poll_transmit(now, most, buffer).map(|transmit| {
                let path = path_of(transmit.route.local).max(path_of(transmit.route.remote));
                Written { len: transmit.len, segment: transmit.segment_size, path }
            }))
        })
    }

    fn written(&mut self) -> &mut Bursts {
        &mut self.written
    }

    fn read(&mut self, arrived: &mut Bursts) -> Result<()> {
        self.take_datagrams(arrived)?;
        let connection = self.connection()?;
        while connection.poll_event().is_some() {}
        connection.error().map_or(Ok(()), |error| Err(error.clone().into()))
    }

    fn deliver(&mut self, application: &mut Application) -> Result<()> {
        if self.stream.is_none() {
            self.stream = self.connection()?.accept(Dir::Bi);
        }
        let Some(stream) = self.stream else { return Ok(()) };
        read_all(self.connection()?, stream, |data| application.deliver([&data[..]]))
    }

    fn negotiated(&mut self) -> Result<Option<Version>> {
        let connection = self.connection()?;
        connection.is_connected().then(|| version(connection.version())).transpose()
    }

    fn percent_copied(&mut self) -> Option<f64> {
        let stats = self.connections.iter().map(Connection::stats);
        let (copied, received) = stats.fold((0, 0), |(copied, received), stats| {
            (copied + stats.stream_bytes_copied, received + stats.stream_bytes_received)
        });
        Some(100.0 * copied as f64 / received as f64)
    }
}

/// A congestion window that nothing here fills.
#[derive(Debug)]
struct Unlimited;

impl Controller for Unlimited {
    fn window(&self) -> u64 {
        1 << 30
    }

    fn on_ack(&mut self, _: &Acked) {}

    fn on_congestion(&mut self, _: &Congestion) {}

    fn on_datagram_size(&mut self, _: u64) {}
}

impl ControllerFactory for Unlimited {
    fn controller(&self, _: u64) -> Box<dyn Controller> {
        Box::new(Self)
    }
}
