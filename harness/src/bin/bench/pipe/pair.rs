//! A connection between any two stacks, on which the client sends one stream.

use anyhow::{Result, ensure};
use bytes::Bytes;
use harness::stacks::Version;

use super::link::{Application, Link, Source};
use super::wire::{Bursts, Lane};

/// More than enough round trips for a handshake, its pacing and whatever follows it.
const SETTLING_ROUNDS: usize = 400;

/// One stack's end of a connection.
pub trait End {
    /// Takes what it can from the front of `data`, for a stream that the first call opens.
    fn offer(&mut self, data: &mut Bytes) -> Result<()>;
    /// Writes at most `limit` datagrams, and says how many.
    fn write(&mut self, limit: usize) -> Result<usize>;
    fn written(&mut self) -> &mut Bursts;
    /// Untimed: puts datagrams that have arrived into the form that this stack takes.
    fn prepare(&mut self, _arrived: &mut Bursts) -> Result<()> {
        Ok(())
    }
    fn read(&mut self, arrived: &mut Bursts) -> Result<()>;
    /// Gives the application all that it can of the peer's stream.
    fn deliver(&mut self, application: &mut Application) -> Result<()>;
    /// `None` until the handshake is complete.
    fn negotiated(&mut self) -> Result<Option<Version>>;
    /// The share of stream bytes that it has copied, if it counts them.
    fn percent_copied(&mut self) -> Option<f64> {
        None
    }
}

/// Lets both ends talk until they have nothing more to say, and checks the handshake's outcome.
pub fn establish(client: &mut dyn End, server: &mut dyn End, wanted: Version) -> Result<()> {
    let pass = |from: &mut dyn End, to: &mut dyn End| {
        from.write(usize::MAX)?;
        to.prepare(from.written())?;
        to.read(from.written())
    };
    for _ in 0..SETTLING_ROUNDS {
        pass(client, server)?;
        pass(server, client)?;
    }
    let versions = [client.negotiated()?, server.negotiated()?];
    ensure!(versions == [Some(wanted); 2], "the handshake ended with {versions:?}");
    Ok(())
}

pub struct Pair {
    pub sender: Box<dyn End>,
    pub receiver: Box<dyn End>,
    pub source: Source,
    /// Towards the receiver.
    pub lane: Lane,
    pub way_back: Lane,
}

impl Link for Pair {
    fn send(&mut self, batch: usize, application: &Application) -> Result<usize> {
        self.source.offer(application.verified(0)?, |data| self.sender.offer(data))?;
        self.sender.write(batch)
    }

    fn carry(&mut self, _: usize) -> Result<usize> {
        let arrived = self.lane.carry(self.sender.written());
        self.receiver.prepare(self.sender.written())?;
        Ok(arrived)
    }

    fn receive(&mut self, application: &mut Application) -> Result<()> {
        self.receiver.read(self.sender.written())?;
        self.receiver.deliver(application)
    }

    fn acknowledge(&mut self) -> Result<()> {
        self.receiver.write(usize::MAX).map(drop)
    }

    fn carry_back(&mut self) -> Result<()> {
        self.way_back.carry(self.receiver.written());
        self.sender.prepare(self.receiver.written())
    }

    fn handle_acks(&mut self) -> Result<()> {
        self.sender.read(self.receiver.written())
    }

    fn percent_copied(&mut self) -> Option<f64> {
        self.receiver.percent_copied()
    }

    fn disturbed(&self) -> usize {
        self.lane.disturbed
    }
}
