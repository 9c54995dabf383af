//! How a request for UDP proxying names its target (RFC 9298 §2, §3).

use std::net::Ipv6Addr;

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::Error;

/// The path of the default URI template. It is also a route in axum's syntax.
pub const DEFAULT_PATH: &str = "/.well-known/masque/udp/{target_host}/{target_port}/";

const HOST: &str = "target_host";
const PORT: &str = "target_port";
/// All but the unreserved characters (RFC 6570 §3.2.1).
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The longest name in DNS, with a final dot.
const MAX_HOST: usize = 254;

/// Where a proxy is to send UDP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    host: String,
    port: u16,
}

impl Target {
    /// A port of `host`, which is a DNS name or an IP address, with or without brackets.
    ///
    /// # Errors
    ///
    /// For any other host, such as an address with a zone, and for port 0.
    pub fn new(host: &str, port: u16) -> Result<Self, Error> {
        let host = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host);
        let is_name = (1..=MAX_HOST).contains(&host.len())
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        match (is_name || host.parse::<Ipv6Addr>().is_ok()) && port > 0 {
            true => Ok(Self { host: host.into(), port }),
            false => Err(Error::malformed("the target's host or port is invalid")),
        }
    }

    /// The target in a request's `uri`: the parameters `target_host` and `target_port` of its query,
    /// or else the last two segments of its path.
    pub fn of_request(uri: &Uri) -> Option<Self> {
        let parameter = |name: &str| {
            uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        };
        let mut segments = uri.path().rsplit_terminator('/');
        let (port, host) = parameter(PORT)
            .zip(parameter(HOST))
            .or_else(|| segments.next().zip(segments.next()))?;
        let port = port.parse().ok().filter(|_| !port.starts_with('+'))?;
        Self::new(&percent_decode_str(host).decode_utf8().ok()?, port).ok()
    }

    /// The name, or the address without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The URI at which the proxy with this `template` reaches the target. A proxy's origin alone,
    /// such as `https://proxy.example:4443`, stands for the [default template](DEFAULT_PATH).
    ///
    /// # Errors
    ///
    /// If the template breaks a rule of §2.
    pub fn expand(&self, template: &str) -> Result<Uri, Error> {
        let rest = template.strip_prefix("https://");
        let rest = rest.ok_or(Error::malformed("the proxy's URL does not start with https://"))?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let path = if path.len() <= 1 { DEFAULT_PATH } else { path };
        let invalid = Error::malformed("the proxy's URI template is invalid");
        if authority.contains(['{', '?'])
            || template.contains(|c| !matches!(c, '!'..='~') || c == '#')
        {
            return Err(invalid);
        }
        let (mut parts, mut used) = (path.split('{'), Vec::new());
        let mut uri = format!("https://{authority}{}", parts.next().unwrap_or_default());
        for part in parts {
            let (expression, literal) = part.split_once('}').ok_or(invalid)?;
            uri += &self.expand_expression(expression, &mut used).ok_or(invalid)?;
            uri += literal;
        }
        if !(used.contains(&HOST) && used.contains(&PORT)) {
            return Err(Error::malformed("the URI template lacks {target_host} or {target_port}"));
        }
        uri.try_into().or(Err(invalid))
    }

    /// RFC 6570 §3.2.2, §3.2.8 and §3.2.9. Other variables have no value. `None` for an operator or
    /// a modifier that is not allowed.
    fn expand_expression<'a>(
        &self,
        expression: &'a str,
        used: &mut Vec<&'a str>,
    ) -> Option<String> {
        let (operator, names) =
            expression.split_at(usize::from(expression.starts_with(['?', '&'])));
        let mut values = Vec::new();
        for name in names.split(',') {
            let is_valid = name.starts_with(|c: char| c != '.')
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.%".contains(&byte));
            let value = match is_valid.then_some(name)? {
                HOST => utf8_percent_encode(&self.host, ESCAPED).to_string(),
                PORT => self.port.to_string(),
                _ => continue,
            };
            used.push(name);
            values.push(if operator.is_empty() { value } else { format!("{name}={value}") });
        }
        Some(match operator {
            _ if values.is_empty() => String::new(),
            "" => values.join(","),
            _ => format!("{operator}{}", values.join("&")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_templates_of_the_rfc_are_expanded() {
        let target = Target::new("[2001:db8::42]", 443).unwrap();
        let host = "2001%3Adb8%3A%3A42";
        for (template, path) in [
            ("", format!("/.well-known/masque/udp/{host}/443/")),
            ("/", format!("/.well-known/masque/udp/{host}/443/")),
            ("/udp/{target_host}/{target_port}", format!("/udp/{host}/443")),
            ("/m{?target_host,x,target_port}", format!("/m?target_host={host}&target_port=443")),
            (
                "/m{?x}?a{&target_port,target_host}",
                format!("/m?a&target_port=443&target_host={host}"),
            ),
        ] {
            let uri = target.expand(&format!("https://proxy:4443{template}")).unwrap();
            assert_eq!(uri.to_string(), format!("https://proxy:4443{path}"));
            assert_eq!(Target::of_request(&uri).as_ref(), Some(&target));
        }
        let uri = target.expand("https://proxy/m?h={target_host}&p={target_port}").unwrap();
        assert_eq!(uri.query(), Some(&*format!("h={host}&p=443")));
    }

    #[test]
    fn templates_that_break_a_rule_are_refused() {
        for template in [
            "proxy",
            "http://proxy",
            "https://",
            "https://{target_host}/{target_port}",
            "https://proxy/{target_host}",
            "https://proxy/{+target_host}/{target_port}",
            "https://proxy/{/target_host,target_port}",
            "https://proxy/{.x}{target_host}/{target_port}",
            "https://proxy/{target_host:3}/{target_port}",
            "https://proxy/{target_host}/{target_port",
            "https://proxy/é/{target_host}/{target_port}",
            "https://proxy/#{target_host}/{target_port}",
        ] {
            assert!(Target::new("a", 1).unwrap().expand(template).is_err(), "{template}");
        }
    }

    #[test]
    fn a_request_must_name_a_host_and_a_port() {
        for path in
            ["/", "//53/", "/a/0/", "/a/65536/", "/a/+53/", "/a%00/53/", "/fe80::1%25lo/53/"]
        {
            assert_eq!(Target::of_request(&path.parse().unwrap()), None, "{path}");
        }
    }
}
