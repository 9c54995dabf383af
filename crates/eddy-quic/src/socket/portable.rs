//! What stands in for Linux's socket calls on other systems.

use std::io;

use quinn_udp::{Transmit, UdpSocketState};

use super::errors::QueuedError;

pub(super) fn configure(_: &socket2::Socket, _: &UdpSocketState) {}

pub(super) fn bind_device(_: &socket2::Socket, _name: &str) -> io::Result<()> {
    Ok(())
}

/// Returns the size of the receive buffer.
pub(super) fn force_buffers(socket: &socket2::Socket, _size: usize) -> usize {
    socket.recv_buffer_size().unwrap_or(0)
}

pub(super) fn dropped(_: &socket2::Socket) -> Option<u64> {
    None
}

pub(super) fn send(
    socket: &socket2::Socket,
    state: &UdpSocketState,
    transmit: &Transmit<'_>,
) -> io::Result<()> {
    state.try_send(socket.into(), transmit)
}

pub(super) fn next_error(_: &socket2::Socket) -> Option<QueuedError> {
    None
}
