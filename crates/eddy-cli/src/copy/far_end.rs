//! `eddy far-end`, which `eddy cp` runs on the other machine.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use eddy_transfer::copy::FarEnd;
use tokio::io::{BufReader, stdin, stdout};

use crate::failure::{Exit, Failure};
use crate::network::{self, NetworkArgs};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The UDP ports to choose from
    #[arg(long, value_name = "PORTS")]
    ports: Option<Ports>,
    #[command(flatten)]
    network: NetworkArgs,
}

#[derive(Clone, Debug)]
pub(super) struct Ports(RangeInclusive<u16>);

impl FromStr for Ports {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
        let range = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
        range
            .filter(|it| !it.is_empty())
            .map(Self)
            .ok_or("expected a port, or a range such as 60000-60100")
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0.start(), self.0.end())
    }
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let mut far_end = FarEnd::default();
    (far_end.transport, far_end.gso) = (args.network.transport()?, args.network.gso());
    far_end.ports = args.ports.map_or(far_end.ports, |ports| ports.0);
    network::block_on(async {
        let served = far_end.run(BufReader::new(stdin()), stdout()).await;
        served.map_err(|error| Exit::Local.with(format_args!("the far end cannot start: {error}")))
    })
}
