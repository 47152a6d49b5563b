//! Patterns: what they test, and what they bind. As in Rust, one that meets a reference looks through it.

#![allow(missing_docs, reason = "only the macros use these")]

use std::collections::BTreeMap;

use xpu_core::Result;

use super::{Datum, Id, Recorder, Type, misuse, types::position_name};
use crate::ir::{Operand, Operation, Scalar};

#[derive(Clone, Copy, Debug)]
pub enum Pattern<'a> {
    Any,
    /// Binds the variable of this number, if the inner pattern matches.
    Bind(usize, Mode, &'a Pattern<'a>),
    /// `&inner`
    Reference(&'a Pattern<'a>),
    /// A struct, or the variant of this name, with some of its fields.
    Named(&'a str, &'a [(&'a str, Pattern<'a>)]),
    /// The same by position, or a tuple: its first fields and, after a `..`, its last.
    Positional(&'a str, &'a [Pattern<'a>], &'a [Pattern<'a>]),
    /// The first elements, the pattern of those between if there is a `..`, and the last.
    Elements(&'a [Pattern<'a>], Option<&'a Pattern<'a>>, &'a [Pattern<'a>]),
    Equal(Literal),
    /// A start, an end, and whether that is included.
    Range(Option<Literal>, Option<Literal>, bool),
    Either(&'a [Pattern<'a>]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// By reference if the pattern has looked through one.
    Default,
    Value,
    Reference,
}

/// A number takes the type of what it is compared with.
#[derive(Clone, Copy, Debug)]
pub enum Literal {
    Integer(i128),
    Float(f32, f64),
    Constant(Id),
}

struct Matching {
    /// The block to leave if the value does not match. Without one, it is sure to.
    otherwise: Option<usize>,
    bindings: BTreeMap<usize, Datum>,
}

impl Recorder {
    /// Gives the pattern's variables in the order of their numbers.
    pub(crate) fn destructure(
        &mut self,
        subject: Id,
        pattern: &Pattern<'_>,
        otherwise: Option<usize>,
    ) -> Result<Vec<Id>> {
        let (subject, mut matching) = (self.datum(subject)?, Matching { otherwise, bindings: BTreeMap::new() });
        self.matches(subject, pattern, Mode::Value, &mut matching)?;
        Ok(matching.bindings.into_values().map(|datum| self.handle(datum)).collect())
    }

    fn test(&mut self, holds: Operand, matching: &Matching) -> Result<()> {
        matching.otherwise.map_or(Ok(()), |label| self.leave_unless(holds, label))
    }

    fn matches(
        &mut self,
        mut subject: Datum,
        pattern: &Pattern<'_>,
        mut mode: Mode,
        matching: &mut Matching,
    ) -> Result<()> {
        if self.is_unreachable {
            return Ok(());
        }
        let looks_through =
            !matches!(pattern, Pattern::Any | Pattern::Bind(..) | Pattern::Reference(_) | Pattern::Either(_));
        if looks_through && self.is_reference(&subject) {
            (subject, mode) = (self.through_references(subject)?, Mode::Reference);
        }
        match *pattern {
            Pattern::Any => Ok(()),
            Pattern::Bind(number, own, inner) => {
                self.matches(subject.clone(), inner, mode, matching)?;
                let is_borrowed = (if own == Mode::Default { mode } else { own }) == Mode::Reference;
                let bound = if is_borrowed { subject.reference() } else { self.value_of(subject)? };
                matching.bindings.insert(number, bound);
                Ok(())
            }
            Pattern::Reference(inner) => {
                self.target_of(subject).and_then(|target| self.matches(target, inner, Mode::Value, matching))
            }
            Pattern::Named(name, fields) => self.fields_match(&subject, name, fields, mode, matching),
            Pattern::Positional(name, first, last) => {
                let count = self.shape_of(&subject)?.variant(name)?.1.len();
                let numbers = (0..first.len()).chain(count.saturating_sub(last.len())..count);
                let fields = Vec::from_iter(numbers.map(position_name).zip(first.iter().chain(last).copied()));
                self.fields_match(&subject, name, &fields, mode, matching)
            }
            Pattern::Elements(first, between, last) => {
                self.elements_match(subject, (first, between, last), mode, matching)
            }
            Pattern::Equal(literal) => {
                let expected = self.literal(literal, &subject)?;
                self.are_equal(subject, expected).and_then(|holds| self.test(holds, matching))
            }
            Pattern::Range(start, end, is_inclusive) => {
                let below = if is_inclusive { Operation::Le } else { Operation::Lt };
                for (bound, comparison, is_start) in [(start, Operation::Le, true), (end, below, false)] {
                    let (Some(bound), mut operands) = (bound, Vec::new()) else { continue };
                    let bound = self.literal(bound, &subject)?;
                    let sides = if is_start { [bound, subject.clone()] } else { [subject.clone(), bound] };
                    sides.into_iter().try_for_each(|side| self.flatten(side, &mut operands))?;
                    self.compute(comparison, &operands).and_then(|holds| self.test(holds, matching))?;
                }
                Ok(())
            }
            Pattern::Either(cases) => self.any_matches(&subject, cases, mode, matching),
        }
    }

