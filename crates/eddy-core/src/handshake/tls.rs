//! Drives rustls, and captures the secrets from which our own keys are derived.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::pki_types::ServerName;
use rustls::quic::{self, KeyChange};
use rustls::{CommonState, KeyLog};
use zeroize::Zeroizing;

use crate::crypto::exporter::ExporterSecret;
use crate::crypto::keys::{Secret, Suite};
use crate::error::{ErrorCode, TransportError};
use crate::types::{Epoch, Side};
use crate::version::Version;

/// Key log labels, the client's first.
const EARLY: &str = "CLIENT_EARLY_TRAFFIC_SECRET";
const HANDSHAKE: [&str; 2] = ["CLIENT_HANDSHAKE_TRAFFIC_SECRET", "SERVER_HANDSHAKE_TRAFFIC_SECRET"];
const TRAFFIC: [&str; 2] = ["CLIENT_TRAFFIC_SECRET_0", "SERVER_TRAFFIC_SECRET_0"];
const EXPORTER: &str = "EXPORTER_SECRET";
const CAPTURED: [&str; 6] = [EARLY, HANDSHAKE[0], HANDSHAKE[1], TRAFFIC[0], TRAFFIC[1], EXPORTER];

type Secrets = [Option<Zeroizing<Vec<u8>>>; CAPTURED.len()];

/// Stands in for the user's key log on one connection, and passes everything on to it.
struct Capture {
    secrets: Mutex<Secrets>,
    user: Arc<dyn KeyLog>,
}

impl Capture {
    fn install(key_log: &mut Arc<dyn KeyLog>) -> Arc<Self> {
        let capture = Arc::new(Self { secrets: Mutex::default(), user: key_log.clone() });
        *key_log = capture.clone();
        capture
    }

    fn slot(label: &str) -> Option<usize> {
        CAPTURED.iter().position(|&captured| captured == label)
    }

    fn lock(&self) -> MutexGuard<'_, Secrets> {
        self.secrets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl KeyLog for Capture {
    fn log(&self, label: &str, client_random: &[u8], secret: &[u8]) {
        if let Some(slot) = Self::slot(label) {
            self.lock()[slot] = Some(Zeroizing::new(secret.to_vec()));
        }
        if self.user.will_log(label) {
            self.user.log(label, client_random, secret);
        }
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Capture(..)")
    }
}

/// The secrets of a new epoch.
pub(super) struct NewEpoch {
    pub(super) epoch: Epoch,
    pub(super) read: Secret,
    pub(super) write: Secret,
}

/// rustls is always told "version 1": the version matters only to keys, and can then still change.
pub(super) struct Tls {
    inner: quic::Connection,
    capture: Arc<Capture>,
}

impl Tls {
    pub(super) fn client(
        mut config: rustls::ClientConfig,
        name: ServerName<'static>,
        params: Vec<u8>,
    ) -> Result<Self, rustls::Error> {
        let capture = Capture::install(&mut config.key_log);
        let inner = quic::ClientConnection::new(Arc::new(config), quic::Version::V1, name, params)?;
        Ok(Self { inner: inner.into(), capture })
    }

    pub(super) fn server(
        mut config: rustls::ServerConfig,
        params: Vec<u8>,
        allow_early_data: bool,
    ) -> Result<Self, rustls::Error> {
        let capture = Capture::install(&mut config.key_log);
        let mut inner = quic::ServerConnection::new(Arc::new(config), quic::Version::V1, params)?;
        if !allow_early_data {
            inner.reject_early_data();
        }
        Ok(Self { inner: inner.into(), capture })
    }

    pub(super) fn state(&self) -> &CommonState {
        &self.inner
    }

    /// On a resuming client these are at first the ones remembered with the ticket.
    pub(super) fn peer_params(&self) -> Option<&[u8]> {
        self.inner.quic_transport_parameters()
    }

    pub(super) fn server_name(&self) -> Option<&str> {
        match &self.inner {
            quic::Connection::Server(server) => server.server_name(),
            quic::Connection::Client(_) => None,
        }
    }

    pub(super) fn server_accepted_early_data(&self) -> bool {
        matches!(&self.inner, quic::Connection::Client(client) if client.is_early_data_accepted())
    }

    pub(super) fn read(&mut self, epoch: Epoch, data: &[u8]) -> Result<(), TransportError> {
        let space = match epoch {
            Epoch::Initial => quic::Space::Initial,
            Epoch::Handshake => quic::Space::Handshake,
            Epoch::Data => quic::Space::ApplicationData,
        };
        let result = self.inner.read_hs_in_space(data, space);
        result.map_err(|error| TransportError::from_tls(error, self.inner.alert()))
    }

    /// Appends what is to be sent in the present epoch, and returns the next if that begins.
    pub(super) fn write(
        &mut self,
        out: &mut Vec<u8>,
        version: Version,
    ) -> Result<Option<NewEpoch>, TransportError> {
        let (epoch, labels) = match self.inner.write_hs(out) {
            None => return Ok(None),
            Some(KeyChange::Handshake { .. }) => (Epoch::Handshake, HANDSHAKE),
            Some(KeyChange::OneRtt { .. }) => (Epoch::Data, TRAFFIC),
        };
        let side = if matches!(self.inner, quic::Connection::Client(_)) {
            Side::Client
        } else {
            Side::Server
        };
        let secret = |sender: Side| {
            self.take_secret(labels[sender as usize], version)
                .ok_or_else(|| ErrorCode::INTERNAL_ERROR.because("TLS gave no usable secret"))
        };
        Ok(Some(NewEpoch { epoch, read: secret(!side)?, write: secret(side)? }))
    }

    /// The secret is logged even when a server then refuses early data, so rustls is asked too.
    pub(super) fn early_secret(&self, version: Version) -> Option<Secret> {
        self.inner.zero_rtt_keys().and_then(|_| self.take_secret(EARLY, version))
    }

    fn take_secret(&self, label: &str, version: Version) -> Option<Secret> {
        Some(Secret::new(self.suite()?, version, self.take_captured(label)?))
    }

    pub(super) fn take_exporter_secret(&self) -> Option<ExporterSecret> {
        Some(ExporterSecret { suite: self.suite()?, bytes: self.take_captured(EXPORTER)? })
    }

    /// Returns false while the handshake is not complete.
    pub(super) fn export(&self, output: &mut [u8], label: &[u8], context: &[u8]) -> bool {
        self.inner.export_keying_material(output, label, Some(context)).is_ok()
    }

    fn suite(&self) -> Option<Suite> {
        Suite::from_tls(self.inner.negotiated_cipher_suite()?.suite())
    }

    fn take_captured(&self, label: &str) -> Option<Zeroizing<Vec<u8>>> {
        self.capture.lock()[Capture::slot(label)?].take()
    }
}
