//! Shows what the libraries log, on standard error.

pub(crate) mod output;
mod throttle;

use std::fmt;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::failure::as_note;
use output::Output;
use throttle::Throttle;

pub(crate) fn start(verbose: u8) {
    let level = [Level::WARN, Level::DEBUG, Level::TRACE][usize::from(verbose.min(2))];
    // h2 would log every frame.
    let ours = Targets::new().with_target("eddy", level).with_default(Level::WARN);
    // The report of a failed write would itself panic if standard error is closed.
    let log = tracing_subscriber::fmt().log_internal_errors(false).with_max_level(level);
    let log = log.with_writer(|| Output).with_target(false);
    match verbose {
        0 => log.event_format(AsNote).finish().with(Throttle::default()).init(),
        _ => log.finish().with(ours).init(),
    }
}

/// Makes a library's warning look like the command's own.
struct AsNote;

impl<S, F> FormatEvent<S, F> for AsNote
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    F: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, F>,
        mut output: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        output.write_str(&as_note(text))
    }
}
