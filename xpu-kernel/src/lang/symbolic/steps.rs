//! The recorder's steps, as functions of untyped handles.

use crate::{
    ir::{AtomicOperation, Exchange, Formatter, Operation, Role, Scope},
    record::{Id, Pattern, Type, control, step},
};

macro_rules! steps {
    ($take:ident: $($name:ident($($argument:ident: $ty:ty),*) $(-> $result:ty)?;)*) => {$(
        #[track_caller]
        #[allow(unreachable_pub, private_interfaces, reason = "`symbolic` exports a few")]
        pub fn $name($($argument: $ty),*) $(-> $result)? {
            $take(|recorder| recorder.$name($($argument),*))
        }
    )*};
}

steps! { step:
    read(place: Id) -> Id;
    bind(value: Id, name: &'static str) -> Id;
    variable(value: Id, name: &'static str) -> Id;
    declare(name: &'static str, ty: &Type) -> Id;
    freeze(variable: Id) -> Id;
    assign(target: Id, value: Id);
    borrow(place: Id) -> Id;
    borrow_mut(place: Id) -> Id;
    dereference(reference: Id) -> Id;
    field(whole: Id, name: &str) -> Id;
    elements(array: Id) -> Id;
    len(slice: Id) -> Id;
    element(slice: Id, index: Id) -> Id;
    range(slice: Id, start: Id, end: Option<Id>, is_inclusive: bool) -> Id;
    fill(target: Id, value: Id);
    copy(target: Id, source: Id);
    constant(ty: &Type, bytes: &[u8]) -> Id;
    tuple(parts: &[Id]) -> Id;
    array(elements: &[Id]) -> Id;
    repeat(element: Id, len: usize) -> Id;
    aggregate(ty: Type, name: &str, parts: &[(&str, Id)], rest: Option<Id>) -> Id;
    destructure(subject: Id, pattern: &Pattern<'_>, otherwise: Option<usize>) -> Vec<Id>;
    apply(operation: Operation, operands: &[Id]) -> Id;
    atomic(operation: AtomicOperation, target: Id, operands: &[Id]) -> Id;
    check(holds: Id, text: &'static str);
    fail(text: &'static str, values: Id, ty: (&'static str, Type), format: Formatter);
    print(values: Id, ty: &Type, format: Formatter);
    leave(label: usize, value: Id);
    enter_call() -> bool;
    argument(name: &'static str, ty: Type) -> Id;
    parameter(name: &'static str, role: Role, ty: Type) -> Id;
    group() -> Id;
    add_to_bin(bins: Id, index: Id, value: Id);
    known(number: Id) -> usize;
    lane_number(lanes: Id) -> Id;
    set_residents(lanes: Id, groups: Id);
    new_cells(lanes: Id, is_shared: bool, ty: Type, len: Id) -> Id;
    cast_cells(cells: Id, ty: Type) -> Id;
    element_unchecked(owner: Id, slice: Id, index: Id, is_own: bool) -> Id;
    carry_tag(lanes: Id, ty: &Type) -> Id;
    words_of(value: Id) -> Vec<Id>;
    of_words(ty: Type, words: &[Id]) -> Id;
    barrier(lanes: Id, scope: Scope);
    shuffle(lanes: Id, value: Id, lane: Id) -> Id;
    vote(lanes: Id, exchange: Exchange, condition: Id) -> Id;
    set_lanes(count: Id);
    item_coordinates(rank: usize) -> Id;
    shaped_table(name: &'static str, rank: usize, ty: Type) -> Id;
    view_shape(table: Id) -> Id;
    view_element(table: Id, indices: Id) -> Id;
    tile_parameter(name: &'static str, is_written: bool, ty: Type) -> Id;
    tile_element(tile: Id, row: Id, column: Id) -> Id;
    load_tile(table: Id, numbers: Id, ty: Type) -> Id;
    load_tile_at(table: Id, corner: Id, padding: Id, ty: Type) -> Id;
    add_product(sum: Id, left: Id, right: Id);
}

steps! { control:
    open_then(condition: Id);
    open_else(value: Id);
    open_labelled() -> usize;
    close(value: Id) -> Id;
    open_endless();
    open_counted(start: Id, end: Id) -> Id;
    close_loop();
    close_attempt(prefetches: Option<Id>);
    open_operator(value: Id) -> (Id, Id);
    close_closure(result: Id, commutes: bool) -> Id;
}
