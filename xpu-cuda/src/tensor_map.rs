//! The tensor maps through which a kernel in Rust uses Hopper's copy engine.
//!
//! `xpu-kernel` cannot know a buffer's address, nor call the driver. So its launch passes a description, of a map's own size.

use xpu_core::{Error, Result, backend::RawArg};

use crate::{
    context::Context,
    loader::{Address, TensorMap},
    memory::Position,
};

// Of `CUtensorMapInterleave`, `CUtensorMapL2promotion` and `CUtensorMapFloatOOBfill`
const NOT_INTERLEAVED: i32 = 0;
const PROMOTE_256_BYTES: i32 = 3;
const FILL_WITH_ZEROS: i32 = 0;

/// A description, or a map.
type Words = [u64; 16];

/// A kernel's last map for each of its arguments, with the address and the description that it was made from. A loop often passes
/// the same views again.
#[derive(Default)]
pub(crate) struct LastMaps(Vec<Option<(Address, Words, Words)>>);

impl LastMaps {
    /// The map for the argument of this number.
    pub(crate) fn get(
        &mut self,
        context: &Context,
        number: usize,
        description: &[u8],
        args: &[RawArg<'_>],
    ) -> Result<Words> {
        let words: Words = bytemuck::try_pod_read_unaligned(description).map_err(|_| improper())?;
        let Some(&RawArg::Memory(region, ..)) = args.get(words[0] as usize) else { return Err(improper()) };
        let address = Position::of(region)?.address;
        self.0.resize(args.len(), None);
        match self.0[number] {
            Some((own, known, map)) if (own, known) == (address, words) => Ok(map),
            _ => encode(context, address, words).inspect(|&map| self.0[number] = Some((address, words, map))),
        }
    }
}

fn improper() -> Error {
    Error::invalid("a tensor map has no proper description")
}

/// The words are the position of the view's buffer among the arguments, its first byte there, the bytes in an element, the bytes in a box's line and
/// the number of those, and the number of axes. Five lengths follow from word 7, and four strides in bytes from word 12.
fn encode(context: &Context, buffer: Address, words: Words) -> Result<Words> {
    let [_, offset, size @ (1 | 2 | 4), width @ (32 | 64 | 128), lines, rank @ 2..=5, ..] = words else {
        return Err(improper());
    };
    let (address, mut map) = (buffer + offset, TensorMap([0; 16]));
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
    Ok(map.0)
}
