//! An HTTP/3 server and client on the quinn that hosts plugins.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use clap::{Parser, Subcommand};
use eddy_plugin::abi::Value;
use eddy_plugin::{Limits, Plugin, PluginSet};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::rustls::pki_types::pem::PemObject;
use quinn::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use quinn::{Endpoint, TransportConfig, rustls};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// HTTP/3 on quinn with Core QUIC plugins. What they print and send goes to standard error.
#[derive(Parser)]
#[command(name = "harness/plugins/run quinn")]
struct Arguments {
    /// A .wasm file or a bundled name; can be repeated
    #[arg(long, global = true)]
    plugin: Vec<PathBuf>,
    /// Call a control once its plugin is enabled: a hexadecimal ID, and numbers as inputs
    #[arg(long, global = true, value_name = "ID[=A,B]", value_parser = control)]
    plugin_control: Vec<(u64, Vec<Value>)>,
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    /// Answer every request with one file
    Serve {
        file: PathBuf,
        #[arg(long)]
        cert: PathBuf,
        #[arg(long)]
        key: PathBuf,
        #[arg(long, default_value = "127.0.0.1:4433")]
        listen: SocketAddr,
    },
    /// Print what a URL with an IPv4 address and a port holds
    Get {
        url: http::Uri,
        #[arg(long)]
        cacert: PathBuf,
    },
}

fn control(text: &str) -> Result<(u64, Vec<Value>)> {
    let (id, inputs) = text.split_once('=').unwrap_or((text, ""));
    let inputs = inputs.split_terminator(',').map(|number| number.parse().map(Value::U64));
    Ok((u64::from_str_radix(id, 16)?, inputs.collect::<Result<_, _>>()?))
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { plugin, plugin_control, role } = Arguments::parse();
    let shown = ["eddy_plugin", "quinn_proto::connection::plugins"];
    let shown = Targets::new().with_targets(shown.map(|target| (target, LevelFilter::DEBUG)));
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(log).with(shown).init();

    let plugins = plugin.iter().map(Plugin::load).collect::<Result<Vec<_>, _>>()?;
    let mut transport = TransportConfig::default();
    transport.plugins(PluginSet::new(plugins, Limits::default())?, plugin_control);
    match role {
        Role::Serve { file, cert, key, listen } => {
            let chain = CertificateDer::pem_file_iter(cert)?.collect::<Result<_, _>>()?;
            let tls = rustls::ServerConfig::builder().with_no_client_auth();
            let tls = tls.with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
            serve(tls, transport, listen, std::fs::read(file)?.into()).await
        }
        Role::Get { url, cacert } => {
            let mut roots = rustls::RootCertStore::empty();
            roots.add(CertificateDer::from_pem_file(cacert)?)?;
            let tls = rustls::ClientConfig::builder().with_root_certificates(roots);
            get(tls.with_no_client_auth(), transport, url).await
        }
    }
}

async fn serve(
    mut tls: rustls::ServerConfig,
    transport: TransportConfig,
    listen: SocketAddr,
    content: Bytes,
) -> Result<()> {
    tls.alpn_protocols = vec![b"h3".into()];
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    config.transport_config(Arc::new(transport));
    let endpoint = Endpoint::server(config, listen)?;
    eprintln!("listening on https://{}/", endpoint.local_addr()?);
    while let Some(incoming) = endpoint.accept().await {
        tokio::spawn(answer(incoming, content.clone()));
    }
    Ok(())
}

async fn answer(incoming: quinn::Incoming, content: Bytes) -> Result<()> {
    let quic = h3_quinn::Connection::new(incoming.await?);
    let mut connection = h3::server::Connection::new(quic).await?;
    while let Some(request) = connection.accept().await? {
        let (_, mut stream) = request.resolve_request().await?;
        stream.send_response(http::Response::new(())).await?;
        stream.send_data(content.clone()).await?;
        stream.finish().await?;
    }
    Ok(())
}

async fn get(
    mut tls: rustls::ClientConfig,
    transport: TransportConfig,
    url: http::Uri,
) -> Result<()> {
    tls.alpn_protocols = vec![b"h3".into()];
    let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    config.transport_config(Arc::new(transport));
    let server: SocketAddr = url.authority().context("the URL has no host")?.as_str().parse()?;
    let endpoint = Endpoint::client((Ipv4Addr::UNSPECIFIED, 0).into())?;
    let quic = endpoint.connect_with(config, server, &server.ip().to_string())?.await?;
    let (mut driver, mut requests) =
        h3::client::new(h3_quinn::Connection::new(quic.clone())).await?;
    tokio::spawn(async move { driver.wait_idle().await });

    let mut stream = requests.send_request(http::Request::get(url).body(())?).await?;
    stream.finish().await?;
    let status = stream.recv_response().await?.status();
    ensure!(status.is_success(), "the server answered {status}");
    while let Some(mut data) = stream.recv_data().await? {
        std::io::stdout().write_all(&data.copy_to_bytes(data.remaining()))?;
    }
    eprintln!("{:?}", quic.stats().udp_tx);
    quic.close(0x100u32.into(), b"");
    endpoint.wait_idle().await;
    Ok(std::io::stdout().flush()?)
}
