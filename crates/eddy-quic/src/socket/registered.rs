//! A socket that a runtime watches.

use std::ops::{Deref, DerefMut};

use crate::runtime::{AsOsSocket, Readiness};

/// It is a socket to socket2 and quinn-udp, which on Windows a `Box<dyn _>` is not.
pub(super) struct Registered(pub(super) Box<dyn Readiness>);

impl Deref for Registered {
    type Target = dyn Readiness;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl DerefMut for Registered {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.0
    }
}

impl AsOsSocket for Registered {
    #[cfg(not(windows))]
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }

    #[cfg(windows)]
    fn as_socket(&self) -> std::os::windows::io::BorrowedSocket<'_> {
        self.0.as_socket()
    }
}
