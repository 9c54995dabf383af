//! The flags that overrule `https_proxy` and `no_proxy`.

use eddy_http::ProxyRules;

#[derive(Debug, clap::Args)]
pub(crate) struct NoProxyArgs {
    /// Reach these hosts without a proxy: domains, addresses or CIDR blocks between commas, or *
    /// for all [default: $no_proxy]
    #[arg(long, value_name = "HOSTS")]
    noproxy: Option<String>,
}

impl NoProxyArgs {
    pub(crate) fn rules(&self) -> ProxyRules {
        self.noproxy.iter().fold(ProxyRules::from_env(), |rules, hosts| rules.except(hosts))
    }
}
