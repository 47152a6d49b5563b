//! The kernels, types and constants that a SPIR-V module declares.

use std::collections::HashMap;

use rspirv::{
    binary::{Consumer, ParseAction, parse_words},
    dr::{Instruction, ModuleHeader, Operand},
    spirv::{Decoration, ExecutionModel, Op, StorageClass, Word},
};

use crate::{
    backend::{AddressSpace, Parameter},
    kernel::{Builtin, Class, Layout},
    program::binary::Signatures,
};

#[derive(Clone, Copy)]
enum Type {
    Bool,
    Number(Builtin),
    Pointer(StorageClass, Word),
    /// What xpu cannot pass, by its name in OpenCL C.
    Object(&'static str),
}

#[derive(Default)]
pub(super) struct Declarations {
    entry_points: Vec<(ExecutionModel, Word, String)>,
    names: HashMap<Word, String>,
    /// The parameters' types as the source spelt them, by kernel. Compilers add these as a string.
    source_types: HashMap<String, Vec<String>>,
    types: HashMap<Word, Type>,
    /// Each function's parameters, as their ids and their types' ids.
    functions: HashMap<Word, Vec<(Word, Word)>>,
    current_function: Word,
    spec_ids: HashMap<u32, Word>,
    constant_types: HashMap<Word, Word>,
}

impl Declarations {
    pub(super) fn reads(op: Op, instruction: &[u32]) -> bool {
        use Op::*;
        match op {
            Decorate => instruction.get(2) == Some(&(Decoration::SpecId as u32)),
            EntryPoint | Name | String | Function | FunctionParameter => true,
            SpecConstant | SpecConstantTrue | SpecConstantFalse => true,
            TypeBool | TypeInt | TypeFloat | TypeVector | TypePointer => true,
            TypeImage | TypeSampler | TypePipe | TypeQueue => true,
            _ => false,
        }
    }

    pub(super) fn parse(words: &[u32]) -> Result<Self, String> {
        let mut declarations = Self::default();
        parse_words(words, &mut declarations).map_err(|error| error.to_string())?;
        Ok(declarations)
    }

    pub(super) fn constant_id(&self, spec_id: u32) -> Option<Word> {
        self.spec_ids.get(&spec_id).copied()
    }

    pub(super) fn constant_size(&self, spec_id: u32) -> Option<usize> {
        match self.types.get(self.constant_types.get(self.spec_ids.get(&spec_id)?)?)? {
            Type::Bool => Some(1),
            Type::Number(number) => Some(number.size()),
            _ => None,
        }
    }

    pub(super) fn signatures(&self) -> Result<Signatures, String> {
        let signature = |(model, function, name): &(ExecutionModel, Word, String)| {
            if *model != ExecutionModel::Kernel {
                return Err(format!("`{name}` is a {model:?} shader, and only OpenCL-style kernels can run"));
            }
            let ids = self.functions.get(function).ok_or_else(|| format!("it is truncated before kernel `{name}`"))?;
            let spelt = self.source_types.get(name).filter(|types| types.len() == ids.len());
            let parameter =
                |(index, &(id, type_id)): (usize, _)| self.parameter(id, type_id, spelt.map(|types| &*types[index]));
            Ok((name.clone(), ids.iter().enumerate().map(parameter).collect()))
        };
        self.entry_points.iter().map(signature).collect()
    }

    /// `None` for a type that is not known to be a pointer or a value.
    fn parameter(&self, id: Word, type_id: Word, spelt: Option<&str>) -> Option<Parameter> {
        let name_of = |type_id: Word| match self.types.get(&type_id) {
            Some(Type::Number(number)) => number.name().unwrap_or_default(),
            _ => self.names.get(&type_id).map_or("struct".into(), |name| name.replace('.', " ")),
        };
        let name = self.names.get(&id).map_or("", String::as_str);
        let declared = *self.types.get(&type_id)?;
        let (space, derived) = match declared {
            Type::Object(object) if object.starts_with("image") => (AddressSpace::Global, object.to_owned()),
            Type::Object(object) => return Some(Parameter::new(name, AddressSpace::Private, object)),
            // A struct is passed by value as a pointer to a private copy.
            Type::Pointer(StorageClass::Function, pointee) => (AddressSpace::Private, name_of(pointee)),
            Type::Pointer(StorageClass::Workgroup, pointee) => (AddressSpace::Local, name_of(pointee) + "*"),
            Type::Pointer(_, pointee) => (AddressSpace::Global, name_of(pointee) + "*"),
            Type::Bool | Type::Number(_) => (AddressSpace::Private, name_of(type_id)),
        };
        let mut parameter = Parameter::new(name, space, spelt.unwrap_or(&derived));
        parameter.signless = spelt.is_none();
        if let Type::Number(number) = declared {
            parameter.size = Some(number.size());
            if parameter.unknown_type().is_some() && number.name().is_some() {
                parameter.learn(Some(Layout::of(number)));
            }
        }
        Some(parameter)
    }

