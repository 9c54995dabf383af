//! How a service takes over the tunnel that a request asks for.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::sync::lock;
use crate::tunnel::Tunnel;

type Handler = Box<dyn FnOnce(Tunnel) + Send>;

/// In the extensions of a request for WebTransport or CONNECT-UDP that the server has admitted.
#[derive(Clone, Default)]
pub(crate) struct OnUpgrade(Arc<Mutex<Option<Handler>>>);

impl OnUpgrade {
    /// Has `handler` run in a task of its own, if the response has a 2xx status.
    pub(crate) fn spawn<F>(&self, handler: impl FnOnce(Tunnel) -> F + Send + 'static)
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let spawn = |tunnel| drop(tokio::spawn(async move { handler(tunnel).await }));
        *lock(&self.0) = Some(Box::new(spawn));
    }

    pub(super) fn is_accepted(&self) -> bool {
        lock(&self.0).is_some()
    }

    pub(super) fn start(&self, tunnel: Tunnel) {
        let handler = lock(&self.0).take();
        if let Some(handler) = handler {
            handler(tunnel);
        }
    }
}

impl fmt::Debug for OnUpgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnUpgrade").finish_non_exhaustive()
    }
}
