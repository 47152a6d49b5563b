//! Operators that are put together at run time.
//!
//! An [`Expr`] is a graph whose nodes are ordinary operators. A [`Formula`] is that graph as a list of steps, which is kept
//! once for all equal graphs, and beside it the values that the nodes have captured.

use std::{
    any::TypeId,
    collections::HashMap,
    fmt,
    marker::PhantomData,
    sync::{Arc, LazyLock, Mutex},
};

use smallvec::{SmallVec, smallvec};
use xpu_core::{Error, ErrorKind, Result, internal::lock};

use super::{
    host::Outcome,
    operator::{Capture, Captured, Captures, Function, Operator},
    symbolic::{self, Id, Val},
    value::{Layout, Local, load_at, store_at},
};
use crate::{
    Float, InPlaceOp, Numeric, UnaryOp, Value, op,
    record::{Type, step},
};

/// Dropping a graph recurses through it.
const MAX_DEPTH: usize = 1000;
/// The room for a formula's values, each of which starts a new word.
type Values = [u64; 32];

/// A node's operator, whatever its types. Its operands and its result are fields of one array of bytes on the host.
trait Piece: Send + Sync {
    fn run(&self, bytes: &mut [u8], operands: &[usize], result: usize, values: &[u8]) -> Outcome<()>;
    fn record(&self, operands: &[Id], values: &mut dyn FnMut(Type) -> Id) -> Id;
}

/// A tuple of up to three values.
pub trait Arguments: Value {
    /// Each field's type, and its offset in the tuple's bytes.
    #[doc(hidden)]
    fn fields() -> Vec<(TypeId, usize)>;
    #[doc(hidden)]
    fn gather(bytes: &[u8], offsets: &[usize]) -> Self;
}

macro_rules! arguments {
    ($(($($field:ident $number:literal),*))*) => {$(
        impl<$($field: Value),*> Arguments for ($($field,)*) {
            fn fields() -> Vec<(TypeId, usize)> {
                let (mut fields, mut layouts) = (Vec::new(), vec![Layout::EMPTY]);
                $(
                    fields.push((TypeId::of::<$field>(), layouts[$number].offset_of::<$field>()));
                    layouts.push(layouts[$number].then::<$field>());
                )*
                fields
            }

            #[inline]
            fn gather(bytes: &[u8], offsets: &[usize]) -> Self {
                ($(load_at::<$field>(bytes, offsets[$number]),)*)
            }
        }
    )*};
}

arguments!((A 0) (A 0, B 1) (A 0, B 1, C 2));

struct Typed<O, A>(O, PhantomData<A>);

impl<A: Arguments, O: Function<A>> Piece for Typed<O, A> {
    fn run(&self, bytes: &mut [u8], operands: &[usize], result: usize, mut values: &[u8]) -> Outcome<()> {
        let captures = O::Captures::take(&mut |size| values.split_off(..size.next_multiple_of(8)).unwrap_or_default());
        self.0.apply(captures, A::gather(bytes, operands)).map(|value| store_at(&value, bytes, result))
    }

    fn record(&self, operands: &[Id], values: &mut dyn FnMut(Type) -> Id) -> Id {
        self.0.apply_symbolic(O::Captures::handles(values), Val::of(symbolic::tuple(operands))).id()
    }
}

enum Node {
    Input(usize, TypeId),
    Apply { code: TypeId, piece: Arc<dyn Piece>, captures: Vec<Capture>, operands: Vec<Arc<Node>>, size: usize },
    TooDeep,
}

/// A piece of an expression whose value is a `T`, from which a [`Formula`] is made.
///
/// It has the arithmetic operators, and the most common methods of floats. Any `op!` makes another with [`map`](Self::map),
/// [`zip`](Self::zip) or [`zip3`](Self::zip3). A piece that is used twice is computed once.
#[derive(Clone)]
pub struct Expr<T> {
    node: Arc<Node>,
    depth: usize,
    ty: PhantomData<T>,
}

impl<T> fmt::Debug for Expr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Expr<{}>", std::any::type_name::<T>())
    }
}

