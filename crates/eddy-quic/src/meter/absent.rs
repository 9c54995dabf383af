//! Stands in for this module in a build without metrics, where no connection has a meter.

use std::time::Instant;

use eddy_core::{Connection, Event};

#[derive(Debug)]
pub(crate) enum Meter {}

impl Meter {
    pub(crate) fn new(_: &Connection, _: Instant) -> Option<Box<Self>> {
        None
    }

    pub(crate) fn on_event(&mut self, _: Instant, _: &Event, _: &Connection) {}

    pub(crate) fn on_timeout(&mut self, _: Instant, _: &Connection) {}

    pub(crate) fn deadline(&mut self, _: Instant) -> Option<Instant> {
        None
    }
}
