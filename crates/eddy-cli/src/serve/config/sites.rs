//! The `[[site]]` tables.

use std::collections::HashMap;
use std::path::PathBuf;

use eddy_http::Proxy;
use eddy_quic::rustls::pki_types::ServerName;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::Config;
use super::value::{Entry, Keys, Value};
use crate::failure::Failure;
use crate::serve::prefix::Prefix;
use crate::serve::site::{Folder, upstream};

pub(super) const KEYS: [&str; 7] =
    ["names", "dir", "fallback", "listing", "dot-files", "headers", "proxy"];
const MAX_NAMES: usize = 1000;
/// The fields that describe one response or one connection, and so cannot be the same for all.
const OWN_FIELDS: &str = "accept-ranges connection content-encoding content-length content-range \
    content-type date etag keep-alive last-modified location proxy-connection te trailer \
    transfer-encoding upgrade";

#[derive(Debug, Default)]
pub(crate) struct SiteTable {
    /// In lower case and ASCII, as a client sends them. An IPv6 address has no brackets.
    pub(crate) names: Vec<String>,
    pub(crate) dir: Option<PathBuf>,
    pub(crate) folder: Folder,
    pub(crate) headers: HeaderMap,
    pub(crate) upstreams: Vec<(Prefix, Proxy)>,
    pub(super) line: usize,
    pub(super) entries: Vec<Entry>,
}

impl Keys for SiteTable {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "names" => self.names = value.list(|item| item.no_boolean()?.parse(name))?,
            "dir" => self.dir = Some(value.path()?),
            "headers" => self.headers = headers(value)?,
            "proxy" => self.upstreams = upstreams(value)?,
            _ => return self.folder.set(value),
        }
        Ok(true)
    }
}

/// Reads the value of the key `site`.
pub(super) fn read(sites: Value<'_>, config: &Config) -> Result<Vec<SiteTable>, Failure> {
    let mut lines = HashMap::new();
    sites.list(|table| {
        let site = read_one(table, config)?;
        for name in &site.names {
            if let Some(line) = lines.insert(name.clone(), table.line()) {
                return Err(table.refuse_key(format!("the site on line {line} has {name} already")));
            }
        }
        match lines.len() {
            ..=MAX_NAMES => Ok(site),
            _ => Err(table.refuse_key(format!("there can be at most {MAX_NAMES} names"))),
        }
    })
}

fn read_one(table: Value<'_>, config: &Config) -> Result<SiteTable, Failure> {
    let values = table.table().ok_or_else(|| table.refuse_key("a site begins with [[site]]"))?;
    let entries = values.iter().copied().map(Entry::from).collect();
    let mut site = SiteTable { line: table.line(), entries, ..SiteTable::default() };
    for &value in &values {
        if !site.set(value)? {
            return Err(config.unknown_below("site", value, KEYS.into_iter()));
        }
    }
    let needs_dir = |it: &&Value| Folder::KEYS.contains(&it.key()) && it.is_set();
    if site.names.is_empty() {
        Err(table.refuse_key(r#"the site needs names, such as names = ["example.org"]"#))
    } else if site.dir.is_some() {
        Ok(site)
    } else if let Some(value) = values.iter().find(needs_dir) {
        Err(value.refuse_key(format_args!("{} needs dir", value.key())))
    } else if site.upstreams.is_empty() {
        Err(table.refuse_key("the site has nothing to serve; add the key dir or proxy"))
    } else {
        Ok(site)
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    const EXPECTED: &str = "expected one name such as example.org, without a scheme, a port or a *";
    let bare = text.trim().trim_matches(['[', ']']);
    if let Ok(address) = bare.parse::<std::net::IpAddr>() {
        return Ok(address.to_string());
    }
    let url =
        eddy_http::parse_url(bare).ok().filter(|_| !bare.contains([':', '/', '\\', '?', '#', '@']));
    let host = url.as_ref().and_then(http::Uri::host).ok_or(EXPECTED)?.trim_end_matches('.');
    matches!(ServerName::try_from(host), Ok(ServerName::DnsName(_)))
        .then(|| host.into())
        .ok_or(EXPECTED)
}

fn headers(table: Value<'_>) -> Result<HeaderMap, Failure> {
    let mistake = || table.refuse(r#"expected a table, such as { cache-control = "no-cache" }"#);
    let mut headers = HeaderMap::new();
    for field in table.table().ok_or_else(mistake)? {
        let name = HeaderName::try_from(field.key());
        let name = name.map_err(|_| field.refuse("this is no name of a header field"))?;
        if OWN_FIELDS.split(' ').any(|own| name == own) {
            return Err(field.refuse("the server sets this field for each response"));
        }
        for text in field.list(Value::unfolded)? {
            let value = HeaderValue::try_from(text)
                .map_err(|_| field.refuse("this has a control character"))?;
            headers.try_append(&name, value).map_err(|_| table.refuse("there are too many"))?;
        }
    }
    Ok(headers)
}

/// One URL for all paths, or a table of them by prefix.
fn upstreams(value: Value<'_>) -> Result<Vec<(Prefix, Proxy)>, Failure> {
    let Some(table) = value.table() else { return Ok(vec![(Prefix::default(), upstream(value)?)]) };
    let mut all: Vec<(Prefix, Proxy)> = Vec::new();
    for entry in table {
        let prefix = Prefix::parse(entry.key()).map_err(|cause| entry.refuse(cause))?;
        if all.iter().any(|(other, _)| *other == prefix) {
            return Err(entry.refuse("this prefix has an upstream already"));
        }
        all.push((prefix, upstream(entry)?));
    }
    Ok(all)
}
