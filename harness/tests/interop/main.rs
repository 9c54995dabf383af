//! Eddy against other implementations, in both roles, over loopback sockets.

mod adapters;
mod browser;
mod c;
mod cases;
mod changing_links;
mod connect_udp;
mod copy;
mod extensions;
mod external;
mod fixture;
mod fleet;
mod http3;
mod links;
mod multipath;
mod nginx;
mod peers;
mod qlog;
mod qpack;
mod serve;
mod sites;
mod streams;
mod webtransport;
