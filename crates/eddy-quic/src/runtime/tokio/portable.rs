//! A socket in tokio's reactor, on systems without an error queue.

use std::io;
use std::task::{Context, Poll};

use tokio::net::UdpSocket;

use crate::runtime::{AsOsSocket, Interest, Readiness};

pub(super) struct TokioSocket(UdpSocket);

impl TokioSocket {
    pub(super) fn new(socket: std::net::UdpSocket) -> io::Result<Self> {
        UdpSocket::from_std(socket).map(Self)
    }
}

impl Readiness for TokioSocket {
    fn poll_ready(&mut self, cx: &mut Context<'_>, interest: Interest) -> Poll<()> {
        match interest {
            Interest::Readable => self.0.poll_recv_ready(cx).map(drop),
            Interest::Writable => self.0.poll_send_ready(cx).map(drop),
            Interest::Error => Poll::Pending,
        }
    }

    fn try_io(
        &self,
        interest: Interest,
        call: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        match interest {
            Interest::Readable => self.0.try_io(tokio::io::Interest::READABLE, call),
            Interest::Writable => self.0.try_io(tokio::io::Interest::WRITABLE, call),
            Interest::Error => Err(io::ErrorKind::WouldBlock.into()),
        }
    }
}

impl AsOsSocket for TokioSocket {
    #[cfg(not(windows))]
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }

    #[cfg(windows)]
    fn as_socket(&self) -> std::os::windows::io::BorrowedSocket<'_> {
        self.0.as_socket()
    }
}
