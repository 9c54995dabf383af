//! Moves the handshake on as CRYPTO frames arrive, and installs the keys that it yields.

use std::sync::Arc;

use rustls::pki_types::ServerName;

use super::crypto_stream::CryptoStream;
use super::negotiation::Negotiation;
use super::parameters::HandshakeIds;
use super::resumption;
use super::session::{Agreed, Session};
use super::tls::{NewEpoch, Tls};
use super::{client_hello, tickets};
use crate::buffer::pool::{Allocator, Pool};
use crate::config::{ClientConfig, ServerConfig};
use crate::crypto::keyring::{Keyring, OneRttKeys};
use crate::error::{ErrorCode, TransportError};
use crate::packet::builder::PacketBuilder;
use crate::packet::record::SentFrame;
use crate::stats::ZeroRtt;
use crate::token::MAX_TOKEN_LEN;
use crate::types::{ConnectionId, Epoch, MIN_DATAGRAM, PacketKind, PerEpoch, Side};
use crate::version::Version;
use crate::wire::frame::Frame;
use crate::wire::params::TransportParameters;

/// The most that our transport parameters may take, with an extension's.
const MAX_PARAMS: usize = 4096;

pub(crate) enum Role {
    Client { config: Box<ClientConfig>, name: ServerName<'static>, port: u16 },
    Server(Arc<ServerConfig>),
}

/// RFC 9001 §4.1.1 and §4.1.2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Running,
    Complete,
    Confirmed,
}

/// What a CRYPTO frame has brought about.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) new_keys: bool,
    /// Checked, and reported once.
    pub(crate) peer_params: Option<TransportParameters>,
    pub(crate) completed: bool,
    /// Whether the server may have chosen another protocol than early data was written for.
    pub(crate) protocol_changed: bool,
}

pub(crate) struct Handshake {
    pub(crate) role: Role,
    pub(crate) ids: HandshakeIds,
    pub(crate) versions: Negotiation,
    pub(crate) stage: Stage,
    pub(crate) zero_rtt: ZeroRtt,
    /// What a client puts in its Initial packets, or what a server gives for next time.
    pub(crate) token: Vec<u8>,
    /// The protocol that the server chose last time, which early data is written for.
    early_alpn: Option<Vec<u8>>,
    session: Session,
    /// `None` once the epoch is discarded.
    streams: PerEpoch<Option<Box<CryptoStream>>>,
    allocator: Allocator,
    read_epoch: Epoch,
    write_epoch: Epoch,
    send_done: bool,
    send_token: bool,
}

impl Handshake {
    pub(crate) fn new(
        role: Role,
        first: Version,
        ids: HandshakeIds,
        params: TransportParameters,
        grease_version: Option<u32>,
        pool: Arc<Pool>,
    ) -> Self {
        let allowed = match &role {
            Role::Client { config, .. } => &config.versions,
            Role::Server(config) => &config.versions,
        };
        let early_alpn = match &role {
            Role::Client { config, name, .. } => config.memory.alpn(&name.to_str()),
            Role::Server(_) => None,
        };
        Self {
            early_alpn,
            versions: Negotiation::new(first, allowed, grease_version),
            role,
            ids,
            stage: Stage::Running,
            zero_rtt: ZeroRtt::Unused,
            token: Vec::new(),
            session: Session::new(params),
            streams: PerEpoch::new(|| Some(Box::default())),
            allocator: Allocator::new(pool, MIN_DATAGRAM, 0),
            read_epoch: Epoch::Initial,
            write_epoch: Epoch::Initial,
            send_done: false,
            send_token: false,
        }
    }

    #[inline]
    pub(crate) fn side(&self) -> Side {
        if matches!(self.role, Role::Client { .. }) { Side::Client } else { Side::Server }
    }

    #[inline]
    pub(crate) fn version(&self) -> Version {
        self.versions.current
    }

    /// The version in the header of packets of this kind. Early data cannot wait for negotiation.
    #[inline]
    pub(crate) fn version_of(&self, kind: PacketKind) -> Version {
        if kind == PacketKind::ZeroRtt { self.versions.first } else { self.versions.current }
    }

