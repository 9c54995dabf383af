//! A flow's client: it makes the requests of its workload.

use std::time::Duration;

use eddy_core::{Event, Route};

use crate::application::{Application, Context};
use crate::transfer::Download;
use crate::workload::{Requests, Visit};

pub(super) struct User {
    pub(super) visit: Visit,
    pub(super) download: Download,
    start: Duration,
    /// The sizes of the requests that wait for their time.
    waiting: Option<Vec<u64>>,
    pub(super) is_done: bool,
}

impl User {
    /// It connects at `start`, and opens a path over each of the other `routes`.
    pub(super) fn new(visit: Visit, start: Duration, routes: Vec<Route>) -> Self {
        let download = Download::new([]).with_paths(routes);
        Self { visit, download, start, waiting: None, is_done: false }
    }

    fn advance(&mut self, cx: &mut Context<'_>) {
        if self.is_done || self.waiting.is_some() || !self.download.is_done() {
            return;
        }
        let now = cx.elapsed() - self.start;
        match self.visit.advance(now) {
            None => self.is_done = true,
            Some(Requests { at, sizes }) if at <= now => self.download.request(cx, sizes),
            Some(Requests { at, sizes }) => {
                self.waiting = Some(sizes);
                cx.wake_after(at - now);
            }
        }
    }
}

impl Application for User {
    fn on_start(&mut self, cx: &mut Context<'_>) {
        self.advance(cx);
    }

    fn on_event(&mut self, cx: &mut Context<'_>, event: Event) {
        self.download.on_event(cx, event);
        self.advance(cx);
    }

    fn on_wake(&mut self, cx: &mut Context<'_>) {
        self.download.request(cx, self.waiting.take().unwrap_or_default());
    }
}
