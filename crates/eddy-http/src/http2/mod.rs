//! What the client and the server share for HTTP/2: receive windows that follow the path.
//!
//! Each `body` reports to its connection's `readers`. The `tuner` measures the round trip, has
//! `sizes` work out the windows within the `budget`, and sets them.

mod body;
mod budget;
mod readers;
mod sizes;
mod tuner;

pub(crate) use body::Http2Body;
pub(crate) use budget::WindowBudget;
pub(crate) use readers::Readers;
pub(crate) use sizes::Bounds;
pub(crate) use tuner::WindowTuner;
