//! The pipe: established connections in memory, timed one batch at a time.

mod eddy;
mod entrant;
mod floor;
pub mod impaired;
mod link;
pub mod page;
mod pair;
pub mod perfect;
mod quiche_like;
mod quinn_like;
pub mod scale;
mod stacks;
mod wire;
