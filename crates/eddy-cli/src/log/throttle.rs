//! Leaves out a warning that repeats, since clients can cause one with every request.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracing::callsite::Identifier;
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

use crate::failure::note;

/// Each kind of warning is shown so many times in a period.
const BURST: u64 = 10;
const PERIOD: Duration = Duration::from_secs(10);

/// When the period of each kind began, and how many warnings it has had.
#[derive(Default)]
pub(super) struct Throttle(Mutex<HashMap<Identifier, (Instant, u64)>>);

impl<S: Subscriber> Layer<S> for Throttle {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let mut kinds = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (start, count) =
            kinds.entry(event.metadata().callsite()).or_insert((Instant::now(), 0));
        if start.elapsed() >= PERIOD {
            if *count > BURST {
                note(format_args!("{} warnings like the next were left out", *count - BURST));
            }
            (*start, *count) = (Instant::now(), 0);
        }
        *count += 1;
        if *count == BURST + 1 {
            note("that warning keeps coming, and is left out for up to ten seconds");
        }
        *count <= BURST
    }
}
