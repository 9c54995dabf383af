//! A server's certificates, chosen by the name that the client asks for (RFC 6066 §3).

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::x509::X509;
use super::{Error, Identity};

/// The certificates of a server. Clones are the same set, so one can [replace](Self::replace)
/// them while the server runs.
///
/// A client gets the first certificate that has its server name, or else the first whose wildcard
/// covers that name, or else the first of all. Among those for one name, such as an ECDSA and an
/// RSA one, it gets the first that it can verify.
#[derive(Clone, Debug)]
pub struct Certificates(Arc<RwLock<Index>>);

#[derive(Debug)]
struct Index {
    all: Vec<Arc<CertifiedKey>>,
    /// By lower-case DNS name. A wildcard's key starts at its dot.
    by_name: HashMap<String, Vec<Arc<CertifiedKey>>>,
}

impl Certificates {
    /// Fails if there is no identity.
    pub fn new<'a>(identities: impl IntoIterator<Item = &'a Identity>) -> Result<Self, Error> {
        Ok(Self(Arc::new(RwLock::new(Index::new(identities)?))))
    }

    /// Uses these for all later handshakes. After an error the old ones stay.
    pub fn replace<'a>(
        &self,
        identities: impl IntoIterator<Item = &'a Identity>,
    ) -> Result<(), Error> {
        let index = Index::new(identities)?;
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = index;
        Ok(())
    }
}

impl Index {
    fn new<'a>(identities: impl IntoIterator<Item = &'a Identity>) -> Result<Self, Error> {
        let mut index = Self { all: Vec::new(), by_name: HashMap::new() };
        for identity in identities {
            let key = Arc::new(identity.certified()?);
            let der = key.end_entity_cert()?;
            let own = X509::parse(der).map_err(|_| Error::NoCertificate)?;
            let names: Vec<_> = match webpki::EndEntityCert::try_from(der) {
                Ok(listed) if own.lists_hosts() => listed.valid_dns_names().collect(),
                _ => own.common_name().into_iter().collect(),
            };
            for name in names {
                let name = name.trim_start_matches('*').to_ascii_lowercase();
                index.by_name.entry(name).or_default().push(key.clone());
            }
            index.all.push(key);
        }
        if index.all.is_empty() { Err(Error::NoCertificate) } else { Ok(index) }
    }

    /// rustls gives the name in lower case.
    fn named(&self, name: &str) -> Option<&Vec<Arc<CertifiedKey>>> {
        self.by_name.get(name).or_else(|| self.by_name.get(&name[name.find('.')?..]))
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let index = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let keys = hello.server_name().and_then(|name| index.named(name)).unwrap_or(&index.all);
        let usable = keys.iter().find(|k| k.key.choose_scheme(hello.signature_schemes()).is_some());
        usable.or(keys.first()).cloned()
    }
}
