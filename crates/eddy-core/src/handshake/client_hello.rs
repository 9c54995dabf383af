//! Finds the transport parameters in a ClientHello (RFC 8446 §4.1.2).
//!
//! rustls needs our transport parameters before it parses the ClientHello. They must name the
//! chosen version (RFC 9368), which depends on the client's `version_information`, so we parse that
//! extension first. Nothing found here is trusted: the parameters that count are those that
//! rustls reports.

use crate::wire::cursor::{Forward, Malformed, Reader};

const TRANSPORT_PARAMETERS: [u8; 2] = [0x00, 0x39];

/// Whether `data` holds the whole first message, or announces one that rustls will refuse.
pub(super) fn is_complete(data: &[u8]) -> bool {
    match *data {
        [_, 0, high, low, ref body @ ..] => {
            body.len() >= usize::from(u16::from_be_bytes([high, low]))
        }
        _ => data.len() >= 4,
    }
}

pub(super) fn transport_parameters(hello: &[u8]) -> Result<&[u8], Malformed> {
    fn long_counted<'a>(r: &mut Forward<'a>) -> Result<&'a [u8], Malformed> {
        let len = u16::from_be_bytes(r.array()?);
        r.bytes(len.into())
    }
    let mut r = Forward::new(hello);
    let _type_length_version_and_random = r.bytes(4 + 2 + 32)?;
    let _session_suites_and_compression =
        (r.short_counted()?, long_counted(&mut r)?, r.short_counted()?);
    let mut extensions = Forward::new(long_counted(&mut r)?);
    loop {
        if let (TRANSPORT_PARAMETERS, value) = (extensions.array()?, long_counted(&mut extensions)?)
        {
            return Ok(value);
        }
    }
}
