//! `eddy send`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eddy_http::{ALPN, Limits, Server};
use eddy_quic::{Endpoint, ServerConfig, tls};
use eddy_transfer::copy::{Counts, Offer, Progress, Receiver, Receivers};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::sleep;

use super::report::{self, Stats};
use super::selection::{SharedArgs, check_exists};
use crate::failure::{Exit, Failure, note};
use crate::network::{self, NetworkArgs};
use crate::serve::listen::{self, Listen, Transports};
use crate::shell::quote;
use crate::terminal::warn;
use crate::{files, os, units};

/// Enough for the receiver to learn that its confirmation has arrived.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Examples:
  eddy send report.pdf photos/             # prints a command for the other machine
  eddy send --keep --expires 2h big.iso    # for several receivers
  eddy send --listen :4433 --address files.example.org big.iso  # behind a forwarded port";

#[derive(Debug, clap::Args)]
#[command(args_override_self = true, after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The files and folders to offer
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Go on after a receiver has confirmed everything
    #[arg(long)]
    keep: bool,
    /// Stop after this long, such as 30min or 2h [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = units::seconds_or_never)]
    expires: Option<Duration>,
    /// The address to listen on, with UDP and TCP [default: every interface, on a free port]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Listen>,
    /// The host in the link [default: the address of the interface with the default route]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = authority)]
    address: Option<http::uri::Authority>,
    #[command(flatten)]
    shared: SharedArgs,
    #[command(flatten)]
    network: NetworkArgs,
}

fn authority(text: &str) -> Result<http::uri::Authority, &'static str> {
    let text = text.parse::<Ipv6Addr>().map_or(text.into(), |ip| format!("[{ip}]"));
    text.parse()
        .ok()
        .filter(|_| !text.contains('@'))
        .ok_or("expected a name or an IP address, with or without a port")
}

/// What a receiver has confirmed, and how long it took.
type Delivery = (Counts, Duration);

impl Args {
    fn bind(&self, offer: &Offer) -> Result<Server, Failure> {
        let addresses = match &self.listen {
            Some(listen) => listen::addresses(std::slice::from_ref(listen)),
            None => listen::every_interface(":0").into_iter().collect(),
        };
        let mut config = ServerConfig::new(
            tls::server(offer.identity(), ALPN).map_err(|it| Exit::Local.with(it))?,
        );
        config.transport = Arc::new(self.network.transport()?);
        let builder = Server::builder(config)
            .endpoint(Endpoint::builder().only_v6(false).gso(self.network.gso()));
        let server =
            addresses.iter().fold(builder, |builder, &address| builder.bind(address)).build();
        let mut limits = Limits::default();
        limits.drain_timeout = DRAIN_TIMEOUT;
        Ok(server
            .map_err(|error| listen::explain(&addresses, Transports::default(), error))?
            .with_limits(limits))
    }

    fn announce(&self, offer: &Offer, bound: SocketAddr) -> Result<(), Failure> {
        let mut addresses = listen::reachable(bound.ip());
        let preferred = default_source().filter(|ip| addresses.contains(ip));
        addresses.sort_by_key(|ip| (Some(*ip) != preferred, ip.is_loopback(), ip.is_ipv6()));
        let authority = match &self.address {
            Some(given) => format!("{}:{}", given.host(), given.port_u16().unwrap_or(bound.port())),
            None => SocketAddr::new(addresses[0], bound.port()).to_string(),
        };
        files::print(format!("eddy cp {} .\n", quote(&offer.link(authority))))?;
        let others: Vec<_> =
            addresses[1..].iter().filter(|ip| !ip.is_loopback()).map(IpAddr::to_string).collect();
        if !self.shared.quiet {
            note(match self.address.is_some() || others.is_empty() {
                true => "run that on the other machine".into(),
                false => format!(
                    "run that on the other machine; this one is also at {}",
                    others.join(", ")
                ),
            });
        }
        Ok(())
    }

    /// Follows the receivers until one has confirmed everything. With `--keep` it never ends.
    async fn follow(&self, mut receivers: Receivers, last: &mut Option<Delivery>) {
        let mut running = FuturesUnordered::new();
        let mut shown = Progress::default();
        while last.is_none() || self.keep {
            tokio::select! {
                Some(receiver) = receivers.next() => {
                    shown = receiver.progress.clone();
                    running.push(self.wait_for(receiver));
                }
                Some(delivery) = running.next() => {
                    *last = delivery.or(*last);
                    if running.is_empty() {
                        shown = Progress::default();
                    }
                }
                never = report::draw(&shown, self.shared.quiet) => match never {},
            }
        }
    }

    async fn wait_for(&self, receiver: Receiver) -> Option<Delivery> {
        let (start, progress) = (Instant::now(), receiver.progress.clone());
        let who = receiver.address.map_or("a receiver".into(), |address| address.ip().to_string());
        let confirmed = receiver.confirmed().await;
        let (counts, elapsed) = (progress.counts(), start.elapsed());
        report::clear_bar();
        match &confirmed {
            Ok(true) if self.shared.quiet => {}
            Ok(true) => warn(format_args!("{who}: {}", report::summary(counts, elapsed, false))),
            Ok(false) => {
                warn(format_args!("{who} has not stored everything; the link still works"))
            }
            Err(error) => warn(format_args!("{who}: {error}; the link still works")),
        }
        confirmed.unwrap_or(false).then_some((counts, elapsed))
    }
}

/// The address that packets to the Internet would leave from. Connecting a UDP socket sends nothing.
fn default_source() -> Option<IpAddr> {
    let examples: [(IpAddr, IpAddr); 2] = [
        (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::new(192, 0, 2, 1).into()),
        (Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1).into()),
    ];
    examples.into_iter().find_map(|(local, remote)| {
        let socket = UdpSocket::bind((local, 0)).ok()?;
        socket.connect((remote, 443)).and_then(|()| socket.local_addr()).ok().map(|it| it.ip())
    })
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    args.paths.iter().try_for_each(|path| check_exists(path))?;
    os::allow_many_files();
    let progress = Progress::new(|event| report::show(&event));
    let offered = Offer::new(args.paths.clone(), &args.shared.options(), progress);
    let (offer, receivers) = offered.map_err(|error| match error {
        eddy_transfer::copy::Error::Invalid(_) => Exit::Usage.with(error),
        _ => Exit::Local.with(error),
    })?;
    network::block_on(async {
        let (server, interrupted) = (args.bind(&offer)?, os::interrupted());
        args.announce(&offer, server.local_addr().map_err(|error| Exit::Local.with(error))?)?;
        let (mut delivery, mut is_interrupted) = (None, false);
        let until_done = async {
            tokio::select! {
                () = args.follow(receivers, &mut delivery) => {}
                () = sleep(args.expires.unwrap_or(Duration::MAX)) => {}
                () = interrupted => is_interrupted = true,
            }
            report::clear_bar();
        };
        server.serve_until(offer, until_done).await;
        if let Some((path, (counts, elapsed))) = args.shared.stats_json.as_deref().zip(delivery) {
            files::save_stats(path, Stats::new(counts, elapsed))?;
        }
        match delivery {
            Some((counts, _)) => report::check_complete(counts),
            None if is_interrupted => Err(Exit::Interrupted.with("interrupted")),
            None => {
                Err(Exit::Transfer.with("the link has expired before anybody confirmed the files"))
            }
        }
    })
}
