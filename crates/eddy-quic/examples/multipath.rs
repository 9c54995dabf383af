//! An upload over two paths. Here both are on loopback; usually each has its own network.

mod common;

use std::sync::Arc;

use common::Result;
use eddy_quic::Endpoint;
use eddy_quic::multipath::{PathStatus, Policy};

#[tokio::main]
async fn main() -> Result<()> {
    let (mut client_config, server_config) = common::configs()?;
    // The default prefers the lowest round-trip time, which on loopback is anybody's guess.
    Arc::make_mut(&mut client_config.transport).multipath.scheduler = Arc::new(Policy::RoundRobin);
    let server = Endpoint::server(server_config, "127.0.0.1:0".parse()?)?;
    let address = server.local_addr()?;
    let received = tokio::spawn(count_bytes(server));

    let client = Endpoint::client("127.0.0.1:0".parse()?)?;
    let connection = client.connect_with(client_config, address, "localhost")?.await?;
    let second_address = client.bind("127.0.0.1:0".parse()?)?;
    connection.open_path(second_address, address, PathStatus::Available).await?;

    let mut send = connection.open_uni().await?;
    send.write_chunk(vec![0; 10_000_000].into()).await?;
    send.finish()?;
    println!("{} bytes arrived", received.await??);
    for path in connection.paths() {
        println!("path {} sent {} bytes", path.id, path.bytes_sent);
    }
    Ok(())
}

async fn count_bytes(server: Endpoint) -> Result<usize> {
    let connection = server.accept().await.ok_or("the endpoint is closed")?.await?;
    let (mut recv, mut count) = (connection.accept_uni().await?, 0);
    while let Some(chunk) = recv.read_chunk(usize::MAX).await? {
        count += chunk.len();
    }
    Ok(count)
}
