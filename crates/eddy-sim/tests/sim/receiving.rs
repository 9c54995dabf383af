//! What receiving costs in copies and memory when the network misbehaves.

use std::time::Duration;

use eddy_sim::quic::{Dir, Event, ReadError, StreamId, Version, Window};
use eddy_sim::transfer::Content;
use eddy_sim::{Application, Context, Link};

use crate::pair::{MB, MBIT, Pair, VERSIONS, ms};

#[test]
fn with_one_percent_reordered_reverso_copies_at_most_four_percent() {
    // The late packet is overtaken by about 2, 8, 80 or 400 others.
    for lateness in [250, 1000, 10_000, 50_000].map(Duration::from_micros) {
        for version in VERSIONS {
            let mut link = Link::new(100 * MBIT, ms(25));
            (link.reorder, link.reorder_delay) = (0.01, lateness);
            // Nothing overflows, so that only the reordering counts.
            link.queue = 10 * MB;
            let mut pair = Pair::new(version, link);
            let client = pair.download(10 * MB, ms(60_000));
            let share = pair.sim.connection(client).stats().stream_bytes_copied as f64 / 10e6;
            println!("{version}, {lateness:?} late: {:.2} % copied", 100.0 * share);
            assert!(pair.link_stats()[1].reordered > 50);
            // In version 1 the late packet and its neighbours cannot be guessed.
            assert!(share <= if version == Version::Reverso { 0.04 } else { 0.15 });
        }
    }
}

const WINDOW: u64 = 16 << 20;
const SIZE: u64 = 24 * MB;

/// Reads 10 KB every 10 ms: a small part of what the link brings.
#[derive(Default)]
struct SlowReader {
    stream: Option<StreamId>,
    received: u64,
    peak_memory: usize,
    done: bool,
}

impl Application for SlowReader {
    fn on_event(&mut self, cx: &mut Context<'_>, event: Event) {
        if event == Event::Connected {
            let id = *self.stream.insert(cx.connection.open(Dir::Bi).unwrap());
            assert_eq!(cx.connection.send_stream(id).write(&SIZE.to_be_bytes()), Ok(8));
            cx.wake_after(ms(10));
        }
    }

    fn on_wake(&mut self, cx: &mut Context<'_>) {
        let id = self.stream.unwrap();
        self.peak_memory = self.peak_memory.max(cx.connection.stats().receive_memory);
        match cx.connection.recv_stream(id).read(10_000) {
            Ok(Some(data)) => {
                assert!(Content::new(id.into()).matches(self.received, &data));
                self.received += data.len() as u64;
            }
            Ok(None) => return self.done = true,
            Err(error) => assert_eq!(error, ReadError::Blocked),
        }
        cx.wake_after(ms(10));
    }
}

#[test]
fn a_slow_reader_with_a_large_window_completes_under_loss() {
    for version in VERSIONS {
        let mut link = Link::new(1000 * MBIT, Duration::from_micros(250));
        (link.loss, link.reorder) = (0.03, 0.03);
        let mut pair = Pair::new(version, link);
        pair.configure(|it| {
            (it.stream_window, it.connection_window) =
                (Window::fixed(WINDOW), Window::fixed(WINDOW))
        });
        let client = pair.connect(SlowReader::default());
        pair.sim.run_until(ms(60_000), |sim| sim.application::<SlowReader>(client).done).unwrap();
        let reader = pair.sim.application::<SlowReader>(client);
        assert_eq!(reader.received, SIZE);
        // The window did fill, and cost little more memory than its size.
        let held = reader.peak_memory as f64 / WINDOW as f64;
        assert!((0.95..1.25).contains(&held), "{version}: {held}");
    }
}
