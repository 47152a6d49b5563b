//! SPIR-V: a check of its structure, since drivers end the process on bad bytes, and its kernels' signatures.
//!
//! This is no validator. It catches what users really pass by mistake: another kind of file, a truncated one, a
//! shader, or a module whose words have slipped.

mod declarations;

use std::collections::HashSet;

use declarations::Declarations;
use rspirv::spirv::{self, Op};

use super::binary::Signatures;
use crate::{Error, Result, backend::SpecConstant};

const MAX_BYTES: usize = 256 << 20;
const HEADER_WORDS: usize = 5;
/// The specification's universal limit. Drivers allocate a table of this size.
const MAX_ID_BOUND: u32 = 0x3f_ffff;

pub(super) struct Module {
    pub(super) words: Vec<u32>,
    pub(super) signatures: Signatures,
    declarations: Declarations,
}

fn malformed(fault: impl std::fmt::Display) -> Error {
    Error::invalid(format!("not a usable SPIR-V module: {fault}"))
}

impl Module {
    /// A user's module. One that was cut off before its first kernel would otherwise look whole.
    pub(super) fn read(bytes: &[u8]) -> Result<Self> {
        let module = Self::read_compiled(bytes)?;
        if module.signatures.is_empty() { Err(malformed("it has no kernel, or is truncated")) } else { Ok(module) }
    }

    /// A module that a backend has just compiled, which may have no kernel.
    pub(super) fn read_compiled(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_BYTES {
            return Err(malformed(format_args!("its {} bytes are over the limit of 256 MiB", bytes.len())));
        }
        let read_word = match bytes.first_chunk() {
            Some(&magic) if u32::from_le_bytes(magic) == spirv::MAGIC_NUMBER => u32::from_le_bytes,
            Some(&magic) if u32::from_be_bytes(magic) == spirv::MAGIC_NUMBER => u32::from_be_bytes,
            _ => return Err(malformed("it does not start with SPIR-V's magic number")),
        };
        let (chunks, []) = bytes.as_chunks() else { return Err(malformed("it is truncated inside a word")) };
        let words: Vec<u32> = chunks.iter().copied().map(read_word).collect();
        let declarations = Declarations::parse(&check_structure(&words)?).map_err(malformed)?;
        let signatures = declarations.signatures().map_err(malformed)?;
        Ok(Self { words, signatures, declarations })
    }

