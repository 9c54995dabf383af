//! Line charts that share an x axis, one above the other, as SVG.

use std::fmt::{self, Display, Formatter, Write};

use super::axis::Axis;

const WIDTH: f64 = 900.0;
const LEFT: f64 = 64.0;
const PLOT_WIDTH: f64 = WIDTH - LEFT - 28.0;
/// Shared among the panels, but each gets at least a third.
const PLOTS_HEIGHT: f64 = 480.0;
/// Between two plots: the ticks of one and the title of the next.
const GAP: f64 = 56.0;
const LEGEND_COLUMNS: usize = 4;
const LEGEND_ROW: f64 = 20.0;
/// Okabe and Ito's colours, which stay apart under colour blindness.
const COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000"];

/// An x and a y.
pub type Point = (f64, f64);

/// One plot of a picture, with a series for each of the picture's labels.
#[derive(Clone, Debug)]
pub struct Panel {
    title: &'static str,
    pub(super) lines: Vec<Vec<Point>>,
    joined: bool,
}

pub(super) struct Chart<'a> {
    pub(super) title: &'a str,
    pub(super) labels: &'a [String],
    pub(super) x_title: &'static str,
    pub(super) x: Axis,
    pub(super) panels: Vec<Panel>,
}

impl Display for Chart<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let first_top = 76.0 + LEGEND_ROW * self.labels.len().div_ceil(LEGEND_COLUMNS) as f64;
        let plot_height = PLOTS_HEIGHT / (self.panels.len() as f64).clamp(1.5, 3.0);
        let top = |index: usize| first_top + index as f64 * (plot_height + GAP);
        let height = top(self.panels.len());
        writeln!(
            f,
            "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
             viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' font-size='12' fill='#333'>\n\
             <title>{title}</title>\n<rect width='100%' height='100%' fill='#fff'/>\n\
             <text x='{LEFT}' y='28' font-size='15' font-weight='bold'>{title}</text>",
            title = Escaped(self.title),
        )?;
        self.legend(f)?;
        for (index, panel) in self.panels.iter().enumerate() {
            writeln!(f, "<g transform='translate({LEFT} {})'>", top(index))?;
            panel.draw(f, &self.x, plot_height)?;
            writeln!(f, "</g>")?;
        }
        let (middle, bottom) = (LEFT + PLOT_WIDTH / 2.0, height - 16.0);
        writeln!(
            f,
            "<text x='{middle}' y='{bottom}' text-anchor='middle'>{}</text>",
            self.x_title
        )?;
        writeln!(f, "</svg>")
    }
}

impl Chart<'_> {
    fn legend(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, label) in self.labels.iter().enumerate() {
            let x = LEFT + (index % LEGEND_COLUMNS) as f64 * PLOT_WIDTH / LEGEND_COLUMNS as f64;
            let y = 50.0 + (index / LEGEND_COLUMNS) as f64 * LEGEND_ROW;
            writeln!(f, "<path d='M{x} {y}h18' {} stroke-width='3'/>", stroke(index))?;
            writeln!(f, "<text x='{}' y='{}'>{}</text>", x + 24.0, y + 4.0, Escaped(label))?;
        }
        Ok(())
    }
}

impl Panel {
    /// Draws each series as a line.
    pub fn lines(title: &'static str, series: Vec<Vec<Point>>) -> Self {
        Self { title, lines: series, joined: true }
    }

    /// Draws each point by itself.
    pub fn dots(title: &'static str, series: Vec<Vec<Point>>) -> Self {
        Self { title, lines: series, joined: false }
    }

    fn draw(&self, f: &mut Formatter<'_>, x: &Axis, height: f64) -> fmt::Result {
        let y = Axis::covering(self.lines.iter().flatten().map(|it| it.1).fold(0.0, f64::max), 6);
        writeln!(f, "<text y='-10' font-weight='bold'>{}</text>", self.title)?;
        for (position, label) in y.ticks() {
            let at = height * (1.0 - position);
            writeln!(f, "<path d='M0 {at:.1}h{PLOT_WIDTH}' stroke='#ddd'/>")?;
            writeln!(f, "<text x='-8' y='{:.1}' text-anchor='end'>{label}</text>", at + 4.0)?;
        }
        for (position, label) in x.ticks() {
            let (at, below) = (PLOT_WIDTH * position, height + 18.0);
            writeln!(f, "<path d='M{at:.1} {height}v5' stroke='#999'/>")?;
            writeln!(f, "<text x='{at:.1}' y='{below}' text-anchor='middle'>{label}</text>")?;
        }
        for (index, line) in self.lines.iter().enumerate() {
            let place =
                |it: &Point| (PLOT_WIDTH * x.position(it.0), height * (1.0 - y.position(it.1)));
            let points = visible(line.iter().map(place).collect());
            if self.joined {
                write!(f, "<polyline fill='none' {} stroke-width='1.5' ", stroke(index))?;
                write!(f, "stroke-linejoin='round' points='")?;
                points.iter().try_for_each(|(x, y)| write!(f, "{x:.1},{y:.1} "))?;
            } else {
                write!(f, "<path {} stroke-width='3' stroke-linecap='round' d='", stroke(index))?;
                points.iter().try_for_each(|(x, y)| write!(f, "M{x:.0} {y:.0}h0"))?;
            }
            writeln!(f, "'/>")?;
        }
        Ok(())
    }
}

/// When the colours have run out, lines are dashed.
fn stroke(index: usize) -> String {
    let dashes = if index < COLOURS.len() { "" } else { " stroke-dasharray='5 3'" };
    format!("stroke='{}'{dashes}", COLOURS[index % COLOURS.len()])
}

/// Keeps the highest and the lowest point of each column of pixels, in their order.
fn visible(points: Vec<Point>) -> Vec<Point> {
    let mut kept = Vec::new();
    for column in points.chunk_by(|a, b| a.0.floor() == b.0.floor()) {
        let by_height = |a: &&Point, b: &&Point| a.1.total_cmp(&b.1);
        kept.extend(column.iter().min_by(by_height));
        kept.extend(column.iter().max_by(by_height));
    }
    kept.sort_by(|a: &Point, b| a.0.total_cmp(&b.0));
    kept.dedup();
    kept
}

/// A user's text, which stays text in XML.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '&' => f.write_str("&amp;"),
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(character),
        })
    }
}
