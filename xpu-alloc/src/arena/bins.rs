//! The bins by which a heap finds a free range of a given size.
//!
//! Each power of two is divided into 32 bins, so the sizes in one bin differ by about 3%. A bitmap of two levels
//! records which bins are not empty, and finds the next such bin with two bit scans.

use super::classes::class_of;

const BITS: u32 = 5;
const WORDS: usize = 32;
pub(super) const BINS: usize = WORDS * 64;

/// The bin of a range of `len` bytes. Every range in a higher bin is longer.
#[inline]
pub(super) fn bin_of(len: usize) -> usize {
    class_of::<BITS>(len) % BINS
}

#[derive(Default)]
pub(super) struct BinBitmap {
    /// Bit `i` is set if `words[i]` is not 0.
    summary: u64,
    /// One bit for each bin.
    words: [u64; WORDS],
}

impl BinBitmap {
    #[inline]
    pub(super) fn set(&mut self, bin: usize) {
        self.words[bin / 64] |= 1 << (bin % 64);
        self.summary |= 1 << (bin / 64);
    }

    /// Clears the bin's bit if it is `empty`, without a branch.
    #[inline]
    pub(super) fn clear_if(&mut self, bin: usize, empty: bool) {
        let word = &mut self.words[bin / 64];
        *word &= !(u64::from(empty) << (bin % 64));
        self.summary &= !(u64::from(*word == 0) << (bin / 64));
    }

    /// The lowest occupied bin above `bin`.
    #[inline]
    pub(super) fn above(&self, bin: usize) -> Option<usize> {
        let near = self.words[bin / 64] & (!1 << (bin % 64));
        if near != 0 {
            return Some(bin / 64 * 64 + near.trailing_zeros() as usize);
        }
        let word = (self.summary & (!1 << (bin / 64))).trailing_zeros() as usize;
        self.words.get(word).map(|bits| word * 64 + bits.trailing_zeros() as usize)
    }

    pub(super) fn highest(&self) -> Option<usize> {
        let word = self.summary.checked_ilog2()? as usize;
        Some(word * 64 + self.words[word].ilog2() as usize)
    }
}

const _: () = assert!(class_of::<BITS>(usize::MAX) < BINS);