    fn declared_type(&self, op: Op, operands: &[Operand]) -> Option<Type> {
        let scalar = |class, bits: u32| {
            Some(Type::Number(Builtin { class, scalar_size: u8::try_from(bits / 8).ok()?, components: 1 }))
        };
        match (op, operands) {
            (Op::TypeBool, _) => Some(Type::Bool),
            (Op::TypeInt, &[Operand::LiteralBit32(bits), ..]) => scalar(Class::Signed, bits),
            (Op::TypeFloat, &[Operand::LiteralBit32(bits), ..]) => scalar(Class::Float, bits),
            (Op::TypeVector, &[Operand::IdRef(element), Operand::LiteralBit32(components)]) => {
                match self.types.get(&element)? {
                    Type::Number(number) => {
                        Some(Type::Number(Builtin { components: components.try_into().ok()?, ..*number }))
                    }
                    _ => None,
                }
            }
            (Op::TypePointer, &[Operand::StorageClass(class), Operand::IdRef(pointee)]) => {
                Some(Type::Pointer(class, pointee))
            }
            (Op::TypeImage, _) => Some(Type::Object("image_t")),
            (Op::TypeSampler, _) => Some(Type::Object("sampler_t")),
            (Op::TypePipe, _) => Some(Type::Object("pipe of packets")),
            (Op::TypeQueue, _) => Some(Type::Object("queue_t")),
            _ => None,
        }
    }
}

impl Consumer for Declarations {
    fn initialize(&mut self) -> ParseAction {
        ParseAction::Continue
    }

    fn finalize(&mut self) -> ParseAction {
        ParseAction::Continue
    }

    fn consume_header(&mut self, _: ModuleHeader) -> ParseAction {
        ParseAction::Continue
    }

    fn consume_instruction(&mut self, instruction: Instruction) -> ParseAction {
        use Operand::{IdRef, LiteralBit32, LiteralString};
        let (id, type_id) = (instruction.result_id.unwrap_or(0), instruction.result_type.unwrap_or(0));
        match (instruction.class.opcode, &instruction.operands[..]) {
            (Op::EntryPoint, [Operand::ExecutionModel(model), IdRef(function), LiteralString(name), ..]) => {
                self.entry_points.push((*model, *function, name.clone()));
            }
            (Op::Name, [IdRef(target), LiteralString(name)]) => drop(self.names.insert(*target, name.clone())),
            (Op::String, [LiteralString(text)]) => {
                if let Some((kernel, types)) = text.strip_prefix("kernel_arg_type.").and_then(|t| t.split_once('.')) {
                    self.source_types.insert(kernel.into(), types.split_terminator(',').map(String::from).collect());
                }
            }
            (Op::Decorate, [IdRef(target), _, LiteralBit32(spec_id)]) => drop(self.spec_ids.insert(*spec_id, *target)),
            (Op::SpecConstant | Op::SpecConstantTrue | Op::SpecConstantFalse, _) => {
                self.constant_types.insert(id, type_id);
            }
            (Op::Function, _) => {
                self.current_function = id;
                self.functions.insert(id, Vec::new());
            }
            (Op::FunctionParameter, _) => self.functions.entry(self.current_function).or_default().push((id, type_id)),
            (op, operands) => self.types.extend(self.declared_type(op, operands).map(|declared| (id, declared))),
        }
        ParseAction::Continue
    }
}
