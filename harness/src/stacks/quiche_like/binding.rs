//! [`Connection`] for each of the two crates.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Once;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes};

use super::connection::Connection;
use crate::credentials::SERVER_NAME;
use crate::setup::{
    CONNECTION_WINDOW, DATAGRAM, NETWORK_DATAGRAM, NETWORK_WINDOW, PATIENCE, Purpose,
    STREAM_WINDOW, Setup,
};
use crate::stacks::exchange::Version;

const CID_LEN: usize = 8;
/// Holds the largest batch of the perfect pipe.
const READ_BUFFER: usize = 1 << 18;
const H3_NO_ERROR: u64 = 0x100;

/// Lets both crates send from `Bytes` without a copy.
#[derive(Clone, Debug, Default)]
struct Shared(Bytes);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().context("the path is not UTF-8")
}

/// Evaluates to `None` for the given errors, which only mean "not now".
macro_rules! unless {
    ($later:pat, $call:expr) => {
        match $call {
            Err($later) => None,
            result => Some(result?),
        }
    };
}

/// All that the two crates have in common. The rest follows the macro.
macro_rules! bind {
    ($name:ident, $lib:ident) => {
        pub struct $name {
            quic: $lib::Connection<Shared>,
            h3: Option<$lib::h3::Connection>,
            path: $lib::RecvInfo,
            opened: u64,
            buffer: Vec<u8>,
            /// Whether it runs across an emulated link, and so paces and has larger datagrams.
            is_network: bool,
            /// When the packet that pacing holds back may leave.
            held_until: Option<Instant>,
        }

        impl $lib::BufSplit for Shared {
            fn split_at(&mut self, at: usize) -> Self {
                Self(self.0.split_off(at))
            }
        }

        impl $name {
            fn new(
                setup: &Setup,
                quic: $lib::Connection<Shared>,
                to: SocketAddr,
                from: SocketAddr,
            ) -> Self {
                let path = $lib::RecvInfo { from, to };
                let (buffer, is_network) = (vec![0; READ_BUFFER], setup.is_network());
                Self { quic, h3: None, path, opened: 0, buffer, is_network, held_until: None }
            }

            fn config(setup: &Setup, first: Version) -> Result<$lib::Config> {
                let mut config = Self::base_config(setup, first)?;
                config.set_application_protos(&[setup.alpn()])?;
                config.set_max_idle_timeout(PATIENCE.as_millis() as u64);
                config.set_max_send_udp_payload_size(DATAGRAM);
                config.set_initial_max_streams_bidi(setup.max_streams().into());
                config.set_initial_max_streams_uni(100);
                config.enable_pacing(false);
                // Tests start with small windows, so that flow control has work to do.
                let divisor = if setup.is_benchmark() { 1 } else { 8 };
                let stream_window = u64::from(STREAM_WINDOW) / divisor;
                config.set_initial_max_data(u64::from(CONNECTION_WINDOW) / divisor);
                config.set_initial_max_stream_data_bidi_local(stream_window);
                config.set_initial_max_stream_data_bidi_remote(stream_window);
                config.set_initial_max_stream_data_uni(stream_window);
                config.set_max_stream_window(STREAM_WINDOW.into());
                config.set_max_connection_window(CONNECTION_WINDOW.into());
                if setup.is_in_memory() {
                    config.set_initial_congestion_window_packets(STREAM_WINDOW as usize / DATAGRAM);
                }
                if setup.is_network() {
                    let window = NETWORK_WINDOW.into();
                    config.set_initial_max_data(window);
                    config.set_initial_max_stream_data_bidi_local(window);
                    config.set_max_stream_window(window);
                    config.set_max_connection_window(window);
                    config.set_max_send_udp_payload_size(NETWORK_DATAGRAM);
                }
                Ok(config)
            }

            fn connection_id() -> $lib::ConnectionId<'static> {
                fastrand::u64(..).to_be_bytes()[..CID_LEN].to_vec().into()
            }

            fn read_http(&mut self, mut deliver: impl FnMut(u64, &[u8], bool)) -> Result<()> {
                use $lib::h3::{Error, Event, NameValue};
                while let Some(h3) = &mut self.h3
                    && let Some((stream, event)) = unless!(Error::Done, h3.poll(&mut self.quic))
                {
                    match event {
                        Event::Headers { list, .. } => {
                            for header in list {
                                match (header.name(), header.value()) {
                                    (b":path", path) => deliver(stream, path, false),
                                    (b":status", code) => ensure!(code == b"200", "{header:?}"),
                                    _ => {}
                                }
                            }
                        }
                        Event::Data => self.read_body(stream, &mut deliver)?,
                        Event::Finished => deliver(stream, &[], true),
                        Event::Reset(code) => bail!("request {stream} was reset with {code:#x}"),
                        Event::GoAway | Event::PriorityUpdate => {}
                    }
                }
                Ok(())
            }

            fn copy_stream(
                &mut self,
                stream: u64,
                deliver: &mut impl FnMut(u64, &[u8], bool),
            ) -> Result<()> {
                while self.quic.stream_readable(stream) {
                    let (len, fin) = self.quic.stream_recv(stream, &mut self.buffer)?;
                    deliver(stream, &self.buffer[..len], fin);
                }
                Ok(())
            }

            fn copy_body(
                &mut self,
                stream: u64,
                deliver: &mut impl FnMut(u64, &[u8], bool),
            ) -> Result<()> {
                use $lib::h3::Error::Done;
                let Self { quic, h3, buffer, .. } = self;
                let h3 = h3.as_mut().context("not HTTP/3")?;
                while let Some(len) = unless!(Done, h3.recv_body(quic, stream, buffer)) {
                    deliver(stream, &buffer[..len], false);
                }
                Ok(())
            }
        }

        // quiche wants its settings by `&mut`, quiceh by `&`.
        #[allow(clippy::unnecessary_mut_passed)]
        impl Connection for $name {
            fn connect(
                setup: &Setup,
                first: Version,
                local: SocketAddr,
                peer: SocketAddr,
            ) -> Result<Self> {
                let mut config = Self::config(setup, first)?;
                config.load_verify_locations_from_file(text(&setup.credentials.cert)?)?;
                config.verify_peer(true);
                let (name, id) = (Some(SERVER_NAME), Self::connection_id());
                let quic = $lib::connect_with_buffer_factory(name, &id, local, peer, &mut config)?;
                Ok(Self::new(setup, quic, local, peer))
            }

            fn accept(
                setup: &Setup,
                first: Version,
                local: SocketAddr,
                peer: SocketAddr,
            ) -> Result<Self> {
                let mut config = Self::config(setup, first)?;
                if setup.is_network() {
                    config.set_cc_algorithm_name("bbr2")?;
                    config.enable_pacing(true);
                }
                config.load_cert_chain_from_pem_file(text(&setup.credentials.cert)?)?;
                config.load_priv_key_from_pem_file(text(&setup.credentials.key)?)?;
                let id = Self::connection_id();
                let quic = $lib::accept_with_buf_factory(&id, None, local, peer, &mut config)?;
                Ok(Self::new(setup, quic, local, peer))
            }

            fn refuse_version(datagram: &mut [u8]) -> Result<Option<Vec<u8>>> {
                let header = $lib::Header::from_slice(datagram, CID_LEN)?;
                if $lib::version_is_supported(header.version) {
                    return Ok(None);
                }
                let mut out = [0; DATAGRAM];
                let len = $lib::negotiate_version(&header.scid, &header.dcid, &mut out)?;
                Ok(Some(out[..len].to_vec()))
            }

            fn recv(&mut self, datagram: &mut [u8]) -> Result<()> {
                unless!($lib::Error::Done, self.quic.recv(datagram, self.path));
                Ok(())
            }

            fn max_datagram(&self) -> usize {
                if self.is_network { NETWORK_DATAGRAM } else { DATAGRAM }
            }

            fn send(&mut self, out: &mut [u8]) -> Result<usize> {
                if self.is_network {
                    self.held_until = self.release_time();
                    if self.held_until.is_some() {
                        return Ok(0);
                    }
                }
                Ok(unless!($lib::Error::Done, self.quic.send(out)).map_or(0, |(len, _)| len))
            }

            fn timeout(&self) -> Option<Duration> {
                let paced = self.held_until.map(|at| at.saturating_duration_since(Instant::now()));
                self.quic.timeout().into_iter().chain(paced).min()
            }

            fn on_timeout(&mut self) {
                self.quic.on_timeout();
            }

            fn version(&self) -> Version {
                self.negotiated_version()
            }

            fn ready(&mut self) -> Result<bool> {
                let established = self.quic.is_established();
                if established && self.h3.is_none() && self.quic.application_proto() == b"h3" {
                    let config = $lib::h3::Config::new()?;
                    self.h3 = Some($lib::h3::Connection::with_transport(&mut self.quic, &config)?);
                }
                Ok(established)
            }

            fn ended(&self) -> Result<bool> {
                let quic = &self.quic;
                for (side, error) in [("local", quic.local_error()), ("peer's", quic.peer_error())]
                {
                    if let Some(error) = error.filter(|e| ![0, H3_NO_ERROR].contains(&e.error_code))
                    {
                        let reason = String::from_utf8_lossy(&error.reason);
                        bail!(
                            "{}: {side} error {:#x} {reason}",
                            stringify!($lib),
                            error.error_code
                        );
                    }
                }
                Ok(quic.is_draining() || quic.is_closed())
            }

            fn close(&mut self) -> Result<()> {
                Ok(self.quic.close(true, if self.h3.is_some() { H3_NO_ERROR } else { 0 }, b"")?)
            }

            fn open(&mut self, request: &mut Bytes) -> Result<Option<u64>> {
                use $lib::h3::{Error, Header};
                if self.quic.peer_streams_left_bidi() == 0 {
                    return Ok(None);
                }
                let Some(h3) = &mut self.h3 else {
                    // VReverso reserves stream 0.
                    let stream = 4 * (self.opened + u64::from(self.version() == Version::Reverso));
                    self.quic.stream_priority(stream, 127, true)?;
                    self.opened += 1;
                    return Ok(Some(stream));
                };
                let headers = [
                    Header::new(b":method", b"GET"),
                    Header::new(b":scheme", b"https"),
                    Header::new(b":authority", SERVER_NAME.as_bytes()),
                    Header::new(b":path", request),
                ];
                let sent = h3.send_request(&mut self.quic, &headers, false);
                Ok(unless!(Error::StreamBlocked, sent).inspect(|_| request.clear()))
            }

            fn respond(&mut self, stream: u64, fields: &[(&str, String)]) -> Result<bool> {
                let Some(h3) = &mut self.h3 else { return Ok(true) };
                let field = |name: &str, value: &str| {
                    $lib::h3::Header::new(name.as_bytes(), value.as_bytes())
                };
                let mut headers = vec![field(":status", "200")];
                headers.extend(fields.iter().map(|(name, value)| field(name, value)));
                let sent = h3.send_response(&mut self.quic, stream, &headers, false);
                Ok(unless!($lib::h3::Error::StreamBlocked, sent).is_some())
            }

            fn write(&mut self, stream: u64, data: &mut Bytes, fin: bool) -> Result<bool> {
                let written = match &mut self.h3 {
                    Some(h3) => {
                        let sent = h3.send_body(&mut self.quic, stream, data, fin);
                        unless!($lib::h3::Error::Done, sent)
                    }
                    None => unless!($lib::Error::Done, self.send_shared(stream, data.clone(), fin)),
                };
                data.advance(written.unwrap_or(0));
                Ok(written.is_some() && data.is_empty())
            }

            fn read(&mut self, mut deliver: impl FnMut(u64, &[u8], bool)) -> Result<()> {
                if self.h3.is_some() {
                    return self.read_http(deliver);
                }
                while let Some(stream) = self.quic.stream_readable_next() {
                    self.read_stream(stream, &mut deliver)?;
                }
                Ok(())
            }
        }
    };
}

