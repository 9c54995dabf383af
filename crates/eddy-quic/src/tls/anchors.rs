//! What a list of trusted certificates vouches for, at either end of a connection.

use rustls::client::verify_server_name;
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, TrustAnchor, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DistinguishedName, OtherError};
use webpki::{EndEntityCert, KeyUsage};

use super::x509::{Authority, Role, X509, covers};

type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

/// Each certificate vouches for itself, and a CA also for those that it has issued.
#[derive(Debug)]
pub(super) struct Anchors {
    trusted: Vec<Trusted>,
    algorithms: Algorithms,
    /// Whether a CA can vouch for a host by the common name alone, as it can to curl.
    takes_common_names: bool,
}

#[derive(Debug)]
struct Trusted {
    der: CertificateDer<'static>,
    anchor: TrustAnchor<'static>,
    authority: Authority,
    /// The names of a self-issued certificate, which belong to its key.
    own_names: Vec<String>,
}

impl Trusted {
    fn new(der: CertificateDer<'static>) -> Option<Self> {
        let anchor = webpki::anchor_from_trusted_cert(&der).ok()?.to_owned();
        let x509 = X509::parse(&der).ok()?;
        let own_names = if x509.is_self_issued() { x509.names() } else { Vec::new() };
        let authority = x509.authority();
        Some(Self { der, anchor, authority, own_names })
    }

    /// A peer's certificate from `openssl req -x509` cannot be told from a CA's. So that one such
    /// peer cannot pose as another, it issues for none of the `reserved` names but its own.
    fn may_issue(&self, reserved: &[String]) -> bool {
        let is_own = |name: &String| self.own_names.iter().any(|own| covers(own, name));
        match self.authority {
            Authority::No => false,
            Authority::Implied => reserved.iter().all(is_own),
            Authority::Stated => true,
        }
    }
}

impl Anchors {
    /// Leaves out what is no certificate.
    pub(super) fn new(certificates: Vec<CertificateDer<'static>>, algorithms: Algorithms) -> Self {
        let trusted = certificates.into_iter().filter_map(Trusted::new).collect();
        Self { trusted, algorithms, takes_common_names: true }
    }

    /// For public CAs, which must list every host in the subjectAltName (RFC 9525 §2).
    pub(super) fn without_common_names(self) -> Self {
        Self { takes_common_names: false, ..self }
    }

    pub(super) fn subjects(&self) -> Vec<DistinguishedName> {
        self.trusted.iter().map(|it| DistinguishedName::in_sequence(&it.anchor.subject)).collect()
    }

    /// Checks the certificate of a server with this `name`, or of a client if there is none.
    pub(super) fn verify(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: Option<&ServerName<'_>>,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let (x509, role) = (X509::parse(own)?, name.map_or(Role::Client, |_| Role::Server));
        x509.check_use(role, now)?;
        let is_trusted = self.trusted.iter().any(|trusted| trusted.der == *own);
        let mut is_constrained = false;
        if !is_trusted && (x509.is_version_1() || x509.is_marked_as_ca()) {
            self.check_direct_issuer(&x509)?;
        } else if !is_trusted {
            is_constrained = self.check_chain((own, &x509), intermediates, role, now)?;
        }
        let Some(name) = name else { return Ok(()) };
        // webpki applies name constraints to the subjectAltName only.
        let takes_common_name = is_trusted || (self.takes_common_names && !is_constrained);
        let common_names: Vec<_> = x509.common_names().filter(|_| takes_common_name).collect();
        if x509.lists_hosts() {
            return verify_server_name(&ParsedCertificate::try_from(own)?, name);
        } else if common_names.iter().any(|common| covers(common, &name.to_str())) {
            return Ok(());
        }
        let presented = common_names.iter().map(|name| format!("CommonName({name:?})")).collect();
        Err(CertificateError::NotValidForNameContext { expected: name.to_owned(), presented }
            .into())
    }

    /// The trusted certificates that may be the root of `x509`'s chain.
    fn issuers(&self, x509: &X509<'_>) -> impl Iterator<Item = &Trusted> {
        let mut reserved = x509.names();
        reserved.retain(|name| {
            let mut all = self.trusted.iter().flat_map(|trusted| &trusted.own_names);
            all.any(|own| covers(own, name) || covers(name, own))
        });
        self.trusted.iter().filter(move |trusted| trusted.may_issue(&reserved))
    }

    /// webpki takes neither version 1 nor a CA as a peer's own certificate, but OpenSSL makes both
    /// by default. Such a one needs no path if a trusted CA without constraints has signed it.
    fn check_direct_issuer(&self, x509: &X509<'_>) -> Result<(), CertificateError> {
        if x509.has_unhandled_critical_extension() {
            return Err(CertificateError::UnhandledCriticalExtension);
        }
        let unconstrained = self.issuers(x509).filter(|it| it.anchor.name_constraints.is_none());
        let mut issuers = unconstrained.filter_map(|trusted| X509::parse(&trusted.der).ok());
        let is_issued = issuers.any(|issuer| x509.is_issued_by(&issuer, self.algorithms));
        is_issued.then_some(()).ok_or(CertificateError::UnknownIssuer)
    }

    /// RFC 5280 §6.1. Says whether a CA on the path constrains names.
    fn check_chain(
        &self,
        (own, x509): (&CertificateDer<'_>, &X509<'_>),
        intermediates: &[CertificateDer<'_>],
        role: Role,
        now: UnixTime,
    ) -> Result<bool, CertificateError> {
        let roots: Vec<_> = self.issuers(x509).map(|trusted| borrow(&trusted.anchor)).collect();
        let usage = match role {
            Role::Server => KeyUsage::server_auth(),
            Role::Client => KeyUsage::client_auth(),
        };
        let own = EndEntityCert::try_from(own).map_err(objection)?;
        let path =
            own.verify_for_usage(self.algorithms, &roots, intermediates, now, usage, None, None);
        let path = path.map_err(objection)?;
        let constrains = |der| X509::parse(&der).map_or(true, |issuer| issuer.constrains_names());
        Ok(path.anchor().name_constraints.is_some()
            || path.intermediate_certificates().any(|issuer| constrains(issuer.der())))
    }
}

fn borrow<'a>(anchor: &'a TrustAnchor<'_>) -> TrustAnchor<'a> {
    TrustAnchor {
        subject: (*anchor.subject).into(),
        subject_public_key_info: (*anchor.subject_public_key_info).into(),
        name_constraints: anchor.name_constraints.as_deref().map(Into::into),
    }
}

fn objection(error: webpki::Error) -> CertificateError {
    use webpki::Error::*;
    match error {
        UnknownIssuer | EndEntityUsedAsCa => CertificateError::UnknownIssuer,
        InvalidSignatureForPublicKey => CertificateError::BadSignature,
        CertExpired { time, not_after } => CertificateError::ExpiredContext { time, not_after },
        CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }
        }
        BadDer | BadDerTime | TrailingData(_) => CertificateError::BadEncoding,
        RequiredEkuNotFoundContext(_) => CertificateError::InvalidPurpose,
        other => CertificateError::Other(OtherError(std::sync::Arc::new(other))),
    }
}
