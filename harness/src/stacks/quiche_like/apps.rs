//! The server and the client.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::{SocketAddr, UdpSocket};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use super::connection::Connection;
use super::driver::Driver;
use crate::data::Sink;
use crate::setup::{PATIENCE, Setup};
use crate::stacks::exchange::{Fetched, Service, Version};

pub fn serve<C: Connection>(setup: &Setup, first: Version, service: Service) -> Result<Version> {
    let socket = setup.udp_socket()?;
    (service.listening)(socket.local_addr()?);
    let mut driver = accept::<C>(setup, first, socket)?;
    let mut requests = HashMap::<u64, Vec<u8>>::new();
    let mut outbox = Outbox::default();
    while !driver.connection.ended()? {
        if driver.connection.ready()? {
            driver.connection.read(|stream, data, fin| {
                requests.entry(stream).or_default().put(data);
                if fin && let Some(request) = requests.remove(&stream) {
                    let chunks = (service.reply)(request);
                    outbox.0.insert(stream, Message { started: false, chunks });
                }
            })?;
            outbox.write(&mut driver.connection)?;
        }
        driver.turn()?;
    }
    Ok(driver.connection.version())
}

/// Waits for a first datagram in a known version.
fn accept<C: Connection>(setup: &Setup, first: Version, socket: UdpSocket) -> Result<Driver<C>> {
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut buffer = vec![0; 1 << 16];
    loop {
        let (len, peer) = socket.recv_from(&mut buffer).context("no client")?;
        if let Some(refusal) = C::refuse_version(&mut buffer[..len])? {
            socket.send_to(&refusal, peer)?;
            continue;
        }
        let mut connection = C::accept(setup, first, socket.local_addr()?, peer)?;
        connection.recv(&mut buffer[..len])?;
        return Driver::new(connection, socket, peer);
    }
}

pub fn fetch<C: Connection, S: Sink>(
    setup: &Setup,
    first: Version,
    server: SocketAddr,
    requests: &[Bytes],
) -> Result<Fetched<S>> {
    let socket = setup.udp_socket()?;
    let connection = C::connect(setup, first, socket.local_addr()?, server)?;
    let mut driver = Driver::new(connection, socket, server)?;
    let mut unsent: VecDeque<_> = requests.iter().cloned().collect();
    let mut outbox = Outbox::default();
    // Stream IDs rise in the order of the requests.
    let mut replies = BTreeMap::<u64, S>::new();
    let mut finished = 0;
    while finished < requests.len() {
        driver.turn()?;
        let connection = &mut driver.connection;
        ensure!(!connection.ended()?, "the connection ended after {finished} replies");
        if !connection.ready()? {
            continue;
        }
        connection.read(|stream, data, fin| {
            let reply = replies.entry(stream).or_default();
            reply.put(data);
            if fin {
                reply.end();
                finished += 1;
            }
        })?;
        while let Some(request) = unsent.front_mut()
            && let Some(stream) = connection.open(request)?
        {
            let chunks = unsent.pop_front().into_iter().collect();
            outbox.0.insert(stream, Message { started: true, chunks });
        }
        outbox.write(connection)?;
    }
    driver.connection.close()?;
    driver.transmit()?;
    let version = Some(driver.connection.version());
    Ok(Fetched { version, replies: replies.into_values().collect() })
}

/// What each stream has yet to send.
#[derive(Default)]
struct Outbox(BTreeMap<u64, Message>);

impl Outbox {
    fn write(&mut self, connection: &mut impl Connection) -> Result<()> {
        for (&stream, message) in &mut self.0 {
            message.write(connection, stream)?;
        }
        self.0.retain(|_, message| !message.chunks.is_empty());
        Ok(())
    }
}

struct Message {
    started: bool,
    /// The last one carries the end of the stream.
    chunks: VecDeque<Bytes>,
}

impl Message {
    fn write(&mut self, connection: &mut impl Connection, stream: u64) -> Result<()> {
        self.started = self.started || connection.respond(stream, &[])?;
        while self.started && !self.chunks.is_empty() {
            let fin = self.chunks.len() == 1;
            if !connection.write(stream, &mut self.chunks[0], fin)? {
                break;
            }
            self.chunks.pop_front();
        }
        Ok(())
    }
}
