//! What the client remembers about where origins speak QUIC (RFC 7838), and where that is broken.

mod field;
mod file;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use http::{HeaderMap, Version, header};

use super::origin::Origin;
use crate::sync::lock;

const MAX_ORIGINS: usize = 5000;
/// For each origin, of alternatives and of broken targets.
const MAX_ENTRIES: usize = 8;
/// How long QUIC is avoided. This doubles with each failure in a row, up to about a day.
const FIRST_PAUSE: Duration = Duration::from_secs(300);
const MAX_DOUBLINGS: u8 = 8;

/// The alternative services that origins have advertised, and where QUIC has failed lately.
///
/// Clones share their contents. [`load`](Self::load) reads curl's file format, and `Display`
/// writes it.
#[derive(Clone, Debug, Default)]
pub struct AltSvcCache(Arc<Mutex<BTreeMap<Origin, AltSvcState>>>);

#[derive(Clone, Debug, Default)]
struct AltSvcState {
    /// The most wanted first.
    alternatives: Vec<Alternative>,
    broken: Vec<Broken>,
}

#[derive(Clone, Debug, PartialEq)]
struct Alternative {
    /// The protocol in which it was advertised, and its own: "h1", "h2" or "h3". Eddy uses only
    /// "h3" alternatives, and keeps the others for curl.
    source: &'static str,
    protocol: &'static str,
    target: Origin,
    expires: SystemTime,
    persist: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Broken {
    target: Origin,
    until: SystemTime,
    /// The failures in a row before the last.
    doublings: u8,
}

impl AltSvcState {
    fn http3(&self, now: SystemTime) -> impl Iterator<Item = &Origin> {
        let usable = move |a: &&Alternative| a.protocol == "h3" && a.expires > now;
        self.alternatives.iter().filter(usable).map(|alternative| &alternative.target)
    }

    fn expires(&self) -> Option<SystemTime> {
        let ends = self.alternatives.iter().map(|alternative| alternative.expires);
        ends.chain(self.broken.iter().map(|broken| broken.until)).max()
    }
}

impl AltSvcCache {
    /// Adds the entries of a file. Returns the numbers of the lines that are not entries,
    /// comments or blank.
    pub fn load(&self, text: &str) -> Vec<usize> {
        let mut malformed = Vec::new();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            match file::parse(line) {
                Some(file::Line::Alternative(origin, entry)) => {
                    self.change(&origin, |known| push(&mut known.alternatives, entry));
                }
                Some(file::Line::Broken(origin, entry)) => {
                    self.change(&origin, |known| push(&mut known.broken, entry));
                }
                Some(file::Line::Other) => {}
                None => malformed.push(number),
            }
        }
        malformed
    }

    /// Takes over what differs in `new` from `old`, origin by origin, and says whether anything
    /// does. This brings one run's changes into a file that others have written meanwhile.
    pub fn apply_changes(&self, old: &Self, new: &Self) -> bool {
        let mut old = lock(&old.0).clone();
        let new = lock(&new.0).clone();
        let mut has_changed = false;
        for (origin, new) in new {
            let old = old.remove(&origin).unwrap_or_default();
            if new.alternatives != old.alternatives {
                self.change(&origin, |known| known.alternatives = new.alternatives);
                has_changed = true;
            }
            if new.broken != old.broken {
                self.change(&origin, |known| known.broken = new.broken);
                has_changed = true;
            }
        }
        has_changed
    }

    /// Where to try QUIC for `origin`: at an alternative or, if there is none, at the origin
    /// itself. `None` if all of those are broken.
    pub(super) fn quic_target(&self, origin: &Origin) -> Option<Origin> {
        let (origins, now) = (lock(&self.0), SystemTime::now());
        let Some(known) = origins.get(origin) else { return Some(origin.clone()) };
        let own = known.http3(now).next().is_none().then_some(origin);
        let is_broken =
            |target: &Origin| known.broken.iter().any(|b| b.target == *target && b.until > now);
        known.http3(now).chain(own).find(|&target| !is_broken(target)).cloned()
    }

    /// The first HTTP/3 alternative, broken or not.
    pub(super) fn alternative(&self, origin: &Origin) -> Option<Origin> {
        lock(&self.0).get(origin)?.http3(SystemTime::now()).next().cloned()
    }

    /// §3.1: a response's `alt-svc` replaces all earlier alternatives.
    pub(super) fn learn(&self, origin: &Origin, version: Version, headers: &HeaderMap) {
        if headers.contains_key(header::ALT_SVC) {
            let alternatives = field::parse(origin, version, headers, SystemTime::now());
            self.change(origin, |known| known.alternatives = alternatives);
        }
    }

    pub(super) fn mark_broken(&self, origin: &Origin, target: &Origin) {
        let now = SystemTime::now();
        self.change(origin, |known| {
            let earlier = known.broken.iter().position(|broken| broken.target == *target);
            let doublings = match earlier.map(|index| known.broken.remove(index)) {
                // One failure may be reported several times.
                Some(same) if same.until > now => return known.broken.insert(0, same),
                Some(earlier) => earlier.doublings.min(MAX_DOUBLINGS - 1) + 1,
                None => 0,
            };
            let until = now + FIRST_PAUSE * (1 << doublings);
            known.broken.insert(0, Broken { target: target.clone(), until, doublings });
            known.broken.truncate(MAX_ENTRIES);
        });
    }

