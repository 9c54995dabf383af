//! Knows by its content what must never be served, whatever a copy of it is called.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::net::IpAddr;

use eddy_quic::rustls::pki_types::PrivateKeyDer;
use memchr::memmem;

use crate::server::access_log::JSON_START;

/// A key's first line has 64 characters or more. Text that merely mentions the marker has none such.
const MIN_KEY_LINE: usize = 60;
/// How far after the marker that line must end. Encrypted keys have header lines before it.
const KEY_SEARCH: usize = 600;
/// A file of up to this length can be a bundle of certificates, and so much of its end the key.
const MAX_BUNDLE: u64 = 16 << 20;
const BUNDLE_END: u64 = 16 << 10;
/// A log may begin with the server's banner and its warnings.
const LOG_SEARCH: usize = 64;

/// What `file` holds, if that is secret. It has `length` bytes, and this `start`. This blocks.
pub(super) fn recognize(
    mut file: &File,
    start: &[u8],
    length: u64,
) -> io::Result<Option<&'static str>> {
    let mut end = Vec::new();
    if (start.len() as u64 + 1..=MAX_BUNDLE).contains(&length)
        && memmem::find(start, b"-----BEGIN ").is_some()
    {
        file.seek(SeekFrom::Start(length.saturating_sub(BUNDLE_END)))?;
        file.take(BUNDLE_END).read_to_end(&mut end)?;
    }
    Ok(by_start(start, length).or(has_text_key(&end).then_some("it holds a private key")))
}

fn by_start(start: &[u8], length: u64) -> Option<&'static str> {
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

/// PEM, OpenSSH and OpenPGP, also inside JSON or a script; PuTTY; and `openssl pkey -text`.
fn has_text_key(text: &[u8]) -> bool {
    let body = |at: usize| {
        memmem::find(&text[at.saturating_sub(20)..at], b"BEGIN ")?;
        let label = &text[at + "PRIVATE KEY".len()..];
        label.strip_prefix(b" BLOCK").unwrap_or(label).strip_prefix(b"-----")
    };
    let starts =
        ["PuTTY-User-Key-File-", "Private-Key: (", "RSA Private-Key: (", "ED25519 Private-Key:"];
    memmem::find_iter(text, b"PRIVATE KEY").filter_map(body).any(is_key_body)
        || starts.iter().any(|start| text.starts_with(start.as_bytes()))
}

/// Whether base64 follows a marker at once, and is not cut short as in a tutorial.
fn is_key_body(body: &[u8]) -> bool {
    let text = String::from_utf8_lossy(&body[..body.len().min(KEY_SEARCH)]);
    let text = text.replace("\\r", "").replace("\\n", "\n").replace("\\/", "/");
    let is_header = |line: &&str| {
        let name = line.trim_start().split_once(": ").map(|(name, _)| name);
        name.is_some_and(|name| name.chars().all(|it| it.is_ascii_alphabetic() || it == '-'))
    };
    let words = text.lines().filter(|line| !is_header(line)).flat_map(str::split_whitespace);
    let mut words =
        words.map(|it| it.trim_matches(['"', '\'', ',', '#'])).filter(|it| it.len() > 2);
    let (first, second) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let rest =
        first.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || "+/=".contains(it));
    first.len() - rest.len() >= MIN_KEY_LINE
        && (rest.is_empty() || rest.starts_with("-----"))
        && !second.contains("...")
        && !second.contains('…')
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

/// The Combined Log Format, with the duration that [`AccessRecord`](crate::AccessRecord) adds, or
/// its JSON.
fn is_access_log(text: &[u8]) -> bool {
    let entry = |line: &[u8]| {
        let (client, rest) =
            str::from_utf8(&line[..line.len().min(8 << 10)]).ok()?.split_once(" - - [")?;
        let duration = rest.rsplit_once("\" ")?.1.split_whitespace().next()?;
        Some((client.parse::<IpAddr>().ok()?, duration.parse::<f64>().ok()?))
    };
    let has_banner = text.starts_with(b"Serving ") || text.starts_with(b"eddy: ");
    let mut lines = text.split(|&byte| byte == b'\n').take(if has_banner { LOG_SEARCH } else { 1 });
    lines.any(|line| entry(line).is_some() || line.starts_with(JSON_START.as_bytes()))
}

/// The qlog of one of Eddy's servers, which has its client's address.
fn is_qlog(text: &[u8]) -> bool {
    let first = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let has = |part: &[u8]| memmem::find(first, part).is_some();
    text.starts_with(b"\x1e{") && has(br#""name":"eddy "#) && has(br#""type":"server""#)
}