fn applied<A: Arguments, O: Function<A>>(operator: O, operands: Vec<(&Arc<Node>, usize)>) -> Expr<O::Result> {
    let (mut captures, depth) = (Vec::new(), operands.iter().map(|(_, depth)| depth + 1).max().unwrap_or(0));
    operator.captures().each(&mut |capture| captures.push(capture));
    let (piece, operands) =
        (Arc::new(Typed(operator, PhantomData)), operands.into_iter().map(|(node, _)| node.clone()).collect());
    let node = Node::Apply { code: TypeId::of::<O>(), piece, captures, operands, size: O::Result::LAYOUT.size };
    Expr { node: Arc::new(if depth > MAX_DEPTH { Node::TooDeep } else { node }), depth, ty: PhantomData }
}

impl Arguments for () {
    fn fields() -> Vec<(TypeId, usize)> {
        Vec::new()
    }

    fn gather(_: &[u8], _: &[usize]) {}
}

impl<T: Value> Expr<T> {
    /// The formula's parameter of this number, from 0.
    pub fn input(number: usize) -> Self {
        Self { node: Arc::new(Node::Input(number, TypeId::of::<T>())), depth: 0, ty: PhantomData }
    }

    /// A value, which is an argument of the kernel. Another one in its place builds nothing.
    pub fn value(value: T) -> Self {
        applied::<(), _>(op!(|| value), Vec::new())
    }

    fn operand(&self) -> (&Arc<Node>, usize) {
        (&self.node, self.depth)
    }

    /// The operator's result for this.
    pub fn map<O: UnaryOp<T>>(&self, operator: O) -> Expr<O::Output> {
        applied(operator, vec![self.operand()])
    }

    /// The result of an operator with two parameters.
    pub fn zip<U: Value, O: Function<(T, U)>>(&self, second: &Expr<U>, operator: O) -> Expr<O::Result> {
        applied(operator, vec![self.operand(), second.operand()])
    }

    /// The result of an operator with three.
    pub fn zip3<U: Value, V: Value, O: Function<(T, U, V)>>(
        &self,
        second: &Expr<U>,
        third: &Expr<V>,
        operator: O,
    ) -> Expr<O::Result> {
        applied(operator, vec![self.operand(), second.operand(), third.operand()])
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $symbol:tt,)*) => {$(
        impl<T: Numeric> std::ops::$Trait for &Expr<T> {
            type Output = Expr<T>;

            fn $method(self, other: Self) -> Expr<T> {
                self.zip(other, op!(|a: T, b: T| a $symbol b))
            }
        }

        impl<T: Numeric> std::ops::$Trait for Expr<T> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                &self $symbol &other
            }
        }
    )*};
}

operators!(Add add +, Sub sub -, Mul mul *, Div div /, Rem rem %,);

impl<T: Numeric + std::ops::Neg> std::ops::Neg for Expr<T> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(op!(|a: T| -a))
    }
}

macro_rules! methods {
    ($bound:ident: $($unary:ident)*; $($binary:ident)*) => {
        impl<T: $bound> Expr<T> {
            $(
                #[doc = concat!("Its `", stringify!($unary), "`.")]
                pub fn $unary(&self) -> Self {
                    self.map(op!(|a: T| a.$unary()))
                }
            )*
            $(
                #[doc = concat!("Its `", stringify!($binary), "` with another.")]
                pub fn $binary(&self, other: &Self) -> Self {
                    self.zip(other, op!(|a: T, b: T| a.$binary(b)))
                }
            )*
        }
    };
}

methods!(Numeric: abs; min max);
methods!(Float: sqrt exp ln sin cos tanh; powf);

/// Where an operand comes from: an input, or an earlier step.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Input(usize),
    Step(usize),
}

/// All that decides a step's code.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Shape {
    code: TypeId,
    operands: Vec<Source>,
    /// Where its captures start among the formula's values, if it has any.
    values: Option<usize>,
}

struct Step {
    shape: Shape,
    piece: Arc<dyn Piece>,
    /// On the host, the offsets of its operands and of its result.
    operands: Vec<usize>,
    result: usize,
}

