//! The transport on simulated networks, and the simulator itself.

mod default_controller;
mod http3;
mod interop_cases;
mod latency;
mod links;
mod multipath;
mod pair;
mod paths;
mod receiving;
mod recovery;
mod reopening;
mod scenario_files;
mod simulator;
mod sweep;
mod trace;
mod windows;
