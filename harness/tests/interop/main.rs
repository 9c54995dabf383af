//! Eddy against other implementations, in both roles, over loopback sockets.

mod external;
mod fixture;
mod http3;
mod peers;
mod streams;
