//! UDP datagrams in and out, and the timer.

use std::mem::MaybeUninit;
use std::net::SocketAddr;

use eddy_core::{Batch, Ecn};
use socket2::{SockAddr, SockAddrStorage};

use super::on_endpoint;
use super::pointers::{bytes_mut, required, set};
use crate::endpoint::Endpoint;
use crate::status::{Error, Result, Status};

const MIN_BUFFER: usize = 1200;

/// A local and a remote address, each a `sockaddr_in` or a `sockaddr_in6`. Zero the rest.
#[repr(C)]
#[derive(Debug)]
pub struct Route {
    pub(crate) local: SockAddrStorage,
    pub(crate) remote: SockAddrStorage,
}

/// Describes the datagrams that have been written to your buffer.
#[repr(C)]
#[derive(Debug)]
pub struct Transmit {
    pub(crate) route: Route,
    /// Their total size.
    pub(crate) len: usize,
    /// The size of each but the last, which may be shorter.
    pub(crate) segment_size: usize,
    /// The two ECN bits to send them with. You may ignore them.
    pub(crate) ecn: u8,
}

fn socket_address(storage: &SockAddrStorage) -> Result<SocketAddr> {
    // SAFETY: the storage is plain bytes, and holds a whole address of the family that it names.
    let address = unsafe { SockAddr::new(std::ptr::read(storage), storage.size_of()) };
    address.as_socket().ok_or_else(|| Error::invalid("an address is neither AF_INET nor AF_INET6"))
}

impl Route {
    pub(crate) fn of(route: eddy_core::Route) -> Self {
        let [local, remote] = [route.local, route.remote].map(|it| SockAddr::from(it).as_storage());
        Self { local, remote }
    }

    pub(crate) fn parse(route: Option<&Self>) -> Result<eddy_core::Route> {
        let Self { local, remote } = required(route)?;
        Ok(eddy_core::Route { local: socket_address(local)?, remote: socket_address(remote)? })
    }
}

/// Takes datagrams that have arrived over `route`, end to end as GRO gives them. Each but the last
/// has `segment_size` bytes, and 0 stands for a single one. `ecn` is their two ECN bits, or 0.
///
/// `data` stays yours, but is overwritten.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_receive(
    endpoint: Option<&mut Endpoint>,
    route: Option<&Route>,
    data: *mut u8,
    len: usize,
    segment_size: usize,
    ecn: u8,
) -> Status {
    on_endpoint(endpoint, |endpoint| {
        // SAFETY: it has `len` bytes.
        let (route, data) = (Route::parse(route)?, unsafe { bytes_mut(data, len) }?);
        let size = if segment_size == 0 { len } else { segment_size.min(len) };
        if size > usize::from(u16::MAX) {
            return Err(Error::invalid("a datagram has at most 65,535 bytes"));
        }
        let ecn = [None, Some(Ecn::Ect1), Some(Ecn::Ect0), Some(Ecn::Ce)][usize::from(ecn & 3)];
        endpoint.handle_batch(Batch::new(route, ecn, data, size));
        Ok(())
    })
}

/// Runs the timers and the handshakes that are due, and writes the next burst of up to
/// `max_datagrams` to your `buffer`, end to end as GSO takes them. Call it until it gives
/// `EDDY_AGAIN`. The buffer should hold 64 KiB. It must hold 1200 bytes, and have been initialised once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_poll_transmit(
    endpoint: Option<&mut Endpoint>,
    buffer: *mut u8,
    capacity: usize,
    max_datagrams: usize,
    transmit: Option<&mut MaybeUninit<Transmit>>,
) -> Status {
    on_endpoint(endpoint, |endpoint| {
        set(transmit, || {
            // SAFETY: it has `capacity` bytes.
            let buffer = unsafe { bytes_mut(buffer, capacity) }?;
            if capacity < MIN_BUFFER || max_datagrams == 0 {
                return Err(Error::invalid("there must be room for one datagram of 1200 bytes"));
            }
            let eddy_core::Transmit { route, ecn, len, segment_size, .. } =
                endpoint.poll_transmit(buffer, max_datagrams).ok_or(Error::AGAIN)?;
            let ecn = ecn.map_or(0, |ecn| match ecn {
                Ecn::Ect1 => 1,
                Ecn::Ect0 => 2,
                Ecn::Ce => 3,
            });
            Ok(Transmit { route: Route::of(route), len, segment_size, ecn })
        })
    })
}

/// Says how long you may wait for a datagram before you poll for events and bursts again. That is 0
/// if there is work, and `UINT64_MAX` if there is no timer. Ask last, since any call can change it.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_poll_timeout(
    endpoint: Option<&mut Endpoint>,
    nanoseconds: Option<&mut MaybeUninit<u64>>,
) -> Status {
    on_endpoint(endpoint, |endpoint| {
        let wait = endpoint.poll_timeout().and_then(|wait| wait.as_nanos().try_into().ok());
        set(nanoseconds, || Ok(wait.unwrap_or(u64::MAX)))
    })
}
