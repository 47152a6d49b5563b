//! The twins of operators, conversions and atomics. Those of numbers' methods come from `host/numbers.rs`.

use super::{Val, constant};
use crate::{
    Atomic, Float, Integer, Numeric,
    atomic::Word,
    host::convert::{Convert, Source},
    ir::{AtomicOperation, Scalar, Site},
    record::{Id, step},
    value::Primitive,
};

#[track_caller]
pub(crate) fn apply<T>(name: &str, operands: &[Id]) -> Val<T> {
    fn apply(name: &str, operands: &[Id], site: Site) -> Id {
        step(|recorder| recorder.apply(name, operands, site))
    }
    Val::new(apply(name, operands, Site::here("")))
}

macro_rules! operators {
    ($($($name:ident)* -> $result:ty;)*) => {$($(
        pub fn $name<T: Primitive>(a: Val<T>, b: Val<T>) -> Val<$result> {
            apply(stringify!($name), &[a.0, b.0])
        }
    )*)*};
}

operators! {
    eq ne lt le gt ge -> bool;
    bitand bitor bitxor -> T;
}

pub fn not<T: Primitive>(a: Val<T>) -> Val<T> {
    apply("not", &[a.0])
}

pub fn negate<T: Numeric + std::ops::Neg>(a: Val<T>) -> Val<T> {
    super::neg(a)
}

pub fn shl<T: Integer, U: Integer>(a: Val<T>, b: Val<U>) -> Val<T> {
    super::wrapping_shl(a, cast(b))
}

pub fn shr<T: Integer, U: Integer>(a: Val<T>, b: Val<U>) -> Val<T> {
    super::wrapping_shr(a, cast(b))
}

pub fn cast<U: Numeric, T: Source>(a: Val<T>) -> Val<U> {
    fn cast(id: Id, to: Scalar) -> Id {
        step(|recorder| recorder.cast(id, to))
    }
    Val::new(cast(a.0, U::SCALAR))
}

pub fn from<U: Numeric + From<T>, T: Source>(a: Val<T>) -> Val<U> {
    cast(a)
}

pub fn to_bits<T: Float>(a: Val<T>) -> Val<T::Bits> {
    Val::new(step(|recorder| recorder.reinterpret(a.0, <<T as Convert>::Bits as Primitive>::SCALAR)))
}

pub fn from_bits<T: Float>(a: Val<T::Bits>) -> Val<T> {
    Val::new(step(|recorder| recorder.reinterpret(a.0, T::SCALAR)))
}

fn atomic<T>(operation: AtomicOperation, target: Id, operands: &[Id]) -> Val<T> {
    Val::new(step(|recorder| recorder.atomic(operation, target, operands)))
}

macro_rules! fetch {
    ($($name:ident: $operation:ident if $bound:ident;)*) => {$(
        pub fn $name(&self, value: Val<T>) -> Val<T> where T: $bound {
            atomic(AtomicOperation::$operation, self.0, &[value.0])
        }
    )*};
}

impl<T: Word> Val<Atomic<T>> {
    fetch! {
        swap: Swap if Word;
        fetch_add: Add if Word;
        fetch_min: Min if Word;
        fetch_max: Max if Word;
        fetch_and: And if Integer;
        fetch_or: Or if Integer;
        fetch_xor: Xor if Integer;
    }

    pub fn load(&self) -> Val<T> {
        atomic(AtomicOperation::Load, self.0, &[])
    }

    pub fn store(&self, value: Val<T>) -> Val<()> {
        self.swap(value);
        constant(())
    }

    pub fn fetch_sub(&self, value: Val<T>) -> Val<T> {
        self.fetch_add(super::neg(value))
    }

    pub fn compare_exchange(&self, current: Val<T>, new: Val<T>) -> Val<T> {
        atomic(AtomicOperation::CompareExchange, self.0, &[current.0, new.0])
    }
}
