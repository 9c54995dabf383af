//! Two whole connections, joined by a pipe in memory.

mod closing;
mod experiments;
mod extensions;
mod fleet;
mod handshakes;
mod moving;
mod multipath;
mod resumption;
mod reverso;
mod streams;
mod trains;
mod violations;

use super::pair;
