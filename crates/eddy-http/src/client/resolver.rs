//! Turns a host's name into addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::{fmt, io};

use super::origin::resolver_name;

type Lookup = Pin<Box<dyn Future<Output = io::Result<Vec<SocketAddr>>> + Send>>;

/// How a [`Connector`](crate::Connector) finds a host's addresses. The default is the system's way.
///
/// ```
/// use eddy_http::Resolver;
///
/// // Every name leads to one test server. Its certificate is still checked against the name.
/// let resolver = Resolver::new(|_name, port| async move { Ok(vec![([127, 0, 0, 1], port).into()]) });
/// ```
#[derive(Clone, Default)]
pub struct Resolver(Option<Arc<dyn Fn(String, u16) -> Lookup + Send + Sync>>);

impl Resolver {
    /// Asks `lookup` for the addresses of a name and a port, the preferred first. It is not asked
    /// about a host that is an IP address.
    pub fn new<F>(lookup: impl Fn(String, u16) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    {
        Self(Some(Arc::new(move |name, port| Box::pin(lookup(name, port)))))
    }

    pub(crate) async fn resolve(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let name = resolver_name(host);
        let is_address = name.contains(':') || name.parse::<IpAddr>().is_ok();
        let last_label = name.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
        let found = match &self.0 {
            Some(lookup) if !is_address => lookup(name.to_string(), port).await?,
            // RFC 6761 §6.3. Many hosts files list only one of the two.
            _ if last_label.eq_ignore_ascii_case("localhost") => {
                vec![(Ipv6Addr::LOCALHOST, port).into(), (Ipv4Addr::LOCALHOST, port).into()]
            }
            _ => tokio::net::lookup_host((name, port)).await?.collect(),
        };
        Ok(found.into_iter().map(without_needless_zone).collect())
    }
}

/// The system reports a zone only for a link-local sender, so any other's answers would not match.
fn without_needless_zone(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V6(v6) if v6.ip().is_unicast_link_local() => address,
        _ => SocketAddr::new(address.ip(), address.port()),
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver").field("is_custom", &self.0.is_some()).finish()
    }
}
