//! A kernel's parameter, and whether an argument fits it.
//!
//! A driver gives only the name of a parameter's type. Where that is a typedef or a struct, the program learns its
//! [`Layout`] later, and the name then carries the answer, as in `real* = float @4`. A stored signature needs no more.

use super::{
    arg::{Arg, Value},
    layout::Layout,
    types::{Builtin, Class, RustType, Shape},
};
use crate::{backend::AddressSpace, order::Access};

/// Stands between a type's name and what the compiler said of it: a layout, or `?` if it would not say.
const MEANS: &str = " = ";

/// One parameter of a kernel, as a driver describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub(crate) name: String,
    pub(crate) space: AddressSpace,
    /// The type as the source spells it, followed by its meaning once that has been learnt.
    pub(crate) type_name: String,
    /// SPIR-V without type names has integers that are neither signed nor unsigned, and bytes for `void`.
    pub(crate) signless: bool,
    /// The size of a value, where it is known.
    pub(crate) size: Option<usize>,
    /// That of the value, or of what the pointer points at.
    layout: Option<Layout>,
    /// The type has a name of its own. Its arguments need only the same layout, so fewer are refused.
    is_alias: bool,
    /// An image, sampler, pipe or queue, which drivers describe as if it were memory or a value.
    is_object: bool,
    host: Option<HostSlice>,
}

/// What a Rust slice needs beyond a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HostSlice {
    pub(crate) access: Access,
    pub(crate) alignment: usize,
}

/// Whether a launch compares element and scalar types. Sizes and address spaces are always compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Types {
    Checked,
    Unchecked,
}

/// Why an argument of the right sort does not pass the checks of types.
enum TypeFault {
    Numbers,
    Alignment(usize),
    Packed,
    Stride(usize),
}

impl Parameter {
    /// `type_name` is in OpenCL C without qualifiers, such as `float4*` or `Point`. `name` may be empty.
    pub fn new(name: &str, space: AddressSpace, type_name: &str) -> Self {
        let (spelt, meaning) = type_name.split_once(MEANS).unzip();
        let spelt = spelt.unwrap_or(type_name);
        let layout = meaning.map_or_else(|| Builtin::parse(element_of(spelt)).map(Layout::of), Layout::parse);
        let is_image = spelt.starts_with("image") && spelt.ends_with("_t") && space == AddressSpace::Global;
        let is_object = is_image || spelt.starts_with("pipe ") || ["sampler_t", "queue_t"].contains(&spelt);
        let size = layout.filter(|_| space == AddressSpace::Private).and_then(|layout| layout.size);
        let (name, type_name, is_alias) = (name.to_owned(), type_name.to_owned(), meaning.is_some());
        Self { name, space, type_name, signless: false, size, layout, is_alias, is_object, host: None }
    }

    /// The parameter of a host kernel that takes `T`s.
    pub(crate) fn host<T: bytemuck::Pod>(space: AddressSpace, access: Option<Access>) -> Self {
        let rust_type = RustType::of::<T>();
        let by_value = space == AddressSpace::Private;
        let element = rust_type.builtin().and_then(Builtin::name).unwrap_or_else(|| rust_type.name.to_owned());
        Self {
            size: by_value.then_some(size_of::<T>()),
            layout: rust_type.builtin().map(Layout::of),
            host: access.map(|access| HostSlice { access, alignment: align_of::<T>() }),
            ..Self::new("", space, &if by_value { element } else { element + "*" })
        }
    }

    /// Whether a host kernel takes it as `&mut [T]`.
    #[inline]
    pub(crate) fn takes_mutable_slice(&self) -> bool {
        self.host.is_some_and(|host| host.access == Access::Write)
    }

    /// The name of its typedef or struct, if the compiler has not been asked about that yet and could be.
    pub(crate) fn unknown_type(&self) -> Option<&str> {
        let element = element_of(&self.type_name);
        let is_name = element.bytes().all(|b| b.is_ascii_alphanumeric() || b"_ ".contains(&b));
        // What lives in memory without being a pointer is a typedef of an image or a pipe.
        let is_data = self.space == AddressSpace::Private || self.type_name.trim().ends_with('*');
        let is_open = self.layout.is_none() && !self.is_object && !["", "void"].contains(&element);
        (is_open && is_name && is_data).then_some(element)
    }

    /// Records what its type stands for, or that the compiler would not say.
    pub(crate) fn learn(&mut self, layout: Option<Layout>) {
        let meaning = layout.map_or_else(|| "?".to_owned(), |layout| layout.to_string());
        let learnt = Self::new(&self.name, self.space, &format!("{}{MEANS}{meaning}", self.type_name));
        *self = Self { size: learnt.size.or(self.size), ..learnt };
    }

    #[inline]
    pub(super) fn accepts(&self, arg: &Arg<'_>, types: Types) -> bool {
        self.shape_fits(arg) && (types == Types::Unchecked || self.type_fault(arg).is_none())
    }

    #[inline]
    fn shape_fits(&self, arg: &Arg<'_>) -> bool {
        let fits = match (self.space, arg.value) {
            (AddressSpace::Global, Value::Memory(span, access)) => self.host.is_none_or(|host| {
                let address = span.position().unwrap_or(1);
                (access == Access::Write || host.access == Access::Read)
                    && (span.is_empty() || address % host.alignment == 0)
            }),
            (AddressSpace::Global, Value::Null) | (AddressSpace::Local, Value::Local(_)) => true,
            (AddressSpace::Private, Value::Scalar(bytes)) => self.size.is_none_or(|size| size == bytes.len()),
            _ => false,
        };
        fits && !self.is_object
    }

