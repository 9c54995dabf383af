//! A socket that keeps ECN marks, and takes apart what the kernel has batched.

use std::io::{ErrorKind, IoSliceMut};
use std::net::{IpAddr, SocketAddr, UdpSocket};

use anyhow::Result;
use nix::sys::socket::{setsockopt, sockopt};
use quinn_udp::{EcnCodepoint, RecvMeta, Transmit, UdpSocketState};

use crate::setup::udp_socket_on;

pub(super) struct Datagram {
    pub(super) source: SocketAddr,
    pub(super) ecn: Option<EcnCodepoint>,
    pub(super) data: Vec<u8>,
}

pub(super) struct Port {
    pub(super) socket: UdpSocket,
    state: UdpSocketState,
    buffer: Vec<u8>,
}

impl Port {
    pub(super) fn bind(ip: IpAddr) -> Result<Self> {
        let socket = udp_socket_on(ip)?;
        let state = UdpSocketState::new((&socket).into())?;
        // With timestamps, quinn-udp's buffer has no room for the ECN mark of a batch.
        setsockopt(&socket, sockopt::ReceiveTimestampns, &false)?;
        Ok(Self { socket, state, buffer: vec![0; 1 << 16] })
    }

    /// The next batch, which is empty if nothing waits.
    pub(super) fn receive(&mut self) -> Result<Vec<Datagram>> {
        let (mut buffers, mut meta) = ([IoSliceMut::new(&mut self.buffer)], [RecvMeta::default()]);
        match self.state.recv((&self.socket).into(), &mut buffers, &mut meta) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Vec::new()),
            // An end has gone away.
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Ok(Vec::new()),
            received => received?,
        };
        let [RecvMeta { addr, len, stride, ecn, .. }] = meta;
        let datagram = |data: &[u8]| Datagram { source: addr, ecn, data: data.to_vec() };
        Ok(self.buffer[..len].chunks(stride.max(1)).map(datagram).collect())
    }

    /// A datagram that cannot be sent is lost, as on any network.
    pub(super) fn send(&self, destination: SocketAddr, Datagram { ecn, data, .. }: &Datagram) {
        let transmit =
            Transmit { destination, ecn: *ecn, contents: data, segment_size: None, src_ip: None };
        _ = self.state.try_send((&self.socket).into(), &transmit);
    }
}
