//! `==`, `<` and their kin.

use std::cmp::Ordering;

use half::{bf16, f16};
use xpu_kernel_macros::{extension, mirror};

use crate::{Integer, ir::Operation, lang::symbolic::apply};

#[mirror]
#[diagnostic::on_unimplemented(
    message = "a kernel cannot compare `{Self}`",
    note = "for a type of your own, write `impl PartialEq` with `#[xpu::function]` on it, or use `matches!`"
)]
pub trait PartialEq {
    fn eq(&self, other: &Self) -> bool;

    fn ne(&self, other: &Self) -> bool {
        !(*self == *other)
    }
}

#[mirror]
#[diagnostic::on_unimplemented(
    message = "a kernel cannot order `{Self}`",
    note = "for a type of your own, write `impl PartialOrd` with `#[xpu::function]` on it"
)]
pub trait PartialOrd: PartialEq {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering>;

    fn lt(&self, other: &Self) -> bool {
        matches!(self.partial_cmp(other), Some(Ordering::Less))
    }

    fn le(&self, other: &Self) -> bool {
        matches!(self.partial_cmp(other), Some(Ordering::Less | Ordering::Equal))
    }

    fn gt(&self, other: &Self) -> bool {
        matches!(self.partial_cmp(other), Some(Ordering::Greater))
    }

    fn ge(&self, other: &Self) -> bool {
        matches!(self.partial_cmp(other), Some(Ordering::Greater | Ordering::Equal))
    }
}

#[extension(Compared)]
impl<T: self::PartialOrd + ?Sized> T {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        forms!({ self.operator_partial_cmp_in_a_kernel(other) }, { T::operator_partial_cmp_symbolic(self, other) })
    }
}

#[extension(Ranked)]
impl<T: Integer> T {
    fn cmp(&self, other: &T) -> Ordering {
        order_of(*self < *other, *self == *other)
    }
}

#[crate::function]
fn order_of(is_less: bool, is_equal: bool) -> Ordering {
    if is_less {
        Ordering::Less
    } else if is_equal {
        Ordering::Equal
    } else {
        Ordering::Greater
    }
}

#[extension(Orderings)]
impl Ordering {
    fn is_lt(self) -> bool {
        matches!(self, Ordering::Less)
    }

    fn is_eq(self) -> bool {
        matches!(self, Ordering::Equal)
    }

    fn is_gt(self) -> bool {
        matches!(self, Ordering::Greater)
    }

    fn is_le(self) -> bool {
        !self.is_gt()
    }

    fn is_ge(self) -> bool {
        !self.is_lt()
    }

    fn reverse(self) -> Ordering {
        order_of(self.is_gt(), self.is_eq())
    }

    fn then(self, other: Ordering) -> Ordering {
        if self.is_eq() { other } else { self }
    }
}

macro_rules! primitives {
    ($($type:ty)*) => {$(
        #[mirror]
        #[diagnostic::do_not_recommend]
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                forms!({ Ok(*self == *other) }, { apply(Operation::Eq, &[self.id(), other.id()]) })
            }

            fn ne(&self, other: &Self) -> bool {
                forms!({ Ok(*self != *other) }, { apply(Operation::Ne, &[self.id(), other.id()]) })
            }
        }

        #[mirror]
        #[diagnostic::do_not_recommend]
        impl PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                ((*self <= *other) | (*self > *other)).then_some(order_of(*self < *other, *self == *other))
            }

            fn lt(&self, other: &Self) -> bool {
                forms!({ Ok(*self < *other) }, { apply(Operation::Lt, &[self.id(), other.id()]) })
            }

            fn le(&self, other: &Self) -> bool {
                forms!({ Ok(*self <= *other) }, { apply(Operation::Le, &[self.id(), other.id()]) })
            }

            fn gt(&self, other: &Self) -> bool {
                forms!({ Ok(*self > *other) }, { apply(Operation::Lt, &[other.id(), self.id()]) })
            }

            fn ge(&self, other: &Self) -> bool {
                forms!({ Ok(*self >= *other) }, { apply(Operation::Le, &[other.id(), self.id()]) })
            }
        }
    )*};
}

primitives!(bool u8 u16 u32 u64 usize i8 i16 i32 i64 isize f16 bf16 f32 f64);

macro_rules! references {
    ($($reference:ty),*) => {$(
        #[mirror]
        #[diagnostic::do_not_recommend]
        impl<T: self::PartialEq + ?Sized> PartialEq for $reference {
            fn eq(&self, other: &Self) -> bool {
                **self == **other
            }
        }

        #[mirror]
        #[diagnostic::do_not_recommend]
        impl<T: self::PartialOrd + ?Sized> PartialOrd for $reference {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                (**self).partial_cmp(&**other)
            }

            fn lt(&self, other: &Self) -> bool {
                **self < **other
            }

            fn le(&self, other: &Self) -> bool {
                **self <= **other
            }

            fn gt(&self, other: &Self) -> bool {
                **self > **other
            }

            fn ge(&self, other: &Self) -> bool {
                **self >= **other
            }
        }
    )*};
}

references!(&T, &mut T);

#[mirror]
impl PartialEq for Ordering {
    fn eq(&self, other: &Self) -> bool {
        (self.is_lt() == other.is_lt()) & (self.is_gt() == other.is_gt())
    }
}

#[mirror]
impl<T: self::PartialEq> PartialEq for Option<T> {
    fn eq(&self, other: &Self) -> bool {
        if let (Some(own), Some(other)) = (self, other) { own == other } else { self.is_none() & other.is_none() }
    }
}

#[mirror]
impl<T: self::PartialEq> PartialEq for [T] {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().zip(other).all(|(own, other)| own == other)
    }
}

#[mirror]
impl<T: self::PartialEq, const N: usize> PartialEq for [T; N] {
    fn eq(&self, other: &Self) -> bool {
        self[..] == other[..]
    }
}

macro_rules! tuples {
    ($(($($field:ident $number:tt),*))*) => {$(
        #[mirror]
        impl<$($field: self::PartialEq),*> PartialEq for ($($field,)*) {
            fn eq(&self, other: &Self) -> bool {
                $(self.$number == other.$number)&&*
            }
        }

        #[mirror]
        impl<$($field: self::PartialOrd),*> PartialOrd for ($($field,)*) {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                $(
                    let order = self.$number.partial_cmp(&other.$number)?;
                    if !order.is_eq() {
                        return Some(order);
                    }
                )*
                Some(Ordering::Equal)
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
