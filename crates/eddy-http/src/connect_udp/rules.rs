//! Which targets a proxy may reach (RFC 9298 §7).

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use ipnet::IpNet;

/// The ranges that are not the public internet (RFC 6890), and those that embed an IPv4 address.
const RESTRICTED: [&str; 18] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/4",
    "240.0.0.0/4",
    "::/8",
    "2001::/32",
    "2002::/16",
    "fc00::/7",
    "fe80::/10",
    "fec0::/10",
    "ff00::/8",
];

static RESTRICTED_NETWORKS: LazyLock<[IpNet; 18]> =
    LazyLock::new(|| RESTRICTED.map(|text| text.parse().expect("each is a network")));

#[derive(Clone, Debug, Default)]
pub(super) struct Rules(Vec<(IpNet, RangeInclusive<u16>)>);

impl Rules {
    pub(super) fn add(&mut self, network: IpNet, ports: RangeInclusive<u16>) {
        self.0.push((network.trunc(), ports));
    }

    pub(super) fn allows_port(&self, port: u16) -> bool {
        self.0.iter().any(|(_, ports)| ports.contains(&port))
    }

    /// A restricted address needs a rule within its range. A public one that `is_own` machine's needs
    /// a rule for itself alone.
    pub(super) fn allows(&self, target: SocketAddr, is_own: impl Fn(IpAddr) -> bool) -> bool {
        let ip = target.ip();
        let restricted = RESTRICTED_NETWORKS.iter().find(|range| range.contains(&ip));
        let is_meant = |network: &IpNet| match restricted {
            Some(range) => range.contains(network),
            None => *network == IpNet::from(ip) || !is_own(ip),
        };
        self.0.iter().any(|(network, ports)| {
            network.contains(&ip) && ports.contains(&target.port()) && is_meant(network)
        })
    }
}

/// Whether an interface has this address. If that cannot be told, it might.
pub(super) fn is_own(ip: IpAddr) -> bool {
    if_addrs::get_if_addrs().map_or(true, |all| all.iter().any(|interface| interface.ip() == ip))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: &str = "203.0.113.9";

    fn allows(networks: &[&str], target: &str) -> bool {
        let mut rules = Rules::default();
        networks.iter().for_each(|network| rules.add(network.parse().unwrap(), 53..=443));
        rules.allows(target.parse().unwrap(), |ip| ip.to_string() == OWN)
    }

    #[test]
    fn the_whole_internet_leaves_out_what_is_near_the_proxy() {
        let all = ["0.0.0.0/0", "::/0"];
        assert!(allows(&all, "203.0.113.1:53") && allows(&all, "[2001:db8::1]:443"));
        assert!(!allows(&all, "203.0.113.1:444") && !allows(&[], "203.0.113.1:53"));
        for near in ["0.0.0.0", "127.0.0.1", "10.1.2.3", "169.254.0.1", "255.255.255.255", OWN] {
            assert!(!allows(&all, &format!("{near}:53")), "{near}");
        }
        for near in ["::", "::1", "::ffff:127.0.0.1", "64:ff9b::10.0.0.1", "fd00::1", "ff02::1"] {
            assert!(!allows(&all, &format!("[{near}]:53")), "{near}");
        }
    }

    #[test]
    fn a_rule_can_name_what_is_near() {
        assert!(allows(&["10.0.0.0/8"], "10.1.2.3:53") && allows(&["10.1.2.9/24"], "10.1.2.3:53"));
        assert!(!allows(&["10.1.3.0/24", "8.0.0.0/5"], "10.1.2.3:53"));
        assert!(allows(&["::1/128"], "[::1]:53"));
        assert!(allows(&["203.0.113.9/32"], "203.0.113.9:53"));
        assert!(!allows(&["203.0.113.0/24"], "203.0.113.9:53"));
    }
}
