//! Two whole connections, joined by a pipe in memory.

mod attacker;
mod closing;
mod earning;
mod experiments;
mod features;
mod fleet;
mod handshakes;
mod hostile;
mod moving;
mod multipath;
mod reliable_reset;
mod reopening;
mod resting;
mod resumption;
mod reverso;
mod streams;
mod system;
mod trains;
mod violations;

use super::pair;
