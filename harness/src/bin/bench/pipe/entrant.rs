//! Times links in turns, and checks that they do the work.

use anyhow::{Context, Result, ensure};
use harness::setup::DATAGRAM;

use super::link::{Application, Link, Stopwatch};
use crate::report::{Contest, Unit};
use crate::sampling::{interleave, median};

/// The most bytes of a datagram that may be anything but new stream data, on average.
const MAX_OVERHEAD: usize = 60;
/// How full batches must be on average.
const MIN_FILL: f64 = 0.8;
/// Fewer rounds can fall wholly into a phase in which the controller drains its queue.
const MIN_ROUNDS: usize = 100;
/// How many batches may wait behind a lost or late datagram.
const MAX_HELD_BATCHES: usize = 8;

/// How a measurement is divided. The sizes are in datagrams.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub batch: usize,
    pub warm_up: usize,
    /// Untimed before each sample, to bring the contender back into the caches.
    pub lead_in: usize,
    pub sample: usize,
    pub rounds: usize,
}

impl Schedule {
    /// The warm-up lets windows, pools and buffers reach their steady size. A sample lasts about a
    /// millisecond, so that few are interrupted and a round sees one speed of the machine.
    pub fn new(batch: usize, rounds: usize) -> Self {
        Self { batch, warm_up: 20_000, lead_in: batch, sample: 700, rounds }
    }
}

/// Nanoseconds for each data packet.
pub struct Sample {
    pub receive: f64,
    /// The receiver writing its ACKs and window updates.
    pub acknowledge: f64,
    /// The sender taking data, writing packets and handling ACKs.
    pub send: f64,
}

pub struct Entrant {
    pub name: String,
    is_peer: bool,
    pub link: Box<dyn Link>,
    application: Application,
    /// Datagrams so far.
    sent: usize,
    arrived: usize,
    /// In the samples.
    timed_datagrams: usize,
    timed_batches: usize,
    samples: Vec<Sample>,
}

/// Gives every entrant its samples.
pub fn race(entrants: &mut [Entrant], schedule: Schedule) -> Result<()> {
    for entrant in entrants.iter_mut() {
        entrant.run(schedule.batch, schedule.warm_up).with_context(|| entrant.name.clone())?;
    }
    let samples = interleave(entrants, schedule.rounds, |entrant| {
        entrant.sample(schedule).with_context(|| entrant.name.clone())
    })?;
    for (entrant, samples) in entrants.iter_mut().zip(samples) {
        let (name, mean) = (&entrant.name, entrant.mean_batch());
        let least =
            if schedule.rounds < MIN_ROUNDS { 0.0 } else { MIN_FILL * schedule.batch as f64 };
        ensure!(mean > least, "{name} sent batches of {mean:.1}");
        entrant.samples = samples;
    }
    Ok(())
}

pub fn contest(entrants: &[Entrant], value: fn(&Sample) -> f64) -> Contest {
    let mut contest = Contest::new(Unit::NanosecondsAPacket);
    for Entrant { name, is_peer, samples, .. } in entrants {
        contest.add(name.clone(), *is_peer, samples.iter().map(value).collect());
    }
    contest
}

impl Entrant {
    pub fn new(name: String, is_peer: bool, link: Box<dyn Link>, streams: usize) -> Self {
        let application = Application::new(streams);
        let (sent, arrived, timed_datagrams, timed_batches, samples) = Default::default();
        Self {
            name,
            is_peer,
            link,
            application,
            sent,
            arrived,
            timed_datagrams,
            timed_batches,
            samples,
        }
    }

    pub fn median(&self, value: fn(&Sample) -> f64) -> f64 {
        median(self.samples.iter().map(value)).max(0.0)
    }

    /// A pacer leaves some batches short, which makes their packets dearer.
    pub fn mean_batch(&self) -> f64 {
        self.timed_datagrams as f64 / self.timed_batches as f64
    }

    /// The share of datagrams that the network has lost or delayed.
    pub fn percent_disturbed(&self) -> f64 {
        100.0 * self.link.disturbed() as f64 / self.sent as f64
    }

    fn sample(
        &mut self,
        Schedule { batch, lead_in, sample: packets, .. }: Schedule,
    ) -> Result<Sample> {
        self.run(batch, lead_in)?;
        let before = self.sent;
        let sample = self.run(batch, packets)?;
        self.timed_datagrams += self.sent - before;
        self.timed_batches += packets / batch;

        let held = if self.link.disturbed() > 0 { MAX_HELD_BATCHES * batch } else { 0 };
        let least = (self.arrived - held) * (DATAGRAM - MAX_OVERHEAD);
        let (arrived, delivered) = (self.arrived, self.application.verified_in_all()?);
        ensure!(delivered >= least as u64, "{arrived} datagrams delivered only {delivered} bytes");
        Ok(sample)
    }

    /// Runs as many whole batches as `packets` fill.
    fn run(&mut self, batch: usize, packets: usize) -> Result<Sample> {
        let Self { link, application, .. } = self;
        let (mut send, mut acknowledge) = (Stopwatch::default(), Stopwatch::default());
        application.stopwatch = Stopwatch::default();
        let (mut sent, mut arrived) = (0, 0);
        for _ in 0..packets / batch {
            let count = send.time(|| link.send(batch, application))?;
            sent += count;
            arrived += link.carry(count)?;
            application.stopwatch.start();
            link.receive(application)?;
            application.stopwatch.stop();
            acknowledge.time(|| link.acknowledge())?;
            link.carry_back()?;
            send.time(|| link.handle_acks())?;
        }
        self.sent += sent;
        self.arrived += arrived;
        Ok(Sample {
            receive: application.stopwatch.nanoseconds() / arrived as f64,
            acknowledge: acknowledge.nanoseconds() / arrived as f64,
            send: send.nanoseconds() / sent as f64,
        })
    }
}
