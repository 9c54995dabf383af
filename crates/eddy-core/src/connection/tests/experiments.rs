//! Connections in the arms of an experiment.

use super::pair::*;
use crate::*;

#[test]
fn a_connection_keeps_the_arm_that_it_began_in() {
    let configs = Configs::new();
    let mut outside = configs.connect();
    let plain = Arm::new("plain", 1).without_version(Version::Reverso);
    configs.server.experiment.replace([plain.transport(|it| it.max_bidi_streams = 0)]);
    let mut inside = configs.connect();
    configs.server.experiment.replace([]);

    assert_eq!(inside.server().arm(), "plain");
    assert_eq!(inside.client().arm(), Arm::DEFAULT);
    assert_eq!((inside.client().version(), inside.client().open(Dir::Bi)), (Version::V1, None));
    for pair in [&mut outside, &mut configs.connect()] {
        assert_eq!(pair.server().arm(), Arm::DEFAULT);
        assert_eq!(pair.client().version(), Version::Reverso);
        assert!(pair.client().open(Dir::Bi).is_some());
    }
}

#[test]
fn an_arm_turns_no_client_away_for_its_version() {
    let configs = Configs::only(Version::Reverso);
    configs.server.experiment.replace([Arm::new("plain", 1).without_version(Version::Reverso)]);
    let mut pair = configs.connect();
    assert_eq!(pair.server().arm(), "plain");
    assert_eq!(pair.server().version(), Version::Reverso);
}
