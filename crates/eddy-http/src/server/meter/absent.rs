//! Stands in for this module in a build without metrics.

use http::{Method, Response, Version};

use crate::budget::Budget;

#[derive(Debug, Default)]
pub(super) struct Meter(());

impl Meter {
    pub(super) fn begin(&self, _arm: &str, _: Version) -> RequestMetrics {
        RequestMetrics
    }

    pub(super) fn on_bad_head(&self, _arm: &str, _: Version) {}
}

pub(super) struct RequestMetrics;

impl RequestMetrics {
    pub(super) fn on_response<B>(&mut self, _: &Response<B>, _: &Method) {}

    pub(super) fn on_content(&mut self, _length: usize) {}

    pub(super) fn on_end(&mut self) {}

    pub(super) fn on_failure(&mut self) {}
}

pub(super) fn report_budget(_: &Budget) {}

pub(super) fn count_evictions(_count: usize) {}
