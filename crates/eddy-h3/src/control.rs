//! The peer's control stream (RFC 9114 §6.2.1).

use bytes::Bytes;

use crate::frame::{self, FrameReader};
use crate::priority::{self, Updates};
use crate::settings::PeerSettings;
use crate::{Code, Error, varint};

/// The longest SETTINGS payload: room for 256 settings in their longest encoding.
const MAX_SETTINGS: u64 = 4096;

const BAD_ID_FRAME: Error =
    Error::connection(Code::H3_FRAME_ERROR, "a frame does not hold exactly one ID");

/// Which end of the connection this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The end that sends requests.
    Client,
    /// The end that answers them.
    Server,
}

/// Reads the peer's control stream, and remembers what it said.
#[derive(Debug)]
pub(crate) struct ControlReader {
    role: Role,
    /// Whether this end has offered WebTransport.
    pub(crate) webtransport: bool,
    frames: FrameReader,
    /// The type of the frame whose payload is being collected.
    collecting: Option<u64>,
    max_push_id: u64,
    pub(crate) settings: Option<PeerSettings>,
    pub(crate) goaway: Option<u64>,
    pub(crate) priorities: Updates,
}

impl ControlReader {
    pub(crate) fn new(role: Role, webtransport: bool) -> Self {
        let (frames, priorities) = Default::default();
        Self {
            role,
            webtransport,
            frames,
            collecting: None,
            max_push_id: 0,
            settings: None,
            goaway: None,
            priorities,
        }
    }

    pub(crate) fn read(&mut self, mut input: Bytes) -> Result<(), Error> {
        loop {
            if let Some(kind) = self.collecting {
                let Some(payload) = self.frames.collect(&mut input) else { return Ok(()) };
                self.collecting = None;
                self.apply(kind, &payload)?;
            }
            let Some((kind, length)) = self.frames.next_header(&mut input) else { return Ok(()) };
            self.collecting = self.wants(kind, length)?.then_some(kind);
        }
    }

    /// Judges a frame by its header, so that no bad frame is buffered.
    fn wants(&self, kind: u64, length: u64) -> Result<bool, Error> {
        match (kind, &self.settings) {
            (frame::SETTINGS, None) if length > MAX_SETTINGS => {
                Err(Error::connection(Code::H3_EXCESSIVE_LOAD, "SETTINGS is too long"))
            }
            (frame::SETTINGS, None) => Ok(true),
            (_, None) => Err(Error::connection(
                Code::H3_MISSING_SETTINGS,
                "the control stream does not start with SETTINGS",
            )),
            (frame::SETTINGS, _) => Err(Error::unexpected("a second SETTINGS frame")),
            (frame::MAX_PUSH_ID, _) if self.role == Role::Client => {
                Err(Error::unexpected("MAX_PUSH_ID from a server"))
            }
            (frame::GOAWAY | frame::MAX_PUSH_ID | frame::CANCEL_PUSH, _) => {
                if length > 8 {
                    Err(BAD_ID_FRAME)
                } else {
                    Ok(true)
                }
            }
            // RFC 9218 §7.2
            (frame::PRIORITY_UPDATE, _) if self.role == Role::Server => {
                Ok(length <= priority::MAX_VALUE as u64)
            }
            (frame::PUSH_PRIORITY_UPDATE, _) if self.role == Role::Server => {
                Err(Error::connection(Code::H3_ID_ERROR, "PRIORITY_UPDATE names no promised push"))
            }
            (frame::WT_STREAM, _) if self.webtransport => Err(frame::MISPLACED_WT_STREAM),
            _ if frame::is_known(kind) => {
                Err(Error::unexpected("a frame that the control stream cannot carry"))
            }
            _ => Ok(false),
        }
    }

    fn apply(&mut self, kind: u64, mut payload: &[u8]) -> Result<(), Error> {
        if kind == frame::SETTINGS {
            self.settings = Some(PeerSettings::decode(payload)?);
            return Ok(());
        }
        if kind == frame::PRIORITY_UPDATE {
            return self.priorities.apply(payload);
        }
        let id = varint::get(&mut payload).filter(|_| payload.is_empty()).ok_or(BAD_ID_FRAME)?;
        let bad_id = |reason| Err(Error::connection(Code::H3_ID_ERROR, reason));
        match kind {
            // §7.2.6, §5.2
            frame::GOAWAY if self.role == Role::Client && id % 4 != 0 => {
                return bad_id("GOAWAY does not name a request stream");
            }
            frame::GOAWAY if self.goaway.is_some_and(|earlier| id > earlier) => {
                return bad_id("GOAWAY raises its ID");
            }
            frame::GOAWAY => self.goaway = Some(id),
            // §7.2.7
            frame::MAX_PUSH_ID if id < self.max_push_id => return bad_id("MAX_PUSH_ID shrinks"),
            frame::MAX_PUSH_ID => self.max_push_id = id,
            // §7.2.3: this end neither allows nor promises a push.
            _ => return bad_id("CANCEL_PUSH names no promised push"),
        }
        Ok(())
    }
}
