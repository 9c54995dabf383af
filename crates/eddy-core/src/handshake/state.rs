//! Moves the handshake on as CRYPTO frames arrive, and installs the keys that it yields.

use std::sync::Arc;

use super::crypto_stream::CryptoStreams;
use super::negotiation::Negotiation;
use super::parameters::HandshakeIds;
use super::role::Role;
use super::session::{Agreed, Session};
use super::tls::{NewEpoch, Tls};
use super::{client_hello, resumption, tickets};
use crate::buffer::pool::Pool;
use crate::crypto::exporter::ExportKeyingMaterialError;
use crate::crypto::keyring::{Keyring, OneRttKeys};
use crate::error::{ErrorCode, TransportError};
use crate::packet::builder::PacketBuilder;
use crate::packet::record::SentFrame;
use crate::stats::ZeroRtt;
use crate::types::{ConnectionId, Epoch, PacketKind, Side};
use crate::version::Version;
use crate::wire::frame::Frame;
use crate::wire::params::TransportParameters;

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
    session: Session,
    pub(crate) streams: CryptoStreams,
    read_epoch: Epoch,
    write_epoch: Epoch,
    /// Whether HANDSHAKE_DONE and NEW_TOKEN are to be sent.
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
        Self {
            versions: Negotiation::new(first, role.versions(), grease_version),
            role,
            ids,
            stage: Stage::Running,
            zero_rtt: ZeroRtt::Unused,
            token: Vec::new(),
            session: Session::new(params),
            streams: CryptoStreams::new(pool),
            read_epoch: Epoch::Initial,
            write_epoch: Epoch::Initial,
            send_done: false,
            send_token: false,
        }
    }

    #[inline]
    pub(crate) fn side(&self) -> Side {
        self.role.side()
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

    pub(crate) fn export_keying_material(
        &self,
        output: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        self.session.export(output, label, context)
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn params_mut(&mut self) -> &mut TransportParameters {
        &mut self.session.live().expect("the handshake is not over").params
    }

    /// Adds encoded parameters to ours, unless a peer would refuse them or they are too long.
    pub(crate) fn add_parameter(&mut self, encoded: &[u8]) -> bool {
        let side = self.side();
        self.session.live().is_ok_and(|live| live.add_parameter(encoded, &self.versions, side))
    }

    /// `None` once the handshake is over.
    pub(crate) fn own_params_encoded(&mut self) -> Option<Vec<u8>> {
        Some(self.session.live().ok()?.encoded_params(&self.versions))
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
        let (Role::Client(client), Ok(live)) = (&self.role, self.session.live()) else {
            return Ok(None);
        };
        let params = live.encoded_params(&self.versions);
        let (mut tls, remembered) =
            resumption::begin(&client.config.tls, &client.name, &params, &self.versions)?;
        self.token = client.take_token(version);

        let mut hello = Vec::new();
        // No epoch can begin before the server has spoken.
        _ = tls.write(&mut hello, version);
        self.streams.begin(hello);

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
        let unheard = self.streams.is_new(Epoch::Initial, 1);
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
        if !self.streams.insert(epoch, offset, data)? {
            return Ok(progress);
        }
        loop {
            let data = self.streams.read(epoch);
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
            self.streams.push(self.write_epoch, out);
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
        if let Role::Client(client) = &self.role {
            progress.peer_params = Some(self.peer_params()?);
            let alpn = self.session.agreed().alpn;
            client.remember(self.version(), alpn);
            progress.protocol_changed = client.expected_other_than(alpn);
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
        if let Role::Client(client) = &self.role {
            client.store_token(self.version(), token);
        }
    }

    pub(crate) fn on_lost(&mut self, epoch: Epoch, frame: SentFrame) {
        match frame {
            SentFrame::Crypto { offset, len } => self.streams.on_lost(epoch, offset, len),
            SentFrame::HandshakeDone => self.send_done = true,
            SentFrame::NewToken => self.send_token = true,
            _ => {}
        }
    }

    #[inline]
    pub(crate) fn has_frames(&self, epoch: Epoch) -> bool {
        self.streams.has_frames(epoch)
            || (epoch == Epoch::Data && (self.send_done || self.send_token))
    }

    pub(crate) fn write_frames(&mut self, packet: &mut PacketBuilder<'_>) {
        if packet.kind() == PacketKind::OneRtt {
            self.send_done = self.send_done
                && !packet.push_tracked(Frame::HandshakeDone, SentFrame::HandshakeDone);
            self.send_token = self.send_token
                && !packet.push_tracked(Frame::NewToken(&self.token), SentFrame::NewToken);
        }
        self.streams.write_frames(packet);
    }
}