bind!(Quiche, quiche);
bind!(Quiceh, quiceh);

impl quiche::BufFactory for Shared {
    type Buf = Self;
    type DgramBuf = Vec<u8>;

    fn buf_from_slice(data: &[u8]) -> Self {
        Self(Bytes::copy_from_slice(data))
    }

    fn dgram_buf_from_slice(data: &[u8]) -> Vec<u8> {
        data.to_vec()
    }
}

impl Quiche {
    fn base_config(_: &Setup, first: Version) -> Result<quiche::Config> {
        ensure!(first == Version::V1, "quiche speaks only v1");
        Ok(quiche::Config::new(quiche::PROTOCOL_VERSION)?)
    }

    fn negotiated_version(&self) -> Version {
        Version::V1
    }

    /// When to send again, if the next packet is not due yet. quiche's pacer never makes up for a
    /// late timer, so packets leave as early as it allows, and the timer is set to half of that.
    fn release_time(&self) -> Option<Instant> {
        let lead = self.quic.max_release_into_future();
        Some(self.quic.get_next_release_time()?.time(Instant::now() + lead)? - lead / 2)
    }

    fn send_shared(&mut self, stream: u64, data: Bytes, fin: bool) -> quiche::Result<usize> {
        Ok(self.quic.stream_send_zc(stream, Shared(data), fin)?.0)
    }

