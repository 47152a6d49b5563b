//! The tensor maps through which a kernel in Rust uses Hopper's copy engine.
//!
//! `xpu-kernel` cannot know a buffer's address, nor call the driver. So its launch passes a description, of a map's own size.

use xpu_core::{Error, Result, backend::RawArg};

use crate::{context::Context, loader::TensorMap, memory::Position};

// Of `CUtensorMapInterleave`, `CUtensorMapL2promotion` and `CUtensorMapFloatOOBfill`
const NOT_INTERLEAVED: i32 = 0;
const PROMOTE_256_BYTES: i32 = 3;
const FILL_WITH_ZEROS: i32 = 0;

/// Takes the position of the view's buffer among `args`, its first byte there, the bytes in an element, the bytes in a box's line and
/// the number of those, and the number of axes. Five lengths follow from word 7, and four strides in bytes from word 12.
pub(crate) fn encode(context: &Context, description: &[u8], args: &[RawArg<'_>]) -> Result<TensorMap> {
    let words: Option<[u64; 16]> = bytemuck::try_pod_read_unaligned(description).ok();
    let Some(words @ [buffer, offset, size @ (1 | 2 | 4), width @ (32 | 64 | 128), lines, rank @ 2..=5, ..]) = words
    else {
        return Err(Error::invalid("a tensor map has no proper description"));
    };
    let Some(&RawArg::Memory(region, ..)) = args.get(buffer as usize) else {
        return Err(Error::invalid("a tensor map has no buffer"));
    };
    let (address, mut map) = (Position::of(region)?.address + offset, TensorMap([0; 16]));
    // The driver numbers unsigned types by their size, and swizzles by their width.
    let (ty, swizzle, sizes) =
        (size.ilog2() as i32, width.ilog2() as i32 - 4, [(width / size) as u32, lines as u32, 1, 1, 1]);
    // SAFETY: each array has a number for each axis, or for each but the first. The call only fills in the map.
    unsafe {
        let (lens, strides) = (words[7..].as_ptr(), words[12..].as_ptr());
        context.enter()?.cuTensorMapEncodeTiled(
            &mut map,
            ty,
            rank as u32,
            address,
            lens,
            strides,
            &sizes,
            &[1; 5],
            NOT_INTERLEAVED,
            swizzle,
            PROMOTE_256_BYTES,
            FILL_WITH_ZEROS,
        )
    }?;
    Ok(map)
}
