//! Every kernel that this processor has, against published vectors and against aws-lc-rs.

mod differential;
mod interface;
mod support;
mod vectors;
