//! An application that makes whichever calls the input asks for, and checks each byte it reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::Instant;

use bytes::{Bytes, BytesMut};

use super::input::Input;
use crate::connection::pair::{address, content};
use crate::multipath::{PathId, PathStatus};
use crate::*;

/// No call moves more than this. It is also the period of every stream's content.
const MAX_LEN: usize = 65_521;

static CONTENT: LazyLock<Bytes> = LazyLock::new(|| content(MAX_LEN).repeat(2).into());

/// What stream `id` holds at `offset`, whoever sends it.
pub(super) fn stream_content(id: StreamId, offset: u64, len: usize) -> Bytes {
    let start = (id.0 % 64 * 1009 + offset) % MAX_LEN as u64;
    CONTENT.slice(start as usize..start as usize + len)
}

#[derive(Default)]
pub(super) struct Application {
    read: BTreeMap<StreamId, u64>,
    written: BTreeMap<StreamId, u64>,
    /// Every piece is kept to the end, so that later damage to one shows.
    pieces: Vec<(StreamId, u64, Bytes)>,
}

impl Application {
    /// `false` if there was nothing to read.
    pub(super) fn read(&mut self, connection: &mut Connection, id: StreamId, max: usize) -> bool {
        let piece = connection.recv_stream(id).read(max).ok().flatten();
        piece.map(|piece| self.keep(id, piece)).is_some()
    }

    fn keep(&mut self, id: StreamId, piece: Bytes) {
        let offset = self.read.entry(id).or_default();
        let start = std::mem::replace(offset, *offset + piece.len() as u64);
        // Half of the streams let go of their memory, so that it is used again.
        let piece = if id.0 & 4 == 0 { piece } else { Bytes::copy_from_slice(&piece) };
        self.pieces.push((id, start, piece));
    }

    pub(super) fn receive(&mut self, connection: &mut Connection, id: StreamId, input: &mut Input) {
        let (mut stream, len) = (connection.recv_stream(id), input.below(MAX_LEN));
        let piece = match input.below(16) {
            0..5 => stream.read(usize::MAX).ok().flatten(),
            5..7 => stream.read(len).ok().flatten(),
            7..9 => stream.peek().ok().flatten().map(|mut piece| {
                piece.truncate(len);
                stream.consume(piece.len());
                piece
            }),
            9..11 => stream.gather(len).ok().and_then(|()| stream.read(len).ok().flatten()),
            11..13 => stream.fill(BytesMut::zeroed(len)).ok().map(|()| Bytes::new()),
            13 => stream.take_filled(len).ok().map(BytesMut::freeze),
            14 => {
                let mut out = vec![0; len];
                stream.read_slice(&mut out).ok().flatten().map(|len| Bytes::from(out).slice(..len))
            }
            _ => return stream.stop(VarInt(7)),
        };
        piece.into_iter().for_each(|piece| self.keep(id, piece));
    }

    pub(super) fn write(&mut self, connection: &mut Connection, id: StreamId, len: usize) {
        let offset = self.written.entry(id).or_default();
        let chunks = &mut [stream_content(id, *offset, len)];
        *offset += connection.send_stream(id).write_chunks(chunks).unwrap_or(0) as u64;
    }

    pub(super) fn send(&mut self, connection: &mut Connection, id: StreamId, input: &mut Input) {
        match input.below(12) {
            0 => _ = connection.send_stream(id).finish(),
            1 => connection.send_stream(id).reset(VarInt(7)),
            2 => connection.send_stream(id).set_priority(input.below(3) as i32),
            3 => connection.send_stream(id).set_reliable_boundary(),
            _ => self.write(connection, id, input.below(MAX_LEN)),
        }
    }

    /// Checks all that has been read, but for the streams on which other bytes were `sent`.
    pub(super) fn check(&self, other_bytes_sent: &BTreeSet<StreamId>) {
        for (id, start, piece) in self.pieces.iter().filter(|it| !other_bytes_sent.contains(&it.0))
        {
            for (offset, part) in (*start..).step_by(MAX_LEN).zip(piece.chunks(MAX_LEN)) {
                let expected = stream_content(*id, offset, part.len());
                assert!(expected == part, "wrong bytes after {offset} of stream {id}");
            }
        }
    }
}

/// Makes a call that concerns no stream.
pub(super) fn manage(connection: &mut Connection, now: Instant, input: &mut Input) {
    let (path, status) =
        (PathId(input.below(6) as u64), input.pick(&[PathStatus::Available, PathStatus::Backup]));
    let local = address(&format!("192.0.2.{}:1000", 10 + path.0));
    match input.below(10) {
        0 | 1 => _ = connection.open_path(now, Route { local, ..connection.route() }, status),
        2 => _ = connection.close_path(now, path),
        3 => _ = connection.set_path_status(path, status),
        4 => _ = connection.migrate(now, local),
        5 => _ = connection.update_keys(now),
        6 => _ = connection.rotate_connection_id(),
        7 => _ = connection.send_datagram(CONTENT.slice(..input.below(1500))),
        8 => _ = (connection.recv_datagram(), connection.stats(), connection.is_flushed()),
        _ => connection.ping(),
    }
}
