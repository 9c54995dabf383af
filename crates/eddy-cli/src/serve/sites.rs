//! The sites of a server, and which of them a request is for.

use std::collections::BTreeMap;
use std::sync::Arc;

use eddy_transfer::copy::Uploaders;
use http::uri::Authority;
use http::{Request, header};

use super::config::Config;
use super::site::{Site, SiteArgs};
use crate::failure::Failure;

#[derive(Debug)]
pub(super) enum Sites {
    /// It answers to every name.
    One(Box<Site>),
    /// By name. Any other name gets nothing.
    Named(BTreeMap<String, Arc<Site>>),
}

impl Sites {
    /// This blocks.
    pub(super) fn open(
        args: &SiteArgs,
        uploaders: Option<Uploaders>,
        has_client_ca: bool,
        config: &Config,
    ) -> Result<Self, Failure> {
        if config.sites.is_empty() {
            return Ok(Self::One(args.open(uploaders, has_client_ca)?.into()));
        }
        let (mut named, mut first_proxy) = (BTreeMap::new(), None);
        for table in &config.sites {
            let site = args.open_table(table, has_client_ca, &mut first_proxy);
            let site = Arc::new(site.map_err(|failure| config.locate_site(table, failure))?);
            named.extend(table.names.iter().map(|name| (name.clone(), site.clone())));
        }
        Ok(Self::Named(named))
    }

    /// A site comes once for each of its names.
    pub(super) fn iter(&self) -> Box<dyn Iterator<Item = &Site> + '_> {
        match self {
            Self::One(site) => Box::new([&**site].into_iter()),
            Self::Named(named) => Box::new(named.values().map(|site| &**site)),
        }
    }

    pub(super) fn find<B>(&self, request: &Request<B>) -> Option<&Site> {
        match self {
            Self::One(site) => Some(site),
            Self::Named(named) => {
                let name = authority(request)?.host().to_ascii_lowercase();
                named.get(name.trim_matches(['[', ']']).trim_end_matches('.')).map(|site| &**site)
            }
        }
    }
}

/// RFC 9112 §3.2.2: a host in the target comes before the field.
pub(super) fn authority<B>(request: &Request<B>) -> Option<Authority> {
    let field = || request.headers().get(header::HOST)?.as_bytes().try_into().ok();
    request.uri().authority().cloned().or_else(field)
}
