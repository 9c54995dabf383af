//! Eddy's plugin host agrees with the reference.

mod behaviour;
mod encoding;
mod hosts;
