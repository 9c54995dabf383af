//! Unreliable datagrams (RFC 9221): a client asks again until its ping is answered.

mod common;

use std::time::Duration;

use common::Result;
use eddy_quic::Endpoint;

#[tokio::main]
async fn main() -> Result<()> {
    let (client_config, server_config) = common::configs()?;
    let server = Endpoint::server(server_config, "127.0.0.1:0".parse()?)?;
    let address = server.local_addr()?;
    tokio::spawn(reflect(server));

    let client = Endpoint::client("127.0.0.1:0".parse()?)?;
    let connection = client.connect_with(client_config, address, "localhost")?.await?;
    let room = connection.max_datagram_size().ok_or("the server takes no datagrams")?;
    loop {
        connection.send_datagram("ping".into()).await?;
        let reply = tokio::time::timeout(Duration::from_secs(1), connection.read_datagram());
        if let Ok(reply) = reply.await {
            println!("{:?} came back; a datagram may have {room} bytes", reply?);
            return Ok(());
        }
    }
}

async fn reflect(server: Endpoint) -> Result<()> {
    let connection = server.accept().await.ok_or("the endpoint is closed")?.await?;
    loop {
        connection.send_datagram(connection.read_datagram().await?).await?;
    }
}
