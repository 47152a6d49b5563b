//! The stage that starts a chain on a view with a shape.

use std::marker::PhantomData;

use super::{Chain, Dense, Elements, Stage, element, stages::starts};
use crate::{
    Data,
    ir::MAX_AXES,
    lang::{
        host::{Chunk, Outcome},
        symbolic::{self, Id, Val, constant, parameter},
    },
};

/// The place of a view's first element, and then each axis's length and stride, from the last axis on. A negative stride has wrapped.
pub(crate) type Places = [usize; 1 + 2 * MAX_AXES];

/// The elements of a view with a shape, in row-major order.
#[derive(Clone, Copy, Debug)]
pub struct Strided<T> {
    /// The axes that are left once they are merged, or 0 if the view is contiguous. The kernel is built for that number.
    pub(crate) rank: usize,
    pub(crate) element: PhantomData<T>,
}

impl<T: Data> Dense for Strided<T> {}

impl<T: Data> Chain for Strided<T> {
    type Item = T;
    type Source = T;
    const IS_DENSE: bool = true;
    const NARROWEST: usize = Elements::<T>::NARROWEST;
    const BYTES: usize = size_of::<T>();
}

impl<T: Data> Stage<T, T> for Strided<T> {
    type Reader<'c> = (&'c [T], &'c [usize]);
    type Handles = (Val<&'static [T]>, Val<Places>);
    starts!(T);

    #[inline(always)]
    fn take<'c>(chunk: &mut Chunk<'c>, _: usize) -> Self::Reader<'c> {
        (chunk.table(), chunk.table())
    }

    #[inline(always)]
    unsafe fn load(self, (elements, places): Self::Reader<'_>, mut index: usize) -> T {
        if self.rank == 0 {
            return elements[index];
        }
        let mut place = places[0];
        for &[len, stride] in &places[1..].as_chunks().0[..self.rank] {
            (place, index) = (place.wrapping_add((index % len).wrapping_mul(stride)), index / len);
        }
        elements[place]
    }

    fn declare() -> Self::Handles {
        (parameter::table("elements"), parameter::value("places"))
    }

    fn load_symbolic(self, (elements, places): Self::Handles, lanes: Option<Id>, mut index: Val<usize>) -> Val<T> {
        let word = |number: usize| places.at(constant(number)).value();
        let mut place = if self.rank == 0 { index } else { word(0) };
        for axis in 0..self.rank {
            let len = symbolic::max(word(1 + 2 * axis), constant(1));
            let before = if axis + 1 == self.rank { constant(0) } else { symbolic::div(index, len) };
            let own = symbolic::sub(index, symbolic::mul(before, len));
            (place, index) = (symbolic::add(place, symbolic::mul(own, word(2 + 2 * axis))), before);
        }
        element(elements, lanes, place)
    }
}