    /// A handshake ends the pause. It does not clear the record, since UDP may yet be blocked.
    pub(super) fn mark_reachable(&self, origin: &Origin, target: &Origin) {
        let mut origins = lock(&self.0);
        let broken = origins.get_mut(origin).into_iter().flat_map(|known| &mut known.broken);
        broken.filter(|b| b.target == *target).for_each(|b| b.until = SystemTime::now());
    }

    /// A response has come over QUIC. One from a connection that has been given up does not count.
    pub(super) fn mark_working(&self, origin: &Origin, target: &Origin) {
        if let Some(known) = lock(&self.0).get_mut(origin) {
            known.broken.retain(|b| b.target != *target || b.until > SystemTime::now());
        }
    }

    fn change(&self, origin: &Origin, change: impl FnOnce(&mut AltSvcState)) {
        let mut origins = lock(&self.0);
        if origins.len() >= MAX_ORIGINS && !origins.contains_key(origin) {
            // A tenth goes at once, so that a full cache is not searched for every origin.
            let mut ends: Vec<_> = origins.values().map(AltSvcState::expires).collect();
            let soon = *ends.select_nth_unstable(MAX_ORIGINS / 10).1;
            let mut left = MAX_ORIGINS / 10;
            origins.retain(|_, known| {
                let goes = left > 0 && known.expires() <= soon;
                left -= usize::from(goes);
                !goes
            });
        }
        change(origins.entry(origin.clone()).or_default());
    }
}

fn push<T: PartialEq>(entries: &mut Vec<T>, entry: T) {
    if entries.len() < MAX_ENTRIES && !entries.contains(&entry) {
        entries.push(entry);
    }
}

impl fmt::Display for AltSvcCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# Alternative services, in curl's format: https://curl.se/docs/alt-svc.html")?;
        let now = SystemTime::now();
        lock(&self.0).iter().try_for_each(|(origin, known)| file::write(f, origin, known, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(host: &str, port: u16) -> Origin {
        Origin::new(host, port).unwrap()
    }

    fn advertise(cache: &AltSvcCache, origin: &Origin, value: &str) {
        let headers = [(header::ALT_SVC, value.parse().unwrap())].into_iter().collect();
        cache.learn(origin, Version::HTTP_2, &headers);
    }

    #[test]
    fn alternatives_are_tried_in_order_until_all_are_broken_or_cleared() {
        let (cache, origin) = (AltSvcCache::default(), at("a.test", 443));
        assert_eq!(cache.quic_target(&origin), Some(origin.clone()));
        advertise(&cache, &origin, r#"h2=":1", h3=":2"; ma=0, h3=":3", h3="B.test:4""#);
        for target in [at("a.test", 3), at("b.test", 4)] {
            assert_eq!(cache.quic_target(&origin), Some(target.clone()));
            cache.mark_broken(&origin, &target);
        }
        assert_eq!(cache.quic_target(&origin), None);
        advertise(&cache, &origin, "clear");
        assert_eq!(cache.quic_target(&origin), Some(origin));
    }

    #[test]
    fn the_pause_doubles_until_a_response_arrives() {
        let (cache, origin) = (AltSvcCache::default(), at("a.test", 443));
        let fail = || {
            cache.mark_broken(&origin, &origin);
            cache.mark_broken(&origin, &origin);
            let left = lock(&cache.0)[&origin].broken[0].until.duration_since(SystemTime::now());
            cache.mark_reachable(&origin, &origin);
            (left.unwrap().as_secs_f64() / 300.0).round() as u32
        };
        assert_eq!([(); 10].map(|()| fail()), [1, 2, 4, 8, 16, 32, 64, 128, 256, 256]);
        cache.mark_working(&origin, &origin);
        assert_eq!(fail(), 1);
    }

    #[test]
    fn a_file_keeps_its_live_entries_and_reports_bad_lines() {
        let live = "h2 [::1] 443 h3 b.test 8443 \"20991231 23:59:59\" 1 0\n\
                    h1 [::1] 443 h2 [::1] 1 \"20990101 00:00:00\" 0 0\n\
                    # broken-quic [::1] 443 b.test 8443 \"20990102 03:04:05\" 2\n";
        let cache = AltSvcCache::default();
        let rest =
            "h2 a 1 h3 a 1 \"20190808 06:18:37\" 0 0\r\n\n # note\nh2 a 1 h3 a 1 \"2099 1\" 0 0\nx";
        assert_eq!(cache.load(&format!("\u{feff}{live}{rest}")), [7, 8]);
        assert_eq!(cache.to_string().split_once('\n').unwrap().1, live);
    }

    #[test]
    fn the_cache_is_bounded() {
        let cache = AltSvcCache::default();
        advertise(&cache, &at("kept", 1), &r#"h3=":1"; ma=99999999999999999999999, "#.repeat(100));
        (1..7000).for_each(|port| advertise(&cache, &at("a.test", port), r#"h3=":1""#));
        let origins = lock(&cache.0);
        assert!(origins.len() <= MAX_ORIGINS);
        assert_eq!(origins[&at("kept", 1)].alternatives.len(), MAX_ENTRIES);
    }
}
