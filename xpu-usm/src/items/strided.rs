//! The stage that starts a chain on a view with a shape.

#![allow(missing_docs, missing_debug_implementations, reason = "users cannot name these")]

use std::marker::PhantomData;

use xpu_kernel::{
    __private::{
        host::{Chunk, Outcome},
        symbolic::{self, Val, constant, parameter},
    },
    Axes, Data,
};

use super::{Chain, Dense, IntoItems, Items, launch::Inputs};
use crate::NdView;

/// The elements of a view in row-major order.
///
/// Its `places` are that of the first element, and then each axis's length and stride, from the last axis on. A negative stride has
/// wrapped.
#[derive(Clone, Copy)]
pub struct Strided<T> {
    /// The axes that are left once they are merged, or 0 if the view is contiguous. The kernel is built for that number.
    rank: usize,
    element: PhantomData<T>,
}

impl<T: Data> Dense for Strided<T> {}

impl<T: Data> Chain for Strided<T> {
    type Item = T;
    /// With the number of the first item.
    type Reader<'c> = (&'c [T], &'c [usize], usize);
    /// With the number of the first item, and how many there are.
    type Handles = (Val<[T]>, Val<[usize]>, Option<[Val<usize>; 2]>);
    const IS_DENSE: bool = true;

    fn take<'c>(chunk: &mut Chunk<'c>) -> Self::Reader<'c> {
        (chunk.table(), chunk.table(), 0)
    }

    #[inline(always)]
    fn window((elements, places, before): Self::Reader<'_>, start: usize, _: usize) -> Self::Reader<'_> {
        (elements, places, before + start)
    }

    #[inline(always)]
    fn get(self, (elements, places, start): Self::Reader<'_>, index: usize) -> Outcome<Option<T>> {
        let mut number = start + index;
        if self.rank == 0 {
            return Ok(Some(elements[number]));
        }
        let mut place = places[0];
        for &[len, stride] in &places[1..].as_chunks().0[..self.rank] {
            (place, number) = (place.wrapping_add((number % len).wrapping_mul(stride)), number / len);
        }
        Ok(Some(elements[place]))
    }

    fn declare() -> Self::Handles {
        (
            symbolic::dereference(parameter::table("elements")),
            parameter::value::<[usize; 13]>("places").known_as(),
            None,
        )
    }

    fn narrow((elements, places, window): Self::Handles, start: Val<usize>, len: Val<usize>) -> Self::Handles {
        (elements, places, Some([window.map_or(start, |[before, _]| symbolic::add(before, start)), len]))
    }

    fn visit(self, (elements, places, window): Self::Handles, index: Val<usize>, then: &dyn Fn(Val<T>)) {
        if self.rank == 0 {
            return then(
                window
                    .map_or(elements, |[start, len]| elements.range(start, symbolic::add(start, len)))
                    .at(index)
                    .value(),
            );
        }
        let word = |number: usize| places.at(constant(number)).value();
        let (mut number, mut place) = (window.map_or(index, |[start, _]| symbolic::add(start, index)), word(0));
        for axis in 0..self.rank {
            let len = symbolic::max(word(1 + 2 * axis), constant(1));
            let before = if axis + 1 == self.rank { constant(0) } else { symbolic::div(number, len) };
            let own = symbolic::sub(number, symbolic::mul(before, len));
            (place, number) = (symbolic::add(place, symbolic::mul(own, word(2 + 2 * axis))), before);
        }
        then(elements.at(place).value());
    }
}

impl<'a, T: Data, const N: usize> NdView<'a, T, N> {
    /// Starts a chain of operators on the elements, in row-major order.
    pub fn items(&self) -> Items<'a, Strided<T>> {
        let ([axes], mut places) = (Axes::merged([self.axes]), [0; 13]);
        let pairs = axes.shape().iter().zip(axes.strides()).rev().flat_map(|(&len, &stride)| [len, stride as usize]);
        places.iter_mut().zip([axes.first()].into_iter().chain(pairs)).for_each(|(word, own)| *word = own);
        let (mut inputs, rank) =
            (Inputs::new(self.queue(), self.len()), if axes.is_dense() { 0 } else { axes.shape().len() });
        inputs.add_table(self.elements);
        inputs.add_values(&(places, ()));
        inputs.add_code(rank);
        Items { chain: Strided { rank, element: PhantomData }, inputs }
    }
}

impl<'a, T: Data, const N: usize> IntoItems<'a> for NdView<'a, T, N> {
    type Chain = Strided<T>;

    fn into_items(self) -> Items<'a, Strided<T>> {
        self.items()
    }
}
