//! A kernel's parameter, and whether an argument fits it.

use super::{
    arg::{Arg, Value},
    types::{Builtin, Class},
};
use crate::{backend::AddressSpace, order::Access};

/// One parameter of a kernel, as a driver describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub(crate) name: String,
    pub(crate) space: AddressSpace,
    pub(crate) type_name: String,
    /// SPIR-V without type names has integers that are neither signed nor unsigned, and bytes for `void`.
    pub(crate) signless: bool,
    /// The size of a value, where it is known.
    pub(crate) size: Option<usize>,
    builtin: Option<Builtin>,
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

enum LayoutFault {
    Alignment(usize),
    Packed,
}

impl Parameter {
    /// `type_name` is in OpenCL C without qualifiers, such as `float4*` or `Point`. `name` may be empty.
    pub fn new(name: &str, space: AddressSpace, type_name: &str) -> Self {
        let element = type_name.trim().strip_suffix('*');
        let builtin = Builtin::parse(element.unwrap_or(type_name).trim());
        let is_image = type_name.starts_with("image") && type_name.ends_with("_t") && space == AddressSpace::Global;
        let is_object = is_image || type_name.starts_with("pipe ") || ["sampler_t", "queue_t"].contains(&type_name);
        let size = builtin.filter(|_| space == AddressSpace::Private).map(Builtin::size);
        let (name, type_name) = (name.to_owned(), type_name.to_owned());
        Self { name, space, type_name, signless: false, size, builtin, is_object, host: None }
    }

    /// The parameter of a host kernel that takes `T`s.
    pub(crate) fn host<T: bytemuck::Pod>(space: AddressSpace, access: Option<Access>) -> Self {
        let rust_type = super::types::RustType::of::<T>();
        let by_value = space == AddressSpace::Private;
        let element = rust_type.builtin.and_then(Builtin::name).unwrap_or_else(|| rust_type.name.to_owned());
        Self {
            size: by_value.then_some(size_of::<T>()),
            builtin: rust_type.builtin,
            host: access.map(|access| HostSlice { access, alignment: align_of::<T>() }),
            ..Self::new("", space, &if by_value { element } else { element + "*" })
        }
    }

    #[inline]
    pub(super) fn accepts(&self, arg: &Arg<'_>, types: Types) -> bool {
        let shape_fits = match (self.space, arg.value) {
            (AddressSpace::Global, Value::Memory(span, access)) => self.host.is_none_or(|host| {
                let address = span.native().map_or(1, crate::NativeMemory::position);
                (access == Access::Write || host.access == Access::Read)
                    && (span.is_empty() || address % host.alignment == 0)
            }),
            (AddressSpace::Global, Value::Null) | (AddressSpace::Local, Value::Local(_)) => true,
            (AddressSpace::Private, Value::Scalar(bytes)) => self.size.is_none_or(|size| size == bytes.len()),
            _ => false,
        };
        let types_fit = || self.scalar_fits(arg.rust_type.builtin) && self.layout_fault(arg).is_none();
        shape_fits && !self.is_object && (types == Types::Unchecked || types_fit())
    }

    /// Scalars pass for a pointer to vectors, whose loads assume more than the Rust type promises.
    #[inline]
    fn layout_fault(&self, arg: &Arg<'_>) -> Option<LayoutFault> {
        let wanted = self.builtin.filter(|_| self.host.is_none())?;
        match arg.value {
            // Every buffer starts aligned for the widest type.
            Value::Memory(span, _) if span.offset() & (wanted.size() - 1) != 0 && !span.is_empty() => {
                Some(LayoutFault::Alignment(wanted.size()))
            }
            _ if wanted.lanes == 3 && arg.rust_type.builtin?.lanes == 3 && self.space != AddressSpace::Private => {
                Some(LayoutFault::Packed)
            }
            _ => None,
        }
    }

    #[inline]
    fn scalar_fits(&self, given: Option<Builtin>) -> bool {
        let (Some(wanted), Some(given)) = (self.builtin, given) else { return true };
        let points_at_bytes = self.space != AddressSpace::Private && (wanted.scalar_size, wanted.lanes) == (1, 1);
        let class_fits = match (wanted.class, given.class) {
            (wanted, given) if wanted == given => true,
            // Rust has no stable half, and C programs use `char` for bytes.
            (Class::Float, Class::Unsigned) => wanted.scalar_size == 2,
            (Class::Signed, Class::Unsigned) => self.signless || wanted.scalar_size == 1,
            _ => false,
        };
        (self.signless && points_at_bytes) || (class_fits && wanted.scalar_size == given.scalar_size)
    }

    /// Why [`accepts`](Self::accepts) refused.
    #[cold]
    pub(super) fn mismatch(&self, arg: &Arg<'_>) -> String {
        let (wanted, given) = (&self.type_name, arg.rust_type.name);
        if self.is_object {
            return format!("expected {wanted}, which xpu cannot pass");
        }
        let got = match arg.value {
            Value::Memory(_, Access::Read) => format!("&[{given}]"),
            Value::Memory(_, Access::Write) => format!("&mut [{given}]"),
            Value::Null => "a null pointer".to_owned(),
            Value::Local(_) => format!("Local<{given}>"),
            Value::Scalar(_) => given.to_owned(),
        };
        let detail = match (arg.value, self.size, self.host) {
            (Value::Scalar(bytes), Some(size), _) if size != bytes.len() => {
                format!(" ({} bytes, not {size})", bytes.len())
            }
            (Value::Memory(_, Access::Read), _, Some(HostSlice { access: Access::Write, .. })) => {
                " (the host kernel takes it as &mut)".to_owned()
            }
            (Value::Memory(..), _, Some(host)) if self.scalar_fits(arg.rust_type.builtin) => {
                format!(" (it needs an alignment of {} bytes)", host.alignment)
            }
            _ => match self.layout_fault(arg) {
                Some(LayoutFault::Alignment(bytes)) => format!(" (it needs an alignment of {bytes} bytes)"),
                Some(LayoutFault::Packed) => " (a vector of three takes the room of four)".to_owned(),
                None => String::new(),
            },
        };
        let space = if self.space == AddressSpace::Local { "local " } else { "" };
        format!("expected {space}{wanted}, got {got}{detail}")
    }
}
