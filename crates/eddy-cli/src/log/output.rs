//! Standard error, which a server writes on a thread of its own so that it never waits for a reader.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use crate::failure::as_note;

/// The most lines that wait to be written. Further ones are counted and dropped.
const MAX_QUEUED: usize = 1024;
/// A line may quote a client's text, and is cut at this length.
const MAX_LINE: usize = 2048;
/// How long the exit waits for the last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<SyncSender<String>> = OnceLock::new();
static UNWRITTEN: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);

/// Takes one line with each write.
pub(crate) struct Output;

impl Write for Output {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some(queue) = QUEUE.get() else {
            return io::stderr().write_all(line).map(|()| line.len());
        };
        let mut text = String::from_utf8_lossy(&line[..line.len().min(MAX_LINE)]).into_owned();
        text.extend((line.len() > MAX_LINE).then_some("...\n"));
        UNWRITTEN.fetch_add(1, Relaxed);
        if queue.try_send(text).is_err() {
            UNWRITTEN.fetch_sub(1, Relaxed);
            DROPPED.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From now on no write waits.
pub(crate) fn detach() -> io::Result<()> {
    let (queue, lines) = sync_channel(MAX_QUEUED);
    thread::Builder::new().name("stderr".into()).spawn(|| write_all(lines))?;
    _ = QUEUE.set(queue);
    Ok(())
}

fn write_all(lines: Receiver<String>) {
    for mut text in lines {
        if let dropped @ 1.. = DROPPED.swap(0, Relaxed) {
            text += &as_note(format_args!(
                "standard error is read too slowly, and lacks {dropped} lines"
            ));
        }
        _ = io::stderr().write_all(text.as_bytes());
        UNWRITTEN.fetch_sub(1, Relaxed);
    }
}

/// Gives the lines that wait a moment to be written.
pub(crate) fn flush() {
    let start = Instant::now();
    while UNWRITTEN.load(Relaxed) > 0 && start.elapsed() < FLUSH_TIMEOUT {
        thread::sleep(Duration::from_millis(1));
    }
}