    fn read_stream(&mut self, id: u64, deliver: &mut impl FnMut(u64, &[u8], bool)) -> Result<()> {
        self.copy_stream(id, deliver)
    }

    fn read_body(&mut self, id: u64, deliver: &mut impl FnMut(u64, &[u8], bool)) -> Result<()> {
        self.copy_body(id, deliver)
    }
}

impl quiceh::BufFactory for Shared {
    type Buf = Self;

    fn buf_from_slice(data: &[u8]) -> Self {
        Self(Bytes::copy_from_slice(data))
    }
}

impl Quiceh {
    fn base_config(setup: &Setup, first: Version) -> Result<quiceh::Config> {
        // While the default pool grows, quiceh is three times slower.
        static POOL: Once = Once::new();
        POOL.call_once(|| quiceh::bufpool::init(8 << 16, 1 << 16));
        let mut config = quiceh::Config::new(match first {
            Version::V1 => quiceh::PROTOCOL_VERSION_V1,
            Version::Reverso => quiceh::PROTOCOL_VERSION_VREVERSO,
        })?;
        // This saves the sender a copy, but a transfer that loses packets then never ends.
        config.enable_hidden_copy_for_zc_sender(setup.purpose == Purpose::Pipe);
        // Even with pacing off, quiceh records its pacer's stale time as a packet's, unless the rate
        // is 0. In a small window its RTT estimate then feeds on itself, up to the idle timeout.
        if !setup.is_benchmark() {
            config.set_max_pacing_rate(0);
        }
        Ok(config)
    }

