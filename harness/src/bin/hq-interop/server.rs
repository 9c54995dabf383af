//! Serves a folder until SIGTERM.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use eddy_http::{ServeFiles, Server};
use eddy_quic::{Endpoint, Incoming, RecvStream, SendStream, ServerConfig};
use http::Request;
use http_body_util::BodyExt;
use nix::ifaddrs::getifaddrs;
use tokio::signal::unix::{SignalKind, signal};
use tower_service::Service;

use crate::settings::{Case, Protocol, Settings};

/// The longest HTTP/0.9 request, in bytes.
const MAX_REQUEST: usize = 8 << 10;
/// HTTP/0.9 has no status, so a request that fails gets its stream reset with this code.
const REFUSED: u32 = 1;

pub async fn run(settings: &Settings) -> Result<()> {
    let files = ServeFiles::new(&settings.www)
        .with_context(|| format!("cannot serve {}", settings.www.display()))?;
    let mut config = settings.server()?;
    let endpoint = Endpoint::client(settings.bind.unwrap_or((Ipv6Addr::UNSPECIFIED, 443).into()))?;
    if settings.case == Case::Migration {
        add_preferred_addresses(&endpoint, &mut config)?;
    }
    endpoint.set_server_config(Some(config));

    let mut terminate = signal(SignalKind::terminate())?;
    println!("listening on {}", endpoint.local_addr()?);
    // Both answer early data, since a replayed GET does no harm.
    match settings.protocol {
        Protocol::Http09 => tokio::spawn(accept(endpoint.clone(), files)),
        Protocol::Http3 => {
            tokio::spawn(Server::new(endpoint.clone()).early_data(true).serve(files))
        }
    };
    terminate.recv().await;
    // Closing completes the qlog files.
    endpoint.close(settings.protocol.no_error(), b"");
    crate::linger(&endpoint).await;
    Ok(())
}

/// Offers another port on the address that is bound or, for a wildcard, on the host's own.
fn add_preferred_addresses(endpoint: &Endpoint, config: &mut ServerConfig) -> Result<()> {
    let bound = endpoint.local_addr()?.ip();
    for ip in if bound.is_unspecified() { host_addresses()? } else { vec![bound] } {
        match endpoint.bind((ip, 0).into())? {
            SocketAddr::V4(address) => config.preferred_address_v4 = Some(address),
            SocketAddr::V6(address) => config.preferred_address_v6 = Some(address),
        }
    }
    Ok(())
}

/// The first address of each family that another host could reach.
fn host_addresses() -> Result<Vec<IpAddr>> {
    let all: Vec<_> = getifaddrs()?.filter_map(|interface| interface.address).collect();
    let mut v4 = all.iter().filter_map(|address| Some(address.as_sockaddr_in()?.ip()));
    let mut v6 = all.iter().filter_map(|address| Some(address.as_sockaddr_in6()?.ip()));
    let v4 = v4.find(|ip| !ip.is_loopback()).map(IpAddr::from);
    let v6 = v6.find(|ip| !ip.is_loopback() && !ip.is_unicast_link_local()).map(IpAddr::from);
    Ok(v4.into_iter().chain(v6).collect())
}

async fn accept(endpoint: Endpoint, files: ServeFiles) {
    while let Some(incoming) = endpoint.accept().await {
        tokio::spawn(serve_connection(incoming, files.clone()));
    }
}

async fn serve_connection(incoming: Incoming, files: ServeFiles) {
    let connection = match incoming.accept().with_early_data().await {
        Ok(connection) => connection,
        Err(error) => return eprintln!("a handshake failed: {error}"),
    };
    crate::report(&connection);
    while let Ok((mut send, recv)) = connection.accept_bi().await {
        let files = files.clone();
        tokio::spawn(async move {
            if let Err(error) = respond(&mut send, recv, files).await {
                eprintln!("a request failed: {error:#}");
                send.reset(REFUSED.into());
            }
        });
    }
}

/// `ServeFiles` keeps the path inside the folder.
async fn respond(send: &mut SendStream, mut recv: RecvStream, mut files: ServeFiles) -> Result<()> {
    let line = String::from_utf8(recv.read_to_end(MAX_REQUEST).await?)?;
    let path = line.strip_prefix("GET ").context("it is not a GET")?.trim_end();
    let response = files.call(Request::get(path).body(())?).await?;
    ensure!(response.status().is_success(), "{path:?}: {}", response.status());
    let mut body = response.into_body();
    while let Some(frame) = body.frame().await {
        if let Ok(chunk) = frame?.into_data() {
            send.write_chunk(chunk).await?;
        }
    }
    Ok(send.finish()?)
}
