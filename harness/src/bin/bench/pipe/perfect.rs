//! The perfect pipe: nothing is lost or late, and each stack talks to itself unless its name says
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

const CONTENDERS: [Contender; 10] = [
    Eddy,
    EddyV1,
    EddyFromQuinn,
    EddyFromQuiche,
    Quinn,
    QuinnChunks,
    Noq,
    Quiche,
    Quiceh,
    QuicehV1,
];
const FLOOR: &str = "floor";

/// Times are nanoseconds per data packet.
#[derive(Serialize)]
struct Row {
    contender: String,
    batch: usize,
    receive_ns: f64,
    receive_times_floor: Option<f64>,
    percent_copied: Option<f64>,
    acknowledge_ns: f64,
    send_ns: f64,
    send_times_floor: Option<f64>,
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

        let reverso = AtLeast(if PACKET_GCM { 3.0 } else { 1.8 });
        report.score(receive.against("Receive beside decryption", "eddy", FLOOR, AtMost(1.4)));
        for (what, own, target) in [
            ("Receive VReverso", Eddy, reverso),
            ("Receive v1", EddyV1, AtLeast(1.6)),
            ("Receive v1 from quinn", EddyFromQuinn, AtLeast(1.6)),
            ("Receive v1 from quiche", EddyFromQuiche, AtLeast(1.6)),
        ] {
            report.score(receive.against_best_peer(what, &own.name(), target));
        }
        report.score(send.against_best_peer("Send", "eddy", AtLeast(2.0)));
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
        let pair = connect(contender, &setup).with_context(|| contender.name())?;
        entrants.push(Entrant::new(contender.name(), contender.is_peer(), Box::new(pair), 1));
    }
    race(&mut entrants, Schedule::new(batch, rounds))?;

    let receive = contest(&entrants, |sample| sample.receive).in_batches_of(batch);
    let send = contest(&entrants, |sample| sample.send).in_batches_of(batch);
    let row = |mut entrant: Entrant| Row {
        batch,
        receive_ns: entrant.median(|sample| sample.receive),
        receive_times_floor: receive.speed_over(FLOOR, &entrant.name),
        percent_copied: entrant.link.percent_copied(),
        acknowledge_ns: entrant.median(|sample| sample.acknowledge),
        send_ns: entrant.median(|sample| sample.send),
        send_times_floor: send.speed_over(FLOOR, &entrant.name),
        contender: entrant.name,
    };
    Ok(Outcome { rows: entrants.into_iter().map(row).collect(), receive, send })
}

fn connect(contender: Contender, setup: &Setup) -> Result<Pair> {
    let mut sender = stacks::sender(contender, setup)?;
    let mut receiver = stacks::receiver(contender, setup, 1)?;
    establish(&mut *sender, &mut *receiver, stacks::version(contender)?)?;
    Ok(Pair { sender, receiver, source: Source::ahead_by(1), lane: Lane::new(0.0, [0, 0]) })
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
            "Times floor",
        ],
        rows.iter().map(|row| {
            [
                row.contender.clone(),
                format!("{:.0}", row.receive_ns),
                report::figure(row.receive_times_floor, 2),
                report::percent(row.percent_copied),
                format!("{:.0}", row.acknowledge_ns),
                format!("{:.0}", row.send_ns),
                report::figure(row.send_times_floor, 2),
            ]
        }),
    )
}