/// On the host, its bytes are the tuple of its inputs, and then each step's result.
struct Steps {
    all: Vec<Step>,
    result: (Source, usize),
    bytes: usize,
}

/// An operator whose code is known only at run time. It takes the values of the tuple `A`, and gives a `T`.
///
/// It can be passed wherever an `op!` can, and runs fused like one. Equal expressions share one built kernel, whatever their
/// [values](Expr::value). An engine keeps the 1,024 such kernels that it has used last. The host interprets it, which costs a few nanoseconds for each piece.
///
/// ```
/// use xpu_kernel::{Expr, Formula, kernel};
///
/// #[kernel]
/// fn apply(#[item] y: &mut u8, f: impl Fn(u8) -> u8) {
///     *y = f(*y);
/// }
///
/// let x = Expr::<u8>::input(0);
/// let formula = Formula::new(&(&x * &x + Expr::value(3)))?;
///
/// let queue = xpu_core::host::device().open()?.create_queue()?;
/// let mut bytes = xpu_core::Buffer::new(&queue, xpu_core::MemoryKind::Shared, 1)?;
/// apply::launch(&queue, &mut bytes, formula)?;
/// apply::launch(&queue, &mut bytes, formula)?;
/// assert_eq!(bytes.host_bytes()?, [12]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Formula<A, T> {
    steps: &'static Steps,
    values: Values,
    ty: PhantomData<fn(A) -> T>,
}

impl<A, T> fmt::Debug for Formula<A, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Formula of {} steps", self.steps.all.len())
    }
}

struct Flattener {
    inputs: Vec<(TypeId, usize)>,
    steps: Vec<Step>,
    bytes: usize,
    values: Vec<u8>,
    seen: HashMap<*const Node, (Source, usize)>,
    equal: HashMap<Shape, (Source, usize)>,
}

impl Flattener {
    /// Gives where the node's value is, and its offset on the host.
    fn add(&mut self, node: &Arc<Node>) -> Result<(Source, usize), String> {
        if let Some(&found) = self.seen.get(&Arc::as_ptr(node)) {
            return Ok(found);
        }
        let (code, piece, captures, operands, size) = match &**node {
            Node::TooDeep => return Err(format!("it nests more than {MAX_DEPTH} deep")),
            Node::Input(number, ty) => {
                let found = self
                    .inputs
                    .get(*number)
                    .filter(|(own, _)| own == ty)
                    .map(|(_, offset)| (Source::Input(*number), *offset));
                return found
                    .ok_or_else(|| format!("it has no parameter {number} of the type that its expression uses"));
            }
            Node::Apply { code, piece, captures, operands, size } => (*code, piece.clone(), captures, operands, size),
        };
        let (sources, operands) = operands.iter().map(|operand| self.add(operand)).collect::<Result<_, _>>()?;
        let shape = Shape { code, operands: sources, values: (!captures.is_empty()).then_some(self.values.len()) };
        for capture in captures {
            let Capture::Value(bytes) = capture else {
                return Err("a formula cannot be a piece of another; use its expression".into());
            };
            self.values.extend_from_slice(bytes);
            self.values.resize(self.values.len().next_multiple_of(8), 0);
        }
        let found = *self.equal.entry(shape).or_insert_with_key(|shape| {
            self.steps.push(Step { shape: shape.clone(), piece, operands, result: self.bytes });
            self.bytes += size;
            (Source::Step(self.steps.len() - 1), self.bytes - size)
        });
        self.seen.insert(Arc::as_ptr(node), found);
        Ok(found)
    }
}

