//! A writer and a reader that use every call of a stream, at random, and check each answer.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use eddy_sim::quic::{ReadError, RecvStream, SendStream, VarInt, WriteError};

use super::dice::Dice;
use super::ledger::{Lane, Record};

/// What a half waits for.
#[derive(Debug)]
pub(super) enum Wait {
    Event,
    Time(Duration),
    /// Nothing: it is done.
    Never,
}

#[derive(Debug)]
pub(super) struct Writer {
    lane: Lane,
    size: u64,
    resets: bool,
}

impl Writer {
    pub(super) fn new(lane: Lane, max_size: u64, dice: &mut Dice) -> Self {
        let size = if dice.one_in(4) { dice.0.u64(..=max_size) } else { dice.scale(0, max_size) };
        Self { lane, size, resets: dice.one_in(8) }
    }

    pub(super) fn work(
        &self,
        mut stream: SendStream<'_>,
        record: &mut Record,
        dice: &mut Dice,
    ) -> Wait {
        match self.write_some(&mut stream, record, dice) {
            Ok(wait) => wait,
            Err(WriteError::Blocked) => Wait::Event,
            Err(WriteError::Stopped(code)) if record.stopped == Some(code) => Wait::Never,
            Err(error) => panic!("{self:?} with {record:?}: {error}"),
        }
    }

    fn write_some(
        &self,
        stream: &mut SendStream<'_>,
        record: &mut Record,
        dice: &mut Dice,
    ) -> Result<Wait, WriteError> {
        loop {
            if dice.one_in(10) {
                stream.set_priority(dice.0.i32(-2..=2));
            }
            if dice.one_in(10) {
                return Ok(Wait::Time(dice.time(200)));
            }
            if record.written == self.size {
                return self.end(stream, record, dice);
            }
            let len = dice.scale(1, self.size - record.written);
            let mut data = self.lane.content().at(record.written, len);
            record.written += match dice.one_in(2) {
                true => stream.write(&data)?,
                false => {
                    stream.write_chunks(&mut [data.split_to(dice.0.usize(..data.len())), data])?
                }
            } as u64;
        }
    }

    fn end(
        &self,
        stream: &mut SendStream<'_>,
        record: &mut Record,
        dice: &mut Dice,
    ) -> Result<Wait, WriteError> {
        if !record.finished && (!self.resets || dice.one_in(3)) {
            stream.finish()?;
            record.finished = true;
            return Ok(if self.resets { Wait::Time(dice.time(100)) } else { Wait::Never });
        }
        stream.reset(*record.reset.insert(dice.0.u32(..).into()));
        Ok(Wait::Never)
    }
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Read(usize),
    Slice(usize),
    Unordered(usize),
    Peek,
    Gather(usize),
    Fill(usize),
    /// The buffer has been handed over.
    Filling(usize),
}

#[derive(Debug)]
pub(super) struct Reader {
    lane: Lane,
    position: u64,
    max_piece: u64,
    stop_at: Option<u64>,
    /// The way of reading that was blocked.
    begun: Option<Way>,
    /// Bytes are checked again later: what has been lent must never change.
    kept: Option<(u64, Bytes)>,
    /// From this position on it reads out of order.
    unordered_from: Option<u64>,
    /// The ends of the chunks that it has been given beyond `position`, by their offsets.
    chunks: BTreeMap<u64, u64>,
}

impl Reader {
    pub(super) fn new(lane: Lane, max_size: u64, dice: &mut Dice) -> Self {
        let stop_at = dice.one_in(8).then(|| dice.scale(0, max_size));
        let max_piece = dice.scale(max_size / 50 + 1, 400_000);
        let unordered_from = dice.one_in(5).then(|| dice.scale(0, max_size));
        let chunks = BTreeMap::new();
        Self {
            lane,
            position: 0,
            max_piece,
            stop_at,
            begun: None,
            kept: None,
            unordered_from,
            chunks,
        }
    }

