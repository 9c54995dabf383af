//! Eddy's core in the pipe.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use eddy_core::{
    Batch, Connection, Dir, Dispatch, Endpoint, EndpointConfig, ReadError, Route, StreamId,
    WriteError,
};
use harness::credentials::SERVER_NAME;
use harness::setup::Setup;
use harness::stacks::eddy::{client_config, server_config, version};
use harness::stacks::{Offer, Version};

use super::link::{Application, Bursts, Link, RECEIVER, SENDER, SETTLING_ROUNDS, Source};

pub struct Pair {
    sender: End,
    receiver: End,
    stream: StreamId,
}

impl Pair {
    pub fn new(setup: &Setup, wanted: Version) -> Result<Self> {
        let (mut sender, receiver) = establish(setup, wanted)?;
        let stream = sender.connection()?.open(Dir::Uni).context("no stream is allowed")?;
        Ok(Self { sender, receiver, stream })
    }
}

/// A client and a server.
pub fn establish(setup: &Setup, wanted: Version) -> Result<(End, End)> {
    let config = EndpointConfig::default();
    let out = Route { local: SENDER, remote: RECEIVER };
    let back = Route { local: RECEIVER, remote: SENDER };
    let mut client = End::new(Endpoint::new(&config, None), out);
    let mut server = End::new(Endpoint::new(&config, Some(server_config(setup)?)), back);
    let offer = if wanted == Version::V1 { Offer::OnlyV1 } else { Offer::Default };
    let settings = client_config(setup, offer)?;
    client.connection =
        Some(client.endpoint.connect(Instant::now(), settings, out, SERVER_NAME)?);
    for _ in 0..SETTLING_ROUNDS {
        client.write(usize::MAX)?;
        server.read(&mut client)?;
        server.write(usize::MAX)?;
        client.read(&mut server)?;
    }
    let connection = client.connection()?;
    ensure!(version(connection.version())? == wanted, "another version was negotiated");
    Ok((client, server))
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

    fn receive(&mut self, application: &mut Application) -> Result<()> {
        self.receiver.read(&mut self.sender)?;
        let connection = self.receiver.connection()?;
        connection.accept(Dir::Uni);
        let mut stream = connection.recv_stream(self.stream);
        loop {
            match stream.read(usize::MAX) {
                Ok(Some(data)) => application.deliver([&data[..]]),
                Err(ReadError::Blocked) => return Ok(()),
                other => bail!("the stream ended: {other:?}"),
            }
        }
    }

    fn acknowledge(&mut self) -> Result<()> {
        self.receiver.write(usize::MAX).map(drop)
    }

    fn handle_acks(&mut self) -> Result<()> {
        self.sender.read(&mut self.receiver)
    }
}

pub struct End {
    endpoint: Endpoint,
    connection: Option<Connection>,
    route: Route,
    written: Bursts,
}

impl End {
    fn new(endpoint: Endpoint, route: Route) -> Self {
        Self { endpoint, connection: None, route, written: Bursts::default() }
    }

    pub fn connection(&mut self) -> Result<&mut Connection> {
        self.connection.as_mut().context("no connection")
    }

    pub fn write(&mut self, limit: usize) -> Result<usize> {
        let connection = self.connection.as_mut().context("no connection")?;
        let now = Instant::now();
        Ok(self.written.fill(limit, |buffer, most| {
            let transmit = connection.poll_transmit(now, most, buffer)?;
            Some((transmit.len, transmit.segment_size))
        }))
    }

    fn read(&mut self, other: &mut Self) -> Result<()> {
        self.take_datagrams(other)?;
        let connection = self.connection()?;
        while connection.poll_event().is_some() {}
        Ok(())
    }

    pub fn take_datagrams(&mut self, other: &mut Self) -> Result<()> {
        let now = Instant::now();
        for (burst, segment) in other.written.drain() {
            let mut batch = Batch::new(self.route, None, burst, segment);
            while let Some(dispatch) = self.endpoint.dispatch(now, &mut batch) {
                match (dispatch, &mut self.connection) {
                    (Dispatch::Deliver(_, batch), Some(connection)) => {
                        connection.handle_batch(now, batch);
                    }
                    (Dispatch::Accept(connection), None) => self.connection = Some(connection),
                    _ => bail!("a datagram was not for the connection"),
                }
            }
        }
        Ok(())
    }
}
