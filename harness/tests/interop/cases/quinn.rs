//! An HTTP/0.9 client and server on quinn, which follow the runner's cases.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use harness::credentials::SERVER_NAME;
use harness::setup::{Purpose, Setup, TIME_LIMIT, udp_socket_on};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    ClientConfig, Connection, Endpoint, Incoming, RecvStream, SendStream, ServerConfig,
    TokioRuntime, TransportConfig,
};
use tokio::runtime;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::scenario::{CONNECTION_WINDOW, INITIAL_RTT, MB, STREAM_WINDOW, Scenario};

const ALPN: &str = "hq-interop";

fn setup(scenario: &Scenario) -> Setup {
    Setup { credentials: scenario.credentials(), purpose: Purpose::Streams }
}

fn transport() -> Arc<TransportConfig> {
    let mut config = TransportConfig::default();
    config.initial_rtt(INITIAL_RTT).keep_alive_interval(Some(Duration::from_secs(2)));
    config.stream_receive_window(STREAM_WINDOW.into()).receive_window(CONNECTION_WINDOW.into());
    Arc::new(config)
}

fn endpoint(scenario: &Scenario, server: Option<ServerConfig>) -> Result<Endpoint> {
    let socket = udp_socket_on(scenario.ip)?;
    Ok(Endpoint::new(Default::default(), server, socket, Arc::new(TokioRuntime))?)
}

pub fn with_server<T>(
    scenario: &Scenario,
    client: impl FnOnce(SocketAddr) -> Result<T>,
) -> Result<T> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let address = runtime.block_on(async { listen(scenario) })?;
    // The server ends when the sender is dropped.
    let (_running, stopped) = oneshot::channel::<()>();
    thread::spawn(move || runtime.block_on(stopped));
    client(address)
}

fn listen(scenario: &Scenario) -> Result<SocketAddr> {
    let mut tls = Arc::unwrap_or_clone(setup(scenario).rustls_server()?);
    tls.alpn_protocols = vec![ALPN.into()];
    tls.max_early_data_size = u32::MAX;
    let mut config = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    config.transport_config(transport());
    let endpoint = endpoint(scenario, Some(config))?;
    let address = endpoint.local_addr()?;
    tokio::spawn(accept(endpoint, scenario.path("www"), scenario.testcase == "retry"));
    Ok(address)
}

async fn accept(endpoint: Endpoint, www: PathBuf, retry: bool) {
    while let Some(incoming) = endpoint.accept().await {
        if retry && !incoming.remote_address_validated() {
            incoming.retry().expect("a first attempt can be retried");
        } else {
            tokio::spawn(serve(incoming, www.clone()));
        }
    }
}

async fn serve(incoming: Incoming, www: PathBuf) -> Result<()> {
    let connection = incoming.await?;
    loop {
        tokio::spawn(respond(connection.accept_bi().await?, www.clone()));
    }
}

async fn respond((mut send, mut recv): (SendStream, RecvStream), www: PathBuf) -> Result<()> {
    let line = String::from_utf8(recv.read_to_end(1000).await?)?;
    let name = line.strip_prefix("GET /").and_then(|rest| rest.strip_suffix("\r\n"));
    // A stream that is dropped ends empty, which the hashes then show.
    let path = www.join(name.filter(|name| !name.contains('/')).context("a bad request")?);
    send.write_chunk(fs::read(path)?.into()).await?;
    Ok(send.finish()?)
}

pub fn client(scenario: &Scenario) -> Result<Endpoint> {
    let mut tls = Arc::unwrap_or_clone(setup(scenario).rustls_client()?);
    tls.alpn_protocols = vec![ALPN.into()];
    tls.enable_early_data = scenario.testcase == "zerortt";
    let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    config.transport_config(transport());
    let mut endpoint = endpoint(scenario, None)?;
    endpoint.set_default_client_config(config);
    Ok(endpoint)
}

#[tokio::main(flavor = "current_thread")]
pub async fn fetch(scenario: &Scenario, server: SocketAddr) -> Result<()> {
    let endpoint = client(scenario)?;
    for names in scenario.batches() {
        timeout(TIME_LIMIT, fetch_batch(scenario, &endpoint, server, &names)).await??;
    }
    _ = timeout(Duration::from_millis(200), endpoint.wait_idle()).await;
    Ok(())
}

async fn fetch_batch(
    scenario: &Scenario,
    endpoint: &Endpoint,
    server: SocketAddr,
    mut names: &[&str],
) -> Result<()> {
    let connection = match endpoint.connect(server, SERVER_NAME)?.into_0rtt() {
        Ok((connection, _)) => connection,
        Err(connecting) => connecting.await?,
    };
    if let "keyupdate" | "connectionmigration" = scenario.testcase {
        // Neither is allowed before the handshake is confirmed, as it is after a first file.
        download(scenario, &connection, &names[..1]).await?;
        names = &names[1..];
        match scenario.testcase {
            "keyupdate" => connection.force_key_update(),
            _ => endpoint.rebind(udp_socket_on(scenario.ip)?)?,
        }
    }
    download(scenario, &connection, names).await?;
    connection.close(0u32.into(), b"");
    Ok(())
}

async fn download(scenario: &Scenario, connection: &Connection, names: &[&str]) -> Result<()> {
    let mut tasks = JoinSet::new();
    for name in names {
        let (connection, line) = (connection.clone(), format!("GET /{name}\r\n"));
        let target = scenario.path("downloads").join(name);
        tasks.spawn(async move { Ok(fs::write(target, request(&connection, &line).await?)?) });
    }
    tasks.join_all().await.into_iter().collect()
}

pub async fn request(connection: &Connection, line: &str) -> Result<Vec<u8>> {
    let (mut send, mut recv) = connection.open_bi().await?;
    send.write_all(line.as_bytes()).await?;
    send.finish()?;
    Ok(recv.read_to_end(10 * MB).await?)
}
