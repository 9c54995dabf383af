//! Clients and servers that talk over loopback.

mod bodies;
mod lifecycle;
mod setup;
mod wire;
