//! The socket calls that only Linux has.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;

use eddy_core::{DeliveryError, Unreachable};
use nix::libc;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrStorage, setsockopt, sockopt};
use quinn_udp::{Transmit, UdpSocketState};
use socket2::{MsgHdr, SockAddr};

use super::canonical;
use super::errors::{Icmp, QUOTED_BYTES, QueuedError};

/// Both options are best effort.
pub(super) fn configure(socket: &socket2::Socket, state: &UdpSocketState) {
    // quinn-udp turns timestamps on, and then has no room left for the ECN mark of a GRO batch.
    _ = setsockopt(socket, sockopt::ReceiveTimestampns, &false);
    _ = state.enable_transport_errors(socket.into());
}

pub(super) fn bind_device(socket: &socket2::Socket, name: &str) -> io::Result<()> {
    socket.bind_device(Some(name.as_bytes()))
}

/// Goes beyond `rmem_max` and `wmem_max` if the process has `CAP_NET_ADMIN`. Returns the size of
/// the receive buffer, as it would be asked for.
pub(super) fn force_buffers(socket: &socket2::Socket, size: usize) -> usize {
    // The kernel doubles a size, to allow for its bookkeeping.
    let granted = |size: io::Result<usize>| size.map_or(0, |size| size / 2);
    if granted(socket.send_buffer_size()) < size {
        _ = setsockopt(socket, sockopt::SndBufForce, &size);
    }
    if granted(socket.recv_buffer_size()) < size {
        _ = setsockopt(socket, sockopt::RcvBufForce, &size);
    }
    granted(socket.recv_buffer_size())
}

/// How many datagrams or GRO batches the kernel has dropped on their way into `socket`.
pub(super) fn dropped(socket: &socket2::Socket) -> Option<u64> {
    use std::io::BufRead;
    use std::os::unix::fs::MetadataExt;

    const INODE_COLUMN: usize = 9;
    let inode = std::fs::metadata(format!("/proc/self/fd/{}", socket.as_raw_fd())).ok()?.ino();
    let name = if socket.local_addr().ok()?.is_ipv6() { "udp6" } else { "udp" };
    let table = std::fs::File::open(format!("/proc/thread-self/net/{name}")).ok()?;
    let (mut lines, inode) =
        (io::BufReader::new(table).lines().map_while(Result::ok), inode.to_string());
    let line = lines.find(|line| line.split_whitespace().nth(INODE_COLUMN) == Some(&inode))?;
    line.split_whitespace().next_back()?.parse().ok()
}

/// Control messages as cmsg(3) lays them out.
#[repr(align(8))]
struct Control {
    bytes: [u8; 128],
    len: usize,
}

impl Control {
    fn new() -> Self {
        Self { bytes: [0; 128], len: 0 }
    }

    fn push(&mut self, level: i32, kind: i32, data: &[&[u8]]) {
        let len = size_of::<libc::cmsghdr>() + data.iter().map(|part| part.len()).sum::<usize>();
        let header = [&len.to_ne_bytes()[..], &level.to_ne_bytes(), &kind.to_ne_bytes()];
        for part in header.iter().chain(data) {
            self.bytes[self.len..][..part.len()].copy_from_slice(part);
            self.len += part.len();
        }
        self.len = self.len.next_multiple_of(size_of::<usize>());
    }
}

/// quinn-udp's own call stops marking ECN for all peers after any EINVAL or EIO, which one peer's
/// blackhole route is enough to cause.
pub(super) fn send(
    socket: &socket2::Socket,
    _: &UdpSocketState,
    transmit: &Transmit<'_>,
) -> io::Result<()> {
    let mut control = Control::new();
    if let Some(ecn) = transmit.ecn {
        let (level, kind) = match transmit.destination.ip().to_canonical() {
            IpAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_TOS),
            IpAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_TCLASS),
        };
        control.push(level, kind, &[&(ecn as i32).to_ne_bytes()]);
    }
    if let Some(size) = transmit.segment_size.filter(|&size| size < transmit.contents.len()) {
        control.push(libc::SOL_UDP, libc::UDP_SEGMENT, &[&(size as u16).to_ne_bytes()]);
    }
    // These are `in_pktinfo` and `in6_pktinfo`, with no interface index.
    match transmit.src_ip {
        Some(IpAddr::V4(ip)) => {
            control.push(libc::IPPROTO_IP, libc::IP_PKTINFO, &[&[0; 4], &ip.octets(), &[0; 4]]);
        }
        Some(IpAddr::V6(ip)) => {
            control.push(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, &[&ip.octets(), &[0; 4]]);
        }
        None => {}
    }
    let (address, data) = (SockAddr::from(transmit.destination), [IoSlice::new(transmit.contents)]);
    let message = MsgHdr::new().with_addr(&address).with_buffers(&data);
    socket.sendmsg(&message.with_control(&control.bytes[..control.len]), 0).map(drop)
}

