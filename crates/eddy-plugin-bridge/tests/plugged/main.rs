//! Plugins on real connections, in the simulator.

mod algorithms;
#[path = "../../../eddy-plugin/tests/host/assembler.rs"]
mod assembler;
mod bundled;
mod experiments;
mod fields;
mod hooks;
mod hostile;
mod world;
