//! Reports a server's connections through the `metrics` facade.
//!
//! The packet path knows nothing of this. A meter reads the counters that a connection keeps anyway,
//! and reports what they have gained: at a few events, and a while after any activity.

mod series;

use std::sync::Arc;
use std::time::{Duration, Instant};

use eddy_core::multipath::{PathEvent, PathId};
use eddy_core::{Connection, Event, Side};
use metrics::Counter;

use series::{PATH_TOTALS, STREAM_TOTALS, Series};

/// How far the metrics may lag behind a connection.
const TICK: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Meter {
    series: Arc<Series>,
    began: Instant,
    tick: Tick,
    /// These three are as they were last reported.
    streams: [u64; STREAM_TOTALS.len()],
    paths: Box<[(PathId, [u64; PATH_TOTALS.len()])]>,
    open_paths: u32,
}

#[derive(Clone, Copy, Debug)]
enum Tick {
    /// The connection has had no turn since the last tick, and costs nothing.
    Idle,
    Due(Instant),
    /// The turn that follows a tick is no activity.
    Done,
}

impl Meter {
    pub(crate) fn new(connection: &Connection, now: Instant) -> Option<Box<Self>> {
        let series = (connection.side() == Side::Server).then(|| Series::of(connection.arm()))?;
        series.started.increment(1);
        series.connections.increment(1);
        Some(Box::new(Self {
            series,
            began: now,
            tick: Tick::Idle,
            streams: Default::default(),
            paths: Box::default(),
            open_paths: 0,
        }))
    }

    /// The meter is to be dropped after [`Event::Closed`].
    pub(crate) fn on_event(&mut self, now: Instant, event: &Event, connection: &Connection) {
        match event {
            Event::Connected => {
                self.series.count_handshake(connection, now.saturating_duration_since(self.began))
            }
            Event::Path(PathEvent::Opened(_)) => self.series.paths_opened.increment(1),
            Event::Path(PathEvent::Stalled(_)) => self.series.paths_stalled.increment(1),
            // A connection forgets the counters of old paths.
            Event::Path(PathEvent::Closed(..)) => self.report(connection),
            Event::Closed => {
                self.report(connection);
                self.series.count_end(connection);
            }
            _ => {}
        }
    }

    pub(crate) fn on_timeout(&mut self, now: Instant, connection: &Connection) {
        if matches!(self.tick, Tick::Due(at) if at <= now) {
            self.tick = Tick::Done;
            self.report(connection);
        }
    }

    /// When the next report is due. To be called once after each of the connection's turns.
    pub(crate) fn deadline(&mut self, now: Instant) -> Option<Instant> {
        let deadline = match self.tick {
            Tick::Idle => Some(now + TICK),
            Tick::Due(at) => Some(at),
            Tick::Done => None,
        };
        self.tick = deadline.map_or(Tick::Idle, Tick::Due);
        deadline
    }

    fn report(&mut self, connection: &Connection) {
        let (series, stats) = (&*self.series, connection.stats());
        let streams = STREAM_TOTALS.map(|total| (total.read)(&stats));
        add_gains(&series.streams, &std::mem::replace(&mut self.streams, streams), &streams);
        let paths = stats.paths.iter().map(|path| {
            let known = self.paths.iter().find(|(id, _)| *id == path.id);
            let before = known.map(|(_, totals)| *totals).unwrap_or_default();
            let now = PATH_TOTALS.map(|total| (total.read)(path));
            add_gains(&series.paths, &before, &now);
            // Until the handshake is complete the round-trip time may be a mere assumption.
            if before != now && connection.is_connected() {
                series.rtt.record(path.rtt);
            }
            (path.id, now)
        });
        self.paths = paths.collect();
        let open_paths = connection.routes().count() as u32;
        series.open_paths.increment(f64::from(open_paths) - f64::from(self.open_paths));
        self.open_paths = open_paths;
    }
}

fn add_gains(counters: &[Counter], before: &[u64], now: &[u64]) {
    for ((counter, before), now) in counters.iter().zip(before).zip(now) {
        if now > before {
            counter.increment(now - before);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.series.connections.decrement(1);
        self.series.open_paths.decrement(self.open_paths);
    }
}
