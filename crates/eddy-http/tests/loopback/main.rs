//! Clients and servers that talk over loopback.

mod bodies;
mod client;
mod connect_udp;
mod early_data;
mod lifecycle;
mod server;
mod setup;
mod webtransport;
mod wire;