/// Takes an entry off the socket's error queue (`IP_RECVERR` in ip(7)), unless that is empty.
pub(super) fn next_error(socket: &socket2::Socket) -> Option<QueuedError> {
    #[repr(align(8))]
    struct Aligned([u8; 512]);

    let (mut quoted, mut control) = ([0; QUOTED_BYTES], Aligned([0; 512]));
    let mut data = [IoSliceMut::new(&mut quoted)];
    let (fd, flags) = (socket.as_raw_fd(), MsgFlags::MSG_ERRQUEUE | MsgFlags::MSG_DONTWAIT);
    let message =
        nix::sys::socket::recvmsg::<SockaddrStorage>(fd, &mut data, Some(&mut control.0), flags);
    let message = message.ok()?;
    let (mut report, mut local_ip) = (None, IpAddr::from(Ipv4Addr::UNSPECIFIED));
    for item in message.cmsgs().into_iter().flatten() {
        match item {
            ControlMessageOwned::Ipv4RecvErr(error, _)
            | ControlMessageOwned::Ipv6RecvErr(error, _) => report = Some(error),
            ControlMessageOwned::Ipv4PacketInfo(info) => {
                local_ip = info.ipi_addr.s_addr.to_ne_bytes().into();
            }
            ControlMessageOwned::Ipv6PacketInfo(info) => {
                local_ip = IpAddr::from(info.ipi6_addr.s6_addr).to_canonical();
            }
            _ => {}
        }
    }
    let remote = message.address.and_then(|address| {
        let v4 = address.as_sockaddr_in().map(|&v4| SocketAddr::from(v4));
        v4.or(address.as_sockaddr_in6().map(|&v6| v6.into())).map(canonical)
    });
    let len = message.bytes.min(QUOTED_BYTES);
    let Some((report, remote)) = report.zip(remote) else { return Some(QueuedError::Other) };
    let headers = if remote.is_ipv4() { 20 + 8 } else { 40 + 8 };
    let limit = (report.ee_info as usize).saturating_sub(headers);
    Some(match delivery_error(&report, limit) {
        Some(error) => QueuedError::Icmp(Icmp { local_ip, remote, error, quoted, len }),
        None if report.ee_origin == libc::SO_EE_ORIGIN_LOCAL => {
            QueuedError::LocalLimit(remote.ip(), limit)
        }
        None => QueuedError::Other,
    })
}

/// By the types and codes of RFC 792, RFC 1812 §5.2.7.1 and RFC 4443 §3.
fn delivery_error(report: &libc::sock_extended_err, limit: usize) -> Option<DeliveryError> {
    use libc::{SO_EE_ORIGIN_ICMP as V4, SO_EE_ORIGIN_ICMP6 as V6};

    let cause = match (report.ee_origin, report.ee_type, report.ee_code) {
        (V4, 3, 4) | (V6, 2, _) => return Some(DeliveryError::TooBig(Some(limit))),
        (V4, 3, 2 | 3) | (V6, 1, 4) => Unreachable::Port,
        (V4, 3, 0 | 6 | 11) | (V6, 1, 0) => Unreachable::Network,
        (V4, 3, 9 | 10 | 13) | (V6, 1, 1 | 5 | 6) => Unreachable::Prohibited,
        (V4, 3, _) | (V6, 1, _) => Unreachable::Host,
        _ => return None,
    };
    Some(DeliveryError::Unreachable(cause))
}
