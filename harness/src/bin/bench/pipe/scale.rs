//! Eddy's cost per packet as the streams, the connections or the data in flight grow tenfold.

use anyhow::{Context, Result};
use bytes::Bytes;
use eddy_core::{Dir, Event, StreamId, TransportConfig, Window};
use harness::credentials::Credentials;
use harness::setup::{DATAGRAM, MAX_SEGMENTS, Purpose, STREAM_WINDOW, Setup};
use harness::stacks::Version;
use serde::Serialize;

use super::eddy::{self, Eddy};
use super::entrant::{Entrant, Schedule, contest, race};
use super::link::{Application, Link, Source};
use super::pair::{End, establish};
use super::stacks;
use super::wire::Lane;
use crate::contender::Contender;
use crate::options::Options;
use crate::report::{self, Report, Target};

/// One burst.
const BATCH: usize = MAX_SEGMENTS;

#[derive(Clone, Copy)]
enum Dimension {
    Streams,
    Connections,
    /// Counted in batches that wait for their acknowledgement.
    Window,
}

impl Dimension {
    fn name(self) -> &'static str {
        match self {
            Self::Streams => "streams",
            Self::Connections => "connections",
            Self::Window => "window",
        }
    }

    fn sizes(self) -> &'static [usize] {
        match self {
            Self::Streams | Self::Connections => &[1, 10, 100, 1000],
            Self::Window => &[6, 60, 600],
        }
    }

    fn label(self, size: usize) -> String {
        match self {
            Self::Window => format!("window: {:.1} MB", (size * BATCH * DATAGRAM) as f64 / 1e6),
            _ => format!("{}: {size}", self.name()),
        }
    }

    fn shape(self, size: usize) -> Shape {
        let least = Shape { streams: 1, connections: 1, ack_delay: 0 };
        match self {
            Self::Streams => Shape { streams: size, ..least },
            Self::Connections => Shape { connections: size, ..least },
            Self::Window => Shape { ack_delay: size, ..least },
        }
    }
}

#[derive(Clone, Copy)]
struct Shape {
    /// On each connection.
    streams: usize,
    connections: usize,
    /// In batches.
    ack_delay: usize,
}

/// Times are nanoseconds per data packet.
#[derive(Serialize)]
struct Row {
    contender: String,
    case: String,
    receive_ns: f64,
    acknowledge_ns: f64,
    send_ns: f64,
    /// The sum of the three, over that of the case with a tenth of the size.
    cost_over_a_tenth: Option<f64>,
    percent_copied: Option<f64>,
}

pub fn run(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    let setup = Setup { credentials: credentials.clone(), purpose: Purpose::Pipe };
    for contender in options.among(&[Contender::Eddy, Contender::EddyV1]) {
        let mut rows = Vec::new();
        for dimension in [Dimension::Streams, Dimension::Connections, Dimension::Window] {
            rows.extend(climb(dimension, contender, &setup, options, report)?);
        }
        report.add("scale", &rows, table(&rows, contender))?;
    }
    Ok(())
}

/// Measures every size of one dimension. The summary gets VReverso's worst step.
fn climb(
    dimension: Dimension,
    contender: Contender,
    setup: &Setup,
    options: &Options,
    report: &mut Report,
) -> Result<Vec<Row>> {
    let sizes = if options.quick { &dimension.sizes()[..2] } else { dimension.sizes() };
    let labels: Vec<_> = sizes.iter().map(|&size| dimension.label(size)).collect();
    let mut entrants = Vec::new();
    for (&size, label) in sizes.iter().zip(&labels) {
        let crowd = Crowd::new(setup, stacks::version(contender)?, dimension.shape(size))?;
        let streams = crowd.sources.len();
        entrants.push(Entrant::new(label.clone(), false, Box::new(crowd), streams));
    }
    // Every stream's buffers must reach their steady size, and what fits in the caches be there.
    let (warm_up, rounds) = (options.amount(400_000), options.rounds(40));
    race(&mut entrants, Schedule { batch: BATCH, warm_up, lead_in: 5000, sample: 5000, rounds })?;

    let total = contest(&entrants, |sample| sample.receive + sample.acknowledge + sample.send);
    if contender == Contender::Eddy {
        let work = format!("Ten times the {}, the worst step", dimension.name());
        let step = |pair: &[String]| total.against(&work, &pair[1], &pair[0], Target::AtMost(1.3));
        report.score(labels.windows(2).filter_map(step).max_by(|a, b| a.ratio.total_cmp(&b.ratio)));
    }
    let row = |(index, mut entrant): (usize, Entrant)| Row {
        contender: contender.name(),
        receive_ns: entrant.median(|sample| sample.receive),
        acknowledge_ns: entrant.median(|sample| sample.acknowledge),
        send_ns: entrant.median(|sample| sample.send),
        cost_over_a_tenth: labels[..index]
            .last()
            .and_then(|tenth| total.speed_over(tenth, &entrant.name)),
        percent_copied: entrant.link.percent_copied(),
        case: entrant.name,
    };
    Ok(entrants.into_iter().enumerate().map(row).collect())
}

