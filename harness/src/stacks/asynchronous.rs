//! The server and the client for stacks that run on tokio.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::exchange::{Fetched, Service, Version};
use crate::data::Sink;
use crate::setup::{PATIENCE, Setup, TIME_LIMIT};

/// Shorthand for a future that a task can await.
pub trait Task<T>: Future<Output = Result<T>> + Send {}
impl<T, F: Future<Output = Result<T>> + Send> Task<T> for F {}

/// The calls in which the asynchronous stacks differ.
pub trait AsyncStack: Copy + 'static {
    type Endpoint;
    type Connection: Clone + Send + Sync;
    type Sender: Send;
    type Receiver: Send;

    fn server(self, setup: &Setup) -> Result<(Self::Endpoint, SocketAddr)>;
    fn client(self, setup: &Setup) -> Result<Self::Endpoint>;
    async fn accept(endpoint: &Self::Endpoint) -> Result<Self::Connection>;
    async fn connect(endpoint: &Self::Endpoint, server: SocketAddr) -> Result<Self::Connection>;
    /// Closes every connection, and waits until the peers have had the chance to learn of it.
    async fn close(endpoint: &Self::Endpoint);
    fn version(connection: &Self::Connection) -> Result<Version>;

    fn open_stream(connection: &Self::Connection) -> impl Task<(Self::Sender, Self::Receiver)>;
    /// `None` once the client has closed the connection, or has left and its close was lost.
    async fn accept_stream(
        connection: &Self::Connection,
    ) -> Result<Option<(Self::Sender, Self::Receiver)>>;
    /// Writes `chunks` and ends the stream.
    fn send(stream: Self::Sender, chunks: Vec<Bytes>) -> impl Task<()>;
    /// Reads the stream to its end.
    fn receive<S: Sink>(stream: Self::Receiver) -> impl Task<S>;
}

pub fn serve<A: AsyncStack>(stack: A, setup: &Setup, service: Service) -> Result<Version> {
    block_on(async {
        let (endpoint, address) = stack.server(setup)?;
        (service.listening)(address);
        let connection = timeout(PATIENCE, A::accept(&endpoint)).await.context("no client")??;
        let mut streams = JoinSet::new();
        while let Some((sender, receiver)) = A::accept_stream(&connection).await? {
            let reply = service.reply.clone();
            streams.spawn(async move {
                let request = A::receive(receiver).await?;
                A::send(sender, reply(request).into()).await
            });
        }
        streams.join_all().await.into_iter().collect::<Result<()>>()?;
        A::version(&connection)
    })
}

pub fn fetch<A: AsyncStack, S: Sink>(
    stack: A,
    setup: &Setup,
    server: SocketAddr,
    requests: &[Bytes],
) -> Result<Fetched<S>> {
    block_on(async {
        let endpoint = stack.client(setup)?;
        let connection = A::connect(&endpoint, server).await?;
        let spawn = |request: &Bytes| {
            let (connection, request) = (connection.clone(), request.clone());
            tokio::spawn(async move {
                let (sender, receiver) = A::open_stream(&connection).await?;
                A::send(sender, vec![request]).await?;
                A::receive(receiver).await
            })
        };
        let mut replies = Vec::new();
        for stream in requests.iter().map(spawn).collect::<Vec<_>>() {
            replies.push(stream.await??);
        }
        let version = A::version(&connection)?;
        A::close(&endpoint).await;
        Ok(Fetched { version: Some(version), replies })
    })
}

pub(super) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { timeout(TIME_LIMIT, work).await.context("the exchange stalled")? })
}
