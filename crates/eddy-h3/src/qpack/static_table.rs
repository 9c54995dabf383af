//! The static table (RFC 9204 Appendix A).

use bytes::Bytes;

use super::Field;
use super::primitive::Fault;

pub(super) fn get(index: u64) -> Result<Field, Fault> {
    let entry = usize::try_from(index).ok().and_then(|index| ENTRIES.get(index));
    let &(name, value) = entry.ok_or(Fault::Invalid("a static table index is out of range"))?;
    Ok(Field { name: Bytes::from(name), value: Bytes::from(value), sensitive: false })
}

pub(super) enum Match {
    Field(u64),
    Name(u64),
    None,
}

pub(super) fn find(name: &[u8], value: &[u8]) -> Match {
    let mut same_length = members(BY_NAME_LENGTH.get(name.len()).copied().unwrap_or(0));
    let has_name = |&index: &usize| {
        let known = ENTRIES[index].0.as_bytes();
        known.last() == name.last() && known == name
    };
    let Some(first) = same_length.find(has_name) else { return Match::None };
    match members(SAME_NAME[first]).find(|&index| ENTRIES[index].1.as_bytes() == value) {
        Some(index) => Match::Field(index as u64),
        None => Match::Name(first as u64),
    }
}

/// The indexes in a set of entries, which has a bit for each.
fn members(mut set: u128) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(index)
    })
}

/// For each length, the first entry of every name that is so long.
static BY_NAME_LENGTH: [u128; 33] = {
    let mut sets = [0; 33];
    let mut index = 0;
    while index < ENTRIES.len() {
        sets[ENTRIES[index].0.len()] |= 1 << SAME_NAME[index].trailing_zeros();
        index += 1;
    }
    sets
};

/// For each entry, all that have its name.
static SAME_NAME: [u128; 99] = {
    let mut sets = [0; 99];
    let mut pair = 0;
    while pair < ENTRIES.len() * ENTRIES.len() {
        let (one, other) = (pair / ENTRIES.len(), pair % ENTRIES.len());
        if are_equal(ENTRIES[one].0.as_bytes(), ENTRIES[other].0.as_bytes()) {
            sets[one] |= 1 << other;
        }
        pair += 1;
    }
    sets
};

/// `==` cannot be used in a constant.
const fn are_equal(one: &[u8], other: &[u8]) -> bool {
    match (one, other) {
        ([a, one @ ..], [b, other @ ..]) => *a == *b && are_equal(one, other),
        _ => one.is_empty() && other.is_empty(),
    }
}

static ENTRIES: [(&str, &str); 99] = [
    (":authority", ""),
    (":path", "/"),
    ("age", "0"),
    ("content-disposition", ""),
    ("content-length", "0"),
    ("cookie", ""),
    ("date", ""),
    ("etag", ""),
    ("if-modified-since", ""),
    ("if-none-match", ""),
    ("last-modified", ""),
    ("link", ""),
    ("location", ""),
    ("referer", ""),
    ("set-cookie", ""),
    (":method", "CONNECT"),
    (":method", "DELETE"),
    (":method", "GET"),
    (":method", "HEAD"),
    (":method", "OPTIONS"),
    (":method", "POST"),
    (":method", "PUT"),
    (":scheme", "http"),
    (":scheme", "https"),
    (":status", "103"),
    (":status", "200"),
    (":status", "304"),
    (":status", "404"),
    (":status", "503"),
    ("accept", "*/*"),
    ("accept", "application/dns-message"),
    ("accept-encoding", "gzip, deflate, br"),
    ("accept-ranges", "bytes"),
    ("access-control-allow-headers", "cache-control"),
    ("access-control-allow-headers", "content-type"),
    ("access-control-allow-origin", "*"),
    ("cache-control", "max-age=0"),
    ("cache-control", "max-age=2592000"),
    ("cache-control", "max-age=604800"),
    ("cache-control", "no-cache"),
    ("cache-control", "no-store"),
    ("cache-control", "public, max-age=31536000"),
    ("content-encoding", "br"),
    ("content-encoding", "gzip"),
    ("content-type", "application/dns-message"),
    ("content-type", "application/javascript"),
    ("content-type", "application/json"),
    ("content-type", "application/x-www-form-urlencoded"),
    ("content-type", "image/gif"),
    ("content-type", "image/jpeg"),
    ("content-type", "image/png"),
    ("content-type", "text/css"),
    ("content-type", "text/html; charset=utf-8"),
    ("content-type", "text/plain"),
    ("content-type", "text/plain;charset=utf-8"),
    ("range", "bytes=0-"),
    ("strict-transport-security", "max-age=31536000"),
    ("strict-transport-security", "max-age=31536000; includesubdomains"),
    ("strict-transport-security", "max-age=31536000; includesubdomains; preload"),
    ("vary", "accept-encoding"),
    ("vary", "origin"),
    ("x-content-type-options", "nosniff"),
    ("x-xss-protection", "1; mode=block"),
    (":status", "100"),
    (":status", "204"),
    (":status", "206"),
    (":status", "302"),
    (":status", "400"),
    (":status", "403"),
    (":status", "421"),
    (":status", "425"),
    (":status", "500"),
    ("accept-language", ""),
    ("access-control-allow-credentials", "FALSE"),
    ("access-control-allow-credentials", "TRUE"),
    ("access-control-allow-headers", "*"),
    ("access-control-allow-methods", "get"),
    ("access-control-allow-methods", "get, post, options"),
    ("access-control-allow-methods", "options"),
    ("access-control-expose-headers", "content-length"),
    ("access-control-request-headers", "content-type"),
    ("access-control-request-method", "get"),
    ("access-control-request-method", "post"),
    ("alt-svc", "clear"),
    ("authorization", ""),
    ("content-security-policy", "script-src 'none'; object-src 'none'; base-uri 'none'"),
    ("early-data", "1"),
    ("expect-ct", ""),
    ("forwarded", ""),
    ("if-range", ""),
    ("origin", ""),
    ("purpose", "prefetch"),
    ("server", ""),
    ("timing-allow-origin", "*"),
    ("upgrade-insecure-requests", "1"),
    ("user-agent", ""),
    ("x-forwarded-for", ""),
    ("x-frame-options", "deny"),
    ("x-frame-options", "sameorigin"),
];
