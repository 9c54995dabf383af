//! The formats of WebTransport over HTTP/3. Sections are those of draft-ietf-webtrans-http3-16.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use sfv::{Item, List, ListEntry, ListSerializer, Parser, StringRef};

use crate::{Code, ConnectProtocol, Error, varint};

/// The type of a unidirectional stream (§4.2).
pub(crate) const UNI_STREAM: u64 = 0x54;
/// The HTTP/3 code that stands for the application's code 0 (§4.4).
const FIRST_CODE: u64 = 0x52e4_a40f_a8db;

const AVAILABLE_PROTOCOLS: HeaderName = HeaderName::from_static("wt-available-protocols");
const PROTOCOL: HeaderName = HeaderName::from_static("wt-protocol");

/// A version of WebTransport. Streams, datagrams and capsules look the same in both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Draft {
    /// Drafts 15 and 16, which need reliable stream resets.
    Current,
    /// Draft 02, which Chromium speaks.
    Draft02,
}

impl Draft {
    /// The newest first.
    pub(crate) const ALL: [Self; 2] = [Self::Current, Self::Draft02];

    /// The setting that offers it (§7.1).
    pub(crate) const fn setting(self) -> u64 {
        match self {
            Self::Current => 0x2c7c_f000,
            Self::Draft02 => 0x2b60_3742,
        }
    }

    /// The protocol that a request for it names.
    pub const fn protocol(self) -> ConnectProtocol {
        ConnectProtocol::from_static(match self {
            Self::Current => "webtransport-h3",
            Self::Draft02 => "webtransport",
        })
    }

    /// The version that a request's `protocol` asks for, if that is WebTransport.
    pub fn of(protocol: &ConnectProtocol) -> Option<Self> {
        Self::ALL.into_iter().find(|draft| draft.protocol() == *protocol)
    }
}

/// The HTTP/3 code that carries an application's `code`. Reserved ones are skipped (§4.4).
pub fn to_http3_code(code: u32) -> Code {
    Code(FIRST_CODE + u64::from(code) + u64::from(code) / 0x1e)
}

/// The application's code within an HTTP/3 `code`, if there is one.
pub fn from_http3_code(code: Code) -> Option<u32> {
    let shifted = code.0.checked_sub(FIRST_CODE)?;
    u32::try_from(shifted - shifted / 0x1f).ok().filter(|&own| to_http3_code(own) == code)
}

/// What a stream begins with: its type or signal, and the ID of its session (§4.2, §4.3).
pub(crate) fn stream_header(signal: u64, session: u64) -> Bytes {
    let mut header = Vec::new();
    [signal, session].into_iter().for_each(|value| varint::put(&mut header, value));
    header.into()
}

/// Has a request offer these application `protocols`, the most wanted first (§3.3).
///
/// # Errors
///
/// If a name is not printable ASCII.
pub fn offer_protocols(request: &mut HeaderMap, protocols: &[&str]) -> Result<(), Error> {
    request.extend(encode_strings(protocols)?.map(|value| (AVAILABLE_PROTOCOLS, value)));
    Ok(())
}

/// The application protocols that a request offers. A malformed field offers none.
pub fn offered_protocols(request: &HeaderMap) -> Vec<String> {
    let list = Parser::new(&joined(request, AVAILABLE_PROTOCOLS)).parse::<List>().ok();
    let name = |entry| if let ListEntry::Item(item) = entry { string_of(item) } else { None };
    list.and_then(|list| list.into_iter().map(name).collect()).unwrap_or_default()
}

/// Has a response choose one of the offered protocols. It fails as [`offer_protocols`] does.
pub fn choose_protocol(response: &mut HeaderMap, protocol: &str) -> Result<(), Error> {
    response.extend(encode_strings(&[protocol])?.map(|value| (PROTOCOL, value)));
    Ok(())
}

/// The application protocol that a response has chosen, if any.
///
/// # Errors
///
/// With `WT_ALPN_ERROR` if the request offered others.
pub fn agreed_protocol(request: &HeaderMap, response: &HeaderMap) -> Result<Option<String>, Error> {
    let offered = offered_protocols(request);
    match Parser::new(&joined(response, PROTOCOL)).parse().ok().and_then(string_of) {
        Some(_) if offered.is_empty() => Ok(None),
        Some(chosen) if !offered.contains(&chosen) => {
            Err(Error::stream(Code::WT_ALPN_ERROR, "the chosen protocol was not offered"))
        }
        chosen => Ok(chosen),
    }
}

fn joined(headers: &HeaderMap, name: HeaderName) -> Vec<u8> {
    headers.get_all(name).iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b',')
}

fn string_of(item: Item) -> Option<String> {
    item.bare_item.as_string().map(|string| string.as_str().into())
}

/// A structured list, which with one string is also an item. `None` for no strings.
fn encode_strings(strings: &[&str]) -> Result<Option<HeaderValue>, Error> {
    let invalid = Error::malformed("a protocol's name is not printable ASCII");
    let mut list = ListSerializer::new();
    for string in strings {
        _ = list.bare_item(StringRef::from_str(string).or(Err(invalid))?);
    }
    list.finish().map(|text| text.try_into().or(Err(invalid))).transpose()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn codes_span_the_range_of_the_draft() {
        assert_eq!([0, u32::MAX].map(to_http3_code), [0x52e4a40fa8db, 0x52e5ac983162].map(Code));
        for outside in [0, 0x52e4a40fa8da, 0x52e4a40fa8f9, 0x52e5ac983163, u64::MAX] {
            assert_eq!(from_http3_code(Code(outside)), None);
        }
    }

    proptest! {
        #[test]
        fn a_code_survives_and_is_never_a_reserved_one(code: u32) {
            prop_assert_eq!(from_http3_code(to_http3_code(code)), Some(code));
            prop_assert_ne!((to_http3_code(code).0 - 0x21) % 0x1f, 0);
        }
    }

    #[test]
    fn the_server_chooses_among_the_offered_protocols() {
        let mut request = HeaderMap::new();
        offer_protocols(&mut request, &["chat \"2\"", "chat"]).unwrap();
        assert_eq!(request[AVAILABLE_PROTOCOLS], r#""chat \"2\"", "chat""#);
        let agreed = |value: &'static str| {
            let response = HeaderMap::from_iter([(PROTOCOL, HeaderValue::from_static(value))]);
            agreed_protocol(&request, &response).map_err(|error| error.code)
        };
        assert_eq!(agreed(r#""chat";x=1"#), Ok(Some("chat".into())));
        assert_eq!(agreed("chat"), Ok(None));
        assert_eq!(agreed(r#""mail""#), Err(Code::WT_ALPN_ERROR));

        request.append(AVAILABLE_PROTOCOLS, HeaderValue::from_static("token"));
        assert!(offered_protocols(&request).is_empty());
        assert!(offer_protocols(&mut request, &["é"]).is_err());
    }
}
