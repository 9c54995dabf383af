//! The README's chart: for each kind of work, a bar for Eddy and one for the best peer.

use super::score::{Score, Target};

// An image cannot know its page's background, so each colour has a contrast of over 4 to 1 with
// both white and GitHub's dark grey.
const INK: &str = "#737d88";
const EDDY: &str = "#1f7ae0";

const WIDTH: f64 = 800.0;
const BARS_LEFT: f64 = 270.0;
const LONGEST_BAR: f64 = 340.0;
const BAR_HEIGHT: f64 = 14.0;
const HEADING_HEIGHT: f64 = 40.0;
const ROW_HEIGHT: f64 = 38.0;
const HEADING: &str = "Eddy as a multiple of the best other QUIC stack; longer is better";

/// `None` if no score is against a best peer.
pub fn draw(scores: &[Score]) -> Option<String> {
    let scores = worst_of_each_work(scores);
    let scale = LONGEST_BAR / scores.iter().map(|s| advantage(s)).reduce(f64::max)?.max(1.0);
    let height = HEADING_HEIGHT + ROW_HEIGHT * scores.len() as f64;
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">"#
        ),
        format!("<title>{HEADING}</title>"),
        format!(r#"<text x="8" y="20" font-size="15" font-weight="600">{HEADING}</text>"#),
    ];
    for (index, score) in scores.iter().enumerate() {
        let top = HEADING_HEIGHT + ROW_HEIGHT * index as f64;
        let (x, y, work) = (BARS_LEFT - 10.0, top + BAR_HEIGHT + 5.0, &score.work);
        lines.push(format!(r#"<text x="{x}" y="{y}" text-anchor="end">{work}</text>"#));
        let (times, unit) = (advantage(score), score.unit);
        let own = format!("{times:.2}× Eddy, {}", unit.show(score.eddy));
        lines.push(bar(top, times * scale, EDDY, &own));
        let other = format!("{}, {}", score.against, unit.show(score.against_figure));
        lines.push(bar(top + BAR_HEIGHT + 2.0, scale, INK, &other));
    }
    Some(lines.join("\n") + "\n</svg>\n")
}

/// Where work is measured at several batch sizes, the one that flatters Eddy least.
fn worst_of_each_work(scores: &[Score]) -> Vec<&Score> {
    let mut worst = Vec::<&Score>::new();
    for score in scores.iter().filter(|score| score.against_is_best_peer) {
        match worst.iter_mut().find(|other| other.work == score.work) {
            Some(other) if advantage(score) < advantage(other) => *other = score,
            Some(_) => {}
            None => worst.push(score),
        }
    }
    worst
}

fn advantage(score: &Score) -> f64 {
    match score.target {
        Target::AtLeast(_) => score.ratio,
        Target::AtMost(_) => score.ratio.recip(),
    }
}

fn bar(top: f64, length: f64, colour: &str, label: &str) -> String {
    let (x, y) = (BARS_LEFT + length + 6.0, top + BAR_HEIGHT - 2.5);
    format!(
        r#"<g fill="{colour}"><rect x="{BARS_LEFT}" y="{top}" width="{length:.1}" height="{BAR_HEIGHT}" rx="2"/><text x="{x:.1}" y="{y}">{label}</text></g>"#
    )
}
