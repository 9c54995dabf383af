//! The fields of a certificate that webpki does not show, also of version 1, which it does not read.

use std::net::IpAddr;

use rustls::CertificateError;
use rustls::pki_types::{
    CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509Certificate, X509Version};

/// The subject that rcgen gives every certificate by default. It names nobody.
const PLACEHOLDER_NAME: &str = "rcgen self signed cert";

/// Which end of a connection presents a certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Server,
    Client,
}

/// Whether a certificate's key may sign others (RFC 5280 §4.2.1.3, §4.2.1.9).
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Authority {
    No,
    /// It is a CA that states no key usage, as plain `openssl req -x509` makes for CAs and peers
    /// alike. That is also a self-issued certificate of version 1.
    Implied,
    /// It is a CA whose key usage has `keyCertSign`.
    Stated,
}

pub(super) struct X509<'a>(X509Certificate<'a>);

impl<'a> X509<'a> {
    pub(super) fn parse(der: &'a CertificateDer<'_>) -> Result<Self, CertificateError> {
        match X509Certificate::from_der(der) {
            Ok(([], certificate)) => Ok(Self(certificate)),
            _ => Err(CertificateError::BadEncoding),
        }
    }

    pub(super) fn public_key(&self) -> SubjectPublicKeyInfoDer<'a> {
        self.0.tbs_certificate.subject_pki.raw.into()
    }

    pub(super) fn is_version_1(&self) -> bool {
        self.0.version() == X509Version::V1
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.0.subject().as_raw() == self.0.issuer().as_raw()
    }

    pub(super) fn is_marked_as_ca(&self) -> bool {
        self.0.is_ca()
    }

    pub(super) fn authority(&self) -> Authority {
        let is_ca = self.is_marked_as_ca() || (self.is_version_1() && self.is_self_issued());
        let may_be_ca = is_ca || matches!(self.0.basic_constraints(), Ok(None));
        match self.0.key_usage() {
            Ok(None) if is_ca => Authority::Implied,
            Ok(Some(usage)) if may_be_ca && usage.value.key_cert_sign() => Authority::Stated,
            _ => Authority::No,
        }
    }

    /// How many CAs may stand between this one and a peer (RFC 5280 §4.2.1.9).
    pub(super) fn max_intermediates(&self) -> usize {
        let constraints = self.0.basic_constraints().ok().flatten();
        constraints.and_then(|it| it.value.path_len_constraint).map_or(usize::MAX, |it| it as usize)
    }

    /// Whether its key usage allows a TLS handshake (RFC 5280 §4.2.1.3).
    pub(super) fn may_sign_handshakes(&self) -> bool {
        self.0.key_usage().is_ok_and(|usage| {
            usage.is_none_or(|it| {
                it.value.digital_signature()
                    || it.value.key_encipherment()
                    || it.value.key_agreement()
            })
        })
    }

    pub(super) fn constrains_names(&self) -> bool {
        !matches!(self.0.name_constraints(), Ok(None))
    }

    /// Its first and its last second, since 1970 (RFC 5280 §4.1.2.5).
    pub(super) fn validity(&self) -> [u64; 2] {
        let validity = self.0.validity();
        [validity.not_before, validity.not_after].map(|it| it.timestamp().try_into().unwrap_or(0))
    }

    /// RFC 5280 §4.1.2.5, §4.2.1.12.
    pub(super) fn check_use(&self, role: Role, time: UnixTime) -> Result<(), CertificateError> {
        let unix = |seconds| UnixTime::since_unix_epoch(std::time::Duration::from_secs(seconds));
        let [not_before, not_after] = self.validity().map(unix);
        if time < not_before {
            return Err(CertificateError::NotValidYetContext { time, not_before });
        } else if time > not_after {
            return Err(CertificateError::ExpiredContext { time, not_after });
        }
        match (self.0.extended_key_usage(), role) {
            (Ok(None), _) => Ok(()),
            (Ok(Some(usage)), Role::Server) if usage.value.server_auth => Ok(()),
            (Ok(Some(usage)), Role::Client) if usage.value.client_auth => Ok(()),
            _ => Err(CertificateError::InvalidPurpose),
        }
    }

    /// RFC 5280 §4.2.
    pub(super) fn has_unhandled_critical_extension(&self) -> bool {
        use ParsedExtension::{
            BasicConstraints, ExtendedKeyUsage, KeyUsage, SubjectAlternativeName,
        };
        self.0.extensions().iter().filter(|extension| extension.critical).any(|extension| {
            !matches!(
                extension.parsed_extension(),
                BasicConstraints(_) | ExtendedKeyUsage(_) | KeyUsage(_) | SubjectAlternativeName(_)
            )
        })
    }

    /// Whether it names `issuer`, and that one's key has signed it by one of the `algorithms`.
    pub(super) fn is_issued_by(
        &self,
        issuer: &X509<'_>,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> bool {
        // An algorithm's identifier starts with a tag, a length and its object identifier.
        let oid = self.0.signature_algorithm.algorithm.as_bytes();
        let is_named = |algorithm: &&&dyn SignatureVerificationAlgorithm| {
            matches!(&*algorithm.signature_alg_id(), [_, length, rest @ ..]
                if rest.get(..usize::from(*length)) == Some(oid))
        };
        let (signed, signature) = (self.0.tbs_certificate.as_ref(), &self.0.signature_value.data);
        self.0.issuer().as_raw() == issuer.0.subject().as_raw()
            && (algorithms.iter().filter(is_named))
                .any(|algorithm| issuer.has_signed(*algorithm, signed, signature))
    }

    pub(super) fn has_signed(
        &self,
        algorithm: &dyn SignatureVerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        webpki::RawPublicKeyEntity::try_from(&self.public_key())
            .is_ok_and(|key| key.verify_signature(algorithm, message, signature).is_ok())
    }

    fn alternative_names(&self) -> &[GeneralName<'a>] {
        let names = self.0.extensions().iter().find_map(|it| match it.parsed_extension() {
            ParsedExtension::SubjectAlternativeName(names) => Some(&names.general_names[..]),
            _ => None,
        });
        names.unwrap_or_default()
    }

    /// Whether its subjectAltName has a host, so that its common name is none (RFC 6125 §6.4.4).
    pub(super) fn lists_hosts(&self) -> bool {
        let is_host =
            |name: &_| matches!(name, GeneralName::DNSName(_) | GeneralName::IPAddress(_));
        self.alternative_names().iter().any(is_host)
    }

    /// Of several, the last is the most specific.
    pub(super) fn common_name(&self) -> Option<&str> {
        let name = self.0.subject().iter_common_name().last()?.as_str().ok();
        name.filter(|&name| name != PLACEHOLDER_NAME)
    }

    /// Whether its subject has a part in an encoding that [`names`](Self::names) cannot read.
    pub(super) fn has_unreadable_name(&self) -> bool {
        self.0.subject().iter_attributes().any(|part| part.as_str().is_err())
    }

    /// All that an application may know its holder by, with spaces evened out (RFC 5280 §7.1).
    pub(super) fn names(&self) -> Vec<String> {
        let alternative = self.alternative_names().iter().filter_map(|name| match *name {
            GeneralName::DNSName(name) | GeneralName::RFC822Name(name) | GeneralName::URI(name) => {
                Some(name.into())
            }
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                Some(v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
            }
            _ => None,
        });
        let subject = self.0.subject();
        let personal = subject.iter_common_name().chain(subject.iter_email());
        let personal =
            personal.filter_map(|it| it.as_str().ok()).filter(|&it| it != PLACEHOLDER_NAME);
        let parts: Vec<_> =
            subject.iter_attributes().filter_map(|it| it.as_str().ok()).map(str::trim).collect();
        let whole = Some(parts.join("/")).filter(|it| !it.is_empty() && it != PLACEHOLDER_NAME);
        let all = alternative.chain(personal.map(String::from)).chain(whole);
        all.map(|name: String| name.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }
}

/// Whether `pattern` is `name`, or a wildcard for its first label (RFC 6125 §6.4.3).
pub(super) fn covers(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.trim_end_matches('.'), name.trim_end_matches('.'));
    let parents = pattern.strip_prefix("*.").zip(name.split_once('.'));
    pattern.eq_ignore_ascii_case(name)
        || parents.is_some_and(|(parent, (_, rest))| {
            parent.contains('.')
                && parent.eq_ignore_ascii_case(rest)
                && name.parse::<IpAddr>().is_err()
        })
}
