//! The bodies of the fuzz targets in `fuzz/`. Each takes any bytes, and panics only on a bug.

mod capsules;
mod compression;
#[path = "../../../../fuzz/input.rs"]
mod input;
mod streams;
#[cfg(feature = "session")]
mod tunnels;

pub use capsules::capsules;
pub use compression::qpack;
pub use streams::http3;
#[cfg(feature = "session")]
pub use tunnels::tunnels;

#[test]
fn replay() {
    input::replay("capsules", capsules, 500);
    #[cfg(feature = "session")]
    input::replay("tunnels", tunnels, 200);
    input::replay("http3", http3, 500);
    input::replay("qpack", qpack, 500);
}