    pub(crate) fn agreed(&self) -> Agreed<'_> {
        self.session.agreed()
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn params_mut(&mut self) -> &mut TransportParameters {
        &mut self.session.live().expect("the handshake is not over").params
    }

    /// Adds encoded parameters to ours, unless a peer would refuse them or they are too long.
    pub(crate) fn add_parameter(&mut self, encoded: &[u8]) -> bool {
        let side = self.side();
        let Ok(live) = self.session.live() else { return false };
        let all = [&live.encoded_params(&self.versions), encoded].concat();
        let fits = all.len() <= MAX_PARAMS && TransportParameters::decode(&all, side).is_ok();
        if fits {
            live.more_params.extend(encoded);
        }
        fits
    }

    /// Until the server has answered, a client has the remembered ones, if any.
    pub(crate) fn peer_params_encoded(&self) -> Option<&[u8]> {
        self.session.tls()?.peer_params()
    }

    pub(crate) fn write_epoch(&self) -> Epoch {
        self.write_epoch
    }

    /// Writes a client's first flight. Returns the server's remembered parameters if early data
    /// can be sent.
    pub(crate) fn start(
        &mut self,
        keyring: &mut Keyring,
    ) -> Result<Option<TransportParameters>, rustls::Error> {
        let version = self.version();
        keyring.install_initial(version, &self.ids.initial_key_id(), self.side());
        let (Role::Client { config, name, port }, Ok(live)) = (&self.role, self.session.live())
        else {
            return Ok(None);
        };
        let params = live.encoded_params(&self.versions);
        let (mut tls, remembered) = resumption::begin(&config.tls, name, &params, version)?;
        self.token = config.memory.take_token((&name.to_str(), *port), version).unwrap_or_default();

        let mut hello = Vec::new();
        // No epoch can begin before the server has spoken.
        _ = tls.write(&mut hello, version);
        self.streams[Epoch::Initial].insert(Box::default()).outgoing.push(hello.into());

        let early = remembered.zip(tls.early_secret(version));
        keyring.set_zero_rtt(early.as_ref().map(|(_, secret)| secret));
        self.zero_rtt = match (&early, self.zero_rtt) {
            (Some(_), _) => ZeroRtt::Pending,
            (None, ZeroRtt::Unused) => ZeroRtt::Unused,
            // Version Negotiation has ended the first attempt.
            (None, _) => ZeroRtt::Rejected,
        };
        live.tls = Some(tls);
        Ok(early.map(|(params, _)| params))
    }

    /// Picks a version from a Version Negotiation packet, after which the client starts again.
    pub(crate) fn renegotiate(&mut self, listed: &[u32]) -> Option<Version> {
        self.versions.restart(listed)
    }

    /// Whether a client has yet to hear anything that it could act on.
    pub(crate) fn is_unanswered(&self) -> bool {
        self.ids.remote.is_none() && self.ids.retry_source.is_none()
    }

    /// RFC 9000 §17.2.5.2. The same ClientHello is sent again under new keys.
    pub(crate) fn on_retry(&mut self, source: ConnectionId, token: &[u8], keyring: &mut Keyring) {
        (self.ids.retry_source, self.token) = (Some(source), token.to_vec());
        keyring.install_initial(self.version(), &source, Side::Client);
    }

    /// Whether an Initial packet in `version` would be the server's switch to it (RFC 9369 §4.1).
    pub(crate) fn may_switch_to(&self, version: Version) -> bool {
        let unheard = self.streams[Epoch::Initial].as_ref().is_some_and(|stream| stream.is_new(1));
        let undecided = self.version() == self.versions.first && unheard;
        self.side() == Side::Client && undecided && self.versions.allows(version)
    }

    pub(crate) fn switch_to(&mut self, version: Version, keyring: &mut Keyring) {
        self.versions.current = version;
        keyring.switch_initial(
            [self.versions.first, version],
            &self.ids.initial_key_id(),
            self.side(),
        );
    }

