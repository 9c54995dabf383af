//! What a list of trusted certificates vouches for, at either end of a connection.

use std::cell::Cell;
use std::sync::Arc;

use rustls::client::verify_server_name;
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, TrustAnchor, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DistinguishedName, OtherError};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};

use super::x509::{Authority, Role, X509, covers};

type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

/// Each certificate vouches for itself, and a CA also for those that it has issued.
#[derive(Debug)]
pub(super) struct Anchors {
    trusted: Vec<Trusted>,
    algorithms: Algorithms,
    is_system_list: bool,
}

#[derive(Debug)]
struct Trusted {
    der: CertificateDer<'static>,
    anchor: TrustAnchor<'static>,
    authority: Authority,
    names: Vec<String>,
}

/// Why a certificate is refused, where rustls has no word for it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Objection(&'static str);

fn object<T>(reason: &'static str) -> Result<T, CertificateError> {
    Err(CertificateError::Other(OtherError(Arc::new(Objection(reason)))))
}

impl Trusted {
    fn new(der: CertificateDer<'static>) -> Option<Self> {
        let anchor = webpki::anchor_from_trusted_cert(&der).ok()?.to_owned();
        let x509 = X509::parse(&der).ok()?;
        let (names, authority) = (x509.names(), x509.authority());
        Some(Self { der, anchor, authority, names })
    }

    fn has_name(&self, name: &str) -> bool {
        self.names.iter().any(|own| covers(own, name))
    }
}

impl Anchors {
    /// Leaves out what is no certificate.
    pub(super) fn new(certificates: Vec<CertificateDer<'static>>, algorithms: Algorithms) -> Self {
        let trusted = certificates.into_iter().filter_map(Trusted::new).collect();
        Self { trusted, algorithms, is_system_list: false }
    }

    /// The system's list is one of CAs, and not of peers. Its CAs must list every host in the
    /// subjectAltName (RFC 9525 §2).
    pub(super) fn of_system(self) -> Self {
        Self { is_system_list: true, ..self }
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
        if !is_trusted && !x509.may_sign_handshakes() {
            return Err(CertificateError::InvalidPurpose.into());
        } else if !is_trusted && (x509.is_version_1() || x509.is_marked_as_ca()) {
            self.check_direct_issuer(&x509, role, now)?;
        } else if !is_trusted {
            is_constrained = self.check_chain((own, &x509), intermediates, role, now)?;
        }
        let Some(name) = name else { return Ok(()) };
        // webpki applies name constraints to the subjectAltName only.
        let takes_common_name = is_trusted || !(self.is_system_list || is_constrained);
        let common_name = x509.common_name().filter(|_| takes_common_name);
        if x509.lists_hosts() {
            return verify_server_name(&ParsedCertificate::try_from(own)?, name);
        } else if common_name.is_some_and(|common| covers(common, &name.to_str())) {
            return Ok(());
        }
        let presented = common_name.iter().map(|name| format!("CommonName({name:?})")).collect();
        Err(CertificateError::NotValidForNameContext { expected: name.to_owned(), presented }
            .into())
    }

    fn authorities(&self) -> impl Iterator<Item = &Trusted> {
        self.trusted.iter().filter(|trusted| trusted.authority != Authority::No)
    }

