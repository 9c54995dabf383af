//! Downloads the URLs in `REQUESTS`.

use std::env;
use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use eddy_http::ClientConnection;
use eddy_quic::{Connection, Endpoint};
use http::{Request, Uri};
use http_body_util::{BodyExt, Empty};
use tokio::task::JoinSet;

use crate::settings::{Case, Protocol, Settings};

pub async fn run(settings: &Settings) -> Result<()> {
    let requests = env::var("REQUESTS").context("REQUESTS")?;
    let parse = |url| Download::new(url, &settings.downloads).with_context(|| format!("{url:?}"));
    let downloads = requests.split_whitespace().map(parse).collect::<Result<Vec<_>>>()?;
    let origin = &downloads.first().context("REQUESTS is empty")?.url;
    let same_origin = downloads.iter().all(|other| other.url.authority() == origin.authority());
    ensure!(same_origin, "REQUESTS names more than one server");
    let (name, address) = resolve(origin)?;

    let endpoint = Endpoint::client(settings.bind.unwrap_or(match address {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }))?;
    endpoint.set_default_client_config(settings.client()?);
    for batch in batches(settings.case, &downloads) {
        let connection = endpoint.connect(address, name)?.with_early_data().await?;
        if settings.case == Case::KeyUpdate {
            tokio::spawn(update_keys(connection.clone()));
        }
        fetch_all(settings.protocol, connection, batch).await?;
    }
    crate::linger(&endpoint).await;
    Ok(())
}

fn resolve(url: &Uri) -> Result<(&str, SocketAddr)> {
    let host = url.host().context("the URL has no host")?.trim_matches(['[', ']']);
    let addresses = (host, url.port_u16().unwrap_or(443)).to_socket_addrs();
    let address = addresses.ok().and_then(|mut addresses| addresses.next());
    Ok((host, address.with_context(|| format!("cannot resolve {host}"))?))
}

/// The downloads of each connection.
fn batches(case: Case, downloads: &[Download]) -> Vec<&[Download]> {
    match case {
        Case::MultiConnect => downloads.chunks(1).collect(),
        Case::Resumption | Case::ZeroRtt => vec![&downloads[..1], &downloads[1..]],
        _ => vec![downloads],
    }
}

/// Updates the keys as soon as that is allowed.
async fn update_keys(connection: Connection) {
    while connection.close_reason().is_none() {
        if connection.update_keys() {
            return eprintln!("began a key update");
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Fetches as many at once as the server allows, and closes the connection.
async fn fetch_all(protocol: Protocol, quic: Connection, downloads: &[Download]) -> Result<()> {
    let http3 = (protocol == Protocol::Http3)
        .then(|| ClientConnection::new(quic.clone(), &eddy_http::Config::default()));
    let mut tasks = JoinSet::new();
    for download in downloads.iter().cloned() {
        let (quic, http3) = (quic.clone(), http3.clone());
        tasks.spawn(async move {
            let outcome = match &http3 {
                Some(http3) => download.over_http3(http3).await,
                None => download.over_http09(&quic).await,
            };
            outcome.with_context(|| format!("cannot download {}", download.url))
        });
    }
    while let Some(outcome) = tasks.join_next().await {
        outcome??;
    }
    crate::report(&quic);
    quic.close(protocol.no_error(), b"");
    Ok(())
}

#[derive(Clone)]
struct Download {
    url: Uri,
    target: PathBuf,
}

impl Download {
    fn new(url: &str, folder: &Path) -> Result<Self> {
        let url: Uri = url.parse()?;
        let target = folder.join(Path::new(url.path()).file_name().context("it names no file")?);
        Ok(Self { url, target })
    }

    async fn over_http09(&self, connection: &Connection) -> Result<()> {
        let (mut send, mut recv) = connection.open_bi().await?;
        send.write_chunk(format!("GET {}\r\n", self.url.path()).into()).await?;
        send.finish()?;
        let mut file = File::create(&self.target)?;
        while let Some(chunk) = recv.read_chunk(usize::MAX).await? {
            file.write_all(&chunk)?;
        }
        Ok(())
    }

    async fn over_http3(&self, connection: &ClientConnection) -> Result<()> {
        let request = Request::get(&self.url).body(Empty::<Bytes>::new())?;
        let (head, mut body) = connection.send(request).await?.into_parts();
        ensure!(head.status.is_success(), "the server answered {}", head.status);
        let mut file = File::create(&self.target)?;
        while let Some(frame) = body.frame().await {
            if let Some(chunk) = frame?.data_ref() {
                file.write_all(chunk)?;
            }
        }
        Ok(())
    }
}
