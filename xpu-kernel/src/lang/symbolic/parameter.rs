//! The handles of a kernel's parameters, which it asks for in their order.

#![allow(clippy::mut_from_ref, reason = "a handle borrows nothing")]

use super::{If, Val, aggregate, steps, unknown};
use crate::{
    Atomic, Cells, Data, Group, Lanes, NdSlice, Tile, Value, Word, ir::Role, lang::value::Local, record::step,
};

#[track_caller]
fn reference<T: Data, R>(name: &'static str, role: Role) -> Val<R> {
    Val::of(steps::borrow(steps::parameter(name, role, T::kernel_type())))
}

#[track_caller]
pub fn item<T: Data>(name: &'static str) -> Val<T> {
    Val::of(steps::read(steps::parameter(name, Role::Item, T::kernel_type())))
}

pub fn item_mut<T: Data>(name: &'static str) -> Val<&'static mut T> {
    reference::<T, _>(name, Role::ItemMut)
}

pub fn row<T: Data>(name: &'static str) -> Val<&'static [T]> {
    reference::<T, _>(name, Role::Row)
}

pub fn row_mut<T: Data>(name: &'static str) -> Val<&'static mut [T]> {
    reference::<T, _>(name, Role::RowMut)
}

pub fn table<T: Data>(name: &'static str) -> Val<&'static [T]> {
    reference::<T, _>(name, Role::Table)
}

pub fn shaped<T: Data, const N: usize>(name: &'static str) -> Val<&'static NdSlice<T, N>> {
    Val::of(steps::shaped_table(name, N, T::kernel_type()))
}

#[track_caller]
pub fn tile<T: Data, const R: usize, const C: usize>(name: &'static str) -> Val<&'static Tile<T, R, C>> {
    Val::of(steps::tile_parameter(name, false, Tile::<T, R, C>::kernel_type()))
}

#[track_caller]
pub fn tile_mut<T: Data, const R: usize, const C: usize>(name: &'static str) -> Val<&'static mut Tile<T, R, C>> {
    Val::of(steps::tile_parameter(name, true, Tile::<T, R, C>::kernel_type()))
}

pub fn places<const N: usize>() -> Val<[usize; N]> {
    Val::of(steps::item_coordinates(N))
}

/// Two parameters: whether there is a table, and the table.
pub fn optional_table<T: Data>(name: &'static str) -> Val<Option<&'static [T]>> {
    let (is_some, table) = (value(name), table::<T>(name));
    let branch = If::open(step(|recorder| Ok(recorder.is_present())).map_or(is_some, super::constant));
    branch.otherwise(aggregate(unknown(), "Some", &[("0", table.id())], None));
    branch.close(aggregate(unknown(), "None", &[], None))
}

pub fn atomics<T: Word>(name: &'static str) -> Val<&'static [Atomic<T>]> {
    reference::<T, _>(name, Role::Atomics)
}

/// # Safety
/// The kernel keeps the contract of [`Cells`].
#[track_caller]
pub unsafe fn cells<T: Value>(name: &'static str) -> Val<&'static Cells<T>> {
    Val::of(steps::borrow(steps::parameter(name, Role::Cells, T::kernel_type())))
}

/// # Safety
/// The kernel keeps the contract of [`Lanes`].
#[track_caller]
pub unsafe fn lanes(count: u32) -> Val<&'static Lanes> {
    Val::of(step(|recorder| recorder.begin_lanes(count as usize)))
}

pub use crate::lang::chain::{chained, sequence};

pub fn value<T: Value>(name: &'static str) -> Val<T> {
    Val::of(steps::argument(name, T::kernel_type()))
}

/// The host form reads the argument, so it keeps its place.
pub fn constant<T: Value>(known: T) -> Val<T> {
    value::<T>("constant");
    super::constant(known)
}

pub fn index() -> Val<usize> {
    Val::of(step(|recorder| Ok(recorder.item_index())))
}

pub fn group() -> Val<&'static mut Group> {
    Val::of(steps::group())
}