    /// Whether `root` may vouch for `x509` through so many `intermediates`. webpki asks nothing of
    /// a root but its name, its key and its constraints on names.
    fn check_root(
        &self,
        root: &Trusted,
        (x509, intermediates): (&X509<'_>, usize),
        role: Role,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let issuer = X509::parse(&root.der)?;
        if issuer.check_use(role, now).is_err() {
            object("the authority that signed it is not valid now, or not for this purpose")
        } else if intermediates > issuer.max_intermediates() {
            object("its chain is longer than the authority allows")
        } else if root.authority == Authority::Implied && self.poses_as_peer((root, &issuer), x509)
        {
            object(
                "it has the name of another trusted certificate, and its issuer lacks the key usage keyCertSign",
            )
        } else {
            Ok(())
        }
    }

    /// A peer's certificate from `openssl req -x509` cannot be told from a CA's. So that such a
    /// peer cannot pose as another, it issues for no name of a trusted certificate but its own.
    fn poses_as_peer(&self, (root, issuer): (&Trusted, &X509<'_>), x509: &X509<'_>) -> bool {
        let mut names = x509.names();
        names.retain(|name| !root.has_name(name));
        let resembles = |other: &&Trusted| {
            let overlap = |name: &String| {
                other.has_name(name) || other.names.iter().any(|it| covers(name, it))
            };
            x509.has_unreadable_name() || names.iter().any(overlap)
        };
        let is_foreign = |other: &Trusted| {
            !X509::parse(&other.der).is_ok_and(|it| it.is_issued_by(issuer, self.algorithms))
        };
        let others = self.trusted.iter().filter(|other| other.der != root.der);
        !self.is_system_list && others.filter(resembles).any(is_foreign)
    }

    /// webpki takes neither version 1 nor a CA as a peer's own certificate, but OpenSSL makes both
    /// by default. Such a one needs no path if a trusted CA without constraints has signed it.
    fn check_direct_issuer(
        &self,
        x509: &X509<'_>,
        role: Role,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        if x509.has_unhandled_critical_extension() {
            return Err(CertificateError::UnhandledCriticalExtension);
        }
        let has_issued = |root: &&Trusted| {
            root.anchor.name_constraints.is_none()
                && X509::parse(&root.der).is_ok_and(|it| x509.is_issued_by(&it, self.algorithms))
        };
        let issuers = self.authorities().filter(has_issued);
        let verdicts = issuers.map(|root| self.check_root(root, (x509, 0), role, now));
        verdicts.reduce(Result::or).unwrap_or(Err(CertificateError::UnknownIssuer))
    }

    /// RFC 5280 §6.1. Says whether a CA on the path constrains names.
    fn check_chain(
        &self,
        (own, x509): (&CertificateDer<'_>, &X509<'_>),
        intermediates: &[CertificateDer<'_>],
        role: Role,
        now: UnixTime,
    ) -> Result<bool, CertificateError> {
        let roots: Vec<_> = self.authorities().map(|trusted| borrow(&trusted.anchor)).collect();
        let usage = match role {
            Role::Server => KeyUsage::server_auth(),
            Role::Client => KeyUsage::client_auth(),
        };
        // After an error webpki looks for another path.
        let refusal = Cell::new(None);
        let check = |path: &VerifiedPath<'_>| {
            self.check_path(path, x509, role, now).map_err(|error| {
                refusal.set(Some(error));
                webpki::Error::UnknownIssuer
            })
        };
        let own = EndEntityCert::try_from(own).map_err(objection)?;
        let path = own.verify_for_usage(
            self.algorithms,
            &roots,
            intermediates,
            now,
            usage,
            None,
            Some(&check),
        );
        let path = path.map_err(|error| refusal.take().unwrap_or_else(|| objection(error)))?;
        let constrains = |der| X509::parse(&der).map_or(true, |issuer| issuer.constrains_names());
        Ok(path.anchor().name_constraints.is_some()
            || path.intermediate_certificates().any(|issuer| constrains(issuer.der())))
    }

    /// What webpki leaves out: the root, and the key usage of the other CAs (RFC 5280 §6.1.4 (n)).
    fn check_path(
        &self,
        path: &VerifiedPath<'_>,
        x509: &X509<'_>,
        role: Role,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let mut length = 0;
        for der in path.intermediate_certificates().map(|issuer| issuer.der()) {
            let issuer = X509::parse(&der)?;
            if issuer.authority() == Authority::No {
                return object("a certificate in its chain lacks the key usage keyCertSign");
            }
            length += usize::from(!issuer.is_self_issued());
        }
        let roots = self.authorities().filter(|root| root.anchor == *path.anchor());
        let verdicts = roots.map(|root| self.check_root(root, (x509, length), role, now));
        verdicts.reduce(Result::or).unwrap_or(Err(CertificateError::UnknownIssuer))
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
        UnsupportedCriticalExtension => CertificateError::UnhandledCriticalExtension,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    }
}