    pub(crate) fn on_crypto(
        &mut self,
        epoch: Epoch,
        offset: u64,
        data: &[u8],
        keyring: &mut Keyring,
    ) -> Result<Progress, TransportError> {
        let mut progress = Progress::default();
        let end = offset + data.len() as u64;
        let Some(stream) = self.streams[epoch].as_mut().filter(|stream| stream.is_new(end)) else {
            return Ok(progress);
        };
        stream.insert(offset, data, &mut self.allocator)?;
        while let Some(stream) = &mut self.streams[epoch] {
            let data = stream.read(&mut self.allocator);
            // RFC 9001 §4.1.3
            if epoch != self.read_epoch {
                return Err(
                    ErrorCode::PROTOCOL_VIOLATION.because("handshake data in the wrong epoch")
                );
            }
            let Some(data) = data else { break };
            self.feed(epoch, &data, keyring)?;
        }
        self.drain_tls(keyring, &mut progress)?;
        Ok(progress)
    }

    fn feed(
        &mut self,
        epoch: Epoch,
        data: &[u8],
        keyring: &mut Keyring,
    ) -> Result<(), TransportError> {
        let live = self.session.live()?;
        if let Some(tls) = &mut live.tls {
            return tls.read(epoch, data);
        }
        live.hello.extend_from_slice(data);
        if !client_hello::is_complete(&live.hello) {
            return Ok(());
        }
        let hello = std::mem::take(&mut live.hello);
        self.answer(&hello, keyring)?;
        self.session.tls_mut().map_or(Ok(()), |tls| tls.read(epoch, &hello))
    }

    /// A server picks the version, and only then can start TLS.
    fn answer(&mut self, hello: &[u8], keyring: &mut Keyring) -> Result<(), TransportError> {
        let Role::Server(config) = &self.role else { return Ok(()) };
        let mut tls = (*config.tls).clone();
        if let Ok(params) = client_hello::transport_parameters(hello)
            && let Some(offer) = TransportParameters::decode(params, Side::Client)?.versions
        {
            self.versions.choose(&offer);
            self.switch_to(self.version(), keyring);
        }
        let (version, live) = (self.version(), self.session.live()?);
        tickets::bind(&mut tls, version, &live.params.limits, &live.more_params);
        let params = live.encoded_params(&self.versions);
        let tls = Tls::server(tls, params, version == self.versions.first);
        live.tls = Some(tls.map_err(|error| TransportError::from_tls(error, None))?);
        Ok(())
    }

    /// Queues what TLS has written, and follows it into new epochs.
    fn drain_tls(
        &mut self,
        keyring: &mut Keyring,
        progress: &mut Progress,
    ) -> Result<(), TransportError> {
        let version = self.version();
        while let Some(tls) = self.session.tls_mut() {
            let mut out = Vec::new();
            let next = tls.write(&mut out, version)?;
            let (idle, handshaking) = (out.is_empty(), tls.state().is_handshaking());
            if let Some(stream) = &mut self.streams[self.write_epoch] {
                stream.outgoing.push(out.into());
            }
            match next {
                Some(next) => self.enter(next, keyring, progress)?,
                None if !idle => {}
                None if self.stage == Stage::Running && !handshaking => {
                    self.complete(keyring, progress)?
                }
                None => break,
            }
        }
        Ok(())
    }

    fn enter(
        &mut self,
        next: NewEpoch,
        keyring: &mut Keyring,
        progress: &mut Progress,
    ) -> Result<(), TransportError> {
        (self.write_epoch, progress.new_keys) = (next.epoch, true);
        if next.epoch == Epoch::Data {
            keyring.one_rtt = Some(OneRttKeys::new(next.read, next.write));
            return Ok(());
        }
        keyring.install_handshake(&next.read, &next.write);
        self.read_epoch = Epoch::Handshake;
        if self.side() == Side::Server {
            progress.peer_params = Some(self.peer_params()?);
            if let Some(secret) =
                self.session.tls().and_then(|tls| tls.early_secret(self.version()))
            {
                keyring.set_zero_rtt(Some(&secret));
                self.zero_rtt = ZeroRtt::Accepted;
            }
        }
        Ok(())
    }

