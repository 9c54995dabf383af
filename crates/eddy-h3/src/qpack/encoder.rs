//! The encoder (RFC 9204 §2.1).

use bytes::BufMut;

use super::feedback::{Feedback, References};
use super::index::{Index, Recent};
use super::primitive::{InstructionBuffer, put_integer, put_string};
use super::static_table::{self, Match};
use super::{FIELD_OVERHEAD, FieldRef};
use crate::{Code, Config, Error};

/// Nothing is inserted while this many bytes of instructions wait to be sent.
const MAX_BACKLOG: usize = 16 * 1024;

/// Encodes field sections. It uses the dynamic table once it knows that the peer has one.
///
/// The first value of each name enters the table at once, and any other when it is repeated. So
/// paths, lengths and request IDs do not push out what every message has.
#[derive(Debug)]
pub struct Encoder {
    table: Index,
    recent: Recent,
    feedback: Feedback,
    incoming: InstructionBuffer,
    outgoing: Vec<u8>,
    /// The most that this end will spend on the table.
    own_capacity: u64,
    /// §4.5.1.1.
    max_entries: u64,
    max_blocked: u64,
}

/// The field section being written.
struct Draft {
    /// The insert count when it was begun.
    base: u64,
    /// It may refer to the entries below this.
    usable: u64,
    references: References,
}

impl Encoder {
    /// An encoder whose table will be no larger than `config` allows.
    pub fn new(config: &Config) -> Self {
        Self {
            table: Index::default(),
            recent: Recent::default(),
            feedback: Feedback::default(),
            incoming: InstructionBuffer::default(),
            outgoing: Vec::new(),
            own_capacity: config.qpack_table_capacity.into(),
            max_entries: 0,
            max_blocked: 0,
        }
    }

    /// Takes the peer's settings (§5). They cannot change once they allow a table.
    pub fn set_peer_limits(&mut self, table_capacity: u64, blocked_streams: u64) {
        if self.max_entries == 0 {
            self.max_entries = table_capacity / FIELD_OVERHEAD as u64;
            self.max_blocked = blocked_streams;
            self.table = Index::new(table_capacity.min(self.own_capacity) as usize);
        }
    }

