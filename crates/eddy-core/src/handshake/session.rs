//! TLS with what it is started from, and the little that a server keeps of it afterwards.

use rustls::pki_types::CertificateDer;
use rustls::{CipherSuite, HandshakeKind};

use super::negotiation::Negotiation;
use super::tls::Tls;
use crate::crypto::exporter::{self, ExportKeyingMaterialError, ExporterSecret};
use crate::error::{ErrorCode, TransportError};
use crate::types::Side;
use crate::wire::params::TransportParameters;

/// The most that our transport parameters may take, with an extension's.
const MAX_PARAMS: usize = 4096;

pub(super) enum Session {
    /// A client's stays live, since tickets may come at any time.
    Live(Box<Live>),
    /// A server's is over with the handshake, when its tickets are written.
    Over(Box<Outcome>),
}

pub(super) struct Live {
    pub(super) params: TransportParameters,
    /// The transport parameters that the extension adds, already encoded.
    pub(super) more_params: Vec<u8>,
    /// A server has none until it has collected the whole ClientHello in `hello`.
    pub(super) tls: Option<Tls>,
    pub(super) hello: Vec<u8>,
}

pub(super) struct Outcome {
    alpn: Option<Box<[u8]>>,
    server_name: Option<Box<str>>,
    certificates: Option<Box<[CertificateDer<'static>]>>,
    suite: Option<CipherSuite>,
    resumed: bool,
    exporter: Option<ExporterSecret>,
}

/// What TLS has agreed on so far.
#[derive(Default)]
pub(crate) struct Agreed<'a> {
    pub(crate) alpn: Option<&'a [u8]>,
    pub(crate) server_name: Option<&'a str>,
    pub(crate) certificates: Option<&'a [CertificateDer<'static>]>,
    pub(crate) suite: Option<CipherSuite>,
    pub(crate) resumed: bool,
}

impl Live {
    pub(super) fn encoded_params(&mut self, versions: &Negotiation) -> Vec<u8> {
        self.params.versions = Some(versions.information());
        [self.params.encode(), self.more_params.clone()].concat()
    }

    /// Returns false if a peer would refuse the `encoded` parameters, or they are too long.
    pub(super) fn add_parameter(
        &mut self,
        encoded: &[u8],
        versions: &Negotiation,
        side: Side,
    ) -> bool {
        let all = [&self.encoded_params(versions), encoded].concat();
        let fits = all.len() <= MAX_PARAMS && TransportParameters::decode(&all, side).is_ok();
        if fits {
            self.more_params.extend(encoded);
        }
        fits
    }
}

impl Session {
    pub(super) fn new(params: TransportParameters) -> Self {
        Self::Live(Box::new(Live { params, more_params: Vec::new(), tls: None, hello: Vec::new() }))
    }

    /// The error is for a message that comes too late. A client has none to send: QUIC forbids
    /// KeyUpdate and post-handshake authentication (RFC 9001 §4.4 and §6).
    pub(super) fn live(&mut self) -> Result<&mut Live, TransportError> {
        let unexpected = rustls::AlertDescription::UnexpectedMessage.into();
        match self {
            Self::Live(live) => Ok(live),
            Self::Over(_) => {
                Err(ErrorCode::from_tls_alert(unexpected).because("TLS data after the handshake"))
            }
        }
    }

    pub(super) fn tls(&self) -> Option<&Tls> {
        match self {
            Self::Live(live) => live.tls.as_ref(),
            Self::Over(_) => None,
        }
    }

    pub(super) fn tls_mut(&mut self) -> Option<&mut Tls> {
        self.live().ok()?.tls.as_mut()
    }

    pub(super) fn agreed(&self) -> Agreed<'_> {
        match (self, self.tls()) {
            (Self::Over(outcome), _) => Agreed {
                alpn: outcome.alpn.as_deref(),
                server_name: outcome.server_name.as_deref(),
                certificates: outcome.certificates.as_deref(),
                suite: outcome.suite,
                resumed: outcome.resumed,
            },
            (_, Some(tls)) => Agreed {
                alpn: tls.state().alpn_protocol(),
                server_name: tls.server_name(),
                certificates: tls.state().peer_certificates(),
                suite: tls.state().negotiated_cipher_suite().map(|suite| suite.suite()),
                resumed: tls.state().handshake_kind() == Some(HandshakeKind::Resumed),
            },
            (_, None) => Agreed::default(),
        }
    }

    pub(super) fn export(
        &self,
        output: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        exporter::check_lengths(output, label)?;
        let exported = match self {
            Self::Live(_) => self.tls().filter(|tls| tls.export(output, label, context)).map(drop),
            Self::Over(over) => over.exporter.as_ref().map(|it| it.export(output, label, context)),
        };
        exported.ok_or(ExportKeyingMaterialError::NotConnected)
    }

    /// Frees TLS, with its transcript and all its secrets but the exporter's.
    pub(super) fn end(&mut self) {
        let Agreed { alpn, server_name, certificates, suite, resumed } = self.agreed();
        *self = Self::Over(Box::new(Outcome {
            alpn: alpn.map(Box::from),
            server_name: server_name.map(Box::from),
            certificates: certificates.map(Box::from),
            suite,
            resumed,
            exporter: self.tls().and_then(Tls::take_exporter_secret),
        }));
    }
}
