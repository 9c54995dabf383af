//! The memory and the copies of `eddy get` and of `eddy serve` with one worker.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use harness::credentials::Credentials;
use harness::data::{PatternCheck, Sink, pattern};
use harness::programs::{GetStats, Process, eddy_get, eddy_serve_on_one_core};
use serde::Serialize;

use crate::options::Options;
use crate::report::{self, Report};
use crate::sampling::{interleave, median};

const TIME_LIMIT: Duration = Duration::from_secs(600);
const PATTERN_FILE: &str = "pattern";
/// The slow reader's pace, in bytes a second.
const SLOW: f64 = 50e6;

#[derive(Clone, Copy)]
enum Output {
    File,
    Null,
    SlowReader,
}

struct Case {
    name: &'static str,
    file: &'static str,
    bytes: u64,
    output: Output,
}

/// The speed is the median of the rounds; the other figures are the worst.
#[derive(Serialize)]
struct Row {
    case: &'static str,
    bytes: u64,
    quic_version: String,
    gbit_per_s: f64,
    percent_copied: f64,
    get_peak_rss: u64,
    serve_peak_rss: u64,
}

pub fn run(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    let bytes = options.bytes(1000);
    let folder = tempfile::tempdir()?;
    write_pattern(folder.path(), bytes)?;

    let run = |case: &mut Case| {
        let mut server = Process::start(&mut eddy_serve_on_one_core(folder.path(), credentials)?)?;
        transfer(case, &mut server, folder.path(), credentials)
    };
    let case = |name, output| Case { name, file: PATTERN_FILE, bytes, output };
    let mut cases = [case("to a file", Output::File), case("to /dev/null", Output::Null)];
    let mut samples = interleave(&mut cases, options.rounds(3), run)?;
    if options.long {
        let name = "sparse, to /dev/null";
        let sparse = Case { name, file: "sparse", bytes: 10 * bytes, output: Output::Null };
        File::create(folder.path().join(sparse.file))?.set_len(sparse.bytes)?;
        let mut cases = [sparse, case("to a slow reader", Output::SlowReader)];
        samples.extend(interleave(&mut cases, 1, run)?);
    }
    let rows = samples.into_iter().map(summarize).collect::<Result<Vec<_>>>()?;
    report.add("transfer", &rows, table(&rows))
}

fn table(rows: &[Row]) -> String {
    let megabytes = |bytes| format!("{:.1}", bytes as f64 / 1e6);
    report::table(
        "`eddy get` from `eddy serve`",
        ["Transfer", "Version", "Gbit/s", "Copied", "Peak MB, get", "Peak MB, serve"],
        rows.iter().map(|row| {
            [
                format!("{} MB {}", row.bytes / 1_000_000, row.case),
                row.quic_version.clone(),
                format!("{:.1}", row.gbit_per_s),
                format!("{:.2} %", row.percent_copied),
                megabytes(row.get_peak_rss),
                megabytes(row.serve_peak_rss),
            ]
        }),
    )
}

fn summarize(mut rounds: Vec<Row>) -> Result<Row> {
    let gbit_per_s = median(rounds.iter().map(|row| row.gbit_per_s));
    let mut summary = Row { gbit_per_s, ..rounds.remove(0) };
    for row in rounds {
        ensure!(row.quic_version == summary.quic_version, "the version changed between rounds");
        summary.percent_copied = summary.percent_copied.max(row.percent_copied);
        summary.get_peak_rss = summary.get_peak_rss.max(row.get_peak_rss);
        summary.serve_peak_rss = summary.serve_peak_rss.max(row.serve_peak_rss);
    }
    Ok(summary)
}

/// Puts the file that is downloaded into `folder`.
pub fn write_pattern(folder: &Path, bytes: u64) -> Result<()> {
    write_pattern_to(&folder.join(PATTERN_FILE), bytes)
}

pub fn write_pattern_to(path: &Path, bytes: u64) -> Result<()> {
    let mut file = File::create(path)?;
    pattern(bytes).iter().try_for_each(|chunk| file.write_all(chunk))?;
    // Writing it back during a transfer would take processor time from that.
    Ok(file.sync_all()?)
}

/// Downloads that file from a server of `folder`, checks it, and returns the speed in Gbit/s.
pub fn download(
    server: &mut Process,
    folder: &Path,
    credentials: &Credentials,
    bytes: u64,
) -> Result<f64> {
    let case = Case { name: "to a file", file: PATTERN_FILE, bytes, output: Output::File };
    Ok(transfer(&case, server, folder, credentials)?.gbit_per_s)
}

fn transfer(
    case: &Case,
    server: &mut Process,
    folder: &Path,
    credentials: &Credentials,
) -> Result<Row> {
    let (stats, download) = (folder.join("stats.json"), folder.join("download"));
    let mut command = eddy_get(credentials, &stats)?;
    // The fallback to TCP would hide the cause of a failure on QUIC.
    command.arg("--http3-only").arg(format!("https://{}/{}", server.udp_address()?, case.file));
    let mut client = match case.output {
        Output::File => Process::start(command.arg("-o").arg(&download)),
        Output::Null => Process::start_with_output(&mut command, Stdio::null()),
        Output::SlowReader => Process::start_with_output(&mut command, Stdio::piped()),
    }?;
    let slow_reader = client.take_output().map(|pipe| thread::spawn(|| check(pipe, SLOW)));
    client.wait(TIME_LIMIT)?;

    if let Some(reader) = slow_reader {
        reader.join().expect("the reader panicked")?.expect(case.bytes)?;
    } else if let Output::File = case.output {
        check(File::open(&download)?, f64::INFINITY)?.expect(case.bytes)?;
        fs::remove_file(download)?;
    }
    let stats = GetStats::read(&stats)?;
    ensure!(stats.bytes == case.bytes, "{} of {} bytes arrived", stats.bytes, case.bytes);
    Ok(Row {
        case: case.name,
        bytes: case.bytes,
        quic_version: stats.quic_version.ok_or(anyhow::anyhow!("the transfer used TCP"))?,
        gbit_per_s: case.bytes as f64 * 8e-9 / stats.seconds,
        percent_copied: 100.0 * stats.stream_bytes_copied as f64
            / stats.stream_bytes_received as f64,
        get_peak_rss: client.peak_rss(),
        serve_peak_rss: server.peak_rss(),
    })
}

/// Reads `source` to its end, at no more than `pace` bytes a second.
pub fn check(mut source: impl Read, pace: f64) -> Result<PatternCheck> {
    let mut check = PatternCheck::default();
    let mut buffer = vec![0; 1 << 16];
    let mut due = Instant::now();
    loop {
        let len = source.read(&mut buffer)?;
        if len == 0 {
            return Ok(check);
        }
        check.put(&buffer[..len]);
        due += Duration::from_secs_f64(len as f64 / pace);
        thread::sleep(due.saturating_duration_since(Instant::now()));
    }
}
