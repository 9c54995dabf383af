//! A record of each request.

use std::fmt::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use eddy_quic::Arm;
use http::uri::Authority;
use http::{HeaderValue, Method, StatusCode, Uri, Version, header, request};

use super::exchange::authority;
use super::peer::Peer;

/// The most bytes of one piece of the client's text in a line.
const MAX_TEXT: usize = 2048;
/// How each line of JSON begins. The version changes if a field goes away or changes its meaning.
pub(crate) const JSON_START: &str = r#"{"format":"eddy-access 1","#;

/// One request, for [`Server::access_log`](super::Server::access_log).
///
/// It displays as one line of printable ASCII: the Combined Log Format, followed by the duration
/// in seconds and by the arm, if there is one. In the client's text, `"`, `\` and unprintable bytes
/// become `\xHH`, and what exceeds 2048 bytes becomes `...`. A missing status is `000`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AccessRecord {
    /// When the request's head had arrived.
    pub time: SystemTime,
    /// The client's address.
    pub client: SocketAddr,
    /// The request's method.
    pub method: Method,
    /// The host and the port that the request names, if it names exactly one.
    pub host: Option<Authority>,
    /// The request's target.
    pub uri: Uri,
    /// The version of HTTP.
    pub version: Version,
    /// The request's `referer`.
    pub referer: Option<HeaderValue>,
    /// The request's `user-agent`.
    pub user_agent: Option<HeaderValue>,
    /// The response's status. There is none if the client gave up first, or the service failed.
    pub status: Option<StatusCode>,
    /// How much of the response's content was taken for sending.
    pub bytes: u64,
    /// How long it took until the last of that was.
    pub duration: Duration,
    /// The connection's arm, if it is in an experiment.
    pub arm: Option<String>,
}

impl AccessRecord {
    /// Displays as a JSON object on one line of printable ASCII, which also has the host. What is
    /// missing is `null`, and a text is cut at 2048 bytes.
    pub fn json(&self) -> impl fmt::Display {
        Json(self)
    }

    fn target(&self) -> &str {
        let authority = self.uri.authority().map_or("-", |authority| authority.as_str());
        self.uri.path_and_query().map_or(authority, |path| path.as_str())
    }
}

struct Json<'a>(&'a AccessRecord);

impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (it, time) = (self.0, time::OffsetDateTime::from(self.0.time));
        let (hour, minute, second, milli) = time.to_hms_milli();
        write!(f, r#"{JSON_START}"time":"{}T{hour:02}:{minute:02}:{second:02}"#, time.date())?;
        write!(f, r#".{milli:03}Z","client":"{}","protocol":"{:?}""#, it.client.ip(), it.version)?;
        for (key, text) in [
            ("method", Some(it.method.as_str().as_bytes())),
            ("host", it.host.as_ref().map(|host| host.as_str().as_bytes())),
            ("target", Some(it.target().as_bytes())),
            ("referer", it.referer.as_ref().map(HeaderValue::as_bytes)),
            ("user_agent", it.user_agent.as_ref().map(HeaderValue::as_bytes)),
            ("arm", it.arm.as_deref().map(str::as_bytes)),
        ] {
            write!(f, r#","{key}":"#)?;
            write_json_text(f, text)?;
        }
        let status = it.status.as_ref().map_or("null", StatusCode::as_str);
        let (bytes, seconds) = (it.bytes, it.duration.as_secs_f64());
        write!(f, r#","status":{status},"bytes":{bytes},"seconds":{seconds:.3}}}"#)
    }
}

/// JSON would allow control characters above ASCII, which can steer a terminal.
fn write_json_text(f: &mut fmt::Formatter<'_>, text: Option<&[u8]>) -> fmt::Result {
    let Some(text) = text else { return f.write_str("null") };
    f.write_char('"')?;
    for unit in String::from_utf8_lossy(&text[..text.len().min(MAX_TEXT)]).encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') if !matches!(byte, b'"' | b'\\') => f.write_char(byte.into())?,
            _ => write!(f, "\\u{unit:04x}")?,
        }
    }
    f.write_char('"')
}

