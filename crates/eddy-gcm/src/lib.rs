//! AES-128-GCM and AES-256-GCM for packet-sized messages, on x86-64 with VAES and VPCLMULQDQ.
//!
//! **This code has had no security audit.** On any other processor the constructors return `None`,
//! and the caller needs another implementation.
//!
//! ```
//! # fn main() -> Result<(), eddy_gcm::BadTag> {
//! let Some(key) = eddy_gcm::PacketKey::new(&[7; 16]) else { return Ok(()) };
//! let (nonce, mut packet) = ([1; 12], [0; 9]);
//! let tag = key.seal_from(&nonce, b"header", b"data", b"frame", &mut packet);
//! key.open_in_place(&nonce, b"header", &mut packet, &tag)?;
//! assert_eq!(&packet, b"dataframe");
//! # Ok(())
//! # }
//! ```

// Where there is no kernel, nothing calls the generic code.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, unused_variables))]

mod aes;
mod gcm;
mod ghash;
mod mask_key;
mod packet_key;
mod simd;
mod text;

pub use mask_key::MaskKey;
pub use packet_key::{BadTag, PacketKey};
#[doc(hidden)]
pub use simd::Kernel;

/// A nonce. One key must never seal two messages with the same.
pub type Nonce = [u8; 12];

/// An authentication tag.
pub type Tag = [u8; 16];

const BLOCK_LEN: usize = 16;
type Block = [u8; BLOCK_LEN];
