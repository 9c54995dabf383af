//! The paths of a connection.

use std::mem::MaybeUninit;

use eddy_core::multipath::{self, PathId, PathStatus};

use super::io::Route;
use super::on_connection;
use super::pointers::set;
use crate::connection::Connection;
use crate::endpoint::Endpoint;
use crate::status::{Error, Result, Status};

/// Where a path is in its life.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathState {
    EddyPathOpening,
    EddyPathOpen,
    /// An acknowledgement is overdue, and other paths take its data.
    EddyPathStalled,
    EddyPathClosed,
}

/// A path's addresses and counters.
#[repr(C)]
#[derive(Debug)]
pub struct PathStats {
    pub(crate) id: u64,
    pub(crate) state: PathState,
    /// Whether this end, and the peer, want it used only when no other works.
    pub(crate) is_backup: bool,
    pub(crate) is_peer_backup: bool,
    pub(crate) route: Route,
    pub(crate) rtt_microseconds: u64,
    pub(crate) min_rtt_microseconds: u64,
    pub(crate) congestion_window: u64,
    /// The largest UDP payload in use.
    pub(crate) mtu: u16,
    /// Of UDP payload.
    pub(crate) bytes_received: u64,
    pub(crate) bytes_sent: u64,
    pub(crate) packets_sent: u64,
    pub(crate) packets_lost: u64,
}

impl From<eddy_core::PathStats> for PathStats {
    fn from(path: eddy_core::PathStats) -> Self {
        Self {
            id: path.id.into(),
            state: match path.state {
                multipath::PathState::Opening => PathState::EddyPathOpening,
                multipath::PathState::Open => PathState::EddyPathOpen,
                multipath::PathState::Stalled => PathState::EddyPathStalled,
                _ => PathState::EddyPathClosed,
            },
            is_backup: path.status == PathStatus::Backup,
            is_peer_backup: path.peer_status == PathStatus::Backup,
            route: Route::of(eddy_core::Route { local: path.local, remote: path.remote }),
            rtt_microseconds: path.rtt.as_micros() as u64,
            min_rtt_microseconds: path.min_rtt.as_micros() as u64,
            congestion_window: path.window,
            mtu: path.mtu,
            bytes_received: path.bytes_received,
            bytes_sent: path.bytes_sent,
            packets_sent: path.packets.sent,
            packets_lost: path.packets.lost,
        }
    }
}

fn status(backup: bool) -> PathStatus {
    if backup { PathStatus::Backup } else { PathStatus::Available }
}

fn path_id(connection: &Connection, id: u64) -> Result<PathId> {
    let mut known = connection.quic.paths().into_iter().map(|path| path.id);
    known.find(|&known| u64::from(known) == id).ok_or_else(|| Error::unknown("path"))
}

/// Has a client begin another path, or gives `EDDY_AGAIN` until `EDDY_EVENT_PATH_OPENABLE`. A
/// `backup` is used only when no other works. Send each burst from the local address that it names.
///
/// The connection owns the path. If that is lost, its route is tried again under a new ID.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_path_open(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    route: Option<&Route>,
    backup: bool,
    path: Option<&mut MaybeUninit<u64>>,
) -> Status {
    on_connection(endpoint, connection, |connection, now| {
        set(path, || {
            Ok(connection.quic.open_path(now, Route::parse(route)?, status(backup))?.into())
        })
    })
}

/// Abandons a path other than the last open one. What it has not delivered is sent on the others.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_path_close(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    path: u64,
) -> Status {
    on_connection(endpoint, connection, |connection, now| {
        let id = path_id(connection, path)?;
        Ok(connection.quic.close_path(now, id)?)
    })
}

/// Says whether both ends are to use a path only when no other works.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_path_set_backup(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    path: u64,
    backup: bool,
) -> Status {
    on_connection(endpoint, connection, |connection, _| {
        let id = path_id(connection, path)?;
        Ok(connection.quic.set_path_status(id, status(backup))?)
    })
}

/// Copies the counters of the path at `index`, in the order of their IDs. Past the last it gives
/// `EDDY_END`.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_path_get_stats(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    index: usize,
    stats: Option<&mut MaybeUninit<PathStats>>,
) -> Status {
    on_connection(endpoint, connection, |connection, _| {
        set(stats, || {
            connection.quic.paths().into_iter().nth(index).map(Into::into).ok_or(Error::END)
        })
    })
}
