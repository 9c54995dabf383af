//! `eddy serve`.

mod access_log;
mod banner;
mod certificate;
mod credentials;
mod limits;
mod listen;
mod site;

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use eddy_http::{Code, Server};
use eddy_quic::rustls::KeyLogFile;
use eddy_quic::{Endpoint, ServerConfig, VarInt};
use tokio::time::{sleep, timeout};

use crate::failure::{Failure, note};
use crate::network::{self, NetworkArgs};
use crate::os;
use access_log::AccessLog;
use banner::Banner;
use credentials::{CredentialArgs, Credentials};
use limits::LimitArgs;
use listen::{Listen, Transports};
use site::{Site, SiteArgs};

/// How often to look whether a certificate has been renewed.
const RENEWAL_CHECK: Duration = Duration::from_secs(2);

const EXAMPLES: &str = "\
Examples:
  eddy serve                                   this folder, on port 4433 of loopback
  eddy serve ./public --listen 0.0.0.0:4433    for other machines too
  eddy serve /srv/www --listen [::]:443 --cert fullchain.pem --key key.pem
  eddy serve --proxy http://127.0.0.1:8080     HTTP/3 for an existing application

Set SSLKEYLOGFILE to a file to log TLS secrets for Wireshark, and QLOGDIR to a folder for qlog.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    site: SiteArgs,
    /// An address to listen on, with UDP and TCP; can be repeated [default: localhost:4433]
    #[arg(long, value_name = "ADDR")]
    listen: Vec<Listen>,
    #[command(flatten)]
    transports: Transports,
    /// Append a line for each request to this file, or to standard output for "-"
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,
    /// Make every client prove its address with a Retry, not only under load
    #[arg(long)]
    retry: bool,
    /// Answer a returning client's GET and other safe requests in 0-RTT, a round trip sooner
    #[arg(long)]
    early_data: bool,
    #[command(flatten)]
    credentials: CredentialArgs,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    network: NetworkArgs,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let site = args.site.open()?;
    let addresses = listen::addresses(&args.listen);
    let credentials = Credentials::load(&args.credentials, &addresses)?;
    let config = server_config(&credentials, &args)?;
    let log = args.access_log.as_deref().map(AccessLog::open).transpose()?;
    site.hide_secrets(credentials.secrets().chain(log.as_ref().and_then(AccessLog::path)));
    os::allow_many_files();
    let result = network::block_on(async {
        args.network.plugins.reload_on_hangup();
        let mut server = bind(config, &addresses, &args)?;
        if let Some(log) = log.clone() {
            server = server.access_log(move |record| log.write(record));
        }
        let (interrupted, reloads) =
            (os::interrupted(), reloads(&credentials, &site, log.as_ref()));
        let banner =
            Banner { site: &site, transports: args.transports, cacert: credentials.cacert() };
        banner.print(&server.local_addrs());
        tokio::select! {
            () = serve(server, site.clone(), interrupted, args.limits.drain_timeout) => Ok(()),
            never = reloads => match never {},
        }
    });
    log.inspect(AccessLog::flush);
    result
}

fn server_config(credentials: &Credentials, args: &Args) -> Result<ServerConfig, Failure> {
    let mut tls = credentials.tls()?;
    tls.key_log = Arc::new(KeyLogFile::new());
    if args.early_data {
        tls.max_early_data_size = u32::MAX;
    }
    let mut config = ServerConfig::new(tls);
    config.transport = Arc::new(args.network.transport()?);
    if args.retry {
        config.retry_above = 0;
    }
    Ok(config)
}

fn bind(config: ServerConfig, addresses: &[SocketAddr], args: &Args) -> Result<Server, Failure> {
    let builder = Server::builder(config)
        .endpoint(Endpoint::builder().gso(args.network.gso()))
        .quic(!args.transports.no_quic)
        .tcp(!args.transports.no_tcp);
    let server = addresses.iter().fold(builder, |builder, &address| builder.bind(address)).build();
    let server = server.map_err(|error| listen::explain(addresses, args.transports, error))?;
    Ok(args.limits.apply(server).early_data(args.early_data))
}

/// Follows renewed certificates. SIGHUP reads them at once and reopens the log. Where there is
/// neither it is not caught, so that the server ends with its terminal.
fn reloads(
    credentials: &Credentials,
    site: &Site,
    log: Option<&AccessLog>,
) -> impl Future<Output = Infallible> {
    let has_files = credentials.cacert().is_none() || log.and_then(AccessLog::path).is_some();
    let hangups = has_files.then(os::hangups);
    async move {
        let Some(mut hangup) = hangups else { return pending().await };
        loop {
            let is_forced = timeout(RENEWAL_CHECK, hangup()).await.is_ok();
            if is_forced {
                log.inspect(|log| log.reopen());
            }
            let (credentials, site) = (credentials.clone(), site.clone());
            _ = tokio::task::spawn_blocking(move || {
                if credentials.have_changed() || is_forced {
                    // A renewal may have pointed a link at a new key.
                    site.hide_secrets(credentials.secrets());
                    credentials.reload();
                }
            })
            .await;
        }
    }
}

/// The first signal lets requests finish. A second one, or the deadline, cuts them off.
async fn serve(server: Server, site: Site, interrupted: impl Future<Output = ()>, drain: Duration) {
    let endpoint = server.endpoint().cloned();
    let (begin_drain, draining) = tokio::sync::oneshot::channel();
    let deadline = async {
        interrupted.await;
        let again = os::interrupted();
        _ = begin_drain.send(());
        note("stopping when the requests in flight are done; interrupt again to stop now");
        tokio::select! {
            () = again => {}
            () = sleep(drain) => {}
        }
        if let Some(endpoint) = endpoint {
            endpoint.close(VarInt::from_u32(Code::H3_NO_ERROR.0 as u32), b"the server was stopped");
            _ = timeout(Duration::from_secs(1), endpoint.wait_idle()).await;
        }
    };
    tokio::select! {
        () = site.serve(server, async { _ = draining.await }) => {}
        () = deadline => {}
    }
}
