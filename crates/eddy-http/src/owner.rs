//! Ties a value to the lifetime of bytes.

use bytes::Bytes;

struct Guarded<T, G> {
    data: T,
    _guard: G,
}

impl<T: AsRef<[u8]>, G> AsRef<[u8]> for Guarded<T, G> {
    fn as_ref(&self) -> &[u8] {
        self.data.as_ref()
    }
}

/// `data` without a copy. The `guard` is dropped with the last part of it.
pub(crate) fn with_guard(
    data: impl AsRef<[u8]> + Send + 'static,
    guard: impl Send + 'static,
) -> Bytes {
    Bytes::from_owner(Guarded { data, _guard: guard })
}
