//! A poll loop for one connection, with GSO and GRO.

use std::io::{ErrorKind, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::poll::{PollFd, PollFlags, ppoll};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};

use super::connection::Connection;
use crate::setup::{DATAGRAM, MAX_SEGMENTS, PATIENCE, TIME_LIMIT};

/// How many bursts go out, or come in, before the other direction gets its turn.
const BURSTS_PER_TURN: usize = 8;
const GRO_BUFFER: usize = 1 << 16;

/// Datagrams of one size, back to back. The last may be shorter.
struct Burst {
    buffer: Vec<u8>,
    len: usize,
    segment: usize,
}

impl Default for Burst {
    fn default() -> Self {
        Self { buffer: vec![0; MAX_SEGMENTS * DATAGRAM], len: 0, segment: DATAGRAM }
    }
}

impl Burst {
    /// Replaces the contents with at most `limit` datagrams, and says how many.
    fn fill(&mut self, connection: &mut impl Connection, limit: usize) -> Result<usize> {
        let limit = limit.min(self.buffer.len() / connection.max_datagram());
        (self.len, self.segment) = connection.send_burst(&mut self.buffer, limit)?;
        Ok(self.len.div_ceil(self.segment))
    }
}

pub(super) struct Driver<C> {
    pub connection: C,
    socket: UdpSocket,
    state: UdpSocketState,
    peer: SocketAddr,
    started: Instant,
    outgoing: Burst,
    incoming: Vec<[u8; GRO_BUFFER]>,
}

impl<C: Connection> Driver<C> {
    pub fn new(connection: C, socket: UdpSocket, peer: SocketAddr) -> Result<Self> {
        let state = UdpSocketState::new((&socket).into())?;
        let incoming = vec![[0; GRO_BUFFER]; BURSTS_PER_TURN];
        Ok(Self {
            connection,
            socket,
            state,
            peer,
            started: Instant::now(),
            outgoing: Burst::default(),
            incoming,
        })
    }

    /// Sends, waits if there is nothing more to send, and receives.
    pub fn turn(&mut self) -> Result<()> {
        ensure!(self.started.elapsed() < TIME_LIMIT, "the exchange stalled");
        if self.transmit()? {
            self.wait(PollFlags::POLLIN, self.connection.timeout().unwrap_or(PATIENCE))?;
        }
        self.receive()?;
        if self.connection.timeout() == Some(Duration::ZERO) {
            self.connection.on_timeout();
        }
        Ok(())
    }

    /// Says whether everything is out.
    pub fn transmit(&mut self) -> Result<bool> {
        for _ in 0..BURSTS_PER_TURN {
            if self.outgoing.fill(&mut self.connection, self.state.max_gso_segments())? == 0 {
                return Ok(true);
            }
            let transmit = Transmit {
                destination: self.peer,
                ecn: None,
                contents: &self.outgoing.buffer[..self.outgoing.len],
                segment_size: Some(self.outgoing.segment),
                src_ip: None,
            };
            while let Err(error) = self.state.try_send((&self.socket).into(), &transmit) {
                ensure!(error.kind() == ErrorKind::WouldBlock, error);
                self.wait(PollFlags::POLLOUT, PATIENCE)?;
            }
        }
        Ok(false)
    }

    fn receive(&mut self) -> Result<()> {
        let mut buffers = self.incoming.iter_mut();
        let mut slices: [_; BURSTS_PER_TURN] =
            std::array::from_fn(|_| IoSliceMut::new(buffers.next().expect("one for each burst")));
        let mut metas = [RecvMeta::default(); BURSTS_PER_TURN];
        let count = match self.state.recv((&self.socket).into(), &mut slices, &mut metas) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            count => count?,
        };
        for (slice, meta) in slices.iter_mut().zip(&metas[..count]) {
            for datagram in slice[..meta.len].chunks_mut(meta.stride.max(1)) {
                self.connection.recv(datagram)?;
            }
        }
        Ok(())
    }

    fn wait(&self, event: PollFlags, limit: Duration) -> Result<()> {
        ppoll(&mut [PollFd::new(self.socket.as_fd(), event)], Some(limit.into()), None)?;
        Ok(())
    }
}
