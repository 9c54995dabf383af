//! A path's log for each epoch. Those of the handshake take room only while it lasts.

use std::ops::{Index, IndexMut};

use super::log::SentPackets;
use crate::types::Epoch;

#[derive(Default)]
pub(super) struct Logs {
    handshake: Option<Box<[SentPackets; 2]>>,
    data: SentPackets,
}

impl Logs {
    pub(super) fn forget_handshake(&mut self) {
        self.handshake = None;
    }
}

impl Index<Epoch> for Logs {
    type Output = SentPackets;

    #[inline]
    fn index(&self, epoch: Epoch) -> &SentPackets {
        static EMPTY: SentPackets = SentPackets::new();
        match epoch {
            Epoch::Data => &self.data,
            _ => self.handshake.as_ref().map_or(&EMPTY, |logs| &logs[epoch as usize]),
        }
    }
}

impl IndexMut<Epoch> for Logs {
    #[inline]
    fn index_mut(&mut self, epoch: Epoch) -> &mut SentPackets {
        match epoch {
            Epoch::Data => &mut self.data,
            _ => &mut self.handshake.get_or_insert_default()[epoch as usize],
        }
    }
}
