//! The `alt-svc` field (RFC 7838 §3).

use std::time::{Duration, SystemTime};

use http::{HeaderMap, Version, header};

use super::{Alternative, MAX_ENTRIES, Origin};

const DEFAULT_MAX_AGE: u64 = 24 * 3600;

/// The alternatives in a response from `origin`. Malformed and unknown ones are left out.
pub(super) fn parse(
    origin: &Origin,
    version: Version,
    headers: &HeaderMap,
    now: SystemTime,
) -> Vec<Alternative> {
    // Unless it is told to start with HTTP/3, curl overlooks entries whose source is "h3".
    let source = if version >= Version::HTTP_2 { "h2" } else { "h1" };
    let age = headers.get(header::AGE).and_then(|age| seconds(age.to_str().ok()?)).unwrap_or(0);
    let values = headers.get_all(header::ALT_SVC).iter().filter_map(|value| value.to_str().ok());
    let members: Vec<_> = values.flat_map(|value| split(value, ',')).collect();
    if members.contains(&"clear") {
        return Vec::new();
    }
    let alternative = |member| {
        let mut pairs = split(member, ';').filter_map(pair);
        let (protocol, authority) = pairs.next()?;
        let (mut max_age, mut persist) = (DEFAULT_MAX_AGE, false);
        for (name, value) in pairs {
            match &*name.to_ascii_lowercase() {
                "ma" => max_age = seconds(value)?,
                "persist" => persist = value == "1",
                _ => {}
            }
        }
        let protocol = ["h3", "h2"].into_iter().find(|&known| known == protocol)?;
        let (host, port) = authority.rsplit_once(':')?;
        let target =
            Origin::new(if host.is_empty() { &origin.host } else { host }, port.parse().ok()?)?;
        // §3.1
        let expires = now + Duration::from_secs(max_age.saturating_sub(age));
        Some(Alternative { source, protocol, target, expires, persist })
    };
    members.into_iter().filter_map(alternative).take(MAX_ENTRIES).collect()
}

/// Splits at each `separator` outside a quoted string.
fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut quoted, mut escaped) = (false, false);
    let at_separator = move |character| {
        let was_escaped = std::mem::take(&mut escaped);
        match character {
            _ if was_escaped => {}
            '\\' => escaped = quoted,
            '"' => quoted = !quoted,
            _ => return character == separator && !quoted,
        }
        false
    };
    text.split(at_separator).map(str::trim)
}

fn pair(text: &str) -> Option<(&str, &str)> {
    let (name, value) = text.split_once('=')?;
    Some((name.trim(), value.trim().trim_matches('"')))
}

/// RFC 9111 §1.2.2.
fn seconds(text: &str) -> Option<u64> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(u64::MAX).min(1 << 31))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(values: &[&str]) -> Vec<String> {
        let mut headers: HeaderMap =
            values.iter().map(|value| (header::ALT_SVC, value.parse().unwrap())).collect();
        headers.insert(header::AGE, 10.into());
        let (origin, now) = (Origin::new("a.test", 443).unwrap(), SystemTime::UNIX_EPOCH);
        let show = |a: Alternative| {
            let life = a.expires.duration_since(now).unwrap().as_secs();
            format!("{} {} {life} {}", a.protocol, a.target, a.persist)
        };
        parse(&origin, Version::HTTP_2, &headers, now).into_iter().map(show).collect()
    }

    #[test]
    fn parameters_belong_to_their_own_alternative() {
        assert_eq!(
            parsed(&[
                r#"h3-29=":1"; ma=5, h3=":2";v="a,\";b" ; MA="70";persist=1"#,
                r#"h2="[::1]:3""#
            ]),
            ["h3 a.test:2 60 true", "h2 [::1]:3 86390 false"]
        );
    }

    #[test]
    fn nothing_malformed_is_kept_and_clear_wins() {
        for value in [
            "",
            "h3",
            r#"h3="a""#,
            r#"h3=":0""#,
            r#"h3=":65536""#,
            r#"h3="a b:1""#,
            r#"h3="u@a:1""#,
            r#"h3=":1"; ma=-1"#,
        ] {
            assert_eq!(parsed(&[value]), [""; 0], "{value}");
        }
        assert_eq!(parsed(&[r#"h3=":1""#, "clear"]), [""; 0]);
    }
}
