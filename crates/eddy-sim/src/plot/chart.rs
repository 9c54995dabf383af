//! Line charts that share an x axis, one above the other, as SVG.

use std::ops::Range;

use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::element::DashedPathElement;
use plotters::prelude::*;

const WIDTH: u32 = 900;
const FONT: (&str, u32) = ("sans-serif", 16);
const LEGEND_ROW: i32 = 20;
/// More than a letter's mean width.
const LETTER: i32 = 8;
const LEFT: i32 = 70;
/// Okabe and Ito's colours, which stay apart under colour blindness, and grey. Further lines are dashed.
const COLOURS: [u32; 8] = [0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0, 0x999999];
/// The length of a dash, and of the gap after it.
const DASH: (i32, i32) = (5, 3);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// An x and a y.
pub type Point = (f64, f64);

/// One plot of a picture, with a series for each of the picture's labels.
#[derive(Clone, Debug)]
pub struct Panel {
    title: &'static str,
    pub(super) lines: Vec<Vec<Point>>,
    pub(super) joined: bool,
    /// The y axis reaches at least this.
    pub(super) least_height: f64,
}

pub(super) struct Chart<'a> {
    pub(super) title: &'a str,
    pub(super) labels: &'a [String],
    /// The number of each series' colour and dashes.
    pub(super) styles: Vec<usize>,
    pub(super) x_title: &'a str,
    /// The names of x = 0, 1 and so on, if it counts categories.
    pub(super) x_names: &'a [String],
    /// The scale is logarithmic if its ends are far apart.
    pub(super) x: Range<f64>,
    pub(super) panels: Vec<Panel>,
}

impl<'a> Chart<'a> {
    /// Each series has the next style.
    pub(super) fn new(
        title: &'a str,
        labels: &'a [String],
        x: (&'a str, Range<f64>),
        panels: Vec<Panel>,
    ) -> Self {
        let ((x_title, x), styles) = (x, (0..labels.len()).collect());
        Self { title, labels, styles, x_title, x_names: &[], x, panels }
    }

    /// The width of a column of the legend, and how many there is room for.
    fn legend_columns(&self) -> (i32, i32) {
        let longest = self.labels.iter().map(|label| label.chars().count().min(1000)).max();
        let width = 44 + LETTER * longest.unwrap_or(0) as i32;
        (width, ((WIDTH as i32 - LEFT) / width).max(1))
    }

    fn style_of(&self, series: usize) -> usize {
        self.styles.get(series).copied().unwrap_or(series)
    }

    pub(super) fn to_svg(&self) -> String {
        let rows = self.labels.len().div_ceil(self.legend_columns().1 as usize);
        let heading = 44 + LEGEND_ROW as u32 * rows as u32;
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
        top.draw(&Text::new(printable(self.title), (LEFT, 12), (FONT.0, 20, FontStyle::Bold)))?;
        let (width, columns) = self.legend_columns();
        for (index, label) in (0..).zip(self.labels) {
            let (x, y) = (LEFT + index % columns * width, 50 + index / columns * LEGEND_ROW);
            let (line, number) = ([(x, y), (x + 21, y)], self.style_of(index as usize));
            match is_dashed(number) {
                true => top.draw(&DashedPathElement::new(line, DASH.0, DASH.1, style(number)))?,
                false => top.draw(&PathElement::new(line, style(number)))?,
            }
            top.draw(&Text::new(printable(label), (x + 27, y - 6), FONT))?;
        }
        let Range { start, end } = self.x;
        for (panel, area) in self.panels.iter().zip(plots.split_evenly((self.panels.len(), 1))) {
            match start > 0.0 && end > 8.0 * start {
                true => panel.draw(
                    &area,
                    self,
                    (start..end).log_scale().with_key_points(ticks(start, end)),
                )?,
                false => panel.draw(&area, self, start..end.max(start + 1e-3))?,
            }
        }
        plots.present()
    }
}

impl Panel {
    /// Draws each series as a line.
    pub fn lines(title: &'static str, series: Vec<Vec<Point>>) -> Self {
        Self { title, lines: series, joined: true, least_height: 1e-3 }
    }

    /// Draws each point by itself.
    pub fn dots(title: &'static str, series: Vec<Vec<Point>>) -> Self {
        Self { joined: false, ..Self::lines(title, series) }
    }

    fn draw<X>(&self, area: &Area<'_>, picture: &Chart<'_>, x: X) -> Drawn
    where
        X: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    {
        let max = self
            .lines
            .iter()
            .flatten()
            .map(|it| it.1)
            .filter(|y| y.is_finite())
            .fold(self.least_height, f64::max);
        let mut builder = ChartBuilder::on(area);
        builder.margin(10).x_label_area_size(36).y_label_area_size(60);
        let mut chart = builder.build_cartesian_2d(x, 0.0..1.04 * max)?;
        let number = |value: &f64| ((value * 1e6).round() / 1e6).to_string();
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).label_style(FONT).x_desc(printable(picture.x_title));
        let x_label = |value: &f64| match picture.x_names {
            [] => number(value),
            names => (0..)
                .zip(names)
                .find(|(at, _)| (f64::from(*at) - value).abs() < 1e-6)
                .map(|it| printable(it.1))
                .unwrap_or_default(),
        };
        mesh.y_desc(self.title)
            .y_labels(6)
            .x_label_formatter(&x_label)
            .y_label_formatter(&number)
            .draw()?;
        for (index, line) in self.lines.iter().enumerate() {
            // Of the points in one column of pixels, only the highest and the lowest show.
            let columns =
                line.chunk_by(|a, b| chart.backend_coord(a).0 == chart.backend_coord(b).0);
            let points: Vec<_> = columns.flat_map(extremes).collect();
            let (number, radius) =
                (picture.style_of(index), if picture.x_names.is_empty() { 2 } else { 5 });
            if !self.joined {
                chart.draw_series(
                    points.iter().map(|&it| Circle::new(it, radius, style(number).color.filled())),
                )?;
            }
            match (self.joined, is_dashed(number)) {
                (true, true) => {
                    _ = chart.draw_series(DashedLineSeries::new(
                        points,
                        DASH.0,
                        DASH.1,
                        style(number),
                    ))?
                }
                (true, false) => _ = chart.draw_series(LineSeries::new(points, style(number)))?,
                (false, _) => {}
            }
        }
        Ok(())
    }
}

/// The multiples of 1, 2 and 5 for a logarithmic axis, or only the powers of ten on a long one.
fn ticks(start: f64, end: f64) -> Vec<f64> {
    let steps = if end > 1e4 * start { &[1.0][..] } else { &[1.0, 2.0, 5.0] };
    let powers = start.log10().floor() as i32..=end.log10() as i32;
    let all = powers.flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
    all.filter(|tick| (start..=end).contains(tick)).collect()
}

fn style(index: usize) -> ShapeStyle {
    let [_, red, green, blue] = COLOURS[index % COLOURS.len()].to_be_bytes();
    RGBColor(red, green, blue).stroke_width(2)
}

fn is_dashed(index: usize) -> bool {
    index / COLOURS.len() % 2 == 1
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
