//! Trains: full 1-RTT packets with consecutive numbers, each holding only the next piece of one
//! stream.
//!
//! Nearly all of a bulk transfer travels so. The rest of the connection hears of a train once, as
//! if it were one large packet, which leaves little to do for each datagram but the cipher.

mod guess;
mod open;
mod seal;
mod segments;

pub(crate) use guess::PlacementPredictor;
pub(crate) use open::{Ending, Placement, TrainOpener, TrainTerminator};
pub(crate) use seal::TrainSealer;
pub(crate) use segments::{HeaderFormat, Segments};

/// Header masks are made so many at a time, which lets the processor overlap their rounds.
const MASKS_AT_ONCE: usize = 16;
