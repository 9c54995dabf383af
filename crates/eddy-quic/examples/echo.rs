//! A server that echoes a stream, and a client that talks to it.

use eddy_quic::tls::{self, Identity, Trust};
use eddy_quic::{ClientConfig, Endpoint, ServerConfig};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Result<()> {
    let identity = Identity::self_signed(&["localhost"])?;
    let config = ServerConfig::new(tls::server(&identity, &["echo"])?);
    let server = Endpoint::server(config, "127.0.0.1:0".parse()?)?;
    let address = server.local_addr()?;
    tokio::spawn(echo(server));

    let trust = Trust::Certificates(identity.certificates().to_vec());
    let config = ClientConfig::new(tls::client(trust, &["echo"])?);
    let client = Endpoint::client("127.0.0.1:0".parse()?)?;
    let connection = client.connect_with(config, address, "localhost")?.await?;
    let (mut send, mut recv) = connection.open_bi().await?;
    send.write_all(b"hello").await?;
    send.finish()?;
    let reply = recv.read_to_end(1024).await?;
    println!("{} over {}", String::from_utf8(reply)?, connection.version());
    Ok(())
}

async fn echo(server: Endpoint) -> Result<()> {
    let connection = server.accept().await.ok_or("the endpoint is closed")?.await?;
    let (mut send, mut recv) = connection.accept_bi().await?;
    while let Some(chunk) = recv.read_chunk(usize::MAX).await? {
        send.write_chunk(chunk).await?;
    }
    Ok(send.finish()?)
}
