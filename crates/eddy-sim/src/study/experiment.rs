//! Which settings run on which networks.

use std::fmt;
use std::str::FromStr;

use eddy_core::congestion::Algorithm::{self, Bbr, Cubic};
use eddy_core::multipath::Numbering::{self, PerPath, Shared};

use super::design::Design;
use super::networks::{self, Network};
use super::variant::{Mode, Receiver, Variant};

/// One set of networks, with the settings that are compared on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Experiment {
    /// `equal`: two equal paths (the paper's §3.1).
    Equal,
    /// `unequal`: two unequal paths (§3.2).
    Unequal,
    /// `three`: three unequal paths (§3.3).
    Three,
    /// `defaults`: Eddy's default settings on two unequal paths, and on each of them alone.
    Defaults,
}

const DESIGNS: &[Numbering] = &[PerPath, Shared];
const CONTROLLERS: &[Algorithm] = &[Cubic, Bbr];

fn each(designs: &[Numbering], controllers: &[Algorithm], receivers: &[Receiver]) -> Vec<Variant> {
    let mut variants = Vec::new();
    for &receiver in receivers {
        for &design in designs {
            variants.extend(controllers.iter().map(|&it| Variant::Paper(design, it, receiver)));
        }
    }
    variants
}

/// The paper's stricter receivers.
fn stricter(mode: Mode) -> [Receiver; 3] {
    let usual = Receiver::new(mode);
    let [near, far] = [128, 1024].map(|it| Receiver { horizon: Some(it), ..usual });
    [Receiver { ranges: 5, ..usual }, near, far]
}

impl Experiment {
    /// Every one of them.
    pub const ALL: &[Self] = &[Self::Equal, Self::Unequal, Self::Three, Self::Defaults];

    pub(super) fn networks(self, design: &Design, points: usize) -> Vec<Network> {
        match self {
            Self::Equal => networks::equal(design, points),
            Self::Unequal | Self::Defaults => networks::unequal(design, points),
            Self::Three => networks::three(design, points),
        }
    }

    pub(super) fn variants(self) -> Vec<Variant> {
        let [original, duplicated, fixed] =
            [Mode::Original, Mode::Duplicated, Mode::Fixed].map(Receiver::new);
        let as_found = || {
            [
                each(DESIGNS, CONTROLLERS, &[original]),
                each(&[Shared], CONTROLLERS, &stricter(Mode::Original)),
            ]
        };
        let as_fixed = || [each(DESIGNS, CONTROLLERS, &[fixed]), vec![Variant::RoundRobin]];
        match self {
            Self::Equal => as_found().concat(),
            Self::Unequal => [
                as_found().concat(),
                as_fixed().concat(),
                each(DESIGNS, &[Cubic], &[Receiver { ack_frequency: false, ..fixed }]),
                each(&[Shared], &[Cubic], &stricter(Mode::Fixed)),
                each(&[Shared], &[Cubic], &[duplicated]),
            ]
            .concat(),
            Self::Three => {
                let generous = Receiver { ranges: 64, ..fixed };
                [as_fixed().concat(), each(&[Shared], CONTROLLERS, &[generous])].concat()
            }
            Self::Defaults => vec![Variant::Defaults, Variant::Alone(0), Variant::Alone(1)],
        }
    }
}

impl fmt::Display for Experiment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Equal => "equal",
            Self::Unequal => "unequal",
            Self::Three => "three",
            Self::Defaults => "defaults",
        })
    }
}

/// A name that is not one of an [`Experiment`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown experiment {0:?}: expected equal, unequal, three or defaults")]
pub struct UnknownExperiment(String);

impl FromStr for Experiment {
    type Err = UnknownExperiment;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.iter().find(|it| it.to_string().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| UnknownExperiment(name.to_owned()))
    }
}
