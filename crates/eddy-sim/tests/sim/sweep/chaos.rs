//! An application that does everything a connection offers, at random times.
//!
//! It never polls: a half that was blocked moves only when its event comes, so a missing event
//! shows as a stall.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::net::SocketAddr;
use std::time::Duration;

use eddy_sim::quic::multipath::{PathEvent, PathStatus};
use eddy_sim::quic::{Dir, Event, Route, SendDatagramError, StreamId};
use eddy_sim::transfer::Content;
use eddy_sim::{Application, Context};

use super::dice::Dice;
use super::halves::{Reader, Wait, Writer};
use super::ledger::{Lane, Shared};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    OpenBi,
    OpenUni,
    Datagrams,
    UpdateKeys,
    RotateId,
    Migrate,
    Ping,
    OpenPath,
    KeepPath,
    ReleasePath,
    ClosePath,
    SetPathStatus,
    Write(StreamId),
    Read(StreamId),
}

pub(super) struct Chaos {
    dice: Dice,
    ledger: Shared,
    max_size: u64,
    /// Where a client may migrate to, and open paths from.
    addresses: Vec<SocketAddr>,
    begun: bool,
    agenda: BTreeSet<(Duration, Task)>,
    /// How many streams of each kind wait for the peer's leave.
    unopened: [u32; 2],
    writers: BTreeMap<StreamId, Writer>,
    readers: BTreeMap<StreamId, Reader>,
    /// The halves that wait for an event, as opposed to a time.
    blocked: BTreeSet<Task>,
    /// The sending halves whose `Finished` event is yet to come.
    unfinished: BTreeSet<StreamId>,
}

