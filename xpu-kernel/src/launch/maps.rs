//! The descriptions of views, from which the CUDA backend makes tensor maps.

use crate::ir::{Parameter, TensorMap};

/// The position of the view's buffer among the arguments, its first byte there, the bytes in an element, the width and the lines of
/// a box, and the number of axes. Five lengths follow from word 7, and from word 12 the strides in bytes of all axes but the first.
pub(super) type Description = [u64; 16];

/// `arguments` are those that have been [bound](super::binding::bind).
pub(super) fn describe(map: &TensorMap, parameters: &[Parameter], arguments: &[u64]) -> Description {
    let (Parameter { size, rank, offset, .. }, mut description) = (parameters[map.parameter], [0; 16]);
    let (buffer, words) =
        (parameters[..map.parameter].iter().filter(|own| own.memory.is_some()).count(), &arguments[offset / 8..]);
    description[..6].copy_from_slice(&[
        buffer as u64,
        words[0],
        size as u64,
        map.width as u64,
        map.lines as u64,
        rank as u64,
    ]);
    for (number, axis) in TensorMap::axes(map.is_transposed, rank).enumerate() {
        description[7 + number] = words[1 + axis];
        if number > 0 {
            description[11 + number] = words[1 + rank + axis];
        }
    }
    description
}
