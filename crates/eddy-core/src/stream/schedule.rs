//! The order in which streams send: by priority, and in turns within one.

use std::collections::VecDeque;

use crate::types::StreamId;

/// A stream's turn lasts this many bytes. Runs are cheaper to receive than single packets.
const TURN: u32 = 16 << 10;

#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// Lowest priority first. Only a lone level may be empty; it is kept for its allocation.
    levels: Vec<(i32, VecDeque<StreamId>)>,
    sent_this_turn: u32,
}

impl Schedule {
    #[inline]
    pub(super) fn current(&self) -> Option<StreamId> {
        self.levels.last()?.1.front().copied()
    }

    /// Whether a stream of this priority would send next, and ahead of some less urgent one.
    #[inline]
    pub(super) fn overtakes(&self, priority: i32) -> bool {
        let (Some((lowest, waiting)), Some((highest, _))) =
            (self.levels.first(), self.levels.last())
        else {
            return false;
        };
        priority > *lowest && priority >= *highest && !waiting.is_empty()
    }

    pub(super) fn push(&mut self, priority: i32, id: StreamId) {
        if let [(lone, queue)] = &mut self.levels[..]
            && queue.is_empty()
        {
            *lone = priority;
        }
        match self.levels.binary_search_by_key(&priority, |&(level, _)| level) {
            Ok(index) => self.levels[index].1.push_back(id),
            Err(index) => self.levels.insert(index, (priority, [id].into())),
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.levels.retain(|(_, queue)| !queue.is_empty());
        self.levels.shrink_to_fit();
    }

    pub(super) fn remove(&mut self, priority: i32, id: StreamId) {
        let Ok(level) = self.levels.binary_search_by_key(&priority, |&(level, _)| level) else {
            return;
        };
        let queue = &mut self.levels[level].1;
        if let Some(index) = queue.iter().position(|&queued| queued == id) {
            queue.remove(index);
            self.sent_this_turn = if index == 0 { 0 } else { self.sent_this_turn };
        }
        if queue.is_empty() && self.levels.len() > 1 {
            self.levels.remove(level);
        }
    }

    /// How much the current stream may send before another takes over.
    #[inline]
    pub(super) fn rest_of_turn(&self) -> usize {
        let is_contested = self.levels.last().is_some_and(|(_, queue)| queue.len() > 1);
        if is_contested { (TURN - self.sent_this_turn) as usize } else { usize::MAX }
    }

    /// The current stream has sent `bytes` and has more.
    #[inline]
    pub(super) fn on_sent(&mut self, bytes: u32) {
        self.sent_this_turn += bytes;
        if self.sent_this_turn >= TURN {
            self.sent_this_turn = 0;
            if let Some((_, queue)) = self.levels.last_mut().filter(|(_, queue)| queue.len() > 1) {
                queue.rotate_left(1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn higher_priorities_go_first_and_equals_take_turns() {
        let mut schedule = Schedule::default();
        [(0, 1), (5, 2), (5, 3)]
            .into_iter()
            .for_each(|(priority, id)| schedule.push(priority, StreamId(id)));
        let turns = [(); 3].map(|()| {
            let current = schedule.current();
            schedule.on_sent(TURN);
            current.unwrap().0
        });
        assert_eq!(turns, [2, 3, 2]);
        schedule.remove(5, StreamId(2));
        schedule.remove(5, StreamId(3));
        assert_eq!(schedule.current(), Some(StreamId(1)));
    }
}
