//! A copy whose stores bypass the cache.
//!
//! `memcpy` does that only for sizes near the last-level cache's, so for a chunk it would first read the lines that it
//! overwrites. Streaming made staged downloads 5 to 45% faster, the more so with fewer threads.

/// Copies between slices of the same length.
#[cfg(target_arch = "x86_64")]
pub(super) fn copy(target: &mut [u8], source: &[u8]) {
    use std::arch::x86_64::{__m128i, _MM_HINT_T1, _mm_prefetch, _mm_sfence, _mm_stream_si128};

    let (head, lines, tail) = bytemuck::pod_align_to_mut::<u8, [__m128i; 4]>(target);
    let (source_head, rest) = source.split_at(head.len());
    let (source_lines, source_tail) = rest.split_at(size_of_val(lines));
    head.copy_from_slice(source_head);
    tail.copy_from_slice(source_tail);
    // SAFETY: every x86-64 has SSE2. Each store goes to an aligned vector that is borrowed mutably, and the fence
    // comes before anything can read it. A prefetch may name any address.
    unsafe {
        for (line, source) in lines.iter_mut().zip(source_lines.as_chunks::<64>().0) {
            _mm_prefetch::<_MM_HINT_T1>(source.as_ptr().wrapping_add(4096).cast());
            for (vector, value) in line.iter_mut().zip(bytemuck::cast::<_, [__m128i; 4]>(*source)) {
                _mm_stream_si128(vector, value);
            }
        }
        _mm_sfence();
    }
}

/// Copies between slices of the same length.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn copy(target: &mut [u8], source: &[u8]) {
    target.copy_from_slice(source);
}

#[test]
fn every_length_and_alignment_is_copied() {
    let source: Vec<u8> = (1..=255).collect();
    for (start, len) in (0..20).flat_map(|start| (0..200).map(move |len| (start, len))) {
        let mut target = [0; 256];
        copy(&mut target[start..start + len], &source[3..3 + len]);
        assert_eq!(target[..], [&[0; 256][..start], &source[3..3 + len], &[0; 256][start + len..]].concat());
    }
}
