//! The decoder (RFC 9204 §2.2).

use bytes::BufMut;

use super::Field;
use super::primitive::{Fault, InstructionBuffer, put_integer};
use super::section::Section;
use super::table::DynamicTable;
use crate::{Code, Config, Error};

/// The most bytes of instructions that wait while the peer does not read the decoder stream.
const MAX_BACKLOG: usize = 64 * 1024;

/// Decodes field sections, with the dynamic table that the peer's encoder maintains.
#[derive(Debug)]
pub struct Decoder {
    table: DynamicTable,
    incoming: InstructionBuffer,
    outgoing: Vec<u8>,
    /// The insert count that the encoder will know of once it has read `outgoing` (§2.1.4).
    acknowledged: u64,
    /// Streams, each with the insert count that it waits for.
    blocked: Vec<(u64, u64)>,
    max_blocked: usize,
    max_section_size: usize,
}

impl Decoder {
    /// A decoder that holds the peer to the limits in `config`.
    pub fn new(config: &Config) -> Self {
        Self {
            table: DynamicTable::new(config.qpack_table_capacity as usize),
            incoming: InstructionBuffer::default(),
            outgoing: Vec::new(),
            acknowledged: 0,
            blocked: Vec::new(),
            max_blocked: config.qpack_blocked_streams.into(),
            max_section_size: config.max_field_section_size as usize,
        }
    }

    pub(crate) fn max_section_size(&self) -> usize {
        self.max_section_size
    }

    /// Processes the next bytes of the peer's encoder stream.
    pub fn read_encoder_stream(&mut self, input: &[u8]) -> Result<(), Error> {
        self.incoming
            .read(input, |first, input| self.table.execute(first, input))
            .map_err(|reason| Error::connection(Code::QPACK_ENCODER_STREAM_ERROR, reason))
    }

    /// Decodes a whole field section. `None` means that it needs table entries which have not
    /// arrived: try again when [`poll_unblocked`](Self::poll_unblocked) names the stream.
    pub fn decode(&mut self, stream: u64, section: &[u8]) -> Result<Option<Vec<Field>>, Error> {
        self.blocked.retain(|&(blocked, _)| blocked != stream);
        let section = Section::open(section, &self.table, self.max_section_size).map_err(failed)?;
        let required = section.required;
        if required > self.table.inserts() {
            // §2.1.2. A stream whose entries have come no longer counts, even if unreported.
            let waiting = self.blocked.iter().filter(|(_, count)| *count > self.table.inserts());
            if waiting.count() >= self.max_blocked {
                return Err(failed(Fault::Invalid("too many streams are blocked")));
            }
            self.blocked.push((stream, required));
            return Ok(None);
        }
        let fields = section.fields().map_err(failed)?;
        if required > 0 {
            // §4.4.1, Section Acknowledgment
            self.instruct(0x80, 7, stream)?;
            self.acknowledged = self.acknowledged.max(required);
        }
        Ok(Some(fields))
    }

    /// Takes a stream whose section can now be decoded.
    pub fn poll_unblocked(&mut self) -> Option<u64> {
        let index = self.blocked.iter().position(|&(_, count)| count <= self.table.inserts())?;
        Some(self.blocked.remove(index).0)
    }

    /// Reports that the sections of `stream` will not be decoded (§4.4.2).
    pub fn cancel(&mut self, stream: u64) -> Result<(), Error> {
        self.blocked.retain(|&(blocked, _)| blocked != stream);
        if self.table.max_entries() == 0 { Ok(()) } else { self.instruct(0x40, 6, stream) }
    }

    /// Whether there is anything to send on the decoder stream.
    pub fn has_instructions(&self) -> bool {
        !self.outgoing.is_empty() || self.acknowledged < self.table.inserts()
    }

    /// Moves what is to be sent on the decoder stream to `out`.
    pub fn take_instructions(&mut self, out: &mut impl BufMut) {
        out.put_slice(&self.outgoing);
        self.outgoing.clear();
        if self.acknowledged < self.table.inserts() {
            // §4.4.3, Insert Count Increment
            put_integer(out, 0x00, 6, self.table.inserts() - self.acknowledged);
            self.acknowledged = self.table.inserts();
        }
    }

    fn instruct(&mut self, flags: u8, bits: u32, stream: u64) -> Result<(), Error> {
        if self.outgoing.len() >= MAX_BACKLOG {
            let reason = "the peer does not read the QPACK decoder stream";
            return Err(Error::connection(Code::H3_EXCESSIVE_LOAD, reason));
        }
        put_integer(&mut self.outgoing, flags, bits, stream);
        Ok(())
    }
}

fn failed(fault: Fault) -> Error {
    let reason = match fault {
        Fault::TooLarge => return Error::FIELDS_TOO_LARGE,
        Fault::Incomplete => "a field section is cut off",
        Fault::Invalid(reason) => reason,
    };
    Error::connection(Code::QPACK_DECOMPRESSION_FAILED, reason)
}
