//! The bodies of the fuzz targets in `fuzz/`. Each takes any bytes, and panics only on a bug.

mod compression;
#[path = "../../../../fuzz/input.rs"]
mod input;
mod streams;

pub use compression::qpack;
pub use streams::http3;

#[test]
fn replay() {
    input::replay("http3", http3, 500);
    input::replay("qpack", qpack, 500);
}
