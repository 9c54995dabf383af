//! What the examples in the reference share.

/// Opens an example, with hidden lines that connect a `client` and a `server` over loopback.
macro_rules! connected {
    () => {
        r#" ```
 # use eddy_quic::{*, tls::{Identity, Trust}};
 # #[tokio::main(flavor = "current_thread")]
 # async fn main() -> Result<(), Box<dyn std::error::Error>> {
 # let config = ServerConfig::new(tls::server(&Identity::self_signed(&["a"])?, &["demo"])?);
 # let endpoint = Endpoint::server(config, "127.0.0.1:0".parse()?)?;
 # let config = ClientConfig::new(tls::client(Trust::Insecure, &["demo"])?);
 # let dialer = Endpoint::client("127.0.0.1:0".parse()?)?;
 # let client = dialer.connect_with(config, endpoint.local_addr()?, "a")?;
 # let server = endpoint.accept().await.unwrap().await?;
 # let client = client.await?;"#
    };
}

pub(crate) use connected;
