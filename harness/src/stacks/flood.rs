//! A server that sends datagrams as fast as it may, and a client that counts those that arrive.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::asynchronous::block_on;
use super::webtransport::DatagramStack;
use crate::data::pattern_period;
use crate::setup::Setup;

/// So many datagrams of this size.
#[derive(Clone, Copy)]
pub struct Flood {
    pub count: u64,
    pub size: usize,
}

/// What a client has seen of a flood.
#[derive(serde::Deserialize, serde::Serialize)]
pub struct Arrivals {
    pub count: u64,
    pub per_second: f64,
}

impl Flood {
    /// The client's stream starts the flood, and its end follows the last datagram.
    pub(super) fn send<A: DatagramStack>(
        self,
        stack: A,
        setup: &Setup,
        listening: impl FnOnce(SocketAddr),
    ) -> Result<()> {
        block_on(async {
            let (endpoint, address) = stack.server(setup)?;
            listening(address);
            let (connection, payload) =
                (A::accept(&endpoint).await?, pattern_period().slice(..self.size));
            let (sender, _receiver) = A::accept_stream(&connection).await?.context("no stream")?;
            for _ in 0..self.count {
                A::send_datagram(&connection, &payload).await?;
            }
            A::send(sender, Vec::new()).await?;
            A::accept_stream(&connection).await.map(drop)
        })
    }

    pub(super) fn receive<A: DatagramStack>(
        self,
        stack: A,
        setup: &Setup,
        server: SocketAddr,
    ) -> Result<Arrivals> {
        block_on(async {
            let endpoint = stack.client(setup)?;
            let (connection, payload) =
                (A::connect(&endpoint, server).await?, pattern_period().slice(..self.size));
            let (sender, receiver) = A::open_stream(&connection).await?;
            A::send(sender, Vec::new()).await?;
            let (mut end, mut count, mut start) = (pin!(A::receive::<Vec<u8>>(receiver)), 0, None);
            loop {
                tokio::select! {
                    biased;
                    datagram = A::read_datagram(&connection) => ensure!(datagram? == payload, "wrong bytes"),
                    ended = &mut end => break ended.map(drop)?,
                }
                start.get_or_insert_with(Instant::now);
                count += 1;
            }
            let per_second =
                count as f64 / start.context("no datagram came")?.elapsed().as_secs_f64();
            A::close(&endpoint).await;
            Ok(Arrivals { count, per_second })
        })
    }
}
