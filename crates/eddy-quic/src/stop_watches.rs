//! The futures of `SendStream::stopped`, which outlive what the core knows of a stream.

use eddy_core::{ConnectionError, StreamId, VarInt};
use rustc_hash::FxHashMap;
use tokio::sync::watch::{Receiver, Sender};

/// The code of the peer's STOP_SENDING, or `None` if it has acknowledged the stream's end.
pub(crate) type Stopped = Result<Option<VarInt>, ConnectionError>;

/// There is an entry for each watched stream until its outcome is known.
#[derive(Debug, Default)]
pub(crate) struct StopWatches(FxHashMap<StreamId, Sender<Option<Stopped>>>);

impl StopWatches {
    pub(crate) fn subscribe(&mut self, id: StreamId) -> Receiver<Option<Stopped>> {
        self.0.entry(id).or_default().subscribe()
    }

    #[inline]
    pub(crate) fn on_ended(&mut self, id: StreamId, code: Option<VarInt>) {
        if !self.0.is_empty() {
            self.0.remove(&id).map(|watch| watch.send_replace(Some(Ok(code))));
        }
    }

    pub(crate) fn on_connection_lost(&mut self, error: &ConnectionError) {
        self.0.drain().for_each(|(_, watch)| _ = watch.send_replace(Some(Err(error.clone()))));
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.0.shrink_to_fit();
    }
}
