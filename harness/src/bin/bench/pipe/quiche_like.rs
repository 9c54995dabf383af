//! quiche and quiceh in the pipe.

use anyhow::{Context, Result};
use bytes::Bytes;
use harness::setup::Setup;
use harness::stacks::Version;
use harness::stacks::quiche_like::Connection;

use super::link::Application;
use super::pair::End;
use super::wire::{Bursts, CLIENT, SERVER, Written};

pub struct QuicheLike<C> {
    pub connection: C,
    stream: Option<u64>,
    written: Bursts,
}

impl<C: Connection> QuicheLike<C> {
    pub fn client(setup: &Setup, version: Version) -> Result<Self> {
        C::connect(setup, version, CLIENT[0], SERVER).map(Self::new)
    }

    pub fn server(setup: &Setup, version: Version) -> Result<Self> {
        C::accept(setup, version, SERVER, CLIENT[0]).map(Self::new)
    }

    fn new(connection: C) -> Self {
        Self { connection, stream: None, written: Bursts::default() }
    }
}

impl<C: Connection> End for QuicheLike<C> {
    fn offer(&mut self, data: &mut Bytes) -> Result<()> {
        if self.stream.is_none() {
            self.stream = self.connection.open(&mut Bytes::new())?;
        }
        let stream = self.stream.context("no stream is allowed")?;
        self.connection.write(stream, data, false).map(drop)
    }

    fn write(&mut self, limit: usize) -> Result<usize> {
        self.written.fill(limit, |buffer, most| {
            let (len, segment) = self.connection.send_burst(buffer, most)?;
            Ok((len > 0).then_some(Written { len, segment, path: 0 }))
        })
    }

    fn written(&mut self) -> &mut Bursts {
        &mut self.written
    }

    fn read(&mut self, arrived: &mut Bursts) -> Result<()> {
        arrived.drain(|data, written| {
            data.chunks_mut(written.segment).try_for_each(|datagram| self.connection.recv(datagram))
        })
    }

    fn deliver(&mut self, application: &mut Application) -> Result<()> {
        self.connection.read(|_, data, _| application.deliver([data]))
    }

    fn negotiated(&mut self) -> Result<Option<Version>> {
        Ok(self.connection.ready()?.then(|| self.connection.version()))
    }
}