    fn literal(&mut self, literal: Literal, like: &Datum) -> Result<Datum> {
        Ok(Datum::Scalar(match (literal, self.type_of(like)?) {
            (Literal::Constant(id), _) => return self.datum(id),
            (Literal::Integer(number), Type::Scalar(ty)) => Operand::constant(ty, number as u64),
            (Literal::Float(number, _), Type::Scalar(ty @ Scalar::F32)) => {
                Operand::Constant(ty, number.to_bits().into())
            }
            (Literal::Float(_, number), Type::Scalar(ty @ Scalar::F64)) => Operand::Constant(ty, number.to_bits()),
            _ => return Err(misuse("a value has the wrong type")),
        }))
    }

    fn fields_match(
        &mut self,
        subject: &Datum,
        name: &str,
        fields: &[(&str, Pattern<'_>)],
        mode: Mode,
        matching: &mut Matching,
    ) -> Result<()> {
        let (variant, own) = self.shape_of(subject)?.variant(name)?;
        if let Some(variant) = variant {
            let found = self.field_of(subject, 0..1, "variant")?;
            self.are_equal(found, Datum::Scalar(Operand::u32(variant))).and_then(|holds| self.test(holds, matching))?;
        }
        fields.iter().try_for_each(|(name, pattern)| {
            self.matches(self.field_of(subject, own.clone(), name)?, pattern, mode, matching)
        })
    }

    fn elements_match(
        &mut self,
        subject: Datum,
        (first, between, last): (&[Pattern<'_>], Option<&Pattern<'_>>, &[Pattern<'_>]),
        mode: Mode,
        matching: &mut Matching,
    ) -> Result<()> {
        let is_array = matches!(subject, Datum::Place(_));
        let (slice, named) = (self.slice_of(subject)?, Operand::u64(first.len() + last.len()));
        let fits =
            self.program.apply(if between.is_some() { Operation::Le } else { Operation::Eq }, [named, slice.len]);
        self.test(fits, matching)?;
        let end = self.program.apply_constant(Operation::Sub, slice.len, last.len());
        for (start, patterns) in [(Operand::u64(0), first), (end, last)] {
            for (number, pattern) in patterns.iter().enumerate() {
                let index = self.program.apply_constant(Operation::Add, start, number);
                let element = self.checked_element(&slice, index);
                self.matches(Datum::Place(element), pattern, mode, matching)?;
            }
        }
        let Some(between @ Pattern::Bind(..)) = between else { return Ok(()) };
        let part = self.checked_range(&slice, Operand::u64(first.len()), end, false);
        let part = match part.len.bits().filter(|_| is_array && !self.is_unreachable) {
            Some(len) if fits == Operand::TRUE => {
                Datum::Place(part.first.part(0, &Type::Array(part.first.ty.clone().into(), len as usize)))
            }
            _ => Datum::Slice(part),
        };
        self.matches(part, between, mode, matching)
    }

    /// Tries the cases in turn. The one that matches leaves their block with its variables.
    fn any_matches(
        &mut self,
        subject: &Datum,
        cases: &[Pattern<'_>],
        mode: Mode,
        matching: &mut Matching,
    ) -> Result<()> {
        let (end, mut numbers) = (self.open_labelled()?, Vec::new());
        for (at, case) in cases.iter().enumerate() {
            let next = self.open_labelled()?;
            let otherwise = if at + 1 == cases.len() { matching.otherwise } else { Some(next) };
            let mut own = Matching { otherwise, bindings: BTreeMap::new() };
            self.matches(subject.clone(), case, mode, &mut own)?;
            if !self.is_unreachable {
                numbers = Vec::from_iter(own.bindings.keys().copied());
                let variables = self.tuple_of(own.bindings.into_values().collect()).map(|tuple| self.handle(tuple))?;
                self.leave(end, variables)?;
            }
            self.close(Id::default())?;
        }
        let variables = self.close(Id::default())?;
        if let Ok(Datum::Parts(_, parts)) = self.datum(variables) {
            matching.bindings.extend(numbers.into_iter().zip(parts));
        }
        Ok(())
    }
}
