//! `eddy serve`.

mod banner;
mod certificate;
mod listen;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use eddy_http::{ALPN, Code, ServeFiles, Server};
use eddy_quic::rustls::KeyLogFile;
use eddy_quic::tls::{self, Identity};
use eddy_quic::{Endpoint, ServerConfig, VarInt};
use tokio::time::{sleep, timeout};

use crate::failure::{Exit, Failure, note};
use crate::network::{self, NetworkArgs};
use crate::os;
use banner::Banner;
use certificate::Store;
use listen::Listen;

/// How long transfers may go on after a signal.
const DRAIN: Duration = Duration::from_secs(10);

const EXAMPLES: &str = "\
Examples:
  eddy serve                                   this folder, on port 4433 of loopback
  eddy serve ./public --listen 0.0.0.0:4433    for other machines too
  eddy serve /srv/www --listen [::]:443 --cert fullchain.pem --key key.pem

Set SSLKEYLOGFILE to a file to log TLS secrets for Wireshark, and QLOGDIR to a folder for qlog.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The folder to serve
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// An address and UDP port to listen on; can be repeated [default: localhost:4433]
    #[arg(long, value_name = "ADDR")]
    listen: Vec<Listen>,
    /// The certificate chain, PEM or DER [default: a self-signed one, kept between runs]
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// The certificate's private key, PEM or DER
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Also serve files and folders whose names start with a dot
    #[arg(long)]
    dot_files: bool,
    /// Make every client prove its address with a Retry, not only under load
    #[arg(long)]
    retry: bool,
    /// Answer a returning client's requests in 0-RTT, a round trip sooner
    #[arg(long)]
    early_data: bool,
    #[command(flatten)]
    network: NetworkArgs,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let files = ServeFiles::new(&args.dir).map_err(|error| {
        Failure::file("serve", &args.dir, error).advise("name a folder that you can read")
    })?;
    let mut files = files.dot_files(args.dot_files);
    let addresses = listen::addresses(&args.listen);
    let store = Store::in_data_directory();
    let (identity, cacert) = match (&args.cert, &args.key) {
        (Some(cert), Some(key)) => (load(cert, key)?, None),
        (None, None) => {
            let store = store.as_ref().ok_or_else(Store::homeless)?;
            (store.identity(&listen::names(&addresses))?, Some(store.certificate()))
        }
        (Some(_), None) => Err(Exit::Usage.with("--cert needs its private key; add --key FILE"))?,
        (None, Some(_)) => Err(Exit::Usage.with("--key needs its certificate; add --cert FILE"))?,
    };
    let config = server_config(&identity, &args)?;

    let key_log = std::env::var_os("SSLKEYLOGFILE").map(PathBuf::from);
    for secret in [store.map(Store::into_folder), args.key, key_log].into_iter().flatten() {
        // This fails only for a path that leads to no file, and so cannot be served.
        _ = files.hide(secret);
    }
    // Logs name other clients. A QLOGDIR that holds the whole site cannot be hidden, though.
    if let Some(logs) = std::env::var_os("QLOGDIR").and_then(|logs| fs::canonicalize(logs).ok())
        && args.dir.canonicalize().is_ok_and(|dir| !dir.starts_with(&logs))
    {
        _ = files.hide(logs);
    }
    os::allow_many_files();
    network::block_on(async {
        let builder = Endpoint::builder().server_config(config).gso(args.network.gso());
        let endpoint = addresses.iter().fold(builder, |builder, &address| builder.bind(address));
        let endpoint = endpoint.build().map_err(|error| listen::explain(&addresses, error))?;
        let interrupted = os::interrupted();
        Banner { folder: &args.dir, files: &files, cacert }.print(&endpoint.local_addrs());
        serve(endpoint, files, interrupted).await;
        Ok(())
    })
}

fn load(cert: &Path, key: &Path) -> Result<Identity, Failure> {
    Identity::from_files(cert, key).map_err(|error| match error {
        tls::Error::Read { .. } => Exit::Local
            .with(error)
            .advise("check --cert and --key, or leave both out for a self-signed certificate"),
        _ => Exit::Local.with(error),
    })
}

fn server_config(identity: &Identity, args: &Args) -> Result<ServerConfig, Failure> {
    let mut tls = tls::server(identity, ALPN).map_err(|error| Exit::Local.with(error))?;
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

/// The first signal lets transfers finish. A second one, or the deadline, cuts them off.
async fn serve(endpoint: Endpoint, files: ServeFiles, interrupted: impl Future<Output = ()>) {
    let (begin_drain, draining) = tokio::sync::oneshot::channel();
    let deadline = async {
        interrupted.await;
        let again = os::interrupted();
        _ = begin_drain.send(());
        note("stopping when the transfers in flight are done; interrupt again to stop now");
        tokio::select! {
            () = again => {}
            () = sleep(DRAIN) => {}
        }
        endpoint.close(VarInt::from_u32(Code::H3_NO_ERROR.0 as u32), b"the server was stopped");
        _ = timeout(Duration::from_secs(1), endpoint.wait_idle()).await;
    };
    // Reading a file twice does no harm. Whether there is early data at all, TLS decides.
    let server = Server::new(endpoint.clone()).early_data(true);
    tokio::select! {
        () = server.serve_until(files, async { _ = draining.await }) => {}
        () = deadline => {}
    }
}
