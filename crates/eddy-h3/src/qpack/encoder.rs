//! The encoder (RFC 9204 §2.1).

use super::primitive::{Fault, InstructionBuffer, get_integer, put_integer, put_string};
use super::static_table::{self, Match};
use super::{FIELD_OVERHEAD, FieldRef};
use crate::{Code, Error};

/// Encodes field sections with the static table and Huffman coding, so none ever blocks the peer.
#[derive(Debug, Default)]
pub struct Encoder {
    incoming: InstructionBuffer,
}

impl Encoder {
    /// Appends a field section to `out`, and returns its size by the rule of RFC 9114 §4.2.2.
    pub fn encode<'a>(
        &mut self,
        fields: impl IntoIterator<Item = FieldRef<'a>>,
        out: &mut Vec<u8>,
    ) -> u64 {
        // §4.5.1: the Required Insert Count and the Base are zero.
        out.extend_from_slice(&[0, 0]);
        let mut size = 0;
        for field in fields {
            size += (field.name.len() + field.value.len() + FIELD_OVERHEAD) as u64;
            put_line(field, out);
        }
        size
    }

    /// Checks the next bytes of the peer's decoder stream (§4.4). With no use of the dynamic
    /// table there is nothing to acknowledge, which leaves only Stream Cancellation.
    pub fn read_decoder_stream(&mut self, input: &[u8]) -> Result<(), Error> {
        let check = |first, input: &mut &[u8]| match first {
            0x80.. => Err(Fault::Invalid("a Section Acknowledgment matches no section")),
            0x40.. => get_integer(input, 6).map(drop),
            0x01.. => Err(Fault::Invalid("an Insert Count Increment exceeds the inserts")),
            0x00 => Err(Fault::Invalid("an Insert Count Increment is zero")),
        };
        self.incoming
            .read(input, check)
            .map_err(|reason| Error::connection(Code::QPACK_DECODER_STREAM_ERROR, reason))
    }
}

fn put_line(field: FieldRef<'_>, out: &mut Vec<u8>) {
    let never_index = u8::from(field.sensitive);
    match static_table::find(field.name, field.value) {
        // §4.5.2
        Match::Field(index) if !field.sensitive => return put_integer(out, 0xc0, 6, index),
        // §4.5.4
        Match::Field(index) | Match::Name(index) => {
            put_integer(out, 0x50 | never_index << 5, 4, index);
        }
        // §4.5.6
        Match::None => put_string(out, 0x20 | never_index << 4, 3, field.name),
    }
    put_string(out, 0x00, 7, field.value);
}
