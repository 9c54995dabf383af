//! A path's log for each epoch. Those of the handshake take room only while it lasts.

use std::ops::{Index, IndexMut};

use super::log::SentLog;
use crate::types::Epoch;

#[derive(Default)]
pub(super) struct Logs {
    handshake: Option<Box<[SentLog; 2]>>,
    data: SentLog,
}

impl Logs {
    pub(super) fn forget_handshake(&mut self) {
        self.handshake = None;
    }
}

impl Index<Epoch> for Logs {
    type Output = SentLog;

    #[inline]
    fn index(&self, epoch: Epoch) -> &SentLog {
        static EMPTY: SentLog = SentLog::new();
        match epoch {
            Epoch::Data => &self.data,
            _ => self.handshake.as_ref().map_or(&EMPTY, |logs| &logs[epoch as usize]),
        }
    }
}

impl IndexMut<Epoch> for Logs {
    #[inline]
    fn index_mut(&mut self, epoch: Epoch) -> &mut SentLog {
        match epoch {
            Epoch::Data => &mut self.data,
            _ => &mut self.handshake.get_or_insert_default()[epoch as usize],
        }
    }
}
