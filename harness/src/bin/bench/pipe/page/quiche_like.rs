//! quiche and quiceh with their own HTTP/3.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use harness::setup::Setup;
use harness::stacks::Version;
use harness::stacks::quiche_like::Connection;

use super::super::pair::{End, establish};
use super::super::quiche_like::QuicheLike;
use super::site::{BATCH, Browser, RESOURCES, Resource, Site, path};

pub struct Pair<C> {
    client: QuicheLike<C>,
    server: QuicheLike<C>,
    /// The requests without a whole response: the stream, and the content left once it has a head.
    unanswered: VecDeque<(u64, Option<Bytes>)>,
}

impl<C: Connection> Pair<C> {
    pub fn new(setup: &Setup, version: Version) -> Result<Self> {
        let (mut client, mut server) =
            (QuicheLike::client(setup, version)?, QuicheLike::server(setup, version)?);
        establish(&mut client, &mut server, version)?;
        Ok(Self { client, server, unanswered: VecDeque::new() })
    }
}

impl<C: Connection> Site for Pair<C> {
    fn request(&mut self) -> Result<u64> {
        // The server's settings, or its credit for more streams.
        self.server.write(usize::MAX)?;
        self.client.read(self.server.written())?;
        self.client.connection.read(|_, _, _| {})?;
        for index in 0..RESOURCES {
            let client = &mut self.client.connection;
            let stream = client.open(&mut path(index).into())?.context("no stream is allowed")?;
            ensure!(client.write(stream, &mut Bytes::new(), true)?, "a request is blocked");
            self.unanswered.push_back((stream, None));
        }
        self.acknowledge()?;
        self.handle_acks()?;
        Ok(self.unanswered[0].0)
    }

    fn send(&mut self, page: &[Resource]) -> Result<usize> {
        let server = &mut self.server.connection;
        while let Some(resource) = page.get(page.len() - self.unanswered.len()) {
            let (stream, left) = &mut self.unanswered[0];
            if left.is_none() && !server.respond(*stream, &resource.fields)? {
                break;
            }
            if !server.write(*stream, left.get_or_insert(resource.content.clone()), true)? {
                break;
            }
            self.unanswered.pop_front();
        }
        self.server.write(BATCH)
    }

    fn receive(&mut self, browser: &mut Browser) -> Result<()> {
        self.client.read(self.server.written())?;
        self.client.connection.read(|stream, data, fin| browser.deliver(stream, data, fin))
    }

    fn acknowledge(&mut self) -> Result<()> {
        self.client.write(usize::MAX).map(drop)
    }

    fn handle_acks(&mut self) -> Result<()> {
        self.server.read(self.client.written())?;
        self.server.connection.read(|_, _, _| {})
    }
}
