//! The twins of a group's methods.

use super::{Handle, IntoSlice, Ref, Stored, Val, assign, cast, constant, counted, unit};
use crate::{
    Bins, Group, Numeric,
    atomic::Word,
    ir::Site,
    record::{Fold, Id, step},
    value::{Primitive, Value},
};

fn close(result: Id) -> Id {
    step(|recorder| recorder.close_closure(result, false))
}

fn open_reduce(len: Val<usize>, identity: Id) -> Val<usize> {
    Val::new(step(|recorder| recorder.open_reduce(len.0, identity)))
}

fn close_fold(value: Id, fold: Fold) -> Id {
    step(|recorder| recorder.close_fold(value, fold))
}

fn fold<T: Numeric>(len: Val<usize>, identity: f64, fold: Fold, value: impl Fn(Val<usize>) -> Val<T>) -> Val<T> {
    let index = open_reduce(len, constant(crate::host::cast::<T::Wide, f64>(identity)).0);
    cast(Val::<T::Wide>::new(close_fold(cast::<T::Wide, T>(value(index)).0, fold)))
}

/// A closure's result, which a reference cannot be.
pub fn result<T>(value: impl Stored<T>) -> Val<T> {
    value.stored()
}

impl Val<Group> {
    pub fn sum<T: Numeric>(&self, len: Val<usize>, value: impl Fn(Val<usize>) -> Val<T>) -> Val<T> {
        fold(len, 0.0, Fold::Sum, value)
    }

    pub fn min<T: Numeric>(&self, len: Val<usize>, value: impl Fn(Val<usize>) -> Val<T>) -> Val<T> {
        fold(len, f64::INFINITY, Fold::Min, value)
    }

    pub fn max<T: Numeric>(&self, len: Val<usize>, value: impl Fn(Val<usize>) -> Val<T>) -> Val<T> {
        fold(len, f64::NEG_INFINITY, Fold::Max, value)
    }

    pub fn reduce<T: Value>(
        &self,
        len: Val<usize>,
        identity: Val<T>,
        value: impl Fn(Val<usize>) -> Val<T>,
        operator: impl Fn(Val<T>, Val<T>) -> Val<T>,
    ) -> Val<T> {
        self.combine(len, identity, false, value, operator)
    }

    /// A `reduce` that is quicker if its operator `commutes`. A wrong claim changes only the result.
    pub fn combine<T: Value>(
        &self,
        len: Val<usize>,
        identity: Val<T>,
        commutes: bool,
        value: impl Fn(Val<usize>) -> Val<T>,
        operator: impl Fn(Val<T>, Val<T>) -> Val<T>,
    ) -> Val<T> {
        let value = value(open_reduce(len, identity.0));
        let (left, right) = step(|recorder| recorder.open_operator(value.0));
        let result = operator(Val::new(left), Val::new(right));
        Val::new(step(|recorder| recorder.close_closure(result.0, commutes)))
    }

    pub fn update<T: Value>(&self, row: impl IntoSlice<T>, new: impl Fn(Val<usize>, Val<T>) -> Val<T>) -> Val<()> {
        let row = row.into_slice();
        if step(|recorder| recorder.is_private(row.id())) {
            let (rounds, index) = counted(constant(0), row.len());
            let element = row.at(index);
            return rounds.close_loop(assign(element, new(index, element.read())));
        }
        let (index, old) = step(|recorder| recorder.open_update(row.id()));
        Val::new(close(new(Val::new(index), Val::new(old)).0))
    }

    pub fn for_each(&self, len: Val<usize>, action: impl Fn(Val<usize>) -> Val<()>) -> Val<()> {
        Val::new(close(action(Val::new(step(|recorder| recorder.open_for_each(len.0)))).0))
    }

    pub fn array<T: Value, const N: usize>(&self, element: impl Fn(Val<usize>) -> Val<T>) -> Val<[T; N]> {
        let ty = <[T; N]>::kernel_type();
        Val::new(close(element(Val::new(step(|recorder| recorder.open_array(ty)))).0))
    }

    pub fn tally<T: Word, const N: usize>(
        &self,
        len: Val<usize>,
        count: impl Fn(Val<usize>, Ref<Bins<T, N>>) -> Val<()>,
    ) -> Val<[T; N]> {
        let ty = <[T; N]>::kernel_type();
        let (index, bins) = step(|recorder| recorder.open_tally(len.0, ty));
        Val::new(close(count(Val::new(index), Ref(Val::new(bins))).0))
    }
}

impl<T: Primitive, const N: usize> Val<Bins<T, N>> {
    #[track_caller]
    pub fn add(&self, bin: Val<usize>, value: Val<T>) -> Val<()> {
        let site = Site::here(Site::INDEX);
        step(|recorder| recorder.add_to_bin(self.0, bin.0, value.0, site));
        unit()
    }
}
