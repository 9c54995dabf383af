//! Gives each shard a socket on one address, and has datagrams reach the right one.
//!
//! The system's own choice, a hash of the addresses, would split a connection that migrates or has
//! several paths. A datagram that reaches the wrong shard all the same is forwarded.

use std::io;
use std::net::SocketAddr;

use socket2::{Domain, Protocol, Socket, Type};

/// One shard's socket.
pub(crate) struct ReusePortSocket {
    pub(crate) socket: Socket,
    /// If not, it is a duplicate of the first shard's, and only for sending.
    pub(crate) receives: bool,
}

/// Whether a socket on the unspecified IPv6 address carries IPv4 too, where the system allows that.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ipv4 {
    Required,
    /// Unless another socket has the port for IPv4.
    IfFree,
    Excluded,
}

/// Without the `id_len` to steer by, or off Linux, the first of the `count` shards receives for all.
pub(crate) fn bind(
    address: SocketAddr,
    ipv4: Ipv4,
    count: usize,
    id_len: Option<usize>,
) -> io::Result<Vec<ReusePortSocket>> {
    let dual_stack = ipv4 != Ipv4::Excluded;
    // It does not offer to share yet, so that a port which another server has is refused.
    let first = open(address, dual_stack)?;
    match first.bind(&address.into()) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && ipv4 == Ipv4::IfFree => {
            return bind(address, Ipv4::Excluded, count, id_len);
        }
        bound => bound?,
    }
    let group =
        id_len.filter(|_| count > 1).and_then(|len| share_port(&first, dual_stack, count, len));
    let Some(others) = group else { return share(first, count) };
    Ok([first]
        .into_iter()
        .chain(others?)
        .map(|socket| ReusePortSocket { socket, receives: true })
        .collect())
}

/// Has the first of `count` shards receive from `socket` for all.
pub(crate) fn share(socket: Socket, count: usize) -> io::Result<Vec<ReusePortSocket>> {
    if socket.local_addr()?.as_socket().is_none_or(|address| address.port() == 0) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the socket is not bound"));
    }
    let duplicate = |_| Ok(ReusePortSocket { socket: socket.try_clone()?, receives: false });
    let others: Vec<_> = (1..count).map(duplicate).collect::<io::Result<_>>()?;
    Ok([ReusePortSocket { socket, receives: true }].into_iter().chain(others).collect())
}

fn open(address: SocketAddr, dual_stack: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, Some(Protocol::UDP))?;
    if address.is_ipv6() && address.ip().is_unspecified() {
        _ = socket.set_only_v6(!dual_stack);
    }
    Ok(socket)
}

#[cfg(not(target_os = "linux"))]
fn share_port(_: &Socket, _: bool, _: usize, _: usize) -> Option<io::Result<Vec<Socket>>> {
    None
}

/// The other sockets of a group, which the kernel numbers in the order of their binding.
#[cfg(target_os = "linux")]
fn share_port(
    first: &Socket,
    dual_stack: bool,
    count: usize,
    id_len: usize,
) -> Option<io::Result<Vec<Socket>>> {
    use nix::sys::socket::setsockopt;
    use nix::sys::socket::sockopt::{AttachReusePortCbpf, ReusePort};

    let address = first.local_addr().ok()?.as_socket()?;
    setsockopt(first, ReusePort, &true).ok()?;
    let join = |_| -> io::Result<Socket> {
        let socket = open(address, dual_stack)?;
        setsockopt(&socket, ReusePort, &true)?;
        socket.bind(&address.into())?;
        Ok(socket)
    };
    let others = (1..count).map(join).collect();
    let mut filter = filter(count as u32, id_len as u32);
    let program = nix::libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    if let Err(error) = setsockopt(first, AttachReusePortCbpf, &program) {
        tracing::info!(%error, "the kernel cannot steer datagrams; workers will forward them");
    }
    Some(others)
}

/// The rule of [`eddy_core::Endpoint::shards`] in classic BPF, over a datagram's payload.
#[cfg(target_os = "linux")]
fn filter(count: u32, id_len: u32) -> [nix::libc::sock_filter; 9] {
    use nix::libc::*;

    const LONG_FORM: u32 = 0x80;
    /// Where a long header has the length of the ID, which follows (RFC 8999 §5.1).
    const ID_LEN_AT: u32 = 5;
    let jump = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let step = |code, k| jump(code, k, 0, 0);
    [
        step(BPF_LD | BPF_B | BPF_ABS, 0),
        jump(BPF_JMP | BPF_JSET | BPF_K, LONG_FORM, 2, 0),
        step(BPF_LD | BPF_H | BPF_ABS, id_len - 1),
        step(BPF_JMP | BPF_JA, 3),
        step(BPF_LD | BPF_B | BPF_ABS, ID_LEN_AT),
        step(BPF_MISC | BPF_TAX, 0),
        step(BPF_LD | BPF_H | BPF_IND, ID_LEN_AT - 1),
        step(BPF_ALU | BPF_MOD | BPF_K, count),
        step(BPF_RET | BPF_A, 0),
    ]
}