    fn complete(
        &mut self,
        keyring: &mut Keyring,
        progress: &mut Progress,
    ) -> Result<(), TransportError> {
        if let Role::Client { config, name, .. } = &self.role {
            progress.peer_params = Some(self.peer_params()?);
            let alpn = self.session.agreed().alpn;
            config.memory.remember(&name.to_str(), self.version(), alpn);
            progress.protocol_changed =
                config.tls.alpn_protocols.len() > 1 && self.early_alpn.as_deref() != alpn;
            keyring.set_zero_rtt(None);
        }
        if self.zero_rtt == ZeroRtt::Pending {
            let accepted = self.session.tls().is_some_and(|tls| tls.server_accepted_early_data());
            self.zero_rtt = if accepted { ZeroRtt::Accepted } else { ZeroRtt::Rejected };
        }
        (self.stage, self.read_epoch) = (Stage::Complete, Epoch::Data);
        (progress.new_keys, progress.completed) = (true, true);
        Ok(())
    }

    fn peer_params(&self) -> Result<TransportParameters, TransportError> {
        let missing = ErrorCode::from_tls_alert(rustls::AlertDescription::MissingExtension.into());
        let encoded = self.session.tls().and_then(|tls| tls.peer_params());
        let encoded = encoded.ok_or_else(|| missing.because("no transport parameters"))?;
        let params = TransportParameters::decode(encoded, !self.side())?;
        self.ids.check(&params, !self.side())?;
        match self.side() {
            Side::Client => self.versions.check_server(params.versions.as_ref())?,
            Side::Server => self.versions.check_client(params.versions.as_ref())?,
        }
        Ok(params)
    }

    /// A server tells the client that it is done, and gives it a `token` for next time.
    pub(crate) fn announce_done(&mut self, token: Option<Vec<u8>>) {
        self.session.end();
        (self.send_done, self.send_token) = (true, token.is_some());
        self.token = token.unwrap_or_default();
    }

    pub(crate) fn on_new_token(&self, token: &[u8]) {
        if let (Role::Client { config, name, port }, ..=MAX_TOKEN_LEN) = (&self.role, token.len()) {
            config.memory.store_token((&name.to_str(), *port), self.version(), token);
        }
    }

    pub(crate) fn discard(&mut self, epoch: Epoch) {
        self.streams[epoch] = None;
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        if let Some(stream) = &mut self.streams[Epoch::Data] {
            stream.outgoing.shrink_to_fit();
        }
    }

    pub(crate) fn on_acked(&mut self, epoch: Epoch, frame: SentFrame) {
        if let (SentFrame::Crypto { offset, len }, Some(stream)) = (frame, &mut self.streams[epoch])
        {
            stream.outgoing.on_acked(offset..offset + u64::from(len));
        }
    }

    pub(crate) fn on_lost(&mut self, epoch: Epoch, frame: SentFrame) {
        match (frame, &mut self.streams[epoch]) {
            (SentFrame::Crypto { offset, len }, Some(stream)) => {
                stream.outgoing.on_lost(offset..offset + u64::from(len), true);
            }
            (SentFrame::HandshakeDone, _) => self.send_done = true,
            (SentFrame::NewToken, _) => self.send_token = true,
            _ => {}
        }
    }

    #[inline]
    pub(crate) fn has_frames(&self, epoch: Epoch) -> bool {
        self.streams[epoch].as_ref().is_some_and(|stream| stream.outgoing.has_pending())
            || (epoch == Epoch::Data && (self.send_done || self.send_token))
    }

    pub(crate) fn write_frames(&mut self, packet: &mut PacketBuilder<'_>) {
        if packet.kind() == PacketKind::OneRtt {
            self.send_done = self.send_done
                && !packet.push_tracked(Frame::HandshakeDone, SentFrame::HandshakeDone);
            self.send_token = self.send_token
                && !packet.push_tracked(Frame::NewToken(&self.token), SentFrame::NewToken);
        }
        if let Some(stream) = &mut self.streams[packet.kind().epoch()] {
            stream.write_frames(packet);
        }
    }
}
