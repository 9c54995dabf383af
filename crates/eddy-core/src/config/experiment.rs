//! Gives a share of a server's connections other settings.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use super::transport::TransportConfig;
use crate::version::Version;

/// The arms among which a server divides its new connections, at random and by their weights.
///
/// Clones are the same experiment, so one can [replace](Self::replace) the arms while the server
/// runs, from any thread. While no arm has a weight, connections get the server's own settings.
///
/// ```
/// # fn configure(config: &mut eddy_core::ServerConfig) {
/// use std::sync::Arc;
/// use eddy_core::{Arm, Experiment, congestion::Algorithm};
///
/// let bbr = Arm::new("bbr", 10).transport(|it| it.congestion = Arc::new(Algorithm::Bbr));
/// let experiment = Experiment::new([Arm::new("control", 90), bbr]);
/// config.experiment = experiment.clone();
///
/// // Later, for new connections only:
/// experiment.replace([Arm::new("control", 1)]);
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Experiment(Arc<RwLock<Vec<Arm>>>);

impl Experiment {
    /// An experiment with these arms.
    pub fn new(arms: impl IntoIterator<Item = Arm>) -> Self {
        Self(Arc::new(RwLock::new(arms.into_iter().collect())))
    }

    /// Changes the arms for all later connections. The others keep their settings.
    pub fn replace(&self, arms: impl IntoIterator<Item = Arm>) {
        let arms = arms.into_iter().collect();
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = arms;
    }

    /// Calls `random` only if there is an arm, so that other simulations keep their numbers.
    pub(crate) fn draw(&self, random: impl FnOnce() -> u64) -> Option<Arm> {
        let arms = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let total: u64 = arms.iter().map(|arm| u64::from(arm.weight)).sum();
        let point = (total > 0).then(|| random() % total)?;
        let mut end = 0;
        let is_hit = |arm: &&Arm| {
            end += u64::from(arm.weight);
            point < end
        };
        arms.iter().find(is_hit).cloned()
    }
}

/// A name, a weight, and what differs from the server's own settings.
#[derive(Clone)]
#[must_use]
pub struct Arm {
    pub(crate) name: Arc<str>,
    weight: u32,
    pub(crate) excluded: Vec<Version>,
    change: Option<Arc<Change<EditTransport>>>,
}

type EditTransport = dyn Fn(&mut TransportConfig) + Send + Sync;

struct Change<F: ?Sized> {
    /// The server's settings and the arm's, which all its connections share.
    last: Mutex<Option<[Arc<TransportConfig>; 2]>>,
    edit: F,
}

impl Arm {
    /// The arm of a connection that is in no experiment.
    pub const DEFAULT: &str = "default";

    /// An arm that changes nothing yet. Its share of the connections is its `weight` over the sum
    /// of all weights, so zero turns it off.
    pub fn new(name: &str, weight: u32) -> Self {
        Self { name: name.into(), weight, excluded: Vec::new(), change: None }
    }

    /// Has `edit` make the arm's transport settings from a copy of the server's, in place of any
    /// earlier `edit`.
    pub fn transport(self, edit: impl Fn(&mut TransportConfig) + Send + Sync + 'static) -> Self {
        Self { change: Some(Arc::new(Change { last: Mutex::default(), edit })), ..self }
    }

    /// Switches no connection to `version`. A client whose first flight is in it may still keep it.
    ///
    /// An arm can neither refuse nor add a version: after Version Negotiation the client might
    /// come to another arm, and take the difference for a downgrade attack (RFC 9368 §4).
    pub fn without_version(mut self, version: Version) -> Self {
        self.excluded.push(version);
        self
    }

    pub(crate) fn vary(&self, base: &Arc<TransportConfig>) -> Arc<TransportConfig> {
        let Some(change) = &self.change else { return base.clone() };
        let mut last = change.last.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|[origin, _]| !Arc::ptr_eq(origin, base));
        let [_, varied] = last.get_or_insert_with(|| {
            let mut varied = TransportConfig::clone(base);
            (change.edit)(&mut varied);
            [base.clone(), Arc::new(varied)]
        });
        varied.clone()
    }
}

impl fmt::Debug for Arm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Arm").field("name", &self.name).field("weight", &self.weight))
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_arm_gets_exactly_its_weight_of_the_draws() {
        let arms = [("off", 0), ("a", 3), ("off", 0), ("b", 1), ("c", 2), ("off", 0)];
        let experiment = Experiment::new(arms.map(|(name, weight)| Arm::new(name, weight)));
        let draw = |random| experiment.draw(|| random).unwrap().name.to_string();
        assert_eq!((0..12).map(draw).collect::<String>(), "aaabccaaabcc");

        experiment.replace(["a", "b"].map(|name| Arm::new(name, u32::MAX)));
        assert_eq!(draw(u32::MAX.into()), "b");
        experiment.replace([Arm::new("off", 0)]);
        assert!(experiment.draw(|| unreachable!()).is_none());
    }

    #[test]
    fn connections_share_an_arms_settings_until_the_servers_change() {
        let arm = Arm::new("a", 1).transport(|it| it.pacing = false);
        let mut base = Arc::new(TransportConfig::default());
        assert!(Arc::ptr_eq(&arm.vary(&base), &arm.clone().vary(&base)));
        Arc::make_mut(&mut base).ecn = false;
        let varied = arm.vary(&base);
        assert!(base.pacing && !varied.pacing && !varied.ecn);
    }
}
