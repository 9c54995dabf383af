//! Notices when a path's acknowledgements begin to return on another path (multipath §5.4).

use crate::types::PathId;

/// So many samples in a row make a change. Fewer are strays, which must not disturb the minimum.
const SAMPLES_TO_CHANGE: u8 = 8;

#[derive(Default)]
pub(super) struct ReturnPath {
    usual: Option<PathId>,
    strays: u8,
}

impl ReturnPath {
    /// Takes the path that has brought a sample.
    #[inline]
    pub(super) fn has_changed(&mut self, via: PathId) -> bool {
        self.strays =
            if *self.usual.get_or_insert(via) == via { 0 } else { self.strays.saturating_add(1) };
        let changed = self.strays == SAMPLES_TO_CHANGE;
        if changed {
            *self = Self { usual: Some(via), strays: 0 };
        }
        changed
    }
}
