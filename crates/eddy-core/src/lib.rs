//! QUIC v1 and VReverso without I/O.
