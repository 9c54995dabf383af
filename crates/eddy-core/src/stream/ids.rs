//! Which streams exist, and how many more may (RFC 9000 §2.1 and §4.6).

use super::window::Credit;
use crate::error::{ErrorCode, TransportError};
use crate::types::{Dir, Side, StreamId};

/// quiceh writes a malformed header for stream 16383, and for every stream from 2^22 up.
const QUICEH_STREAMS: u64 = (1 << 20) - 1;
const QUICEH_SERVER_UNI_STREAMS: u64 = 16383 / 4;

/// The streams of one kind that the peer opens.
#[derive(Debug)]
struct RemoteStreamLimit {
    concurrency: u64,
    opened: u64,
    accepted: u64,
    closed: u64,
    /// The last limit announced.
    limit: u64,
    update_queued: bool,
}

#[derive(Debug)]
pub(super) struct StreamIds {
    side: Side,
    /// VReverso reserves stream 0, so a client's bidirectional streams start at 4.
    pub(super) reserves_zero: bool,
    /// Whether to keep below the IDs that quiceh cannot write.
    pub(super) quiceh_compat: bool,
    pub(super) local: [Credit; 2],
    remote: [RemoteStreamLimit; 2],
}

impl StreamIds {
    pub(super) fn new(side: Side, concurrency: [u32; 2]) -> Self {
        let granted = |streams: u32| RemoteStreamLimit {
            concurrency: streams.into(),
            opened: 0,
            accepted: 0,
            closed: 0,
            limit: streams.into(),
            update_queued: false,
        };
        Self {
            side,
            reserves_zero: false,
            quiceh_compat: false,
            local: Default::default(),
            remote: concurrency.map(granted),
        }
    }

    pub(super) fn is_local(&self, id: StreamId) -> bool {
        id.initiator() == self.side
    }

    fn first_index(&self, initiator: Side, dir: Dir) -> u64 {
        u64::from(self.reserves_zero && initiator == Side::Client && dir == Dir::Bi)
    }

    /// The ID of the stream that is opened after `count` others of its kind.
    fn id(&self, initiator: Side, dir: Dir, count: u64) -> StreamId {
        StreamId(
            (count + self.first_index(initiator, dir)) << 2 | (dir as u64) << 1 | initiator as u64,
        )
    }

    fn ceiling(&self, initiator: Side, dir: Dir) -> u64 {
        match (self.quiceh_compat, initiator, dir) {
            (false, ..) => u64::MAX,
            (true, Side::Server, Dir::Uni) if self.side == Side::Client => {
                QUICEH_SERVER_UNI_STREAMS
            }
            (true, ..) => QUICEH_STREAMS,
        }
    }

    pub(super) fn open(&mut self, dir: Dir) -> Option<StreamId> {
        let (count, ceiling) = (self.local[dir as usize].used, self.ceiling(self.side, dir));
        let credit =
            Some(&mut self.local[dir as usize]).filter(|c| c.remaining() > 0 && count < ceiling)?;
        credit.used += 1;
        Some(self.id(self.side, dir, count))
    }

    pub(super) fn accept(&mut self, dir: Dir) -> Option<StreamId> {
        let granted = Some(&mut self.remote[dir as usize]).filter(|g| g.accepted < g.opened)?;
        granted.accepted += 1;
        let count = granted.accepted - 1;
        Some(self.id(!self.side, dir, count))
    }

    /// Checks a stream that a frame names, and returns those that the frame opens (RFC 9000 §3.2).
    pub(super) fn admit(
        &mut self,
        id: StreamId,
    ) -> Result<impl Iterator<Item = StreamId> + use<>, TransportError> {
        let (initiator, dir) = (id.initiator(), id.dir());
        let state_error = |reason| ErrorCode::STREAM_STATE_ERROR.because(reason);
        let before = id.index().checked_sub(self.first_index(initiator, dir));
        let before = before.ok_or_else(|| state_error("stream 0 is reserved"))?;
        let granted = &mut self.remote[dir as usize];
        let new = if initiator == self.side {
            if before >= self.local[dir as usize].used {
                return Err(state_error("a frame for a stream that we have not opened"));
            }
            0
        } else if before >= granted.limit {
            return Err(ErrorCode::STREAM_LIMIT_ERROR.because("too many streams"));
        } else {
            let new = (before + 1).saturating_sub(granted.opened);
            granted.opened += new;
            new
        };
        Ok((0..new).rev().map(move |back| StreamId(id.0 - 4 * back)))
    }

    /// Returns whether to queue MAX_STREAMS.
    pub(super) fn set_concurrency(&mut self, dir: Dir, count: u32) -> bool {
        self.remote[dir as usize].concurrency = count.into();
        let (wanted, granted) = (self.wanted_limit(dir), &mut self.remote[dir as usize]);
        wanted > granted.limit && !std::mem::replace(&mut granted.update_queued, true)
    }

    pub(super) fn on_closed(&mut self, id: StreamId) {
        if !self.is_local(id) {
            self.remote[id.dir() as usize].closed += 1;
        }
    }

    fn wanted_limit(&self, dir: Dir) -> u64 {
        let granted = &self.remote[dir as usize];
        (granted.closed + granted.concurrency).min(self.ceiling(!self.side, dir)).max(granted.limit)
    }

    /// Whether to queue MAX_STREAMS now: there is credit to give, and half is used up.
    pub(super) fn take_update(&mut self, dir: Dir) -> bool {
        let (wanted, granted) = (self.wanted_limit(dir), &mut self.remote[dir as usize]);
        let worth_it =
            wanted > granted.limit && granted.limit - granted.opened <= granted.concurrency / 2;
        worth_it && !std::mem::replace(&mut granted.update_queued, true)
    }

    pub(super) fn announce(&mut self, dir: Dir) -> u64 {
        let (wanted, granted) = (self.wanted_limit(dir), &mut self.remote[dir as usize]);
        (granted.limit, granted.update_queued) = (wanted, false);
        wanted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_vreverso_a_limit_of_n_allows_streams_4_to_4n() {
        let ids = |side| StreamIds { reserves_zero: true, ..StreamIds::new(side, [3, 3]) };
        let (mut client, mut server) = (ids(Side::Client), ids(Side::Server));
        client.local = [Credit::new(3), Credit::new(1)];
        let opened: Vec<_> = std::iter::from_fn(|| client.open(Dir::Bi)).collect();
        assert_eq!(opened, [4, 8, 12].map(StreamId));
        assert_eq!(client.open(Dir::Uni), Some(StreamId(2)));

        let refusal =
            |server: &mut StreamIds, id| server.admit(StreamId(id)).err().map(|e| e.code());
        assert_eq!(refusal(&mut server, 0), Some(ErrorCode::STREAM_STATE_ERROR));
        assert_eq!(refusal(&mut server, 16), Some(ErrorCode::STREAM_LIMIT_ERROR));
        assert_eq!(server.admit(StreamId(12)).unwrap().collect::<Vec<_>>(), opened);
        assert_eq!(server.accept(Dir::Bi), Some(StreamId(4)));
    }

    #[test]
    fn a_quiceh_server_is_never_granted_stream_16383() {
        let mut client =
            StreamIds { quiceh_compat: true, ..StreamIds::new(Side::Client, [0, 100]) };
        (0..5000).for_each(|_| client.on_closed(StreamId(3)));
        client.announce(Dir::Uni);
        assert!(client.admit(StreamId(16379)).is_ok());
        assert!(client.admit(StreamId(16383)).is_err());
    }
}
