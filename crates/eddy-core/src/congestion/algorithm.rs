//! Choosing one of Eddy's own controllers.

use std::fmt;
use std::str::FromStr;

use super::bbr::Bbr;
use super::controller::{Controller, ControllerFactory};
use super::cubic::Cubic;
use super::eddy::Eddy;
use super::new_reno::NewReno;

/// The controllers that come with Eddy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// `cubic`: Cubic (RFC 9438) with HyStart++ (RFC 9406).
    Cubic,
    /// `newreno`: NewReno (RFC 9002 §7).
    NewReno,
    /// `bbr`: BBRv3 (draft-ietf-ccwg-bbr). It relies on pacing.
    Bbr,
    /// `eddy`: tells random loss from congestion, keeps queues short, and shares a link with Cubic.
    #[default]
    Eddy,
}

impl Algorithm {
    /// Every one of them.
    pub const ALL: &[Self] = &[Self::Eddy, Self::Cubic, Self::NewReno, Self::Bbr];

    fn name(self) -> &'static str {
        match self {
            Self::Cubic => "cubic",
            Self::NewReno => "newreno",
            Self::Bbr => "bbr",
            Self::Eddy => "eddy",
        }
    }
}

impl ControllerFactory for Algorithm {
    fn controller(&self, datagram_size: u64) -> Box<dyn Controller> {
        match self {
            Self::Cubic => Box::new(Cubic::new(datagram_size)),
            Self::NewReno => Box::new(NewReno::new(datagram_size)),
            Self::Bbr => Box::new(Bbr::new(datagram_size)),
            Self::Eddy => Box::new(Eddy::new(datagram_size)),
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is not one of an [`Algorithm`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown congestion controller {0:?}: expected eddy, cubic, newreno or bbr")]
pub struct UnknownAlgorithm(String);

impl FromStr for Algorithm {
    type Err = UnknownAlgorithm;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.iter().find(|algorithm| algorithm.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| UnknownAlgorithm(name.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_back_and_the_error_lists_them() {
        let error = "vegas".parse::<Algorithm>().unwrap_err().to_string();
        for algorithm in Algorithm::ALL {
            assert_eq!(algorithm.to_string().parse(), Ok(*algorithm));
            assert!(error.contains(algorithm.name()), "{error}");
        }
    }
}