    fn negotiated_version(&self) -> Version {
        match self.quic.version() {
            quiceh::PROTOCOL_VERSION_VREVERSO => Version::Reverso,
            _ => Version::V1,
        }
    }

    /// quiceh does not run across the emulated links, so nothing paces it.
    fn release_time(&self) -> Option<Instant> {
        None
    }

    fn send_shared(&mut self, stream: u64, data: Bytes, fin: bool) -> quiceh::Result<usize> {
        Ok(self.quic.stream_send_zc(stream, Shared(data), None, fin)?.0)
    }

    fn read_stream(&mut self, id: u64, deliver: &mut impl FnMut(u64, &[u8], bool)) -> Result<()> {
        if self.version() == Version::V1 {
            return self.copy_stream(id, deliver);
        }
        while self.quic.stream_readable(id) {
            let (data, len, fin) = self.quic.stream_peek(id)?;
            deliver(id, data, fin);
            self.quic.stream_consumed(id, len)?;
            if fin || len == 0 {
                break;
            }
        }
        Ok(())
    }

    fn read_body(&mut self, id: u64, deliver: &mut impl FnMut(u64, &[u8], bool)) -> Result<()> {
        use quiceh::h3::Error::Done;
        if self.version() == Version::V1 {
            return self.copy_body(id, deliver);
        }
        let h3 = self.h3.as_mut().context("not HTTP/3")?;
        while let Some((data, _)) = unless!(Done, h3.body_peek(&mut self.quic, id)) {
            let len = data.len();
            deliver(id, data, false);
            h3.body_consumed(&mut self.quic, id, len)?;
        }
        Ok(())
    }
}
