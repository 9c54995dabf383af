//! The fields that the server adds to responses. Each thread keeps the last value that it made.

use std::cell::RefCell;
use std::thread::LocalKey;
use std::time::{SystemTime, UNIX_EPOCH};

use http::HeaderValue;

type Last = RefCell<Option<(u64, HeaderValue)>>;

/// RFC 9110 §6.6.1.
pub(super) fn date() -> HeaderValue {
    thread_local!(static LAST: Last = const { RefCell::new(None) });
    let now = SystemTime::now().max(UNIX_EPOCH);
    let second = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    reuse(&LAST, second, || httpdate::fmt_http_date(now))
}

/// RFC 7838 §3. The port is the one that the client used, so it is right behind a port mapping too.
pub(super) fn alt_svc(port: u16) -> HeaderValue {
    thread_local!(static LAST: Last = const { RefCell::new(None) });
    reuse(&LAST, port.into(), || format!(r#"h3=":{port}"; ma=86400"#))
}

fn reuse(last: &'static LocalKey<Last>, key: u64, make: impl FnOnce() -> String) -> HeaderValue {
    last.with_borrow_mut(|last| {
        last.take_if(|(made_for, _)| *made_for != key);
        let make = || (key, make().try_into().expect("both fields are printable ASCII"));
        last.get_or_insert_with(make).1.clone()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_not_reused_for_another_port() {
        for port in [443, 443, 8443, 443] {
            assert_eq!(alt_svc(port), format!(r#"h3=":{port}"; ma=86400"#));
        }
    }
}