    pub(super) fn work(
        &mut self,
        mut stream: RecvStream<'_>,
        record: &mut Record,
        dice: &mut Dice,
    ) -> Wait {
        loop {
            if self.stop_at.is_some_and(|at| self.position >= at) {
                stream.stop(*record.stopped.insert(VarInt::from(dice.0.u32(..))));
                break;
            } else if dice.one_in(30) {
                return Wait::Time(dice.time(500));
            }
            let way = self.begun.unwrap_or_else(|| self.choose(dice));
            self.begun = Some(way);
            match self.read(way, &mut stream, record, dice) {
                Ok(Some(data)) => self.accept(data, record, dice),
                Ok(None) if record.finished && record.written == self.position => break,
                Err(ReadError::Reset(code)) if record.reset == Some(code) => break,
                Err(ReadError::Blocked) => return Wait::Event,
                other => panic!("{:?} at {} with {record:?}: {other:?}", self.lane, self.position),
            }
        }
        self.check_kept();
        record.received = true;
        Wait::Never
    }

    fn choose(&self, dice: &mut Dice) -> Way {
        let len = dice.scale(1, self.max_piece) as usize;
        if self.unordered_from.is_some_and(|from| self.position >= from) {
            return Way::Unordered(len);
        }
        let whole = Way::Read(usize::MAX);
        dice.pick(&[
            whole,
            Way::Read(len),
            Way::Slice(len),
            Way::Peek,
            Way::Gather(len),
            Way::Fill(len),
        ])
    }

    fn read(
        &mut self,
        way: Way,
        stream: &mut RecvStream<'_>,
        record: &Record,
        dice: &mut Dice,
    ) -> Result<Option<Bytes>, ReadError> {
        let unread = (record.written - self.position) as usize;
        let whole = |len: usize| len.min(unread);
        match way {
            Way::Read(max) => Ok(stream.read(max)?.inspect(|data| assert!(data.len() <= max))),
            Way::Slice(len) => {
                let mut buffer = vec![0; len];
                Ok(stream.read_slice(&mut buffer)?.map(|len| Bytes::from(buffer).slice(..len)))
            }
            Way::Unordered(max) => {
                let Some(chunk) = stream.read_unordered(max)? else { return Ok(None) };
                assert_eq!(stream.read(1), Err(ReadError::IllegalOrderedRead));
                assert!((1..=max).contains(&chunk.bytes.len()));
                assert!(self.lane.content().matches(chunk.offset, &chunk.bytes), "{:?}", self.lane);
                let end = chunk.offset + chunk.bytes.len() as u64;
                let before = self.chunks.range(..end).next_back().map_or(self.position, |it| *it.1);
                assert!(before <= chunk.offset, "{:?} gave bytes twice", self.lane);
                self.chunks.insert(chunk.offset, end);
                while let Some(end) = self.chunks.remove(&self.position) {
                    self.position = end;
                }
                Ok(Some(Bytes::new()))
            }
            Way::Peek => Ok(stream.peek()?.map(|shown| {
                let len = dice.0.usize(1..=shown.len());
                stream.consume(len);
                shown.slice(..len)
            })),
            Way::Gather(len) => {
                stream.gather(len)?;
                let data = stream.read(len)?;
                assert_eq!(
                    data.as_ref().map_or(0, Bytes::len),
                    whole(len),
                    "{way:?} {:?}",
                    self.lane
                );
                Ok(data)
            }
            Way::Fill(len) => {
                stream.fill(BytesMut::zeroed(len))?;
                self.begun = Some(Way::Filling(len));
                self.read(Way::Filling(len), stream, record, dice)
            }
            Way::Filling(len) => {
                let data = stream.take_filled(len)?.freeze();
                assert_eq!(data.len(), whole(len), "{way:?} {:?}", self.lane);
                Ok(Some(data))
            }
        }
    }

    fn accept(&mut self, data: Bytes, record: &Record, dice: &mut Dice) {
        let (lane, at, way) = (self.lane, self.position, self.begun.take());
        assert!(lane.content().matches(at, &data), "{lane:?} is wrong after {at}, read by {way:?}");
        self.position += data.len() as u64;
        assert!(self.position <= record.written, "{lane:?} gave bytes that nobody wrote");
        if dice.one_in(4) {
            self.check_kept();
            self.kept = Some((at, data));
        }
    }

    fn check_kept(&mut self) {
        if let Some((at, data)) = self.kept.take() {
            assert!(self.lane.content().matches(at, &data), "{:?} changed after {at}", self.lane);
        }
    }
}
