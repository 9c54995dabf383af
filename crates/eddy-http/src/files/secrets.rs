//! Knows by its content what must never be served, whatever a copy of it is called.

use std::net::IpAddr;

use eddy_quic::rustls::pki_types::PrivateKeyDer;
use memchr::memmem;

/// The shortest PEM key, for Ed25519, has 64 characters. A program that merely mentions the marker
/// has no run of base64 like that after it.
const MIN_KEY_TEXT: usize = 40;
/// How far after the marker that run must end. Encrypted keys have header lines before it.
const KEY_SEARCH: usize = 400;

/// What a file holds, if its `start` shows it to be secret. The file has `length` bytes.
pub(super) fn recognize(start: &[u8], length: u64) -> Option<&'static str> {
    if is_der_key(start, length) {
        return Some("it holds a private key");
    }
    // UTF-16 has a zero byte in each ASCII character.
    let is_wide = start.starts_with(b"\xff\xfe") || start.starts_with(b"\xfe\xff");
    let narrow = is_wide.then(|| Vec::from_iter(start[2..].iter().copied().filter(|&it| it != 0)));
    let text = narrow.as_deref().unwrap_or(start);
    if has_text_key(text) {
        Some("it holds a private key")
    } else if has_fleet_secrets(text) {
        Some("it holds the secrets of a fleet")
    } else if has_traffic_secrets(text) {
        Some("it is a TLS key log")
    } else if is_access_log(text) || is_qlog(text) {
        Some("it is a server's log")
    } else {
        None
    }
}

/// PKCS#1, SEC1, PKCS#8 and PKCS#12 are each one sequence that begins with its version.
fn is_der_key(start: &[u8], length: u64) -> bool {
    let declared = match *start {
        [_, short @ ..=0x7f, ..] => 2 + u64::from(short),
        [_, 0x81, low, ..] => 3 + u64::from(low),
        [_, 0x82, high, low, ..] => 4 + u64::from(u16::from_be_bytes([high, low])),
        _ => return false,
    };
    // A tool may have added a line break.
    (declared..=declared + 2).contains(&length) && PrivateKeyDer::try_from(start).is_ok()
}

/// PEM, OpenSSH, OpenPGP and PuTTY, also inside JSON or a script.
fn has_text_key(text: &[u8]) -> bool {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let is_followed_by_key = |rest: &[u8]| {
        let mut runs = rest[..rest.len().min(KEY_SEARCH)].split(|byte| !is_base64(byte));
        runs.any(|run| run.len() >= MIN_KEY_TEXT)
    };
    let is_begin = |before: &[u8]| memmem::find(before, b"BEGIN ").is_some();
    let mut markers = memmem::find_iter(text, b"PRIVATE KEY").filter(|&at| {
        let label = &text[at + "PRIVATE KEY".len()..];
        let rest = label.strip_prefix(b" BLOCK").unwrap_or(label);
        rest.starts_with(b"-----") && is_begin(&text[at.saturating_sub(20)..at])
    });
    markers.any(|at| is_followed_by_key(&text[at..])) || text.starts_with(b"PuTTY-User-Key-File-")
}

fn has_hex_secret(text: &[u8]) -> bool {
    text.split(|byte| !byte.is_ascii_hexdigit()).any(|run| run.len() >= 64)
}

fn has_fleet_secrets(text: &[u8]) -> bool {
    let is_line_start = |at: usize| {
        let line = text[..at].rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        line.iter().all(|byte| !byte.is_ascii_graphic())
    };
    let first = memmem::find_iter(text, b"eddy-secrets").take(16).find(|&at| is_line_start(at));
    first.is_some_and(|at| has_hex_secret(&text[at..]))
}

/// RFC 9850 §2.
fn has_traffic_secrets(text: &[u8]) -> bool {
    let labels =
        ["CLIENT_RANDOM ", "CLIENT_EARLY_TRAFFIC", "CLIENT_HANDSHAKE_", "SERVER_HANDSHAKE_"];
    let is_entry = |line: &[u8]| {
        labels.iter().any(|label| line.starts_with(label.as_bytes())) && has_hex_secret(line)
    };
    text.split(|&byte| byte == b'\n').take(8).any(is_entry)
}

/// The Combined Log Format, with the duration that [`AccessRecord`](crate::AccessRecord) adds.
fn is_access_log(text: &[u8]) -> bool {
    let line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let fields = || {
        let (client, rest) = str::from_utf8(line).ok()?.split_once(" - - [")?;
        let duration = rest.rsplit_once("\" ")?.1.split_whitespace().next()?;
        Some((client.parse::<IpAddr>().ok()?, duration.parse::<f64>().ok()?))
    };
    fields().is_some()
}

/// The qlog of one of Eddy's servers, which has its client's address.
fn is_qlog(text: &[u8]) -> bool {
    let first = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let has = |part: &[u8]| memmem::find(first, part).is_some();
    text.starts_with(b"\x1e{") && has(br#""name":"eddy "#) && has(br#""type":"server""#)
}
