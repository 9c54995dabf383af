//! Choosing a version, and checking that nobody else chose it (RFC 9368).

use crate::error::{ErrorCode, TransportError};
use crate::version::Version;
use crate::wire::params::VersionInformation;

#[derive(Debug)]
pub(crate) struct Negotiation {
    /// The version of the client's first flight.
    pub(crate) first: Version,
    pub(crate) current: Version,
    /// This end's versions. A client's are in order of preference.
    allowed: Vec<Version>,
    /// Whether the client began again after a Version Negotiation packet.
    restarted: bool,
    /// A reserved version to list beside the real ones.
    grease: Option<u32>,
}

fn tampered(reason: &'static str) -> Result<(), TransportError> {
    Err(ErrorCode::VERSION_NEGOTIATION_ERROR.because(reason))
}

impl Negotiation {
    pub(super) fn new(first: Version, allowed: &[Version], grease: Option<u32>) -> Self {
        let mut allowed = allowed.to_vec();
        if !allowed.contains(&first) {
            allowed.push(first);
        }
        Self { first, current: first, allowed, restarted: false, grease }
    }

    pub(crate) fn allows(&self, version: Version) -> bool {
        self.allowed.contains(&version)
    }

    pub(super) fn information(&self) -> VersionInformation {
        let available = self.allowed.iter().map(|version| version.number()).chain(self.grease);
        VersionInformation { chosen: self.current.number(), available: available.collect() }
    }

    /// A server takes the client's favourite among those that it speaks. All are compatible.
    pub(super) fn choose(&mut self, offer: &VersionInformation) {
        let mut known = offer.available.iter().copied().filter_map(Version::from_number);
        self.current = known.find(|&version| self.allows(version)).unwrap_or(self.first);
    }

    /// What a client picks from a server's list.
    fn pick(&self, listed: &[u32]) -> Option<Version> {
        self.allowed.iter().copied().find(|version| listed.contains(&version.number()))
    }

    /// What a client agrees on with a server that describes itself so.
    fn favourite(&self, server: &VersionInformation) -> Option<Version> {
        self.pick(&[&server.available[..], &[server.chosen]].concat())
    }

    /// Whether a server that once sent this has chosen the current version, and would again.
    pub(super) fn stays_with(&self, server: &VersionInformation) -> bool {
        server.chosen == self.current.number() && self.favourite(server) == Some(self.current)
    }

    /// Whether a Version Negotiation packet with this list may be believed (§4).
    pub(crate) fn heeds(&self, listed: &[u32]) -> bool {
        !self.restarted && !listed.contains(&self.first.number())
    }

    /// Starts again with a version from a Version Negotiation packet, if one is allowed.
    pub(super) fn restart(&mut self, listed: &[u32]) -> Option<Version> {
        let version = self.pick(listed)?;
        (self.first, self.current, self.restarted) = (version, version, true);
        Some(version)
    }

    /// A server's check of the client's authenticated information (§4).
    pub(super) fn check_client(
        &self,
        information: Option<&VersionInformation>,
    ) -> Result<(), TransportError> {
        match information {
            Some(information) if information.chosen != self.first.number() => {
                tampered("the first flight's version was changed")
            }
            _ => Ok(()),
        }
    }

    /// A client's check of the server's authenticated information (§4 and §8).
    pub(super) fn check_server(
        &self,
        information: Option<&VersionInformation>,
    ) -> Result<(), TransportError> {
        let Some(server @ VersionInformation { chosen, available }) = information else {
            let unchanged =
                self.current == self.first && (!self.restarted || self.first == Version::V1);
            return if unchanged {
                Ok(())
            } else {
                tampered("the server did not confirm the version")
            };
        };
        let would_pick = self.favourite(server);
        if *chosen != self.current.number() {
            tampered("the negotiated version was changed")
        } else if self.restarted && (available.is_empty() || would_pick != Some(self.first)) {
            tampered("a forged Version Negotiation packet forced a downgrade")
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Version::{Reverso, V1, V2};

    fn information(chosen: Version, available: &[Version]) -> VersionInformation {
        VersionInformation {
            chosen: chosen.number(),
            available: available.iter().map(|v| v.number()).collect(),
        }
    }

    #[test]
    fn a_restart_must_agree_with_what_the_server_really_speaks() {
        let mut client = Negotiation::new(Reverso, &Version::ALL, None);
        assert!(!client.heeds(&[Reverso.number(), 1]));
        assert_eq!(client.restart(&[V2.number(), 1]), Some(V1));
        assert!(!client.heeds(&[V2.number()]));
        assert!(client.check_server(None).is_ok());
        assert!(client.check_server(Some(&information(V1, &[V1, V2]))).is_ok());
        assert!(client.check_server(Some(&information(V1, &[V1, Reverso]))).is_err());
        assert!(client.check_server(Some(&information(V1, &[]))).is_err());
    }

    #[test]
    fn a_switch_must_be_confirmed_in_the_handshake() {
        let client = Negotiation { current: Reverso, ..Negotiation::new(V1, &Version::ALL, None) };
        assert!(client.check_server(Some(&information(Reverso, &[]))).is_ok());
        assert!(client.check_server(Some(&information(V1, &[V1]))).is_err());
        assert!(client.check_server(None).is_err());
        assert!(client.check_client(Some(&information(V2, &[V2]))).is_err());
    }
}
