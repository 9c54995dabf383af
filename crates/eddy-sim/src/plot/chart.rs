//! Line charts that share an x axis, one above the other, as SVG.

use std::ops::Range;

use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

const WIDTH: u32 = 900;
const FONT: (&str, u32) = ("sans-serif", 16);
const LEGEND_ROW: i32 = 20;
/// Okabe and Ito's colours, which stay apart under colour blindness. Further lines are thinner.
const COLOURS: [u32; 7] = [0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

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
    /// The scale is logarithmic if its ends are far apart.
    pub(super) x: Range<f64>,
    pub(super) panels: Vec<Panel>,
}

impl Chart<'_> {
    pub(super) fn to_svg(&self) -> String {
        let heading = 44 + LEGEND_ROW as u32 * self.labels.len().div_ceil(2) as u32;
        let (height, mut svg) =
            (heading + (220 * self.panels.len() as u32).max(400), String::new());
        let (top, plots) = SVGBackend::with_string(&mut svg, (WIDTH, height))
            .into_drawing_area()
            .split_vertically(heading);
        self.draw(top, plots).expect("a string takes any text");
        svg
    }

    fn draw(&self, top: Area<'_>, plots: Area<'_>) -> Drawn {
        top.fill(&WHITE).and(plots.fill(&WHITE))?;
        top.draw(&Text::new(printable(self.title), (70, 12), (FONT.0, 20, FontStyle::Bold)))?;
        for (index, label) in (0..).zip(self.labels) {
            let (x, y) = (70 + index % 2 * 410, 50 + index / 2 * LEGEND_ROW);
            top.draw(&PathElement::new([(x, y), (x + 18, y)], style(index as usize)))?;
            top.draw(&Text::new(printable(label), (x + 24, y - 6), FONT))?;
        }
        let Range { start, end } = self.x;
        for (panel, area) in self.panels.iter().zip(plots.split_evenly((self.panels.len(), 1))) {
            match start > 0.0 && end > 8.0 * start {
                true => panel.draw(&area, self.x_title, (start..end).log_scale())?,
                false => panel.draw(&area, self.x_title, start..end.max(start + 1e-3))?,
            }
        }
        plots.present()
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

    fn draw<X>(&self, area: &Area<'_>, x_title: &str, x: X) -> Drawn
    where
        X: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    {
        let max = self
            .lines
            .iter()
            .flatten()
            .map(|it| it.1)
            .filter(|y| y.is_finite())
            .fold(1e-3, f64::max);
        let mut builder = ChartBuilder::on(area);
        builder.margin(10).x_label_area_size(36).y_label_area_size(60);
        let mut chart = builder.build_cartesian_2d(x, 0.0..1.04 * max)?;
        let number = |value: &f64| ((value * 1e6).round() / 1e6).to_string();
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).label_style(FONT).x_desc(x_title).y_desc(self.title).y_labels(6);
        mesh.x_label_formatter(&number).y_label_formatter(&number).draw()?;
        for (index, line) in self.lines.iter().enumerate() {
            // Of the points in one column of pixels, only the highest and the lowest show.
            let columns =
                line.chunk_by(|a, b| chart.backend_coord(a).0 == chart.backend_coord(b).0);
            let points: Vec<_> = columns.flat_map(extremes).collect();
            match self.joined {
                true => chart.draw_series(LineSeries::new(points, style(index)))?,
                false => chart.draw_series(
                    points.into_iter().map(|it| Circle::new(it, 2, style(index).color.filled())),
                )?,
            };
        }
        Ok(())
    }
}

fn style(index: usize) -> ShapeStyle {
    let [_, red, green, blue] = COLOURS[index % COLOURS.len()].to_be_bytes();
    RGBColor(red, green, blue).stroke_width(if index < COLOURS.len() { 2 } else { 1 })
}

/// The highest and the lowest of some points, in their order.
fn extremes(points: &[Point]) -> Vec<Point> {
    let by_height = |a: &Point, b: &Point| a.1.total_cmp(&b.1);
    let all = || points.iter().copied();
    let mut kept: Vec<_> =
        all().min_by(by_height).into_iter().chain(all().max_by(by_height)).collect();
    kept.sort_by(|a, b| a.0.total_cmp(&b.0));
    kept.dedup();
    kept
}

/// plotters escapes markup, but XML has no way to write these characters.
fn printable(text: &str) -> String {
    text.replace(|it| matches!(it, '\0'..' ' | '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}
