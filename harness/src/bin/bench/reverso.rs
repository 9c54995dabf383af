//! The Reverso paper's comparison inside Eddy: how much comes from the wire format, how much from
//! guessing on v1, and how much from batched system calls.

use anyhow::Result;
use harness::credentials::Credentials;
use serde::Serialize;

use crate::contender::Contender::{self, Eddy, EddyV1, EddyV1Copy};
use crate::loopback::Bulk;
use crate::options::Options;
use crate::pipe::perfect;
use crate::report::{self, Report};
use crate::sampling::{interleave, median, median_ratio};

/// The first is what the others are compared with.
const CONTENDERS: [Contender; 3] = [EddyV1Copy, EddyV1, Eddy];
const BATCHES: [usize; 5] = [2, 10, 30, 80, 157];

pub fn run(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    by_batch_size(options, credentials, report)?;
    by_system_calls(options, credentials, report)
}

/// Times are nanoseconds to receive a packet.
#[derive(Serialize)]
struct BatchRow {
    batch: usize,
    v1_copy_ns: Option<f64>,
    v1_ns: Option<f64>,
    v1_speed_over_copy: Option<f64>,
    reverso_ns: Option<f64>,
    reverso_speed_over_copy: Option<f64>,
}

fn by_batch_size(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    let [copy, v1, reverso] = CONTENDERS.map(Contender::name);
    let mut rows = Vec::new();
    for batch in BATCHES {
        let receive =
            perfect::measure(credentials, &CONTENDERS, batch, options.rounds(300))?.receive;
        rows.push(BatchRow {
            batch,
            v1_copy_ns: receive.median(&copy),
            v1_ns: receive.median(&v1),
            v1_speed_over_copy: receive.speed_over(&v1, &copy),
            reverso_ns: receive.median(&reverso),
            reverso_speed_over_copy: receive.speed_over(&reverso, &copy),
        });
    }
    let table = report::table(
        "Eddy receiving in the perfect pipe, ns a packet",
        ["Batch", "v1 with a copy", "v1", "Speed over the copy", "VReverso", "Speed over the copy"],
        rows.iter().map(|row| {
            [
                row.batch.to_string(),
                report::figure(row.v1_copy_ns, 0),
                report::figure(row.v1_ns, 0),
                report::figure(row.v1_speed_over_copy, 2),
                report::figure(row.reverso_ns, 0),
                report::figure(row.reverso_speed_over_copy, 2),
            ]
        }),
    );
    report.add("reverso_by_batch", &rows, table)
}

#[derive(Serialize)]
struct CallRow {
    contender: String,
    batched_calls: bool,
    gbit_per_s: f64,
    receiver_ms_per_gb: f64,
    /// The receiver's processor time over that of v1 with a copy and a call for each datagram.
    receiver_cost: f64,
}

fn by_system_calls(
    options: &Options,
    credentials: &Credentials,
    report: &mut Report,
) -> Result<()> {
    let bytes = options.bytes(300);
    let cases = |unbatched| CONTENDERS.map(|contender| Bulk { contender, bytes, unbatched });
    let mut cases = [cases(true), cases(false)].concat();
    let samples = interleave(&mut cases, options.rounds(5), |bulk| bulk.measure(credentials))?;
    let rows = cases.iter().zip(&samples).map(|(bulk, own)| CallRow {
        contender: bulk.contender.name(),
        batched_calls: !bulk.unbatched,
        gbit_per_s: median(own.iter().map(|sample| sample.gbit_per_s)),
        receiver_ms_per_gb: median(own.iter().map(|sample| sample.receiver_ms_per_gb)),
        receiver_cost: median_ratio(own, &samples[0], |sample| sample.receiver_ms_per_gb),
    });
    let rows: Vec<_> = rows.collect();
    let table = report::table(
        &format!("Eddy on loopback, {} MB on one stream", bytes / 1_000_000),
        ["Contender", "Batched calls", "Gbit/s", "Receiver's ms a GB", "Times the first row"],
        rows.iter().map(|row| {
            [
                row.contender.clone(),
                if row.batched_calls { "yes" } else { "no" }.into(),
                format!("{:.1}", row.gbit_per_s),
                format!("{:.0}", row.receiver_ms_per_gb),
                format!("{:.2}", row.receiver_cost),
            ]
        }),
    );
    report.add("reverso_by_calls", &rows, table)
}
