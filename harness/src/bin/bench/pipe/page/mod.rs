//! The Reverso paper's web page: 2.5 MB in 80 HTTP/3 responses, received through the perfect pipe.

mod eddy;
mod quiche_like;
mod site;

use anyhow::{Context, Result, ensure};
use harness::credentials::Credentials;
use harness::setup::{Purpose, Setup};
use harness::stacks::quiche_like::{Quiceh, Quiche};
use serde::Serialize;

use self::site::{BATCH, Browser, RESOURCES, Resource, Site};
use super::link::Stopwatch;
use crate::contender::Contender::{self, Eddy, EddyV1, EddyV1Copy};
use crate::options::Options;
use crate::report::{self, Contest, Report, Target, Unit};
use crate::sampling::{interleave, median};

const CONTENDERS: [Contender; 6] =
    [Eddy, EddyV1, EddyV1Copy, Contender::Quiche, Contender::Quiceh, Contender::QuicehV1];
/// The fewest batches that hold a page, and one for what a stack sends late.
const MAX_BATCHES: usize = 14;
const WARM_UP_PAGES: usize = 20;

/// Times are microseconds a page.
#[derive(Serialize)]
struct Row {
    contender: String,
    receive_us: f64,
    /// The client writing ACKs and credit, which `receive_us` leaves out.
    acknowledge_us: f64,
    /// The time of the fastest of quiche and quiceh, over that of this contender.
    speed_over_best_peer: Option<f64>,
}

#[derive(Clone, Copy)]
struct Sample {
    receive: f64,
    acknowledge: f64,
    batches: usize,
}

pub fn run(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    let setup = Setup { credentials: credentials.clone(), purpose: Purpose::Page };
    let page: Vec<_> = (0..RESOURCES).map(Resource::new).collect();
    let mut entrants = Vec::new();
    for contender in options.among(&CONTENDERS) {
        entrants.push((contender, connect(contender, &setup).with_context(|| contender.name())?));
    }
    let mut sample = |(contender, site): &mut (Contender, Box<dyn Site>)| {
        // The first load brings this contender back into the caches.
        load(&mut **site, &page).and_then(|_| load(&mut **site, &page)).context(contender.name())
    };
    interleave(&mut entrants, WARM_UP_PAGES / 2, &mut sample)?;
    let samples = interleave(&mut entrants, options.rounds(200), &mut sample)?;

    let mut receive = Contest::new(Unit::MicrosecondsAPage);
    for ((contender, _), own) in entrants.iter().zip(&samples) {
        let batches = median(own.iter().map(|sample| sample.batches as f64));
        ensure!(batches <= MAX_BATCHES as f64, "{} sent {batches} batches", contender.name());
        receive.add(contender.name(), contender.is_peer(), own.iter().map(|s| s.receive).collect());
    }
    let row = |((contender, _), own): (&(Contender, _), &Vec<Sample>)| Row {
        contender: contender.name(),
        receive_us: median(own.iter().map(|sample| sample.receive)),
        acknowledge_us: median(own.iter().map(|sample| sample.acknowledge)),
        speed_over_best_peer: receive.speed_over_best_peer(&contender.name()),
    };
    let rows: Vec<_> = entrants.iter().zip(&samples).map(row).collect();
    report.score(receive.against_best_peer("A page of 80 responses", "eddy", Target::AtLeast(1.8)));
    report.add("page", &rows, table(&rows))
}

fn table(rows: &[Row]) -> String {
    report::table(
        &format!("A page of 2.5 MB in {RESOURCES} responses, batches of {BATCH}, microseconds"),
        ["Contender", "Receive", "Speed over the best peer", "Write ACKs"],
        rows.iter().map(|row| {
            [
                row.contender.clone(),
                format!("{:.0}", row.receive_us),
                report::figure(row.speed_over_best_peer, 2),
                format!("{:.0}", row.acknowledge_us),
            ]
        }),
    )
}

fn connect(contender: Contender, setup: &Setup) -> Result<Box<dyn Site>> {
    use quiche_like::Pair;
    let version = contender.version().context("it does not speak QUIC")?;
    Ok(match contender {
        Eddy | EddyV1 | EddyV1Copy => {
            Box::new(eddy::Pair::new(setup, version, contender != EddyV1Copy)?)
        }
        Contender::Quiche => Box::new(Pair::<Quiche>::new(setup, version)?),
        _ => Box::new(Pair::<Quiceh>::new(setup, version)?),
    })
}

fn load(site: &mut dyn Site, page: &[Resource]) -> Result<Sample> {
    let mut browser = Browser {
        stopwatch: Stopwatch::default(),
        first_stream: site.request()?,
        expected: page.iter().map(|resource| resource.content.clone()).collect(),
        finished: 0,
        is_wrong: false,
    };
    let (mut acknowledge, mut batches) = (Stopwatch::default(), 0);
    while browser.finished < page.len() {
        ensure!(site.send(page)? > 0, "the server stalled after {} responses", browser.finished);
        browser.stopwatch.start();
        site.receive(&mut browser)?;
        browser.stopwatch.stop();
        acknowledge.time(|| site.acknowledge())?;
        site.handle_acks()?;
        batches += 1;
    }
    ensure!(!browser.is_wrong, "wrong bytes were delivered");
    let [receive, acknowledge] =
        [&browser.stopwatch, &acknowledge].map(|s| s.nanoseconds() / 1000.0);
    Ok(Sample { receive, acknowledge, batches })
}