impl Chaos {
    pub(super) fn new(
        dice: Dice,
        ledger: Shared,
        max_size: u64,
        addresses: Vec<SocketAddr>,
    ) -> Self {
        let (agenda, unopened, writers, readers, blocked, unfinished) = Default::default();
        let begun = false;
        Self {
            dice,
            ledger,
            max_size,
            addresses,
            begun,
            agenda,
            unopened,
            writers,
            readers,
            blocked,
            unfinished,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.begun
            && self.agenda.is_empty()
            && self.unopened == [0; 2]
            && self.readers.is_empty()
            && self.unfinished.is_empty()
    }

    pub(super) fn backlog(&self) -> String {
        let Self { unopened, blocked, unfinished, .. } = self;
        format!("unopened {unopened:?}, blocked {blocked:?}, unfinished {unfinished:?}")
    }

    fn begin(&mut self, cx: &mut Context<'_>) {
        if std::mem::replace(&mut self.begun, true) {
            return;
        }
        use Task::*;
        let span = self.dice.scale(1, 5000);
        for task in [
            OpenBi,
            OpenUni,
            Datagrams,
            UpdateKeys,
            RotateId,
            Migrate,
            Ping,
            OpenPath,
            KeepPath,
            ReleasePath,
            ClosePath,
            SetPathStatus,
        ] {
            let most = if matches!(task, KeepPath | ReleasePath | ClosePath) { 3 } else { 12 };
            for turn in 0..self.dice.scale(0, most) {
                let at_once = matches!(task, OpenBi | OpenUni) && self.dice.one_in(2);
                let delay = self.dice.0.u64(..if at_once { 1 } else { span * 1_000_000 });
                self.agenda.insert((cx.elapsed() + Duration::from_nanos(delay + turn), task));
            }
        }
    }

    fn perform(&mut self, cx: &mut Context<'_>, task: Task) {
        let now = cx.now();
        match task {
            Task::OpenBi | Task::OpenUni => {
                let dir = if task == Task::OpenBi { Dir::Bi } else { Dir::Uni };
                self.unopened[dir as usize] += 1;
                self.open(cx, dir);
            }
            Task::Datagrams => (0..self.dice.scale(1, 30)).for_each(|_| self.send_datagram(cx)),
            Task::UpdateKeys => _ = cx.connection.update_keys(now),
            Task::RotateId => _ = cx.connection.rotate_connection_id(),
            Task::Migrate | Task::OpenPath | Task::KeepPath | Task::ReleasePath
                if self.addresses.is_empty() => {}
            Task::Migrate => _ = cx.connection.migrate(now, self.dice.pick(&self.addresses)),
            Task::Ping => cx.connection.ping(),
            Task::OpenPath | Task::KeepPath | Task::ReleasePath => {
                let route =
                    Route { local: self.dice.pick(&self.addresses), ..cx.connection.route() };
                match task {
                    Task::OpenPath => _ = cx.connection.open_path(now, route, self.status()),
                    Task::KeepPath => _ = cx.connection.keep_path(now, route, self.status()),
                    _ => cx.connection.release_path(now, route),
                }
            }
            Task::ClosePath | Task::SetPathStatus => {
                let ids: Vec<_> = cx.connection.paths().iter().map(|path| path.id).collect();
                _ = match (task, self.dice.pick(&ids)) {
                    (Task::ClosePath, id) => cx.connection.close_path(now, id),
                    (_, id) => cx.connection.set_path_status(id, self.status()),
                };
            }
            Task::Write(id) => self.write(cx, id),
            Task::Read(id) => self.read(cx, id),
        }
    }

    fn status(&mut self) -> PathStatus {
        if self.dice.one_in(4) { PathStatus::Backup } else { PathStatus::Available }
    }

    fn open(&mut self, cx: &mut Context<'_>, dir: Dir) {
        while self.unopened[dir as usize] > 0
            && let Some(id) = cx.connection.open(dir)
        {
            self.unopened[dir as usize] -= 1;
            self.adopt(cx, id);
        }
    }

    fn adopt(&mut self, cx: &mut Context<'_>, id: StreamId) {
        let side = cx.connection.side();
        if id.dir() == Dir::Bi || id.initiator() == side {
            self.writers
                .insert(id, Writer::new(Lane::new(id, side), self.max_size, &mut self.dice));
            assert!(self.unfinished.insert(id), "stream {id} came twice");
            self.write(cx, id);
        }
        if id.dir() == Dir::Bi || id.initiator() != side {
            self.readers
                .insert(id, Reader::new(Lane::new(id, !side), self.max_size, &mut self.dice));
            self.read(cx, id);
        }
    }

    fn write(&mut self, cx: &mut Context<'_>, id: StreamId) {
        let lane = Lane::new(id, cx.connection.side());
        let stream = cx.connection.send_stream(id);
        let wait =
            self.writers[&id].work(stream, self.ledger.borrow_mut().lane(lane), &mut self.dice);
        if !self.suspend(cx, Task::Write(id), wait) {
            self.writers.remove(&id);
        }
    }

    fn read(&mut self, cx: &mut Context<'_>, id: StreamId) {
        let lane = Lane::new(id, !cx.connection.side());
        let (reader, stream) = (self.readers.get_mut(&id).unwrap(), cx.connection.recv_stream(id));
        let wait = reader.work(stream, self.ledger.borrow_mut().lane(lane), &mut self.dice);
        if !self.suspend(cx, Task::Read(id), wait) {
            self.readers.remove(&id);
        }
    }

    /// Returns whether the task will go on.
    fn suspend(&mut self, cx: &Context<'_>, task: Task, wait: Wait) -> bool {
        match wait {
            Wait::Event => self.blocked.insert(task),
            Wait::Time(pause) => self.agenda.insert((cx.elapsed() + pause, task)),
            Wait::Never => false,
        }
    }

    fn resume(&mut self, cx: &mut Context<'_>, task: Task) {
        if self.blocked.remove(&task) {
            self.perform(cx, task);
        }
    }

    fn send_datagram(&mut self, cx: &mut Context<'_>) {
        let Some(max) = cx.connection.max_datagram_size().filter(|&max| max >= 8) else { return };
        let len = if self.dice.one_in(3) { max } else { self.dice.0.usize(8..=max) };
        let sent = &mut self.ledger.borrow_mut().datagrams_sent;
        let number = sent.len() as u64;
        let data =
            [&number.to_be_bytes()[..], &Content::new(number).at(0, len as u64 - 8)].concat();
        let len = data.len();
        match cx.connection.send_datagram(data.into()) {
            Ok(()) => sent.push(len),
            Err(error) => assert_eq!(error, SendDatagramError::Blocked),
        }
    }

    fn receive_datagrams(&mut self, cx: &mut Context<'_>) {
        let mut ledger = self.ledger.borrow_mut();
        while let Some(data) = cx.connection.recv_datagram() {
            let (number, rest) = data.split_first_chunk().expect("a datagram has its number");
            let number = u64::from_be_bytes(*number);
            assert_eq!(ledger.datagrams_sent[number as usize], data.len(), "datagram {number}");
            assert!(Content::new(number).matches(0, rest), "datagram {number} is wrong");
            assert!(
                ledger.datagrams_received.insert(number as usize),
                "datagram {number} came twice"
            );
        }
    }

    fn set_timer(&self, cx: &mut Context<'_>) {
        if let Some(&(at, _)) = self.agenda.first() {
            cx.wake_after(at - cx.elapsed());
        }
    }
}

impl Application for Chaos {
    fn on_start(&mut self, cx: &mut Context<'_>) {
        // A server waits: a late copy of a first packet may have begun a connection to nobody.
        if cx.connection.side() == eddy_sim::quic::Side::Client {
            self.begin(cx);
            self.on_wake(cx);
        }
    }

    fn on_event(&mut self, cx: &mut Context<'_>, event: Event) {
        (cx.elapsed(), format!("{event:?}")).hash(&mut self.ledger.borrow_mut().digest);
        // Paths that come and go do not show that streams are moving.
        match event {
            Event::Path(event) => {
                self.ledger.borrow_mut().path_events.push((cx.connection.side(), event))
            }
            _ => self.ledger.borrow_mut().last_event = cx.elapsed(),
        }
        match event {
            Event::Path(PathEvent::Openable) if self.dice.one_in(2) => {
                self.perform(cx, Task::OpenPath)
            }
            Event::Connected | Event::EarlyDataAccepted => self.begin(cx),
            Event::Openable(dir) => self.open(cx, dir),
            Event::Incoming(dir) => {
                while let Some(id) = cx.connection.accept(dir) {
                    self.adopt(cx, id);
                }
            }
            Event::Readable(id) => self.resume(cx, Task::Read(id)),
            Event::Writable(id) | Event::Stopped(id, _) => self.resume(cx, Task::Write(id)),
            Event::Finished(id) => assert!(self.unfinished.remove(&id), "{id} finished twice"),
            Event::DatagramReceived => self.receive_datagrams(cx),
            _ => {}
        }
        self.set_timer(cx);
    }

    fn on_wake(&mut self, cx: &mut Context<'_>) {
        while let Some(&(_, task)) = self.agenda.first().filter(|(at, _)| *at <= cx.elapsed()) {
            self.agenda.pop_first();
            self.perform(cx, task);
        }
        self.set_timer(cx);
    }
}
