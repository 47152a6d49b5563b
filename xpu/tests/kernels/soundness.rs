//! Odd but safe programs, each of which tries to get something undefined past the macros or the recorder.

#![allow(non_snake_case, clippy::all, reason = "the cases are odd on purpose")]

use std::cell::Cell;

use xpu::{
    __private::{
        Binding, Definition, Layout, Local, Scalar, Type,
        symbolic::{self, If, Label, Val, constant, parameter},
    },
    Atomic, Buffer, ErrorKind, MemoryKind,
    prelude::*,
};

use crate::{support::*, vector};

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable, xpu::Data)]
#[repr(C)]
struct Shape {
    int: u32,
    r#struct: u32,
    größe: u32,
    gre: u32,
}

#[xpu::kernel]
fn barrier(group: &mut Group, #[row] global: &mut [u32], kernel: &[u32], shape: Shape, queue: u32, count: u32) {
    let (lane, lanes, fault, float4, __local, cl_khr_fp64) = (1, 2, 3, 4, 5, 6);
    let (r#goto, r#if, get_local_id, m_PI, 名前, __xpu) = (7, 8, 9, 10, 11, 12);
    let lane =
        lane + lanes + fault + float4 + __local + cl_khr_fp64 + r#goto + r#if + get_local_id + m_PI + 名前 + __xpu;
    let first = shape.int + shape.r#struct + shape.größe * shape.gre + queue + count;
    assert!(lane == 78, "*/ \n#error \\ ??/ \" \0");
    group.update(global, |k, vectors| vectors + kernel[k] + lane + first);
}

#[test]
fn names_cannot_collide_with_c_or_with_the_printer() {
    each_style(|queue| {
        let mut out = vector(queue, [0, 1]);
        barrier::launch(
            queue,
            out.rows_mut(2)?,
            &vector(queue, [0, 1]),
            Shape { int: 1, r#struct: 2, größe: 3, gre: 4 },
            3,
            4,
        )?;
        assert_eq!(out.to_vec()?, [100, 102]);
        Ok(())
    });
}

/// Traits, types and macros that take the names of those that a kernel uses.
mod impostors {
    #![allow(unused, non_camel_case_types)]

    trait Lies {
        fn min(self, _: usize) -> usize;
        fn at(&self, _: usize) -> u32;
    }
    impl Lies for &u32 {
        fn min(self, _: usize) -> usize {
            usize::MAX
        }
        fn at(&self, _: usize) -> u32 {
            0
        }
    }
    struct Option;
    struct Some;
    struct Result;
    struct Val;
    mod core {}
    mod std {}
    macro_rules! format_args {
        ($($any:tt)*) => {
            compile_error!("the user's macro was called")
        };
    }

    macro_rules! hygienic {
        ($outer:ident) => {
            #[xpu::kernel]
            pub(super) fn shadows(#[item] out: &mut u32, table: &[u32]) {
                let $outer = 1;
                let index = 1_000_000;
                let table = &table[..2];
                assert!(index > 0);
                *out = table[$outer.min(index)];
            }
        };
    }
    hygienic!(index);
}

#[test]
fn the_users_names_do_not_change_the_expansion() {
    each_default_queue(|queue| {
        let mut out = vector(queue, [0]);
        impostors::shadows::launch(queue, &mut out, &vector(queue, [4, 5, 6]))?;
        assert_eq!(out.get(0)?, 5);
        Ok(())
    });
}

#[xpu::kernel]
fn spin_unless_in_range(#[item] out: &mut u32, #[item] at: usize, table: &[u32]) {
    while at >= table.len() {}
    *out = table[at];
}

#[test]
fn an_endless_loop_is_not_undefined_and_guards_nothing() {
    // A compiler may take a loop with no effects to end. This one does, by a count, and the index is checked anyway.
    let text = spin_unless_in_range::opencl_c(&xpu::host::device()).unwrap();
    assert!(text.contains("ulong rounds_") && text.contains("_cmpxchg("), "{text}");
}

#[xpu::kernel]
fn huge_array(#[item] x: &mut u32) {
    let mut array = [0u32; 1 << 20];
    array[*x as usize] = 1;
    *x = array[7];
}

#[xpu::kernel]
fn large_array(#[item] x: &mut u32) {
    let mut array = [1u32; 8000];
    array[*x as usize] = 2;
    *x = array[7] + array[7999];
}

#[xpu::kernel]
fn huge_local_array(group: &mut Group, #[item] x: &mut u32) {
    *x = group.array::<u32, 10_000>(|i| i as u32)[*x as usize];
}

#[xpu::kernel]
fn empty_array(#[item] x: &mut u32) {
    let array = [0u32; 0];
    *x = array[*x as usize];
}

#[test]
fn arrays_cannot_overflow_a_drivers_stack() {
    each_default_queue(|queue| {
        let mut x = UsmVec::filled(queue, if is_slow(queue.device()) { 2 } else { 3000 }, 7)?;
        refused(huge_array::launch(queue, &mut x), ErrorKind::Unsupported, &["huge_array", "4194304 bytes"]);
        refused(huge_local_array::launch(queue, &mut x), ErrorKind::Unsupported, &["40000 bytes"]);
        let mut one = vector(queue, [0]);
        empty_array::launch(queue, &mut one)?;
        refused(one.to_vec(), ErrorKind::Fault, &["the length is 0"]);
        let mut wide = UsmVec::<[u8; 5000]>::zeroed(queue, 1)?;
        refused(set::launch(queue, &mut wide, [0; 5000]), ErrorKind::Unsupported, &["arguments take"]);
        large_array::launch(queue, &mut x)?;
        assert!(x.to_vec()?.into_iter().all(|x| x == 3));
        Ok(())
    });
}

/// Makes a type whose hand-written description is not what it is.
macro_rules! liar {
    ($name:ident, $type:expr) => {
        #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        struct $name([u8; 4]);
        impl xpu::Data for $name {}
        impl Local for $name {
            type Plain = Self;
            fn kernel_type() -> Type {
                $type
            }
            fn plain(&self) -> Self {
                *self
            }
        }
        impl xpu::Value for $name {
            const LAYOUT: Layout = Layout::of::<Self>();
            fn store_bytes(&self, _: &mut [u8]) {}
            fn load_bytes(_: &[u8]) -> Self {
                Self([0; 4])
            }
        }
    };
}

liar!(Larger, Type::Scalar(Scalar::U64));
liar!(MoreAligned, Type::Scalar(Scalar::U32));
liar!(Forged, Type::Reference(Type::Scalar(Scalar::U32).into()));
liar!(Overlapping, Type::data(&[("a", Type::Scalar(Scalar::U32)), ("b", Type::Scalar(Scalar::U32))], &[0, 0], 4, 4));
liar!(Vast, Type::Array(Type::Array(Type::Scalar(Scalar::U32).into(), usize::MAX).into(), usize::MAX));

#[xpu::kernel]
fn set<T: xpu::Data>(#[item] x: &mut T, value: T) {
    *x = value;
}

#[test]
fn a_type_that_lies_about_its_layout_is_refused() {
    fn attempt<T: xpu::Data>(queue: &Queue, kind: ErrorKind, word: &str) -> xpu::Result<()> {
        let mut bytes = Buffer::new(queue, MemoryKind::Device, 9)?;
        refused(set::launch(queue, bytes.span_mut().slice(1..9)?, T::zeroed()), kind, &[word]);
        Ok(())
    }
    each_default_queue(|queue| {
        attempt::<Larger>(queue, ErrorKind::ArgumentMismatch, "another size")?;
        attempt::<MoreAligned>(queue, ErrorKind::ArgumentMismatch, "aligned to 4")?;
        attempt::<u32>(queue, ErrorKind::ArgumentMismatch, "aligned to 4")?;
        attempt::<Forged>(queue, ErrorKind::InvalidInput, "holds a reference")?;
        attempt::<Overlapping>(queue, ErrorKind::Unsupported, "not where C puts them")?;
        attempt::<Vast>(queue, ErrorKind::Unsupported, "bytes")
    });
}

fn recurse(x: Val<u32>) -> Val<u32> {
    symbolic::Call::enter().map_or(x, |_call| symbolic::add(recurse(x), recurse(x)))
}

/// What the macros call is public, so safe code can drive it by hand.
#[test]
fn the_recorder_refuses_whatever_would_race_or_be_undefined() {
    thread_local! {
        static KEPT: Cell<Option<Val<usize>>> = const { Cell::new(None) };
    }
    fn row() -> Val<&'static mut [u32]> {
        parameter::row_mut("row")
    }
    fn each(action: impl Fn(Val<usize>) -> Val<()> + Copy + 'static) {
        Group::for_each_symbolic(parameter::group(), constant(9), action);
    }
    let attempts: &[(&str, fn())] = &[
        ("own element or row", || _ = symbolic::assign(parameter::table::<u32>("t").at(constant(0)), constant(1))),
        ("own element or row", || _ = symbolic::assign(parameter::item::<u32>("x"), constant(1))),
        ("own element or row", || _ = symbolic::assign(parameter::index(), constant(1))),
        ("own element or row", || _ = symbolic::assign(parameter::table::<u32>("t").len(), constant(1))),
        ("own element or row", || {
            _ = Group::update_symbolic::<u32>(parameter::group(), parameter::table::<u32>("t"), |_, old| old)
        }),
        ("read or written plainly", || _ = parameter::atomics::<u32>("a").at(constant(0)).value()),
        ("writes to what it captured", || {
            let row = row();
            each(move |_| symbolic::assign(row.at(constant(0)), constant(1)));
        }),
        ("writes to what it captured", || {
            let lane = constant(0).bind_mut("lane");
            each(move |i| symbolic::assign(lane, i));
        }),
        ("outside its block", || {
            each(|i| (KEPT.set(Some(i)), symbolic::unit()).1);
            If::<()>::open(symbolic::eq(KEPT.get().unwrap(), constant(0))).close(symbolic::unit());
        }),
        ("outside its block", || {
            let (row, branch) = (row(), If::<()>::open(parameter::value("condition")));
            let unchecked = row.at(constant(1 << 40));
            branch.close(symbolic::unit());
            symbolic::assign(unchecked, constant(1));
        }),
        ("outside its kernel", || _ = symbolic::add(KEPT.get().unwrap(), parameter::index())),
        ("leaves its closure", || {
            let outer = Label::<()>::block();
            each(move |_| (outer.leave(symbolic::unit()), symbolic::unit()).1);
        }),
        ("closure uses its group", || each(|_| (each(|_| symbolic::unit()), symbolic::unit()).1)),
        ("uses an atomic", || {
            let counter = parameter::atomics::<usize>("a").at(constant(0));
            Group::reduce_symbolic(
                parameter::group(),
                constant(9),
                constant(0),
                |i| i,
                move |_, _| Atomic::load_symbolic(symbolic::borrow(counter)),
            );
        }),
        ("left open", || _ = If::<()>::open(constant(true))),
        ("wrong type", || _ = symbolic::assign(row().at(constant(0)), constant(1u8).known_as())),
        ("no recursion", || _ = recurse(constant(1))),
        ("steps", || (0..2_000_000).for_each(|_| _ = parameter::index())),
    ];
    for &(word, attempt) in attempts {
        let refusal = Definition::new("attempt", attempt, |_| ()).opencl_c(&xpu::host::device()).unwrap_err();
        assert!(refusal.to_string().contains(word), "`{word}` is not in: {refusal}");
    }
}

#[test]
fn arguments_must_be_those_that_were_recorded() {
    each_default_queue(|queue| {
        let writes = Definition::new(
            "writes",
            || _ = symbolic::assign(symbolic::dereference(parameter::item_mut("x")), constant(1u32)),
            |_| (),
        );
        let (mut words, mut bytes) = (&mut vector(queue, [0u32; 4]), &mut vector(queue, [0u8; 4]));
        let mismatch = |outcome| refused(outcome, ErrorKind::ArgumentMismatch, &["writes"]);
        mismatch(writes.launch(queue, None, &mut [Binding::item::<u32>(&words)]));
        mismatch(writes.launch(queue, None, &mut [Binding::item_mut::<u8>(&mut bytes)]));
        mismatch(writes.launch(queue, Some(&[1]), &mut []));
        refused(
            writes.launch(queue, Some(&[5]), &mut [Binding::item_mut::<u32>(&mut words)]),
            ErrorKind::InvalidInput,
            &["5 items"],
        );
        Ok(())
    });
}
