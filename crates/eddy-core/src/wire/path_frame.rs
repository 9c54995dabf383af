//! The frames of Multipath QUIC (draft-ietf-quic-multipath-21 §4), for both directions.

use super::ack::{Ack, OutgoingAck, PATH_ACK, PATH_ACK_ECN};
use super::cursor::{Encode, Malformed, Reader, Writer};
use crate::types::{ConnectionId, PathId, PathStatus};

const PATH_ABANDON: u64 = 0x3e75;
const PATH_STATUS_BACKUP: u64 = 0x3e76;
const PATH_STATUS_AVAILABLE: u64 = 0x3e77;
const PATH_NEW_CONNECTION_ID: u64 = 0x3e78;
const PATH_RETIRE_CONNECTION_ID: u64 = 0x3e79;
const MAX_PATH_ID: u64 = 0x3e7a;
const PATHS_BLOCKED: u64 = 0x3e7b;
const PATH_CIDS_BLOCKED: u64 = 0x3e7c;

/// What a multipath frame says of its path. Names follow the draft, without their `PATH_`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PathFrame<'a> {
    /// Acknowledges packets of the path's number space.
    Ack(Ack<'a>),
    /// The sender abandons the path.
    Abandon {
        /// The error code.
        code: u64,
    },
    /// Says how the sender wants the path to be used.
    Status {
        /// Its wish.
        status: PathStatus,
        /// Only the frame with the highest sequence number counts.
        sequence: u64,
    },
    /// Issues a connection ID for the path.
    NewConnectionId {
        /// The number of the ID.
        sequence: u64,
        /// The IDs with lower numbers are to be retired.
        retire_prior_to: u64,
        /// The ID.
        id: ConnectionId,
        /// What a stateless reset for it ends with.
        reset_token: [u8; 16],
    },
    /// Retires the path's connection ID with this number.
    RetireConnectionId(u64),
    /// The path is the highest that may be used.
    MaxPathId,
    /// The path is the highest that may be used, and the sender wants more.
    PathsBlocked,
    /// The sender waits for a connection ID for the path.
    CidsBlocked {
        /// The number of the ID that it expects.
        next_sequence: u64,
    },
}

/// The fields of NEW_CONNECTION_ID, with or without a path before them (RFC 9000 §19.15).
pub(super) fn decode_new_id<'a, R: Reader<'a>>(
    r: &mut R,
) -> Result<(u64, u64, ConnectionId, [u8; 16]), Malformed> {
    let (sequence, retire_prior_to) = (r.varint()?, r.varint()?);
    let id = ConnectionId::new(r.short_counted()?);
    let id = id.filter(|id| !id.is_empty() && retire_prior_to <= sequence).ok_or(Malformed)?;
    Ok((sequence, retire_prior_to, id, r.array()?))
}

impl<'a> PathFrame<'a> {
    /// `None` if `ty` is not a multipath frame.
    pub(super) fn decode<R: Reader<'a>>(
        ty: u64,
        r: &mut R,
    ) -> Result<Option<(PathId, Self)>, Malformed> {
        if !matches!(ty, PATH_ACK | PATH_ACK_ECN | PATH_ABANDON..=PATH_CIDS_BLOCKED) {
            return Ok(None);
        }
        let path = PathId(r.varint()?);
        let frame = match ty {
            PATH_ABANDON => Self::Abandon { code: r.varint()? },
            PATH_STATUS_BACKUP => {
                Self::Status { status: PathStatus::Backup, sequence: r.varint()? }
            }
            PATH_STATUS_AVAILABLE => {
                Self::Status { status: PathStatus::Available, sequence: r.varint()? }
            }
            PATH_NEW_CONNECTION_ID => {
                let (sequence, retire_prior_to, id, reset_token) = decode_new_id(r)?;
                Self::NewConnectionId { sequence, retire_prior_to, id, reset_token }
            }
            PATH_RETIRE_CONNECTION_ID => Self::RetireConnectionId(r.varint()?),
            MAX_PATH_ID => Self::MaxPathId,
            PATHS_BLOCKED => Self::PathsBlocked,
            PATH_CIDS_BLOCKED => Self::CidsBlocked { next_sequence: r.varint()? },
            _ => Self::Ack(Ack::decode(r, ty == PATH_ACK_ECN)?),
        };
        Ok(Some((path, frame)))
    }

    /// The frame's type on the wire.
    pub fn frame_type(&self) -> u64 {
        match self {
            Self::Ack(ack) => PATH_ACK + u64::from(ack.ecn.is_some()),
            Self::Abandon { .. } => PATH_ABANDON,
            Self::Status { status: PathStatus::Backup, .. } => PATH_STATUS_BACKUP,
            Self::Status { status: PathStatus::Available, .. } => PATH_STATUS_AVAILABLE,
            Self::NewConnectionId { .. } => PATH_NEW_CONNECTION_ID,
            Self::RetireConnectionId(_) => PATH_RETIRE_CONNECTION_ID,
            Self::MaxPathId => MAX_PATH_ID,
            Self::PathsBlocked => PATHS_BLOCKED,
            Self::CidsBlocked { .. } => PATH_CIDS_BLOCKED,
        }
    }

    pub(super) fn encode<W: Writer>(&self, path: PathId, w: &mut W) {
        let ty = self.frame_type();
        match *self {
            Self::Ack(ack) => {
                let Ack { delay, ecn, .. } = ack;
                OutgoingAck { path: Some(path), ranges: ack.ranges(), delay, ecn }.encode(w);
            }
            Self::NewConnectionId { sequence, retire_prior_to, id, reset_token } => {
                w.varints([ty, path.0, sequence, retire_prior_to]);
                w.short_counted(&id);
                w.bytes(&reset_token);
            }
            Self::Abandon { code: field }
            | Self::Status { sequence: field, .. }
            | Self::RetireConnectionId(field)
            | Self::CidsBlocked { next_sequence: field } => w.varints([ty, path.0, field]),
            Self::MaxPathId | Self::PathsBlocked => w.varints([ty, path.0]),
        }
    }
}
