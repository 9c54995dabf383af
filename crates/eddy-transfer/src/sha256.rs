//! The SHA-256 hash of a download, as publishers give it.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

use aws_lc_rs::digest::{Context, SHA256};

pub(crate) struct Sha256(Box<Context>);

impl Default for Sha256 {
    fn default() -> Self {
        Self(Box::new(Context::new(&SHA256)))
    }
}

impl Sha256 {
    /// This blocks.
    pub(crate) fn of(file: File) -> io::Result<[u8; 32]> {
        let (mut hasher, mut file) = (Self::default(), BufReader::with_capacity(256 << 10, file));
        while let chunk @ [_, ..] = file.fill_buf()? {
            hasher.update(chunk);
            let length = chunk.len();
            file.consume(length);
        }
        Ok(hasher.finish())
    }

    pub(crate) fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    pub(crate) fn finish(self) -> [u8; 32] {
        self.0.finish().as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }
}

impl fmt::Debug for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sha256").finish_non_exhaustive()
    }
}
