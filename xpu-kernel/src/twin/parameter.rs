//! The handles of a kernel's parameters, which it asks for in their order.

use super::{Ref, Val};
use crate::{
    Atomic, Data, Group,
    atomic::Word,
    ir::{Role, Type},
    record::{Id, step},
    value::ByValue,
};

fn add(name: &'static str, role: Role, ty: Type) -> Id {
    step(|recorder| recorder.parameter(name, role, ty))
}

pub fn item<T: Data>(name: &'static str) -> Val<T> {
    Val::new(add(name, Role::Item, T::kernel_type()))
}

pub fn item_mut<T: Data>(name: &'static str) -> Ref<T> {
    Ref(Val::new(add(name, Role::ItemMut, T::kernel_type())))
}

pub fn row<T: Data>(name: &'static str) -> Ref<[T]> {
    Ref(Val::new(add(name, Role::Row, T::kernel_type())))
}

pub fn row_mut<T: Data>(name: &'static str) -> Ref<[T]> {
    Ref(Val::new(add(name, Role::RowMut, T::kernel_type())))
}

pub fn table<T: Data>(name: &'static str) -> Ref<[T]> {
    Ref(Val::new(add(name, Role::Table, T::kernel_type())))
}

pub fn atomics<T: Word>(name: &'static str) -> Ref<[Atomic<T>]> {
    Ref(Val::new(add(name, Role::Atomics, T::kernel_type())))
}

/// # Safety
/// The kernel does not read it, and no two items store to the same element. It has no group, unless it is a sweep.
pub unsafe fn scattered<T: Data>(name: &'static str) -> Ref<[T]> {
    Ref(Val::new(add(name, Role::Scattered, T::kernel_type())))
}

pub fn value<T: ByValue>(name: &'static str) -> Val<T> {
    Val::new(add(name, Role::Value, T::kernel_type()))
}

pub fn index() -> Val<usize> {
    Val::new(step(|recorder| Ok(recorder.item_index())))
}

pub fn group() -> Ref<Group> {
    step(|recorder| {
        recorder.group();
        Ok(())
    });
    Ref(Val::new(Id::default()))
}
