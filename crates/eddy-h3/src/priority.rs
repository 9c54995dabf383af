//! The order in which a client wants its responses (RFC 9218).

use std::collections::{BTreeMap, BTreeSet};

use http::{HeaderMap, HeaderName, HeaderValue};
use sfv::{BareItem, Dictionary, Item, ListEntry, Parser};

use crate::{Code, Error, varint};

/// A longer value is ignored. Honest ones have about six bytes.
pub(crate) const MAX_VALUE: usize = 1024;
/// How many streams' updates are remembered. The oldest streams are forgotten first.
const MAX_UPDATES: usize = 1024;

/// How much a response matters to the client (RFC 9218 §4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Priority {
    /// From 0, the most urgent, to 7. The default is 3.
    pub urgency: u8,
    /// Whether a part of the response is of use, so that it should take turns with its equals.
    /// The default is false.
    pub incremental: bool,
}

impl Default for Priority {
    fn default() -> Self {
        Self { urgency: 3, incremental: false }
    }
}

impl Priority {
    /// Replaces the parameters that a message's `priority` field names (§5, §8). Gives `None` if
    /// there is no such field, or if it is malformed.
    pub fn merge_headers(self, headers: &HeaderMap) -> Option<Self> {
        static NAME: HeaderName = HeaderName::from_static("priority");
        headers.get(&NAME)?;
        let lines: Vec<_> = headers.get_all(&NAME).iter().map(HeaderValue::as_bytes).collect();
        self.merge(&lines.join(&b','))
    }

    /// §4: unknown parameters, and values of the wrong type or range, are ignored.
    fn merge(self, value: &[u8]) -> Option<Self> {
        if value.len() > MAX_VALUE {
            return None;
        }
        let parameters: Dictionary = Parser::new(value).parse().ok()?;
        let get = |name: &str| match parameters.get(name)? {
            ListEntry::Item(Item { bare_item, .. }) => Some(bare_item),
            ListEntry::InnerList(_) => None,
        };
        let urgency = get("u").and_then(BareItem::as_integer).and_then(|u| u8::try_from(u).ok());
        Some(Self {
            urgency: urgency.filter(|&urgency| urgency <= 7).unwrap_or(self.urgency),
            incremental: get("i").and_then(BareItem::as_boolean).unwrap_or(self.incremental),
        })
    }

    /// The priority of `stream` for a QUIC that sends the highest first and lets equals take
    /// turns. Within an urgency, whole responses go in the order of their requests, and
    /// incremental ones share what is left (§10). Those of the default urgency have rank 0.
    pub fn rank(self, stream: u64) -> i32 {
        const LEVEL: i32 = 1 << 27;
        let position = (stream / 4).min(LEVEL as u64 - 2) as i32;
        let precedence = if self.incremental { 0 } else { LEVEL - 1 - position };
        (3 - i32::from(self.urgency.min(7))) * LEVEL + precedence
    }
}

/// The latest PRIORITY_UPDATE of each request stream. One may arrive before its request (§7).
#[derive(Debug, Default)]
pub(crate) struct Updates {
    latest: BTreeMap<u64, Priority>,
    unreported: BTreeSet<u64>,
}

impl Updates {
    /// Takes the payload of a frame (§7.2).
    pub(crate) fn apply(&mut self, mut payload: &[u8]) -> Result<(), Error> {
        let stream = varint::get(&mut payload)
            .ok_or(Error::connection(Code::H3_FRAME_ERROR, "PRIORITY_UPDATE is cut off"))?;
        if stream % 4 != 0 {
            let reason = "PRIORITY_UPDATE does not name a request stream";
            return Err(Error::connection(Code::H3_ID_ERROR, reason));
        }
        let Some(priority) = Priority::default().merge(payload) else { return Ok(()) };
        self.latest.insert(stream, priority);
        self.unreported.insert(stream);
        if self.latest.len() > MAX_UPDATES
            && let Some((oldest, _)) = self.latest.pop_first()
        {
            self.unreported.remove(&oldest);
        }
        Ok(())
    }

    pub(crate) fn get(&self, stream: u64) -> Option<Priority> {
        self.latest.get(&stream).copied()
    }

    pub(crate) fn poll(&mut self) -> Option<(u64, Priority)> {
        let stream = self.unreported.pop_first()?;
        Some((stream, self.get(stream)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(value: &str) -> Option<(u8, bool)> {
        Priority::default().merge(value.as_bytes()).map(|p| (p.urgency, p.incremental))
    }

    #[test]
    fn values_are_structured_dictionaries() {
        assert_eq!(parse(""), Some((3, false)));
        assert_eq!(parse("u=0"), Some((0, false)));
        assert_eq!(parse("u=5, i"), Some((5, true)));
        assert_eq!(parse("i=?0,u=1;x=2,u=7"), Some((7, false)));
        assert_eq!(parse(r#"x="u=1, i", y=(1 2)"#), Some((3, false)));
        for wrong in ["u=8", "u=-1", "u=1.0", "u=(1)", "u", "i=1"] {
            assert_eq!(parse(wrong), Some((3, false)), "{wrong}");
        }
        assert_eq!(parse("u=1,"), None);
        assert_eq!(parse(&format!("u=1,x={}", "y".repeat(MAX_VALUE))), None);
    }

    #[test]
    fn a_response_replaces_only_what_it_names() {
        let asked = Priority { urgency: 5, incremental: true };
        let mut headers = HeaderMap::new();
        assert_eq!(asked.merge_headers(&headers), None);
        headers.append("priority", HeaderValue::from_static("x"));
        headers.append("priority", HeaderValue::from_static("u=1"));
        assert_eq!(asked.merge_headers(&headers), Some(Priority { urgency: 1, ..asked }));
    }

    #[test]
    fn ranks_fall_by_urgency_and_then_by_stream() {
        let rank = |urgency, incremental, stream| Priority { urgency, incremental }.rank(stream);
        let level =
            |u| [(false, 0), (false, 4), (false, 1 << 61), (true, 0)].map(|(i, s)| rank(u, i, s));
        let ranks: Vec<_> = (0..8).flat_map(level).collect();
        assert!(ranks.is_sorted_by(|earlier, later| earlier > later));
        assert_eq!([rank(3, true, 0), rank(3, true, 400)], [0, 0]);
    }

    #[test]
    fn only_the_latest_updates_are_kept() {
        let mut updates = Updates::default();
        for (stream, value) in (0..5000).flat_map(|n| [(n * 4, "u=1"), (n * 4, "i")]) {
            let mut payload = Vec::new();
            varint::put(&mut payload, stream);
            updates.apply(&[&payload, value.as_bytes()].concat()).unwrap();
        }
        let reported: Vec<_> = std::iter::from_fn(|| updates.poll()).collect();
        assert_eq!(reported.len(), MAX_UPDATES);
        assert_eq!(reported.last(), Some(&(19_996, Priority { urgency: 3, incremental: true })));
    }
}
