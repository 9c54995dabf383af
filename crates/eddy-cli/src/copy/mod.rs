//! `eddy cp`, `eddy send`, and the far end that `eddy cp` starts over ssh.

pub(crate) mod cp;
pub(crate) mod far_end;
mod report;
mod selection;
pub(crate) mod send;
mod ssh;