impl<A: Arguments, T: Value> Formula<A, T> {
    /// The operator that computes an expression. Each distinct expression keeps about 300 bytes a piece until the process ends.
    ///
    /// # Errors
    /// If an [input](Expr::input) is not one of its parameters, if the expression nests more than 1,000 deep, or if its
    /// values and captures take more than 256 bytes, each rounded up to 8.
    pub fn new(expression: &Expr<T>) -> Result<Self> {
        type Key = (TypeId, Vec<Shape>, Source);
        static KNOWN: LazyLock<Mutex<HashMap<Key, &'static Steps>>> = LazyLock::new(Mutex::default);

        let invalid = |why| Error::new(ErrorKind::InvalidInput, format!("cannot make a formula: {why}"));
        let (steps, values, seen, equal) = Default::default();
        let mut flattener = Flattener { inputs: A::fields(), bytes: A::LAYOUT.size, steps, values, seen, equal };
        let (result, mut values) = (flattener.add(&expression.node).map_err(invalid)?, Values::default());
        let (Flattener { steps: all, bytes, values: given, .. }, most) = (flattener, size_of::<Values>());
        let room = bytemuck::bytes_of_mut(&mut values).get_mut(..given.len());
        room.ok_or_else(|| invalid(format!("its values take {} bytes, and the limit is {most}", given.len())))?
            .copy_from_slice(&given);

        let key = (TypeId::of::<A>(), all.iter().map(|step| step.shape.clone()).collect(), result.0);
        let mut known = lock(&*KNOWN);
        let steps = *known.entry(key).or_insert_with(|| Box::leak(Box::new(Steps { all, result, bytes })));
        Ok(Self { steps, values, ty: PhantomData })
    }
}

/// A formula's steps, as what tells it from others, and its values.
#[derive(Clone, Copy, Debug)]
pub struct Identified(usize, Values);

impl Captures for Identified {
    type Handles = Id;

    fn each(&self, add: &mut dyn FnMut(Capture)) {
        add(Capture::Code(self.0));
        (self.1, ()).each(add);
    }

    fn take<'a>(next: &mut impl FnMut(usize) -> &'a [u8]) -> Self {
        Self(0, <(Values, ())>::take(next).0)
    }

    fn handles(next: &mut dyn FnMut(Type) -> Id) -> Id {
        next(Values::kernel_type())
    }
}

impl<A: Arguments, T: Value> Operator for Formula<A, T> {
    type Captures = Identified;

    fn captures(&self) -> Identified {
        Identified(std::ptr::from_ref(self.steps).addr(), self.values)
    }
}

impl<A: Arguments, T: Value> Function<A> for Formula<A, T> {
    type Result = T;

    #[inline]
    fn apply(self, Identified(_, values): Identified, arguments: A) -> Outcome<T> {
        let mut bytes: SmallVec<[u8; 256]> = smallvec![0; self.steps.bytes];
        arguments.store_bytes(&mut bytes);
        for Step { shape, piece, operands, result } in &self.steps.all {
            piece.run(&mut bytes, operands, *result, &bytemuck::bytes_of(&values)[shape.values.unwrap_or(0)..])?;
        }
        Ok(load_at(&bytes, self.steps.result.1))
    }

    fn apply_symbolic(self, values: Id, arguments: Val<A>) -> Val<T> {
        let (mut results, input) = (Vec::new(), |number: usize| symbolic::field(arguments.id(), &number.to_string()));
        let find = |results: &[Id], source| match source {
            Source::Input(number) => input(number),
            Source::Step(number) => results[number],
        };
        for Step { shape, piece, .. } in &self.steps.all {
            let (operands, mut next) = (
                Vec::from_iter(shape.operands.iter().map(|&source| find(&results, source))),
                shape.values.unwrap_or(0),
            );
            results.push(piece.record(&operands, &mut |ty| {
                let offset = next;
                next += ty.size().next_multiple_of(8);
                step(|recorder| recorder.argument_within(values, offset, ty))
            }));
        }
        Val::of(find(&results, self.steps.result.0))
    }
}

impl<T: Value> InPlaceOp<T> for Formula<(T,), T> {
    #[inline]
    fn call(self, captures: Identified, x: &mut T) -> Outcome<()> {
        self.apply(captures, (*x,)).map(|new| *x = new)
    }

    fn record(self, captures: Captured<Self>, x: Val<&'static mut T>) -> Val<()> {
        let x = symbolic::dereference(x);
        symbolic::assign(x, self.apply_symbolic(captures, Val::of(symbolic::tuple(&[x.id()]))))
    }
}