    #[inline]
    fn type_fault(&self, arg: &Arg<'_>) -> Option<TypeFault> {
        let (layout, given) = (self.layout?, arg.rust_type);
        if layout.builtin.is_some_and(|wanted| !self.numbers_fit(wanted, given.shape)) {
            return Some(TypeFault::Numbers);
        }
        if self.space == AddressSpace::Private || self.host.is_some() {
            return None;
        }
        match (arg.value, layout.builtin, given.shape) {
            // Scalars pass for a pointer to vectors, whose loads assume more than the Rust type promises. Every
            // buffer starts aligned for the widest type.
            (Value::Memory(span, _), ..) if span.offset() & (layout.alignment - 1) != 0 && !span.is_empty() => {
                Some(TypeFault::Alignment(layout.alignment))
            }
            (_, Some(Builtin { components: 3, .. }), Shape::Builtin(Builtin { components: 3, .. })) => {
                Some(TypeFault::Packed)
            }
            (_, None, Shape::Record) => layout.size.filter(|size| given.size % size != 0).map(TypeFault::Stride),
            _ => None,
        }
    }

    #[inline]
    fn numbers_fit(&self, wanted: Builtin, given: Shape) -> bool {
        let given = match given {
            Shape::Builtin(given) => given,
            // Kernels keep 16-bit floats in integers of any width, but another kind of float is a mistake.
            Shape::Half => return wanted.class != Class::Float || wanted.scalar_size == 2,
            Shape::Bfloat => return wanted.class != Class::Float,
            Shape::Record | Shape::Storage => return true,
        };
        let class_fits = match (wanted.class, given.class) {
            (wanted, given) if wanted == given => true,
            // Rust has no stable half, and C programs use `char` for bytes.
            (Class::Float, Class::Unsigned) => wanted.scalar_size == 2,
            (Class::Signed, Class::Unsigned) => self.signless || self.is_alias || wanted.scalar_size == 1,
            // An enum is unsigned in the compiler's eyes, and `i32` in most programs'.
            (Class::Unsigned, Class::Signed) => self.is_alias,
            _ => false,
        };
        if class_fits && wanted.scalar_size == given.scalar_size {
            return true;
        }
        let points_at_bytes = self.space != AddressSpace::Private && wanted.size() == 1;
        // A typedef's data often travels as raw bytes, or as one integer for a whole vector, like a `u32` pixel.
        let is_raw = given.class != Class::Float
            && (given.scalar_size == 1 || (wanted.components > 1 && usize::from(given.scalar_size) == wanted.size()));
        (self.signless && points_at_bytes) || (self.is_alias && (points_at_bytes || is_raw))
    }

    /// Why [`accepts`](Self::accepts) refused, and what to do about it.
    #[cold]
    pub(super) fn mismatch(&self, arg: &Arg<'_>) -> String {
        let spelt = self.type_name.split_once(MEANS).map_or(&*self.type_name, |(spelt, _)| spelt);
        if self.is_object {
            return format!("expected {spelt}, which xpu cannot pass");
        }
        let given = arg.rust_type.name;
        let got = match arg.value {
            Value::Memory(_, Access::Read) => format!("&[{given}]"),
            Value::Memory(_, Access::Write) => format!("&mut [{given}]"),
            Value::Null => "a null pointer".to_owned(),
            Value::Local(_) => format!("Local<{given}>"),
            Value::Scalar(_) => given.to_owned(),
        };
        let space = if self.space == AddressSpace::Local { "local " } else { "" };
        let meaning = self.layout.filter(|_| self.is_alias).and_then(|layout| layout.builtin?.name());
        let meaning = meaning.map_or_else(String::new, |name| format!(" ({} is {name})", element_of(spelt)));
        format!("expected {space}{spelt}{meaning}, got {got}{}", self.explanation(arg))
    }

    fn explanation(&self, arg: &Arg<'_>) -> String {
        match (arg.value, self.size, self.host, self.type_fault(arg)) {
            (Value::Scalar(bytes), Some(size), ..) if size != bytes.len() => {
                format!(" ({} bytes, not {size})", bytes.len())
            }
            (Value::Memory(_, Access::Read), _, Some(HostSlice { access: Access::Write, .. }), _) => {
                " (the host kernel takes it as &mut)".to_owned()
            }
            (Value::Memory(..), _, Some(host), None) => format!(" (it needs an alignment of {} bytes)", host.alignment),
            (Value::Memory(..), _, _, Some(TypeFault::Numbers)) if self.space == AddressSpace::Global => {
                "; to pass the same bytes as another type, `cast` the view or use `launch_untyped`".to_owned()
            }
            _ if !self.shape_fits(arg) => String::new(),
            (.., Some(TypeFault::Numbers)) => "; convert it, or use `launch_untyped` to pass its bits".to_owned(),
            (.., Some(TypeFault::Alignment(bytes))) => format!(
                " (it needs an alignment of {bytes} bytes); start the view at a multiple of that, or give the kernel \
                 its `base_and_offset()`"
            ),
            (.., Some(TypeFault::Packed)) => " (a vector of three takes the room of four)".to_owned(),
            (.., Some(TypeFault::Stride(size))) => format!(
                " (elements of {} bytes, not {size}); pad the Rust struct as OpenCL C does, or `cast` the view to bytes",
                arg.rust_type.size
            ),
            _ => String::new(),
        }
    }
}

/// What a pointer type points at, or else the type itself.
fn element_of(type_name: &str) -> &str {
    type_name.trim().strip_suffix('*').unwrap_or(type_name).trim()
}
