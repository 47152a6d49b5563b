//! The shapes in which Intel's driver fills correctly and fast.
//!
//! It has two kernels. The fast one stores 16 bytes for each work-item, and takes a pattern of one byte, or of up to
//! four if the size is a whole number of its work-groups. The other stores one word for each item, and counts them in
//! 32 bits: beyond that it silently fills only the remainder. Its groups must divide that count too, so a ragged
//! size can leave it with groups of one item.

use std::ops::Range;

/// Safe even where the slow kernel stores single bytes.
const MAX_PIECE: usize = 1 << 30;
/// Below this, a second command for the ragged end costs more than the fast kernel saves.
const MIN_SPLIT: usize = 1 << 20;

/// The narrowest pattern that fills alike. Two bytes are no faster than four, and so are not sought.
pub(super) fn narrowed(pattern: &[u8]) -> &[u8] {
    let repeats = |&width: &usize| width <= pattern.len() && pattern[width..] == pattern[..pattern.len() - width];
    &pattern[..[1, 4, 8].into_iter().find(repeats).unwrap_or(pattern.len())]
}

/// The ranges in which to fill `len` bytes with a pattern of `width`, on a device of this largest work-group.
pub(super) fn pieces(len: usize, width: usize, group_size: usize) -> impl Iterator<Item = Range<usize>> {
    let body = if width > 1 && len >= MIN_SPLIT { len - len % (16 * group_size.max(1)) } else { len };
    let whole = (0..body).step_by(MAX_PIECE).map(move |start| start..start + MAX_PIECE.min(body - start));
    whole.chain((body < len).then_some(body..len))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_widened_pattern_shrinks_back() {
        assert_eq!(narrowed(&[7; 16]), [7]);
        assert_eq!(narrowed(&b"ab".repeat(8)), b"abab");
        assert_eq!(narrowed(b"ab"), b"ab");
        assert_eq!(narrowed(b"0123456789abcdef"), b"0123456789abcdef");
    }

    #[test]
    fn pieces_cover_a_huge_fill_and_all_but_the_last_suit_the_fast_kernel() {
        let len = (17 << 30) + (5 << 14) + 48;
        let pieces: Vec<_> = pieces(len, 4, 1024).collect();
        assert!(pieces[0].start == 0 && pieces.windows(2).all(|pair| pair[0].end == pair[1].start));
        let (last, body) = pieces.split_last().unwrap();
        assert_eq!(*last, len - 48..len);
        assert!(body.iter().all(|piece| piece.len() <= MAX_PIECE && piece.len().is_multiple_of(16 << 10)));
    }
}
