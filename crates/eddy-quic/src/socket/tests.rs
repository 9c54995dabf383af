//! The kernel's errors, on real sockets.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use eddy_core::{Ecn, Route, Unreachable};

use super::binding::can_answer;
use super::errors::Drained;
use super::system::own_result;
use super::*;
use crate::runtime::{Interest, Readiness, TokioRuntime};

fn runtime() -> TokioRuntime {
    TokioRuntime(tokio::runtime::Handle::current())
}

fn cx() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

fn readiness(socket: &mut Socket) -> &mut dyn Readiness {
    let Io::System(socket) = &mut socket.io else { unreachable!() };
    &mut *socket.io
}

async fn ready(socket: &mut Socket, interest: Interest) {
    poll_fn(|cx| readiness(socket).poll_ready(cx, interest)).await;
}

fn socket(address: &str) -> Socket {
    let member =
        crate::steering::bind(address.parse().unwrap(), crate::steering::Ipv4::Required, 1, None)
            .unwrap()
            .remove(0);
    let options = SocketOptions {
        gso: true,
        batched_receive: true,
        coalesce_wakeups: true,
        buffer_size: 1 << 17,
        kernel_steering: true,
    };
    Socket::system(member, options, None, &runtime()).unwrap()
}

async fn writable(address: &str) -> Socket {
    let mut socket = socket(address);
    ready(&mut socket, Interest::Writable).await;
    socket
}

fn burst<'a>(from: &Socket, remote: SocketAddr, data: &'a [u8]) -> Burst<'a> {
    let route = Route { local: from.binding.address, remote };
    Burst { route, ecn: Some(Ecn::Ect0), segment_size: 1200, data }
}

/// Its port stays taken, but the kernel answers everybody else with Port Unreachable.
fn closed_port(address: &str) -> std::net::UdpSocket {
    let socket = std::net::UdpSocket::bind(address).unwrap();
    socket.connect(socket.local_addr().unwrap()).unwrap();
    socket
}

/// The size and the mark of the next batch.
async fn next_batch(socket: &mut Socket) -> (usize, Option<Ecn>) {
    ready(socket, Interest::Readable).await;
    let mut batches = Vec::new();
    let deliver = |_, batch: Batch<'_>| batches.push((batch.data.len(), batch.ecn));
    socket.receive(&mut cx(), &mut ReceiveBuffer::new(), &runtime(), deliver);
    batches[0]
}

#[tokio::test]
async fn one_peers_einval_leaves_gso_and_ecn_on() {
    let (mut sender, mut peer) = (writable("127.0.0.1:0").await, socket("127.0.0.1:0"));
    // Port 0 gives EINVAL, as a blackhole route does.
    let error = sender.send(&mut cx(), burst(&sender, ([127, 0, 0, 1], 0).into(), &[0; 3600]));
    assert_eq!(error, Some(DeliveryError::Unreachable(Unreachable::Network)));
    assert_eq!(sender.send(&mut cx(), burst(&sender, peer.binding.address, &[0; 3600])), None);
    assert_eq!(next_batch(&mut peer).await, (3600, Some(Ecn::Ect0)));
}

#[tokio::test]
async fn icmp_for_one_peer_is_reported_and_fails_no_call_for_another() {
    for (own, other) in
        [("0.0.0.0:0", "127.0.0.1:0"), ("[::]:0", "127.0.0.1:0"), ("[::]:0", "[::1]:0")]
    {
        let (mut ours, mut peer) = (writable(own).await, writable(other).await);
        let (closed, port) = (closed_port(other), ours.binding.address.port());
        let (dead, local) =
            (closed.local_addr().unwrap(), SocketAddr::new(peer.binding.address.ip(), port));
        for _ in 0..3 {
            assert_eq!(ours.send(&mut cx(), burst(&ours, dead, b"quoted")), None);
            assert_eq!(ours.send(&mut cx(), burst(&ours, peer.binding.address, b"out")), None);
            assert_eq!(next_batch(&mut peer).await.0, 3);
            assert_eq!(ours.send(&mut cx(), burst(&ours, dead, b"quoted")), None);
            assert_eq!(peer.send(&mut cx(), burst(&peer, local, b"in")), None);
            assert_eq!(next_batch(&mut ours).await.0, 2);
        }
        let mut reports = Vec::new();
        while reports.len() < 6 {
            poll_fn(|cx| if ours.is_ready(cx) { Poll::Ready(()) } else { Poll::Pending }).await;
            ours.take_icmp_errors(|it| reports.push((it.route, it.error, it.quoted.to_vec())));
        }
        let error = DeliveryError::Unreachable(Unreachable::Port);
        assert_eq!(reports, vec![(Route { local, remote: dead }, error, b"quoted".to_vec()); 6]);
    }
}

#[tokio::test]
async fn a_datagram_above_the_interfaces_mtu_is_refused_with_the_limit() {
    let mtu = std::fs::read_to_string("/sys/class/net/lo/mtu").unwrap();
    let limit = mtu.trim().parse::<usize>().unwrap() - 48;
    let (mut sender, data) = (writable("[::1]:0").await, vec![0; limit + 1]);
    let burst = Burst { segment_size: data.len(), ..burst(&sender, sender.binding.address, &data) };
    assert_eq!(sender.send(&mut cx(), burst), Some(DeliveryError::TooBig(Some(limit))));
}

