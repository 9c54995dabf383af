//! What users ask for, and what they notice of it. The measures are those of "The QUIC Transport
//! Protocol: Design and Internet-Scale Deployment".
//!
//! A [`Visit`] has no I/O, so the same one runs in a scenario and on real sockets.

use std::time::Duration;

/// The size of a page's document, if the page has twice as much.
const DOCUMENT: u64 = 30_000;
/// A player fetches video in pieces of this length, and starts or resumes with one of them.
const SEGMENT: Duration = Duration::from_secs(2);
/// It fetches no more than this ahead.
const BUFFER: Duration = Duration::from_secs(10);

/// What a client asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Workload {
    /// One response.
    #[default]
    Download,
    /// A document of 30 kB, and then all of its objects at once. The nth is 1/n as large as the first.
    Page {
        /// How many there are.
        objects: u32,
    },
    /// A player that fetches one segment of 2 s after another, up to 10 s ahead.
    Video {
        /// Bits per second of video.
        bitrate: u64,
        /// How long it plays.
        length: Duration,
    },
}

impl Workload {
    /// The bytes of a search on a desktop, in the paper.
    pub const SEARCH_SIZE: u64 = 100_000;
    /// The bytes of the usual page.
    pub const PAGE_SIZE: u64 = 1_000_000;
    /// The usual page.
    pub const PAGE: Self = Self::Page { objects: 40 };
    /// The usual video.
    pub const VIDEO: Self = Self::Video { bitrate: 1_500_000, length: Duration::from_secs(20) };
}

/// Requests to make together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requests {
    /// When to make them.
    pub at: Duration,
    /// The size of each response.
    pub sizes: Vec<u64>,
}

/// One user's way through a workload. Times count from the start of the connection.
#[derive(Clone, Debug)]
pub struct Visit {
    workload: Workload,
    size: u64,
    /// How often requests have been made.
    rounds: u32,
    latency: Option<Duration>,
    player: Player,
}

#[derive(Clone, Copy, Debug, Default)]
struct Player {
    /// The length of the video that has been asked for, and of what has arrived.
    requested: Duration,
    arrived: Duration,
    /// When that will have been played.
    runs_out: Duration,
    stalled: Duration,
}

impl Visit {
    /// `size` is the bytes of a download, or of a page with its objects.
    pub fn new(workload: Workload, size: u64) -> Self {
        Self { workload, size, rounds: 0, latency: None, player: Player::default() }
    }

    /// Call it at the start, and whenever all responses have arrived. `None` ends the visit.
    pub fn advance(&mut self, now: Duration) -> Option<Requests> {
        self.rounds += 1;
        let document = DOCUMENT.min(self.size / 2);
        let sizes = match (self.workload, self.rounds) {
            (Workload::Video { bitrate, length }, _) => return self.play(now, bitrate, length),
            (Workload::Download, 1) => vec![self.size],
            (Workload::Page { .. }, 1) => vec![document],
            (Workload::Page { objects: objects @ 1.. }, 2) => {
                object_sizes(self.size - document, objects)
            }
            _ => {
                self.latency.get_or_insert(now);
                return None;
            }
        };
        Some(Requests { at: now, sizes })
    }

    fn play(&mut self, now: Duration, bitrate: u64, length: Duration) -> Option<Requests> {
        let player = &mut self.player;
        if player.requested > player.arrived {
            match self.latency {
                None => self.latency = Some(now),
                Some(_) => player.stalled += now.saturating_sub(player.runs_out),
            }
            player.runs_out = player.runs_out.max(now) + (player.requested - player.arrived);
            player.arrived = player.requested;
        }
        let next = Some(SEGMENT.min(length - player.arrived)).filter(|it| !it.is_zero())?;
        player.requested += next;
        let bytes = (bitrate as f64 / 8.0 * next.as_secs_f64()) as u64;
        Some(Requests {
            at: now.max((player.runs_out + next).saturating_sub(BUFFER)),
            sizes: vec![bytes],
        })
    }

    /// The time until all had arrived, or until a video began to play. `None` before that.
    pub fn latency(&self) -> Option<Duration> {
        self.latency
    }

    /// The share of a viewer's time that a video has stood still since it began. One that has arrived
    /// whole counts as played to its end, and any other as played until `now`.
    pub fn rebuffer_rate(&self, now: Duration) -> Option<f64> {
        let Player { requested, arrived, runs_out, stalled } = self.player;
        let now = if arrived == requested { runs_out } else { now };
        let stalled = stalled + now.saturating_sub(runs_out);
        let played = arrived.saturating_sub(runs_out.saturating_sub(now));
        (!arrived.is_zero())
            .then(|| stalled.as_secs_f64() / (stalled + played).as_secs_f64().max(1e-9))
    }
}

fn object_sizes(total: u64, count: u32) -> Vec<u64> {
    let weights = || (1..=count).map(|rank| 1.0 / f64::from(rank));
    let unit = total as f64 / weights().sum::<f64>();
    let mut sizes: Vec<_> = weights().map(|weight| (unit * weight) as u64).collect();
    sizes[0] = total.saturating_sub(sizes[1..].iter().sum());
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn s(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn a_page_is_a_document_and_then_its_objects() {
        let mut visit = Visit::new(Workload::Page { objects: 3 }, 140_000);
        let sizes = [0, 1, 5].map(|now| visit.advance(s(now)).map(|it| it.sizes));
        assert_eq!(sizes, [Some(vec![30_000]), Some(vec![60_000, 30_000, 20_000]), None]);
        assert_eq!((visit.latency(), visit.rebuffer_rate(s(5))), (Some(s(5)), None));
    }

    #[test]
    fn a_player_stalls_while_its_buffer_is_empty() {
        let mut visit = Visit::new(Workload::Video { bitrate: 8000, length: s(5) }, 0);
        let sizes = [0, 1, 6].map(|now| visit.advance(s(now)).unwrap().sizes[0]);
        assert_eq!((sizes, visit.latency()), ([2000, 2000, 1000], Some(s(1))));
        // It has played from 1 to 3, and from 6 on.
        assert_eq!([7, 9].map(|now| visit.rebuffer_rate(s(now))), [Some(0.5); 2]);
        assert_eq!((visit.advance(s(7)), visit.rebuffer_rate(s(7))), (None, Some(3.0 / 8.0)));
    }

    #[test]
    fn a_player_waits_while_its_buffer_is_full() {
        let (mut visit, mut now) = (Visit::new(Workload::VIDEO, 0), s(0));
        let times =
            std::iter::from_fn(|| visit.advance(now).map(|it| it.at).inspect(|&at| now = at));
        assert_eq!(times.collect::<Vec<_>>(), [0, 0, 0, 0, 0, 2, 4, 6, 8, 10].map(s));
        assert_eq!(visit.rebuffer_rate(s(10)), Some(0.0));
    }
}
