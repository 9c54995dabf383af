//! The hashes of blocks, and the digest of a file.
//!
//! A file's digest is the BLAKE3 hash of its blocks' BLAKE3 hashes. So one pass over the bytes
//! serves both to find the blocks that differ and to verify the whole, and a hole costs no hashing.

use std::sync::LazyLock;

/// Files are compared in blocks of this size. The last may be shorter.
pub(crate) const BLOCK: usize = 256 << 10;
pub(super) static ZEROS: [u8; BLOCK] = [0; BLOCK];
static HASH_OF_ZEROS: LazyLock<Hash> = LazyLock::new(|| hash(&ZEROS));

pub(crate) type Hash = [u8; 32];

pub(crate) fn hash(block: &[u8]) -> Hash {
    blake3::hash(block).into()
}

pub(super) fn hash_of_zeros(length: usize) -> Hash {
    if length == BLOCK { *HASH_OF_ZEROS } else { hash(&ZEROS[..length]) }
}

/// The length of the block at `offset` in a file of this `size`.
pub(crate) fn block_length(size: u64, offset: u64) -> usize {
    size.saturating_sub(offset).min(BLOCK as u64) as usize
}

/// Hashes content that comes in pieces of any length.
#[derive(Default)]
pub(crate) struct BlockHasher(blake3::Hasher);

impl BlockHasher {
    /// How many bytes the current block still takes.
    pub(crate) fn room(&self) -> usize {
        BLOCK - self.0.count() as usize
    }

    /// Takes `data`, and gives the hash of each block that it completes to `emit`.
    pub(crate) fn update(&mut self, mut data: &[u8], mut emit: impl FnMut(Hash)) {
        while !data.is_empty() {
            let (piece, rest) = data.split_at(data.len().min(self.room()));
            self.0.update(piece);
            if self.room() == 0 {
                self.finish().into_iter().for_each(&mut emit);
            }
            data = rest;
        }
    }

    /// Ends the current block, and gives its hash unless it is empty.
    pub(crate) fn finish(&mut self) -> Option<Hash> {
        let hash = (self.0.count() > 0).then(|| self.0.finalize().into());
        self.0.reset();
        hash
    }
}

/// The digest of a file, from its content or from the hashes of whole blocks.
#[derive(Default)]
pub(super) struct Digest {
    block: BlockHasher,
    hashes: blake3::Hasher,
}

impl Digest {
    /// Takes the next block by its hash. The content so far must end where a block does.
    pub(super) fn push(&mut self, block: &Hash) {
        self.hashes.update(block);
    }

    pub(super) fn update(&mut self, data: &[u8]) {
        self.block.update(data, |hash| _ = self.hashes.update(&hash));
    }

    pub(super) fn update_with_zeros(&mut self, mut length: u64) {
        while length > 0 {
            let piece = length.min(self.block.room() as u64);
            match piece as usize {
                BLOCK => self.push(&HASH_OF_ZEROS),
                piece => self.update(&ZEROS[..piece]),
            }
            length -= piece;
        }
    }

    pub(super) fn finish(&mut self) -> Hash {
        self.block.finish().inspect(|hash| self.push(hash));
        self.hashes.finalize().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_does_not_depend_on_the_pieces() {
        for seed in 0..20 {
            let (mut random, mut digest) = (fastrand::Rng::with_seed(seed), Digest::default());
            let mut content = Vec::new();
            for _ in 0..seed {
                let length = [1, BLOCK, random.usize(..3 * BLOCK)][random.usize(..3)];
                let piece = vec![random.u8(..2); length];
                match piece.first() {
                    Some(0) => digest.update_with_zeros(length as u64),
                    _ => digest.update(&piece),
                }
                content.extend(piece);
            }
            let hashes: Vec<_> = content.chunks(BLOCK).flat_map(hash).collect();
            assert_eq!(digest.finish(), hash(&hashes));
        }
    }
}