#[tokio::test]
async fn after_an_icmp_error_a_socket_can_wait_for_room_again() {
    let (mut socket, closed) = (writable("127.0.0.1:0").await, closed_port("127.0.0.1:0"));
    socket.send(&mut cx(), burst(&socket, closed.local_addr().unwrap(), b"lost"));
    ready(&mut socket, Interest::Error).await;
    socket.take_icmp_errors(|_| {});
    ready(&mut socket, Interest::Writable).await;
    // Loopback never fills a socket, so this pretends that it has.
    let io = readiness(&mut socket);
    _ = io.try_io(Interest::Writable, &mut || Err(io::ErrorKind::WouldBlock.into()));
    assert!(io.poll_ready(&mut cx(), Interest::Writable).is_pending());
}

#[test]
fn an_error_is_not_a_calls_own_while_icmp_keeps_coming() {
    let fail = || Err(io::ErrorKind::HostUnreachable.into());
    let result = |has_icmp| {
        own_result(fail, || Drained { has_icmp, ..Drained::default() }, Ipv4Addr::LOCALHOST.into())
    };
    assert_eq!(result(true), Err(SendError::Dropped));
    assert_eq!(
        result(false),
        Err(SendError::Delivery(DeliveryError::Unreachable(Unreachable::Host)))
    );
}

#[tokio::test]
async fn the_kernel_is_asked_for_a_source_that_the_peer_can_answer() {
    let (socket, ip) = (socket("[::]:0"), |text: &str| text.parse::<IpAddr>().unwrap());
    let source = |local, remote| {
        let [local, remote] = [local, remote].map(|text| SocketAddr::new(ip(text), 1));
        socket.binding.source_for(Route { local, remote })
    };
    assert_eq!(source("::", "127.0.0.9"), Some(ip("127.0.0.1")));
    assert_eq!(source("::", "::1"), Some(ip("::1")));
    assert_eq!(source("127.0.0.5", "127.0.0.9"), Some(ip("127.0.0.5")));
    assert_eq!(source("2001:db8::1", "::1"), None, "not an address of this machine");
    assert!(
        can_answer(ip("fe80::1"), ip("fe80::2")) && !can_answer(ip("2001:db8::1"), ip("fe80::2"))
    );
}

#[tokio::test]
async fn datagrams_and_icmp_errors_arrive_with_and_without_coalescing() {
    let (mut from, mut to) = (writable("127.0.0.1:0").await, socket("127.0.0.1:0"));
    let (address, closed) = (to.binding.address, closed_port("127.0.0.1:0"));
    for enabled in [true, false, true, true, false] {
        // One datagram comes before the change, and one after it.
        from.send(&mut cx(), burst(&from, address, b"before"));
        readiness(&mut to).set_coalescing(enabled);
        assert_eq!(next_batch(&mut to).await.0, 6);
        from.send(&mut cx(), burst(&from, address, b"after"));
        assert_eq!(next_batch(&mut to).await.0, 5);

        to.send(&mut cx(), burst(&to, closed.local_addr().unwrap(), b"lost"));
        ready(&mut to, Interest::Error).await;
        let mut errors = 0;
        to.take_icmp_errors(|_| errors += 1);
        assert_eq!(errors, 1);
    }
}

/// The events that this process's reactors watch `socket` for (proc_pid_fdinfo(5)).
fn watched_events(socket: &mut Socket) -> Option<i32> {
    let file = std::fs::File::from(readiness(socket).as_fd().try_clone_to_owned().unwrap());
    let inode = std::os::unix::fs::MetadataExt::ino(&file.metadata().unwrap());
    let all = std::fs::read_dir("/proc/self/fdinfo").unwrap().flatten();
    let all: String = all.filter_map(|it| std::fs::read_to_string(it.path()).ok()).collect();
    let line = all
        .lines()
        .find(|it| it.starts_with("tfd:") && it.contains(&format!(" ino:{inode:x} ")))?;
    let events = i64::from_str_radix(line.split_whitespace().nth(3).unwrap(), 16).unwrap();
    Some(events as i32 & (nix::libc::EPOLLIN | nix::libc::EPOLLOUT | nix::libc::EPOLLPRI))
}

#[tokio::test]
async fn no_event_is_watched_that_the_driver_does_not_wait_for() {
    use nix::libc::{EPOLLIN, EPOLLOUT};

    let mut socket = socket("127.0.0.1:0");
    for (coalescing, for_reading) in [(false, Some(EPOLLIN)), (true, None)] {
        readiness(&mut socket).set_coalescing(coalescing);
        assert_eq!(watched_events(&mut socket), for_reading);
        _ = readiness(&mut socket)
            .try_io(Interest::Writable, &mut || Err(io::ErrorKind::WouldBlock.into()));
        _ = readiness(&mut socket).poll_ready(&mut cx(), Interest::Writable);
        _ = readiness(&mut socket).poll_ready(&mut cx(), Interest::Readable);
        assert_eq!(watched_events(&mut socket), Some(for_reading.unwrap_or(0) | EPOLLOUT));
        // The backlog has left before the reactor reported room.
        readiness(&mut socket).try_io(Interest::Writable, &mut || Ok(())).unwrap();
        _ = readiness(&mut socket).poll_ready(&mut cx(), Interest::Readable);
        assert_eq!(watched_events(&mut socket), for_reading);
    }
}