fn table(rows: &[Row], contender: Contender) -> String {
    report::table(
        &format!("Scale of {}, batches of {BATCH}, ns a packet", contender.name()),
        ["Case", "Receive", "Write ACKs", "Send, handle ACKs", "Sum over the row above", "Copied"],
        rows.iter().map(|row| {
            [
                row.case.clone(),
                format!("{:.0}", row.receive_ns),
                format!("{:.0}", row.acknowledge_ns),
                format!("{:.0}", row.send_ns),
                report::figure(row.cost_over_a_tenth, 2),
                report::percent(row.percent_copied),
            ]
        }),
    )
}

/// Two endpoints whose connections send a batch each in turn, and whose streams all have data.
struct Crowd {
    sender: Eddy,
    receiver: Eddy,
    way_back: Lane,
    turn: usize,
    /// The same on every connection.
    ids: Vec<StreamId>,
    /// One for each stream of each connection.
    sources: Vec<Source>,
    /// The sources that may have fallen behind. Asking them all would cost more with each stream.
    behind: Vec<usize>,
}

impl Crowd {
    fn new(setup: &Setup, version: Version, shape: Shape) -> Result<Self> {
        let tune = |transport: &mut TransportConfig| {
            let window = u64::from(STREAM_WINDOW) + (4 * shape.ack_delay * BATCH * DATAGRAM) as u64;
            transport.stream_window = Window::fixed(window);
            transport.send_buffer = window * (shape.streams as u64 + 1);
            transport.connection_window = Window::fixed(transport.send_buffer);
            transport.max_bidi_streams = shape.streams as u32;
        };
        let mut sender = Eddy::steady_client(setup, version, &tune)?;
        let mut receiver = Eddy::server(setup, &tune)?;
        let mut ids = Vec::new();
        for index in 0..shape.connections {
            if index > 0 {
                sender.connect()?;
            }
            establish(&mut sender, &mut receiver, version)?;
            let connection = sender.connection()?;
            let opened = (0..shape.streams).map(|_| connection.open(Dir::Bi));
            ids = opened.collect::<Option<_>>().context("no stream is allowed")?;
        }
        let all = 0..shape.connections * shape.streams;
        Ok(Self {
            sender,
            receiver,
            way_back: Lane::new(0.0, [shape.ack_delay; 2]),
            turn: 0,
            ids,
            sources: all.clone().map(|_| Source::ahead_by(1)).collect(),
            behind: all.collect(),
        })
    }

    fn read_stream(&mut self, id: StreamId, application: &mut Application) -> Result<()> {
        let nth = (u64::from(id) - u64::from(self.ids[0])) as usize / 4;
        let index = self.receiver.current * self.ids.len() + nth;
        self.behind.push(index);
        let deliver = |data: Bytes| application.deliver_to(index, [&data[..]]);
        eddy::read_all(self.receiver.connection()?, id, deliver)
    }
}

impl Link for Crowd {
    fn send(&mut self, batch: usize, application: &Application) -> Result<usize> {
        for index in self.behind.drain(..) {
            let connection = &mut self.sender.connections[index / self.ids.len()];
            let (id, delivered) = (self.ids[index % self.ids.len()], application.verified(index)?);
            self.sources[index].offer(delivered, |data| eddy::offer(connection, id, data))?;
        }
        self.turn = (self.turn + 1) % self.sender.connections.len();
        self.sender.current = self.turn;
        self.sender.write(batch)
    }

    fn receive(&mut self, application: &mut Application) -> Result<()> {
        self.receiver.take_datagrams(self.sender.written())?;
        while let Some(event) = self.receiver.connection()?.poll_event() {
            match event {
                Event::Readable(id) => self.read_stream(id, application)?,
                Event::Incoming(dir) => {
                    while let Some(id) = self.receiver.connection()?.accept(dir) {
                        self.read_stream(id, application)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn acknowledge(&mut self) -> Result<()> {
        self.receiver.write(usize::MAX).map(drop)
    }

    fn carry_back(&mut self) -> Result<()> {
        self.way_back.carry(self.receiver.written());
        Ok(())
    }

    fn handle_acks(&mut self) -> Result<()> {
        self.sender.read(self.receiver.written())
    }

    fn percent_copied(&mut self) -> Option<f64> {
        self.receiver.percent_copied()
    }
}
