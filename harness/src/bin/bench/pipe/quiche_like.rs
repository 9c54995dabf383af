//! quiche and quiceh in the pipe.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use harness::setup::{DATAGRAM, Setup};
use harness::stacks::Version;
use harness::stacks::quiche_like::Connection;

use super::link::{Application, Link, RECEIVER, SENDER, SETTLING_ROUNDS, Source};

pub struct Pair<C> {
    sender: End<C>,
    receiver: End<C>,
    stream: u64,
}

impl<C: Connection> Pair<C> {
    pub fn new(setup: &Setup, version: Version) -> Result<Self> {
        let (mut sender, receiver) = establish::<C>(setup, version)?;
        let stream = sender.connection.open(&mut Bytes::new())?.context("no stream is allowed")?;
        Ok(Self { sender, receiver, stream })
    }
}

/// A client and a server.
pub fn establish<C: Connection>(setup: &Setup, version: Version) -> Result<(End<C>, End<C>)> {
    let mut client = End::new(C::connect(setup, version, SENDER, RECEIVER)?);
    let mut server = End::new(C::accept(setup, version, RECEIVER, SENDER)?);
    for _ in 0..SETTLING_ROUNDS {
        client.write(usize::MAX)?;
        server.read(&mut client)?;
        server.write(usize::MAX)?;
        client.read(&mut server)?;
    }
    ensure!(client.connection.ready()?, "the handshake did not complete");
    ensure!(client.connection.version() == version, "another version was negotiated");
    Ok((client, server))
}

impl<C: Connection> Link for Pair<C> {
    fn send(&mut self, batch: usize, source: &mut Source) -> Result<usize> {
        source.offer(|data| self.sender.connection.write(self.stream, data, false).map(drop))?;
        self.sender.write(batch)
    }

    fn receive(&mut self, application: &mut Application) -> Result<()> {
        self.receiver.read(&mut self.sender)?;
        self.receiver.connection.read(|_, data, _| application.deliver([data]))
    }

    fn acknowledge(&mut self) -> Result<()> {
        self.receiver.write(usize::MAX).map(drop)
    }

    fn handle_acks(&mut self) -> Result<()> {
        self.sender.read(&mut self.receiver)
    }
}

/// A connection and the datagrams that it last wrote.
pub struct End<C> {
    pub connection: C,
    datagrams: Vec<[u8; DATAGRAM]>,
    lengths: Vec<usize>,
}

impl<C: Connection> End<C> {
    fn new(connection: C) -> Self {
        Self { connection, datagrams: vec![[0; DATAGRAM]; u8::MAX.into()], lengths: Vec::new() }
    }

    pub fn write(&mut self, limit: usize) -> Result<usize> {
        self.lengths.clear();
        for datagram in self.datagrams.iter_mut().take(limit) {
            match self.connection.send(datagram)? {
                0 => break,
                len => self.lengths.push(len),
            }
        }
        Ok(self.lengths.len())
    }

    pub fn read(&mut self, other: &mut Self) -> Result<()> {
        for (datagram, &len) in other.datagrams.iter_mut().zip(&other.lengths) {
            self.connection.recv(&mut datagram[..len])?;
        }
        Ok(())
    }
}