    /// Appends a field section for `stream` to `out`. It fails if the fields count more than
    /// `max_size` by the rule of RFC 9114 §4.2.2, and `out` must then not be sent.
    ///
    /// Send the [instructions](Self::take_instructions) first, or the section and what follows it
    /// can use up the flow-control credit that they need (§2.1.3).
    pub fn encode<'a>(
        &mut self,
        stream: u64,
        fields: impl IntoIterator<Item = FieldRef<'a>>,
        max_size: u64,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let usable = self.feedback.usable(self.max_blocked);
        let mut draft = Draft { base: self.table.inserts(), usable, references: References::NONE };
        let (start, mut size) = (out.len(), 0);
        // §4.5.1: the prefix of a section that does not use the table.
        out.extend_from_slice(&[0, 0]);
        for field in fields {
            size += field.size() as u64;
            if size > max_size {
                return Err(Error::FIELDS_TOO_LARGE);
            }
            self.put_line(field, &mut draft, out);
        }
        if draft.references.required > 0 {
            let mut prefix = [0; 20];
            let length = draft.put_prefix(self.max_entries, &mut prefix);
            out[start..start + 2].copy_from_slice(&prefix[..2]);
            if length > 2 {
                out.splice(start + 2..start + 2, prefix[2..length].iter().copied());
            }
            self.feedback.expect(stream, draft.references);
        }
        Ok(())
    }

    pub(crate) fn inserts(&self) -> u64 {
        self.table.inserts()
    }

    /// Whether there is anything to send on the encoder stream.
    pub fn has_instructions(&self) -> bool {
        !self.outgoing.is_empty()
    }

    /// Moves what is to be sent on the encoder stream to `out`.
    pub fn take_instructions(&mut self, out: &mut impl BufMut) {
        out.put_slice(&std::mem::take(&mut self.outgoing));
    }

    /// Processes the next bytes of the peer's decoder stream (§4.4).
    pub fn read_decoder_stream(&mut self, input: &[u8]) -> Result<(), Error> {
        let inserts = self.table.inserts();
        self.incoming
            .read(input, |first, input| self.feedback.execute(first, input, inserts))
            .map_err(|reason| Error::connection(Code::QPACK_DECODER_STREAM_ERROR, reason))
    }

    fn put_line(&mut self, field: FieldRef<'_>, draft: &mut Draft, out: &mut Vec<u8>) {
        let static_name = match static_table::find(field.name, field.value) {
            // §4.5.2
            Match::Field(index) if !field.sensitive => return put_integer(out, 0xc0, 6, index),
            Match::Field(index) | Match::Name(index) => Some(index),
            Match::None => None,
        };
        if !is_secret(field)
            && let Some(index) = self.entry_for(field, static_name, draft)
        {
            // §4.5.2, §4.5.3
            return draft.put_reference(index, [(0x80, 6), (0x10, 4)], out);
        }
        let never = u8::from(field.sensitive);
        let dynamic_name =
            || self.table.find_name(field.name, draft.usable).filter(|&i| !self.table.is_old(i));
        if let Some(index) = static_name {
            // §4.5.4
            put_integer(out, 0x50 | never << 5, 4, index);
        } else if let Some(index) = dynamic_name() {
            // §4.5.4, §4.5.5
            draft.put_reference(index, [(0x40 | never << 5, 4), (never << 3, 3)], out);
        } else {
            // §4.5.6
            put_string(out, 0x20 | never << 4, 3, field.name);
        }
        put_string(out, 0x00, 7, field.value);
    }

    /// An entry for `field` that the section may refer to. Inserts one if that should pay, even
    /// if only later sections can use it.
    fn entry_for(
        &mut self,
        field: FieldRef<'_>,
        static_name: Option<u64>,
        draft: &Draft,
    ) -> Option<u64> {
        if !self.table.suits(field) {
            return None;
        }
        let known = self.table.find(field, u64::MAX);
        match known {
            Some(index) if !self.table.is_old(index) && index < draft.usable => return known,
            Some(index) if !self.table.is_old(index) => {}
            // §2.1.1.1: references to an old entry would keep it from ever being evicted.
            Some(_) => self.insert(field, known, static_name, draft)?,
            None if self.table.find_name(field.name, u64::MAX).is_none()
                || self.recent.repeats(field) =>
            {
                self.insert(field, None, static_name, draft)?;
            }
            None => return None,
        }
        self.table.find(field, draft.usable)
    }

    /// Inserts `field`, as a `copy` of an entry if there is one. `None` if there is no room.
    fn insert(
        &mut self,
        field: FieldRef<'_>,
        copy: Option<u64>,
        static_name: Option<u64>,
        draft: &Draft,
    ) -> Option<()> {
        let (inserts, out) = (self.table.inserts(), &mut self.outgoing);
        let evictable = self.feedback.evictable().min(draft.references.oldest);
        if out.len() >= MAX_BACKLOG || !self.table.insert(field, evictable) {
            return None;
        }
        if inserts == 0 {
            // §4.3.1
            put_integer(out, 0x20, 5, self.table.capacity() as u64);
        }
        if let Some(index) = copy {
            // §4.3.4
            put_integer(out, 0x00, 5, inserts - 1 - index);
            return Some(());
        }
        match (static_name, self.table.find_name(field.name, inserts)) {
            // §4.3.2
            (Some(index), _) => put_integer(out, 0xc0, 6, index),
            (None, Some(index)) => put_integer(out, 0x80, 6, inserts - 1 - index),
            // §4.3.3
            (None, None) => put_string(out, 0x40, 5, field.name),
        }
        put_string(out, 0x00, 7, field.value);
        Some(())
    }
}

impl Draft {
    /// `forms` has the flags and prefix length for an entry before the Base, and for one after it.
    fn put_reference(&mut self, index: u64, forms: [(u8, u32); 2], out: &mut Vec<u8>) {
        self.references.add(index);
        match index.checked_sub(self.base) {
            None => put_integer(out, forms[0].0, forms[0].1, self.base - 1 - index),
            Some(after) => put_integer(out, forms[1].0, forms[1].1, after),
        }
    }

    /// §4.5.1. Returns the prefix's length.
    fn put_prefix(&self, max_entries: u64, mut out: &mut [u8]) -> usize {
        let (required, room) = (self.references.required, out.len());
        put_integer(&mut out, 0x00, 8, required % (2 * max_entries) + 1);
        match self.base.checked_sub(required) {
            Some(delta) => put_integer(&mut out, 0x00, 7, delta),
            None => put_integer(&mut out, 0x80, 7, required - self.base - 1),
        }
        room - out.len()
    }
}

/// §7.1: whoever can add fields and see the size of messages can test guesses at what is in the
/// table. A long cookie is beyond guessing.
fn is_secret(field: FieldRef<'_>) -> bool {
    match field.name {
        b"authorization" | b"proxy-authorization" => true,
        b"cookie" | b"set-cookie" if field.value.len() < 20 => true,
        _ => field.sensitive,
    }
}
