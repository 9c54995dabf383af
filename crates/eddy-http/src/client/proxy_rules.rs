//! Which origins are reached through a proxy.

use std::fmt::Display;
use std::sync::Arc;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use super::error::ConnectError;
use super::origin::{Origin, remove_zone};

/// In curl's order, which is not that of the matcher's own `from_env`.
const PROXY_VARIABLES: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
const EXCEPTION_VARIABLES: [&str; 2] = ["no_proxy", "NO_PROXY"];

/// A proxy for a [`Client`](crate::Client), and the hosts that are reached without it.
///
/// The proxy's URL is `[SCHEME://][USER:PASSWORD@]HOST[:PORT]`, with the scheme `http`, `https`,
/// `socks4`, `socks4a`, `socks5` or `socks5h`. If it is unusable, the requests that are meant for it
/// fail. The default is no proxy.
#[derive(Clone, Debug, Default)]
pub struct ProxyRules {
    /// The error says where the unusable URL is from.
    proxy: Option<Result<ProxyServer, &'static str>>,
    /// Intercepts all but the exceptions. `None` if there are none.
    needs_proxy: Option<Arc<Matcher>>,
}

impl ProxyRules {
    /// As curl: the first of `https_proxy`, `HTTPS_PROXY`, `all_proxy` and `ALL_PROXY` that is not
    /// empty, except for the hosts in `no_proxy` or `NO_PROXY`.
    pub fn from_env() -> Self {
        let first = |names: &[&'static str]| {
            let mut values = names.iter().filter_map(|&name| Some((name, std::env::var_os(name)?)));
            let (name, value) = values.find(|(_, value)| !value.is_empty())?;
            Some((name, value.to_string_lossy().into_owned()))
        };
        let proxy = first(&PROXY_VARIABLES).map(|(name, url)| ProxyServer::parse(&url).ok_or(name));
        let rules = Self { proxy, needs_proxy: None };
        rules.except(&first(&EXCEPTION_VARIABLES).unwrap_or_default().1)
    }

    /// Replaces the proxy. An empty `url` means none.
    pub fn through(self, url: &str) -> Self {
        let proxy = (!url.is_empty()).then(|| ProxyServer::parse(url).ok_or("the settings"));
        Self { proxy, ..self }
    }

    /// Replaces the exceptions: domains, addresses and CIDR blocks between commas, or `*` for all.
    pub fn except(self, hosts: &str) -> Self {
        let hosts = hosts.split([',', ' ', '\t']).map(|host| host.trim_end_matches('.'));
        // The matcher's `*` covers names only.
        let hosts = hosts.map(|host| if host == "*" { "*,0.0.0.0/0,::/0" } else { host });
        let matcher = Matcher::builder().all("any").no(hosts.collect::<Vec<_>>().join(","));
        Self { needs_proxy: Some(matcher.build().into()), ..self }
    }

    /// Checks that `uri` may be reached without a proxy, as QUIC needs. A
    /// [`Connector`](crate::Connector) alone knows of no proxy.
    ///
    /// # Errors
    ///
    /// [`ConnectError::Proxy`] if a proxy is set for it.
    pub fn check_direct(&self, uri: &Uri) -> Result<(), ConnectError> {
        let Ok(origin) = Origin::of(uri) else { return Ok(()) };
        self.proxy_for(&origin)?.map_or(Ok(()), |proxy| Err(proxy.cannot_carry_quic()))
    }

    pub(super) fn proxy_for(&self, origin: &Origin) -> Result<Option<ProxyServer>, ConnectError> {
        let proxy = self.proxy.as_ref().filter(|_| !self.is_exception(origin));
        proxy.cloned().transpose().map_err(|source| ConnectError::Proxy {
            proxy: format!("in {source}"),
            problem: "is not an http, https, socks4, socks4a, socks5 or socks5h URL".into(),
        })
    }

    fn is_exception(&self, origin: &Origin) -> bool {
        let Ok(mut uri) = format!("https://{}", origin.host.trim_end_matches('.')).parse() else {
            return false;
        };
        remove_zone(&mut uri);
        self.needs_proxy.as_ref().is_some_and(|matcher| matcher.intercept(&uri).is_none())
    }
}

#[derive(Clone, Debug)]
pub(super) struct ProxyServer {
    pub(super) place: Origin,
    /// Has the scheme and the credentials.
    pub(super) settings: Intercept,
}

impl ProxyServer {
    fn parse(url: &str) -> Option<Self> {
        let url = url.trim();
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let matcher = Matcher::builder().all(format!("{}://{rest}", scheme.to_ascii_lowercase()));
        let settings = matcher.build().intercept(&Uri::from_static("https://any"))?;
        let (uri, authority) = (settings.uri(), settings.uri().authority()?);
        let port = match authority.as_str().strip_prefix(authority.host())? {
            // The default ports are curl's.
            "" if uri.scheme_str() == Some("https") => 443,
            "" => 1080,
            _ => authority.port_u16()?,
        };
        Some(Self { place: Origin::new(authority.host(), port)?, settings })
    }

    pub(super) fn failed(&self, problem: impl Display) -> ConnectError {
        ConnectError::Proxy { proxy: self.place.to_string(), problem: problem.to_string() }
    }

    pub(super) fn cannot_carry_quic(&self) -> ConnectError {
        self.failed("cannot carry QUIC, and TCP is ruled out")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(rules: &ProxyRules, host: &str) -> Option<String> {
        let proxy = rules.proxy_for(&Origin::new(host, 443).unwrap()).unwrap();
        proxy.map(|proxy| proxy.place.to_string())
    }

    #[test]
    fn exceptions_and_default_ports_are_those_of_curl() {
        let rules = ProxyRules::default().through("p").except(".a.test, 10.0.0.0/8 b.test.,::1");
        for host in ["a.test", "x.a.test.", "10.1.2.3", "b.test", "[::1]"] {
            assert_eq!(place(&rules, host), None, "{host}");
            assert_eq!(place(&rules.clone().except("*"), host), None, "{host}");
            assert_eq!(place(&rules.clone().except(""), host).unwrap(), "p:1080");
        }
        assert_eq!(place(&rules.through("HTTPS://u:p@q/"), "xa.test").unwrap(), "q:443");
    }

    #[test]
    fn an_unusable_proxy_is_an_error_that_hides_its_password() {
        for url in ["ftp://u:hunter2@p", "u:hunter2@p:99999", "http://", "u:a@hunter2@p", "a b"] {
            let origin = Origin::new("a.test", 443).unwrap();
            let error = ProxyRules::default().through(url).proxy_for(&origin).unwrap_err();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
