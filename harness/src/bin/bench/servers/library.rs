//! Eddy's and quinn's libraries as servers that answer from memory.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::path::PathBuf;
use std::task::{Context, Poll};

use anyhow::{Result, bail};
use bytes::Bytes;
use harness::credentials::Credentials;
use harness::setup::{LOOPBACK, Setup};
use harness::stacks;
use http::{HeaderValue, Response, header};
use http_body_util::Full;

use super::work::{self, Protocol};
use crate::contender::Server;

/// A server's process. It runs until it is killed, and its client is the one to notice failures.
#[derive(clap::Args)]
pub struct Library {
    server: Server,
    protocol: Protocol,
    /// Where the credentials are.
    folder: PathBuf,
}

impl Library {
    pub fn run(&self) -> Result<()> {
        let setup = self.protocol.setup(Credentials::in_folder(&self.folder));
        match self.server {
            Server::Eddy => work::runtime()?.block_on(eddy(&setup, self.protocol)),
            Server::Quinn => work::runtime()?.block_on(quinn(&setup, self.protocol)),
            Server::EddyServe | Server::Nginx => bail!("that is a program"),
        }
    }
}

/// The same fields for both. Eddy would add the last two by itself.
fn response<B>(body: B) -> Response<B> {
    let mut response = Response::new(body);
    response.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static("application/octet-stream")),
        (header::CONTENT_LENGTH, HeaderValue::from_static("1024")),
        (header::DATE, HeaderValue::from_static("Mon, 01 Jan 2024 12:00:00 GMT")),
    ]);
    response
}

async fn eddy(setup: &Setup, protocol: Protocol) -> Result<()> {
    let endpoint = eddy_quic::Endpoint::server(stacks::eddy::server_config(setup)?, LOOPBACK)?;
    if protocol == Protocol::Http3 {
        eddy_http::Server::new(endpoint).serve(FromMemory).await;
        return Ok(());
    }
    while let Some(incoming) = endpoint.accept().await {
        tokio::spawn(eddy_quic(incoming));
    }
    Ok(())
}

async fn eddy_quic(incoming: eddy_quic::Incoming) -> Result<()> {
    let connection = incoming.await?;
    let mut stream = connection.open_uni().await?;
    stream.write_chunk(work::content().slice(..1)).await?;
    stream.finish()?;
    drop(stream);
    connection.closed().await;
    Ok(())
}

#[derive(Clone)]
struct FromMemory;

impl<R> tower_service::Service<R> for FromMemory {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: R) -> Self::Future {
        ready(Ok(response(Full::new(work::content()))))
    }
}

async fn quinn(setup: &Setup, protocol: Protocol) -> Result<()> {
    let endpoint = stacks::quinn::endpoint(Some(stacks::quinn::server_config(setup)?))?;
    while let Some(incoming) = endpoint.accept().await {
        // An `Incoming` is large, and would stay part of the task for as long as that lives.
        let connecting = incoming.accept()?;
        match protocol {
            Protocol::Quic => tokio::spawn(quinn_quic(connecting)),
            Protocol::Http3 => tokio::spawn(quinn_http3(connecting)),
        };
    }
    Ok(())
}

async fn quinn_quic(connecting: quinn::Connecting) -> Result<()> {
    let connection = connecting.await?;
    let mut stream = connection.open_uni().await?;
    stream.write_chunk(work::content().slice(..1)).await?;
    stream.finish()?;
    drop(stream);
    connection.closed().await;
    Ok(())
}

async fn quinn_http3(connecting: quinn::Connecting) -> Result<()> {
    let quic = h3_quinn::Connection::new(connecting.await?);
    let mut connection = h3::server::builder().send_grease(false).build(quic).await?;
    while let Some(request) = connection.accept().await? {
        tokio::spawn(async move {
            let (_, mut stream) = request.resolve_request().await?;
            stream.send_response(response(())).await?;
            stream.send_data(work::content()).await?;
            stream.finish().await?;
            // Dropping a request that is not read to its end would cost a STOP_SENDING.
            stream.recv_data().await.map(drop)
        });
    }
    Ok(())
}
