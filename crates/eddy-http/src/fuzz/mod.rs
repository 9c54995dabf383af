//! The bodies of the fuzz targets in `fuzz/`. Each takes any bytes, and panics only on a bug.

mod files;
#[path = "../../../../fuzz/input.rs"]
mod input;
mod proxy;

pub use files::files;
pub use proxy::proxy;

fn block_on<T>(work: impl Future<Output = T>) -> T {
    thread_local!(static RUNTIME: tokio::runtime::Runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap());
    RUNTIME.with(|runtime| runtime.block_on(work))
}

#[test]
fn replay() {
    input::replay("files", files, 2000);
    input::replay("proxy", proxy, 2000);
}
