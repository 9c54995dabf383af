//! The perfect pipe: nothing is lost or overtaken, and each stack talks to itself unless its name says
//! otherwise.

use anyhow::{Context, Result};
use harness::credentials::Credentials;
use harness::setup::{Purpose, Setup};
use serde::Serialize;

use super::entrant::{Entrant, Schedule, contest, race};
use super::floor::Floor;
use super::link::Source;
use super::pair::{Pair, establish};
use super::stacks;
use super::wire::Lane;
use crate::contender::Contender::{self, *};
use crate::options::Options;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{self, Contest, PACKET_GCM, Report};

const CONTENDERS: [Contender; 11] = [
    Eddy,
    EddyV1,
    EddyFromQuinn,
    EddyFromQuiche,
    Quinn,
    QuinnAckFrequency,
    QuinnContiguous,
    Noq,
    Quiche,
    Quiceh,
    QuicehV1,
];
const FLOOR: &str = "floor";
/// How many datagrams are sent before the ACK of the first is back.
const IN_FLIGHT: usize = 640;

/// Times are nanoseconds per data packet.
#[derive(Serialize)]
struct Row {
    contender: String,
    batch: usize,
    datagrams_a_batch: f64,
    receive_ns: f64,
    receive_times_floor: Option<f64>,
    percent_copied: Option<f64>,
    acknowledge_ns: f64,
    send_ns: f64,
}

pub struct Outcome {
    rows: Vec<Row>,
    pub receive: Contest,
    send: Contest,
}

pub fn run(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    for &batch in &options.batches {
        let Outcome { rows, receive, send } =
            measure(credentials, &options.among(&CONTENDERS), batch, options.rounds(600))?;
        report.add("pipe", &rows, table(&rows, batch))?;

        let target = AtLeast(if PACKET_GCM { 3.0 } else { 2.0 });
        report.score(receive.against("Receive beside decryption", "eddy", FLOOR, AtMost(1.4)));
        report.score(receive.against_best_peer("Receive VReverso", "eddy", target));
        report.score(receive.against_best_peer("Receive v1", "eddy-v1", target));
        report.score(send.against_best_peer("Send", "eddy", target));
    }
    Ok(())
}

pub fn measure(
    credentials: &Credentials,
    contenders: &[Contender],
    batch: usize,
    rounds: usize,
) -> Result<Outcome> {
    let setup = Setup { credentials: credentials.clone(), purpose: Purpose::Pipe };
    let mut entrants = vec![Entrant::new(FLOOR.into(), false, Box::new(Floor::new(batch)?), 1)];
    for &contender in contenders {
        let pair = connect(contender, &setup, batch).with_context(|| contender.name())?;
        entrants.push(Entrant::new(contender.name(), contender.is_peer(), Box::new(pair), 1));
    }
    race(&mut entrants, Schedule::new(batch, rounds))?;

    let receive = contest(&entrants, |sample| sample.receive).in_batches_of(batch);
    let send = contest(&entrants, |sample| sample.send).in_batches_of(batch);
    let row = |mut entrant: Entrant| Row {
        batch,
        datagrams_a_batch: entrant.mean_batch(),
        receive_ns: entrant.median(|sample| sample.receive),
        receive_times_floor: receive.speed_over(FLOOR, &entrant.name),
        percent_copied: entrant.link.percent_copied(),
        acknowledge_ns: entrant.median(|sample| sample.acknowledge),
        send_ns: entrant.median(|sample| sample.send),
        contender: entrant.name,
    };
    Ok(Outcome { rows: entrants.into_iter().map(row).collect(), receive, send })
}

fn connect(contender: Contender, setup: &Setup, batch: usize) -> Result<Pair> {
    let mut sender = stacks::sender(contender, setup)?;
    let mut receiver = stacks::receiver(contender, setup, 1)?;
    establish(&mut *sender, &mut *receiver, stacks::version(contender)?)?;
    let [lane, way_back] = [0, IN_FLIGHT / batch].map(|delay| Lane::new(0.0, [delay; 2]));
    Ok(Pair { sender, receiver, source: Source::ahead_by(1), lane, way_back })
}

fn table(rows: &[Row], batch: usize) -> String {
    report::table(
        &format!("Perfect pipe, batches of {batch}, ns a packet"),
        [
            "Contender",
            "Receive",
            "Times floor",
            "Copied",
            "Write ACKs",
            "Send, handle ACKs",
            "Mean batch",
        ],
        rows.iter().map(|row| {
            [
                row.contender.clone(),
                format!("{:.0}", row.receive_ns),
                report::figure(row.receive_times_floor, 2),
                report::percent(row.percent_copied),
                format!("{:.0}", row.acknowledge_ns),
                format!("{:.0}", row.send_ns),
                format!("{:.1}", row.datagrams_a_batch),
            ]
        }),
    )
}
