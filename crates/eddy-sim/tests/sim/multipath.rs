//! Several paths on the paper's networks. `eddy sim study multipath` runs all of them.

use eddy_sim::study::Study;

#[test]
fn every_variant_of_the_study_finishes_and_is_plotted() {
    let mut study = Study::default();
    (study.points, study.size) = (2, 1_000_000);
    let results = study.run(|| {}).unwrap();
    let csv = results.to_csv();
    assert_eq!(csv.lines().filter(|line| line.contains(",true,")).count(), study.runs());
    let plots = results.plots();
    assert_eq!(plots.len(), 13);
    assert!(plots.iter().all(|(_, svg)| svg.contains("<polyline") && !svg.contains("NaN")));
}
