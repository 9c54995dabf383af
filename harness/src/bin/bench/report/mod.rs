//! Collects what the parts find, and presents it as tables, as JSON and as a chart.

mod chart;
mod score;
mod table;

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Map, Value};

pub use self::score::{Contest, Score, Target, Unit};
pub use self::table::{figure, percent, table, verdict};

/// Whether Eddy is built with its own AES-GCM kernel, for which some targets are higher.
pub const PACKET_GCM: bool = cfg!(feature = "packet-gcm");
const CIPHER: &str = if PACKET_GCM { "packet-gcm" } else { "the default ciphers" };

pub struct Report {
    as_json: bool,
    chart: Option<File>,
    rows: Map<String, Value>,
    scores: Vec<Score>,
}

impl Report {
    /// Opens the chart's file at once, so that a bad name does not cost a whole run.
    pub fn new(as_json: bool, chart: Option<&Path>) -> Result<Self> {
        let open = |path: &Path| {
            let file = File::options().create(true).write(true).truncate(false).open(path);
            file.with_context(|| format!("cannot write {}", path.display()))
        };
        let chart = chart.map(open).transpose()?;
        Ok(Self { as_json, chart, rows: Map::new(), scores: Vec::new() })
    }

    /// Shows `table` now, and keeps its `rows` for the JSON list called `key`.
    pub fn add(&mut self, key: &str, rows: &[impl Serialize], table: String) -> Result<()> {
        if !rows.is_empty() {
            self.show(&table);
        }
        let list = self.rows.entry(key).or_insert(Value::Array(Vec::new()));
        let list = list.as_array_mut().context("not a list")?;
        for row in rows {
            list.push(serde_json::to_value(row)?);
        }
        Ok(())
    }

    /// Adds a line to the summary, unless one of its contenders was left out.
    pub fn score(&mut self, score: Option<Score>) {
        self.scores.extend(score);
    }

    /// Runs a part, and again in place of that while a ratio is unsteady, up to so many `attempts`.
    pub fn until_steady(
        &mut self,
        attempts: usize,
        part: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (rows, first_score) = (self.rows.clone(), self.scores.len());
        for attempt in 1..=attempts {
            part(self)?;
            let unsteady = self.scores[first_score..].iter().find(|score| !score.is_steady);
            let Some(score) = unsteady.filter(|_| attempt < attempts) else { break };
            self.show(&format!(
                "{}: the figures do not support the ratio. Running again.\n",
                score.work
            ));
            self.rows.clone_from(&rows);
            self.scores.truncate(first_score);
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        if !self.scores.is_empty() {
            let title =
                format!("Targets, with {CIPHER} in Eddy, on {}", crate::processor::describe());
            self.show(&score::summary(&title, &self.scores));
        }
        if self.as_json {
            self.rows.insert("cipher".into(), CIPHER.into());
            self.rows.insert("processor".into(), crate::processor::describe().into());
            self.rows.insert("targets".into(), serde_json::to_value(&self.scores)?);
            println!("{}", serde_json::to_string_pretty(&self.rows)?);
        }
        if let Some(file) = &mut self.chart {
            let svg = chart::draw(&self.scores).context("nothing was compared with a peer")?;
            file.set_len(0)?;
            file.write_all(svg.as_bytes())?;
        }
        Ok(())
    }

    fn show(&self, table: &str) {
        if self.as_json { eprintln!("{table}") } else { println!("{table}") }
    }
}