    /// Checks a constant, and makes its value the module's default too. Mesa's binaries hold the module without the
    /// values that were set, and would otherwise come back from the cache with the old defaults.
    pub(super) fn specialise(&mut self, constant: &SpecConstant) -> Result<()> {
        self.check_constant(constant)?;
        let (id, mut value) = (self.declarations.constant_id(constant.id), [0; 8]);
        value.iter_mut().zip(&constant.value).for_each(|(byte, given)| *byte = *given);
        let value = u64::from_le_bytes(value);
        let mut rest = &mut self.words[HEADER_WORDS..];
        while let Some(instruction) = rest.first().copied().and_then(|first| rest.split_off_mut(..first as usize >> 16))
        {
            match (Op::from_u32(instruction[0] & 0xffff), instruction) {
                (Some(Op::SpecConstant), [_, _, result, words @ ..]) if Some(*result) == id => {
                    words.iter_mut().zip([value as u32, (value >> 32) as u32]).for_each(|(word, new)| *word = new);
                }
                (Some(Op::SpecConstantTrue | Op::SpecConstantFalse), [first, _, result]) if Some(*result) == id => {
                    *first = 3 << 16 | if value == 0 { Op::SpecConstantFalse } else { Op::SpecConstantTrue } as u32;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Level Zero reads a constant without being told its size, so a wrong one must never reach it.
    fn check_constant(&self, constant: &SpecConstant) -> Result<()> {
        let (id, given) = (constant.id, constant.value.len());
        match self.declarations.constant_size(id) {
            Some(size) if size == given => Ok(()),
            Some(size) => Err(Error::invalid(format!("specialisation constant {id} has {size} bytes, not {given}"))),
            None => Err(Error::invalid(format!("the module has no specialisation constant {id}"))),
        }
    }
}

/// Walks the instructions, and gives the header with those that [`Declarations`] reads. The others may belong to
/// extensions that the parser does not know.
fn check_structure(words: &[u32]) -> Result<Vec<u32>> {
    let Some((header @ &[_, version, _, bound, schema], mut rest)) = words.split_first_chunk::<HEADER_WORDS>() else {
        return Err(malformed("it is truncated inside its header"));
    };
    if version & 0xffff_00ff != 0x0001_0000 || schema != 0 || bound > MAX_ID_BOUND {
        return Err(malformed("its header has an unknown version, schema or id bound"));
    }
    let mut kept = header.to_vec();
    let (mut defined, mut used) = (HashSet::new(), Vec::new());
    let (mut in_function, mut has_memory_model, mut has_unknown_ids) = (false, false, false);
    while let Some(&first) = rest.first() {
        let at = words.len() - rest.len();
        let instruction = rest.split_off(..(first >> 16) as usize).filter(|instruction| !instruction.is_empty());
        let instruction =
            instruction.ok_or_else(|| malformed(format_args!("it is truncated or damaged at word {at}")))?;
        let Some(op) = Op::from_u32(first & 0xffff) else {
            has_unknown_ids = true;
            continue;
        };
        if let Some(id) =
            result_id(op, instruction).map_err(|()| malformed(format_args!("word {at} lacks operands")))?
            && (id == 0 || id >= bound || !defined.insert(id))
        {
            return Err(malformed(format_args!("id {id} at word {at} is out of bounds or defined twice")));
        }
        match op {
            Op::Function | Op::FunctionEnd if in_function == (op == Op::Function) => {
                return Err(malformed(format_args!("functions are not properly closed at word {at}")));
            }
            Op::Function | Op::FunctionEnd => in_function = !in_function,
            Op::MemoryModel => has_memory_model = true,
            // These may point forward, so they show a module that was cut between two functions.
            Op::FunctionCall => used.extend(instruction.get(3).copied()),
            Op::Name | Op::Decorate => used.extend(instruction.get(1).copied()),
            _ => {}
        }
        if Declarations::reads(op, instruction) {
            kept.extend(instruction);
        }
    }
    if in_function || !has_memory_model || (!has_unknown_ids && used.iter().any(|id| !defined.contains(id))) {
        return Err(malformed("it is truncated"));
    }
    Ok(kept)
}

/// The id that an instruction defines. Fails if it is shorter than its grammar allows.
fn result_id(op: Op, instruction: &[u32]) -> Result<Option<u32>, ()> {
    use rspirv::grammar::{INSTRUCTION_TABLE, OperandKind, OperandQuantifier};
    let Some(grammar) = INSTRUCTION_TABLE.lookup_opcode(op as u32) else { return Ok(None) };
    let required = grammar.operands.iter().filter(|operand| operand.quantifier == OperandQuantifier::One).count();
    if instruction.len() <= required {
        return Err(());
    }
    let position = grammar.operands.iter().position(|operand| operand.kind == OperandKind::IdResult);
    Ok(position.and_then(|position| instruction.get(position + 1).copied()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &[u8] = include_bytes!("../../../tests/data/answer.spv");

    #[test]
    fn either_byte_order_gives_the_signature() {
        let swapped: Vec<u8> = MODULE.chunks(4).flat_map(|word| word.iter().rev()).copied().collect();
        for bytes in [MODULE, &swapped] {
            let signatures = Module::read(bytes).unwrap().signatures;
            let [out] = &signatures["answer"].as_deref().unwrap() else { panic!("{signatures:?}") };
            assert_eq!((&*out.name, &*out.type_name, out.signless), ("out", "int*", true));
        }
    }

    #[test]
    fn a_constant_becomes_the_default_and_nothing_else_changes() {
        let (plain, mut special) = (Module::read(MODULE).unwrap(), Module::read(MODULE).unwrap());
        special.specialise(&SpecConstant { id: 7, value: 5u32.to_ne_bytes().into() }).unwrap();
        let changed: Vec<_> = plain.words.into_iter().zip(special.words).filter(|(old, new)| old != new).collect();
        assert_eq!(changed, [(42, 5)]);
    }

    #[test]
    fn every_truncation_is_refused() {
        assert!((0..MODULE.len()).all(|len| Module::read(&MODULE[..len]).is_err()));
    }

    #[test]
    fn damaged_words_never_panic_and_are_mostly_refused() {
        let (mut random, mut refused) = (fastrand::Rng::with_seed(5), 0);
        for _ in 0..20_000 {
            let mut bytes = MODULE.to_vec();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len());
                bytes[at] = if random.bool() { random.u8(..) } else { random.u8(..16) };
            }
            refused += usize::from(Module::read(&bytes).is_err());
        }
        assert!(refused > 10_000, "{refused}");
    }

    #[test]
    fn an_oversized_module_is_refused_unread() {
        assert!(Module::read(&vec![0; MAX_BYTES + 4]).is_err_and(|error| error.to_string().contains("256 MiB")));
    }
}
