//! Runs one end of one attempt at a copy, on threads of its own.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Scope};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::error::Error;
use super::inbox::{self, Feeder, Inbox};
use super::message::{Message, Placement};
use super::options::Options;
use super::outbox::{Outbox, Outgoing};
use super::progress::Progress;
use super::receiver::{self, Destination};
use super::sender::{self, Source};

/// How long an end that is done waits for the other to get its last message, and close.
pub(super) const LINGER: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(super) enum Role {
    Send(Source),
    Receive(Destination),
}

/// How an end learns the options.
pub(super) enum Opening {
    /// It sends them.
    Client(Options, Placement),
    /// It reads them.
    Server,
}

/// What the threads of one end share.
pub(super) struct Session {
    pub(super) options: Options,
    pub(super) outbox: Outbox,
    pub(super) progress: Progress,
    /// The first error of a thread other than the one that reads.
    failure: Mutex<Option<Error>>,
    has_failed: Arc<Notify>,
}

/// Starts a thread whose error ends the session.
pub(super) fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    session: &'scope Session,
    name: &str,
    work: impl FnOnce() -> Result<(), Error> + Send + 'scope,
) -> Result<(), Error> {
    let run = move || match work() {
        Ok(()) | Err(Error::CutOff(_)) => {}
        Err(error) => {
            session.outbox.abort(&error);
            session.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
            session.has_failed.notify_one();
        }
    };
    let started = thread::Builder::new().name(name.into()).spawn_scoped(scope, run);
    started.map(drop).map_err(Error::Start).inspect_err(|error| session.outbox.abort(error))
}

/// What has come of one attempt.
#[derive(Debug)]
pub(super) struct Ended {
    pub(super) result: Result<(), Error>,
    /// Whether the client has asked for less than everything.
    pub(super) is_partial: bool,
}

impl From<Error> for Ended {
    fn from(error: Error) -> Self {
        Self { result: Err(error), is_partial: false }
    }
}

/// An end that is running. Dropping it stops its threads.
pub(super) struct End {
    outbox: Outbox,
    /// Keeps the threads from learning that the input has ended, until the other end has been told why.
    feeder: Option<Feeder>,
    ended: oneshot::Receiver<Ended>,
    has_failed: Arc<Notify>,
}

impl End {
    /// With it come the bytes that it sends, and the place for those that it receives.
    pub(super) fn start(
        role: Role,
        opening: Opening,
        progress: Progress,
    ) -> (Self, Outgoing, Feeder) {
        let (outbox, has_failed) = (Outbox::default(), Arc::new(Notify::new()));
        let ((feeder, inbox), (report, ended)) = (inbox::channel(), oneshot::channel());
        let failure = Mutex::default();
        let session = Session {
            options: Options::default(),
            outbox: outbox.clone(),
            progress,
            failure,
            has_failed: has_failed.clone(),
        };
        let work = move || _ = report.send(session.run(&role, opening, inbox));
        if let Err(error) = thread::Builder::new().name("copy".into()).spawn(work) {
            outbox.abort(&Error::Start(error));
        }
        (
            Self { outbox: outbox.clone(), feeder: Some(feeder.clone()), ended, has_failed },
            outbox.body(),
            feeder,
        )
    }

    /// Runs `feed`, which owns the [`Feeder`], until the end is done.
    pub(super) async fn finish(mut self, feed: impl Future<Output = Result<(), Error>>) -> Ended {
        let no_thread =
            || Error::Start(std::io::Error::other("the system refuses a thread")).into();
        let fed = {
            let mut feed = pin!(feed);
            tokio::select! {
                fed = &mut feed => fed,
                ended = &mut self.ended => {
                    let ended = ended.unwrap_or_else(|_| no_thread());
                    let fed = timeout(LINGER, feed).await.unwrap_or(Ok(()));
                    return ended.explained_by(fed);
                }
                () = async { self.has_failed.notified().await; sleep(LINGER).await } => Ok(()),
            }
        };
        if let Err(error) = &fed {
            self.outbox.abort(error);
        }
        self.feeder = None;
        (&mut self.ended).await.unwrap_or_else(|_| no_thread()).explained_by(fed)
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.outbox.close();
    }
}

impl Ended {
    /// The threads know only that the connection has gone, and not why.
    fn explained_by(self, fed: Result<(), Error>) -> Self {
        match (&self.result, fed) {
            (Err(Error::CutOff(_)), Err(cause)) => Self { result: Err(cause), ..self },
            _ => self,
        }
    }
}

impl Session {
    fn run(mut self, role: &Role, opening: Opening, mut inbox: Inbox) -> Ended {
        let result = self.open(opening, &mut inbox).and_then(|placement| match role {
            Role::Send(source) => sender::run(&self, source, &mut inbox),
            Role::Receive(destination) => receiver::run(&self, destination, placement, &mut inbox),
        });
        let failure = self.failure.into_inner().unwrap_or_else(PoisonError::into_inner);
        let result = failure.map_or(result, Err);
        match &result {
            Ok(()) => self.outbox.close(),
            Err(error) => self.outbox.abort(error),
        }
        Ended { result, is_partial: self.options.dry_run || !self.options.excludes.is_empty() }
    }

    fn open(&mut self, opening: Opening, inbox: &mut Inbox) -> Result<Placement, Error> {
        let message = match opening {
            Opening::Client(options, placement) => {
                let message = Message::Open(options, placement);
                self.outbox.send(&message).map(|()| message)?
            }
            Opening::Server => inbox.receive(&mut || {})?,
        };
        let Message::Open(options, placement) = message else { return Err(Error::UNEXPECTED) };
        self.options = options;
        Ok(placement)
    }
}
