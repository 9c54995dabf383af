//! The perfect pipe: an established connection in memory, timed one batch at a time.

mod eddy;
mod floor;
mod link;
pub mod page;
mod quiche_like;
mod quinn;

use anyhow::{Context, Result, ensure};
use harness::credentials::Credentials;
use harness::setup::{DATAGRAM, Purpose, Setup};
use harness::stacks::Version;
use harness::stacks::quiche_like::{Quiceh, Quiche};
use serde::Serialize;

use self::link::{Application, Link, Source, Stopwatch};
use crate::contender::Contender;
use crate::report::{self, interleave, median, median_ratio};

/// A sample lasts about a millisecond, so that few are interrupted and a round sees one speed of
/// the machine.
const PACKETS_PER_SAMPLE: usize = 700;
/// Enough for congestion windows, pools and buffers to reach their steady size.
const WARM_UP_PACKETS: usize = 20_000;
/// The most bytes of a datagram that may be anything but stream data, on average.
const MAX_OVERHEAD: usize = 60;

/// Times are nanoseconds per data packet.
#[derive(Serialize)]
pub struct Row {
    contender: String,
    batch: usize,
    receive_ns: f64,
    receive_times_floor: f64,
    /// The receiver writing its ACKs and window updates, which `receive_ns` leaves out.
    acknowledge_ns: f64,
    /// The sender taking data, writing packets and handling ACKs.
    send_ns: f64,
    send_times_floor: f64,
}

struct Sample {
    receive: f64,
    acknowledge: f64,
    send: f64,
}

struct Entrant {
    name: String,
    link: Box<dyn Link>,
    source: Source,
    application: Application,
}

pub fn measure(
    credentials: &Credentials,
    contenders: &[Contender],
    batch: usize,
    rounds: usize,
) -> Result<Vec<Row>> {
    let setup = Setup { credentials: credentials.clone(), purpose: Purpose::Pipe };
    let entrant = |name, link| Entrant {
        name,
        link,
        source: Source::default(),
        application: Application::default(),
    };
    let mut entrants = vec![entrant("floor".into(), Box::new(floor::Floor::new(batch)?))];
    for &contender in contenders {
        let link = connect(contender, &setup).with_context(|| contender.name())?;
        entrants.extend(link.map(|link| entrant(contender.name(), link)));
    }

    for entrant in &mut entrants {
        entrant.run(batch, WARM_UP_PACKETS / batch).with_context(|| entrant.name.clone())?;
    }
    let sample =
        |entrant: &mut Entrant| entrant.sample(batch).with_context(|| entrant.name.clone());
    let samples = interleave(&mut entrants, rounds, sample)?;
    let floor = &samples[0];
    let row = |(entrant, own): (Entrant, &Vec<Sample>)| Row {
        contender: entrant.name,
        batch,
        receive_ns: median(own.iter().map(|sample| sample.receive)),
        receive_times_floor: median_ratio(own, floor, |sample| sample.receive),
        acknowledge_ns: median(own.iter().map(|sample| sample.acknowledge)),
        send_ns: median(own.iter().map(|sample| sample.send)),
        send_times_floor: median_ratio(own, floor, |sample| sample.send),
    };
    Ok(entrants.into_iter().zip(&samples).map(row).collect())
}

pub fn table(rows: &[Row]) -> String {
    report::table(
        &format!("Perfect pipe, batches of {}, ns a packet", rows[0].batch),
        ["Contender", "Receive", "Times floor", "Write ACKs", "Send, handle ACKs", "Times floor"],
        rows.iter().map(|row| {
            [
                row.contender.clone(),
                format!("{:.0}", row.receive_ns),
                format!("{:.2}", row.receive_times_floor),
                format!("{:.0}", row.acknowledge_ns.max(0.0)),
                format!("{:.0}", row.send_ns),
                format!("{:.2}", row.send_times_floor),
            ]
        }),
    )
}

fn connect(contender: Contender, setup: &Setup) -> Result<Option<Box<dyn Link>>> {
    use {quiche_like::Pair, quinn::Delivery};
    Ok(Some(match contender {
        Contender::Eddy => Box::new(eddy::Pair::new(setup, Version::Reverso)?),
        Contender::EddyV1 => Box::new(eddy::Pair::new(setup, Version::V1)?),
        Contender::Quinn => Box::new(quinn::Pair::new(setup, Delivery::Contiguous)?),
        Contender::QuinnChunks => Box::new(quinn::Pair::new(setup, Delivery::Chunks)?),
        Contender::Quiche => Box::new(Pair::<Quiche>::new(setup, Version::V1)?),
        Contender::Quiceh => Box::new(Pair::<Quiceh>::new(setup, Version::Reverso)?),
        Contender::QuicehV1 => Box::new(Pair::<Quiceh>::new(setup, Version::V1)?),
        Contender::Tcp => return Ok(None),
    }))
}

impl Entrant {
    fn sample(&mut self, batch: usize) -> Result<Sample> {
        // The first batch brings this contender back into the caches.
        self.run(batch, 1)?;
        let batches = PACKETS_PER_SAMPLE / batch;
        let before = self.application.check.verified()?;
        let (sent, sample) = self.run(batch, batches)?;
        ensure!(sent == batch * batches, "{batches} batches of {batch} held {sent} datagrams");
        let delivered = (self.application.check.verified()? - before) as usize;
        let least = sent * (DATAGRAM - MAX_OVERHEAD);
        ensure!(delivered >= least, "{sent} datagrams delivered only {delivered} bytes");
        Ok(sample)
    }

    /// Also returns how many datagrams were sent.
    fn run(&mut self, batch: usize, batches: usize) -> Result<(usize, Sample)> {
        let Self { link, source, application, .. } = self;
        let (mut send, mut acknowledge) = (Stopwatch::default(), Stopwatch::default());
        application.stopwatch = Stopwatch::default();
        let mut sent = 0;
        for _ in 0..batches {
            source.delivered = application.check.verified()?;
            sent += send.time(|| link.send(batch, source))?;
            link.carry();
            application.stopwatch.start();
            link.receive(application)?;
            application.stopwatch.stop();
            acknowledge.time(|| link.acknowledge())?;
            link.carry();
            send.time(|| link.handle_acks())?;
        }
        let [receive, acknowledge, send] = [&application.stopwatch, &acknowledge, &send]
            .map(|stopwatch| stopwatch.nanoseconds() / sent as f64);
        Ok((sent, Sample { receive, acknowledge, send }))
    }
}
