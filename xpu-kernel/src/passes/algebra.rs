//! The identities by which [`simplify`](super::simplify) rewrites an operation, given how its operands were computed.
//! None changes a float's rounding.

use super::simplify::Simplifier;
use crate::ir::{Address, Operand, Operation, Operation::*, Scalar};

impl Simplifier<'_> {
    /// The operands from which it was computed, if that was by this operation.
    fn made_by<const N: usize>(&self, operation: Operation, operand: Operand) -> Option<[Operand; N]> {
        let (_, operands) = self.definition(operand).filter(|(own, _)| *own == operation)?;
        operands[..].try_into().ok()
    }

    /// An integer as a variable part and a constant, which add up to it.
    fn split(&self, operand: Operand) -> (Operand, u64) {
        self.made_by(Add, operand).and_then(|[part, constant]| Some((part, constant.bits()?))).unwrap_or((operand, 0))
    }

    /// A number that an unsigned integer is sure not to exceed.
    fn most(&self, operand: Operand, depth: usize) -> u64 {
        let any = self.program.type_of(operand).truncate(!0);
        let Some((operation, operands)) = self.definition(operand).filter(|_| depth > 0) else {
            return operand.bits().or(self.ceiling(operand)).unwrap_or(any);
        };
        let (most, from) = (|at: usize| self.most(operands[at], depth - 1), self.program.type_of(operands[0]));
        any.min(match operation {
            And | Min => most(0).min(most(1)),
            Rem => most(1).saturating_sub(1),
            Shr => most(0) >> operands[1].bits().unwrap_or(0),
            Add => most(0).saturating_add(most(1)),
            Mul => most(0).saturating_mul(most(1)),
            Select => most(1).max(most(2)),
            Cast(_) if !from.is_signed() && !from.is_float() => most(0),
            _ => any,
        })
    }

    /// A constant comes last among operands that commute.
    pub(super) fn by_algebra(&mut self, operation: Operation, operands: &[Operand]) -> Option<Operand> {
        let ty = self.program.type_of(operands[0]);
        match (operation, operands) {
            (Select, &[condition, then, otherwise]) => self.select(condition, then, otherwise),
            (Reinterpret(to), &[value]) => {
                self.made_by(Reinterpret(ty), value).map(|[inner]| self.apply(Reinterpret(to), &[inner]))
            }
            _ if ty.is_float() => None,
            (Not, &[value]) => match self.definition(value)? {
                (Not, inner) => Some(inner[0]),
                _ => None,
            },
            (Cast(to), &[value]) if to.is_integer() && to.size() <= ty.size() => {
                if let (part, constant @ 1..) = self.split(value) {
                    let part = self.apply(Cast(to), &[part]);
                    return Some(self.apply(Add, &[part, Operand::constant(to, constant)]));
                }
                let [inner] = self.made_by(Cast(ty), value)?;
                (!self.program.type_of(inner).is_float()).then(|| self.apply(Cast(to), &[inner]))
            }
            (_, &[left, right]) if ty.is_integer() => self.on_integers(operation, ty, left, right),
            _ => None,
        }
    }

    fn select(&mut self, condition: Operand, then: Operand, otherwise: Operand) -> Option<Operand> {
        let same = |own: &Self, value| own.made_by::<3>(Select, value).filter(|[inner, ..]| *inner == condition);
        if let Some([_, then, _]) = same(self, then) {
            return Some(self.apply(Select, &[condition, then, otherwise]));
        }
        if let Some([_, _, otherwise]) = same(self, otherwise) {
            return Some(self.apply(Select, &[condition, then, otherwise]));
        }
        match (then, otherwise) {
            (_, Operand::FALSE) => Some(self.apply(And, &[condition, then])),
            (Operand::TRUE, _) => Some(self.apply(Or, &[condition, otherwise])),
            (Operand::FALSE, _) | (_, Operand::TRUE) => {
                let fails = self.apply(Not, &[condition]);
                Some(self.apply(Select, &[fails, otherwise, then]))
            }
            _ => None,
        }
    }

    fn on_integers(&mut self, operation: Operation, ty: Scalar, left: Operand, right: Operand) -> Option<Operand> {
        let (number, is_unsigned) = (|bits: u64| Operand::constant(ty, bits), !ty.is_signed());
        let ((a, a_constant), (b, b_constant)) = (self.split(left), self.split(right));
        // Constants move outwards, where they meet each other, and at last become an address's displacement.
        let (part, constant) = match (operation, right.bits()) {
            (Add, Some(bits)) if a_constant != 0 => (a, a_constant.wrapping_add(bits)),
            (Sub, Some(bits)) => (a, a_constant.wrapping_sub(bits)),
            (Mul, Some(bits)) if a_constant != 0 => (self.apply(Mul, &[a, right]), a_constant.wrapping_mul(bits)),
            // Neighbouring rows then share their product with a stride.
            (Mul, None) if a_constant != 0 && ty == Scalar::U64 => {
                let products = [a, number(a_constant)].map(|factor| self.apply(Mul, &[right, factor]));
                return Some(self.apply(Add, &products));
            }
            (Add, None) if a_constant | b_constant != 0 => {
                (self.apply(Add, &[a, b]), a_constant.wrapping_add(b_constant))
            }
            // That step to a neighbouring row comes last, so that the rows share the rest of their address too.
            (Add, None) => {
                let [product, step] = self.made_by(Add, right)?;
                let [stride, _] = self.made_by(Mul, product)?;
                let is_step = step == stride
                    || self.made_by(Mul, step).is_some_and(|[own, by]| own == stride && by.bits().is_some());
                let shared = is_step.then(|| self.apply(Add, &[left, product]))?;
                return Some(self.apply(Add, &[shared, step]));
            }
            (Sub, None) if a == b => (number(0), a_constant.wrapping_sub(b_constant)),
            (Sub, None) => {
                let [first, second] = self.made_by(Add, left)?;
                return (first == right).then_some(second).or((second == right).then_some(first));
            }
            (Div, Some(bits)) if is_unsigned && bits.is_power_of_two() => {
                return Some(self.apply(Shr, &[left, Operand::u32(bits.ilog2() as usize)]));
            }
            (Rem, Some(bits)) if is_unsigned && bits.is_power_of_two() => {
                return Some(self.apply(And, &[left, number(bits - 1)]));
            }
            (Lt, Some(bits)) if is_unsigned && self.most(left, 4) < bits => return Some(Operand::TRUE),
            (Le, Some(bits)) if is_unsigned && self.most(left, 4) <= bits => return Some(Operand::TRUE),
            (Min, Some(bits)) if is_unsigned && self.most(left, 4) <= bits => return Some(left),
            // The test of an enum's variant becomes the condition that chose the variant.
            (Eq | Ne, Some(_)) => {
                let [condition, then, otherwise] = self.made_by(Select, left)?;
                then.bits().and(otherwise.bits())?;
                let [then, otherwise] = [then, otherwise].map(|value| self.apply(operation, &[value, right]));
                return Some(self.apply(Select, &[condition, then, otherwise]));
            }
            _ => return None,
        };
        Some(self.apply(Add, &[part, number(constant)]))
    }

    /// Takes the constants in an address's start and index into its displacement and its stride.
    pub(super) fn simplify_address(&mut self, address: &mut Address) {
        if let Some(element) = &mut address.element
            && let (index, constant @ 1..) = self.split(element.index)
        {
            (element.index, element.len) = (index, None);
            address.displacement = address.displacement.wrapping_add(constant.wrapping_mul(element.stride as u64));
        }
        if let Some(element) = address.element.as_mut().filter(|element| element.len.is_none())
            && let Some([index, Operand::Constant(_, factor @ ..0x1000)]) = self.made_by(Mul, element.index)
            && element.stride < 0x1000
        {
            (element.index, element.stride) = (index, element.stride * factor as usize);
        }
        if let (start, constant @ 1..) = self.split(address.start) {
            (address.start, address.displacement) = (start, address.displacement.wrapping_add(constant));
            address.alignment = address.alignment.min(1 << constant.trailing_zeros().min(12));
        }
        address.settle();
    }
}