impl fmt::Display for AccessRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // "Sun, 06 Nov 1994 08:49:37 GMT"
        let date = httpdate::fmt_http_date(self.time);
        let (day, month, year, time) = (&date[5..7], &date[8..11], &date[12..16], &date[17..25]);
        let [method, target] =
            [self.method.as_str(), self.target()].map(|text| Escaped(text.as_bytes()));
        let [referer, agent] = [&self.referer, &self.user_agent]
            .map(|value| Escaped(value.as_ref().map_or(b"-", HeaderValue::as_bytes)));
        write!(f, "{} - - [{day}/{month}/{year}:{time} +0000] ", self.client.ip())?;
        write!(f, r#""{method} {target} {:?}" "#, self.version)?;
        write!(f, "{:03} {} ", self.status.map_or(0, u16::from), self.bytes)?;
        write!(f, r#""{referer}" "{agent}" {:.3}"#, self.duration.as_secs_f64())?;
        self.arm.iter().try_for_each(|arm| write!(f, " {}", Escaped(arm.as_bytes())))
    }
}

struct Escaped<'a>(&'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &byte in self.0.iter().take(MAX_TEXT) {
            match byte {
                b' '..=b'~' if !matches!(byte, b'"' | b'\\') => f.write_char(byte.into())?,
                _ => write!(f, "\\x{byte:02X}")?,
            }
        }
        if self.0.len() > MAX_TEXT { f.write_str("...") } else { Ok(()) }
    }
}

#[derive(Clone)]
pub(super) struct AccessLog(pub(super) Arc<dyn Fn(&AccessRecord) + Send + Sync>);

impl AccessLog {
    pub(super) fn begin(&self, request: &request::Parts, peer: &Peer) -> Entry {
        let record = AccessRecord {
            time: SystemTime::now(),
            client: peer.address(),
            method: request.method.clone(),
            host: authority(request),
            uri: request.uri.clone(),
            version: request.version,
            referer: request.headers.get(header::REFERER).cloned(),
            user_agent: request.headers.get(header::USER_AGENT).cloned(),
            status: None,
            bytes: 0,
            duration: Duration::ZERO,
            arm: Some(peer.arm()).filter(|&arm| arm != Arm::DEFAULT).map(String::from),
        };
        Entry { record: Box::new(record), began: Instant::now(), log: self.clone() }
    }
}

impl fmt::Debug for AccessLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AccessLog")
    }
}

/// A record that is logged when it is dropped, however its request ends.
pub(super) struct Entry {
    pub(super) record: Box<AccessRecord>,
    began: Instant,
    log: AccessLog,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.record.duration = self.began.elapsed();
        (self.log.0)(&self.record);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clients_text_stays_within_its_quotes_and_its_line() {
        let agent = HeaderValue::from_bytes(b"x\" 200\t\\\xe2\x80\xa8\x85").unwrap();
        let request = http::Request::get("https://a.test/ä?b=%0a").version(Version::HTTP_3);
        let request = request.header("user-agent", agent).header("referer", "r".repeat(3000));
        let (head, ()) = request.body(()).unwrap().into_parts();
        let account = crate::budget::Account::without_memory_limit();
        let peer = Peer::new("[::1]:9".parse().unwrap(), None, None, account);
        let mut entry = AccessLog(Arc::new(|_| ())).begin(&head, &peer);
        entry.record.time = SystemTime::UNIX_EPOCH + Duration::from_secs(784_111_777);
        assert_eq!(
            entry.record.to_string().replace(&"r".repeat(MAX_TEXT), "rrr"),
            concat!(
                r#"::1 - - [06/Nov/1994:08:49:37 +0000] "GET /\xC3\xA4?b=%0a HTTP/3.0" 000 0 "#,
                r#""rrr..." "x\x22 200\x09\x5C\xE2\x80\xA8\x85" 0.000"#
            )
        );
        assert_eq!(
            entry.record.json().to_string().replace(&"r".repeat(MAX_TEXT), "rrr"),
            concat!(
                r#"{"format":"eddy-access 1","time":"1994-11-06T08:49:37.000Z","client":"::1","#,
                r#""protocol":"HTTP/3.0","method":"GET","host":"a.test","target":"/\u00e4?b=%0a","#,
                r#""referer":"rrr","user_agent":"x\u0022 200\u0009\u005c\u2028\ufffd","arm":null,"#,
                r#""status":null,"bytes":0,"seconds":0.000}"#
            )
        );
    }
}
