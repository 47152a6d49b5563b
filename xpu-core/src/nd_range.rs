//! The index space of a launch.

use crate::{Error, Result};

/// One to three global sizes, with an optional local size and offset. Dimension 0 varies fastest.
///
/// ```
/// use xpu_core::NdRange;
///
/// let range = NdRange::from([1000, 3]).with_local([64, 1]).round_up()?;
/// assert_eq!(range.global(), [1024, 3, 1]);
/// assert_eq!(range.group_counts()?, [16, 3, 1]);
/// assert_eq!(range.reversed().global(), [3, 1024, 1]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NdRange {
    global: Sizes,
    local: Option<Sizes>,
    offset: Option<Sizes>,
}

/// A number, or an array of one to three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sizes {
    values: [usize; 3],
    dimensions: usize,
}

impl Sizes {
    #[inline]
    fn padded(self, pad: usize) -> [usize; 3] {
        std::array::from_fn(|axis| if axis < self.dimensions { self.values[axis] } else { pad })
    }

    #[inline]
    fn given(&self) -> &[usize] {
        &self.values[..self.dimensions]
    }

    fn reversed(mut self) -> Self {
        self.values[..self.dimensions].reverse();
        self
    }
}

macro_rules! conversions {
    ($($from:ty, $dimensions:literal, $pattern:pat => $values:expr;)*) => {$(
        impl From<$from> for Sizes {
            #[inline]
            fn from($pattern: $from) -> Self {
                Self { values: $values, dimensions: $dimensions }
            }
        }

        impl From<$from> for NdRange {
            #[inline]
            fn from(global: $from) -> Self {
                Self { global: global.into(), local: None, offset: None }
            }
        }
    )*};
}

conversions! {
    usize, 1, x => [x, 0, 0];
    [usize; 1], 1, [x] => [x, 0, 0];
    [usize; 2], 2, [x, y] => [x, y, 0];
    [usize; 3], 3, xyz => xyz;
}

impl NdRange {
    /// Sets the size of a work-group: a number, or an array as long as the global size.
    #[must_use]
    pub fn with_local(self, local: impl Into<Sizes>) -> Self {
        Self { local: Some(local.into()), ..self }
    }

    /// Sets the first global index: a number, or an array as long as the global size.
    #[must_use]
    pub fn with_offset(self, offset: impl Into<Sizes>) -> Self {
        Self { offset: Some(offset.into()), ..self }
    }

    /// Rounds each global size up to a multiple of the local size. The kernel must then skip the extra items.
    ///
    /// # Errors
    /// There is no valid local size, or a rounded size overflows.
    pub fn round_up(mut self) -> Result<Self> {
        let local = self.checked_local()?.ok_or_else(|| Error::invalid("rounding a range up needs a local size"))?;
        for (axis, local) in local.into_iter().enumerate().take(self.dimensions()) {
            let rounded = self.global.values[axis].checked_next_multiple_of(local);
            self.global.values[axis] = rounded.ok_or_else(|| self.overflow())?;
        }
        Ok(self)
    }

    /// The same range in SYCL's order, where the last dimension varies fastest.
    #[must_use]
    pub fn reversed(self) -> Self {
        let reversed = |sizes: Option<Sizes>| sizes.map(Sizes::reversed);
        Self { global: self.global.reversed(), local: reversed(self.local), offset: reversed(self.offset) }
    }

    /// 1, 2 or 3.
    #[inline]
    pub fn dimensions(&self) -> usize {
        self.global.dimensions
    }

    /// The global sizes as OpenCL takes them, padded with 1.
    #[inline]
    pub fn global(&self) -> [usize; 3] {
        self.global.padded(1)
    }

    /// The local sizes, padded with 1.
    #[inline]
    pub fn local(&self) -> Option<[usize; 3]> {
        self.local.map(|local| local.padded(1))
    }

    /// The first global index, padded with 0.
    #[inline]
    pub fn offset(&self) -> [usize; 3] {
        self.offset.map_or([0; 3], |offset| offset.padded(0))
    }

    /// The number of work-items, or `usize::MAX` if that overflows.
    pub fn len(&self) -> usize {
        self.global().into_iter().fold(1, usize::saturating_mul)
    }

    /// Whether a global size is 0. Launching such a range does nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.global.given().contains(&0)
    }

    /// The number of work-groups in each dimension, as Level Zero takes them.
    ///
    /// # Errors
    /// The range is not [valid](Self::validate), has no local size, or has more groups in a dimension than 32 bits
    /// hold.
    pub fn group_counts(&self) -> Result<[u32; 3]> {
        self.validate()?;
        let local = self.local().ok_or_else(|| Error::invalid("counting work-groups needs a local size"))?;
        let mut counts = [1; 3];
        for (axis, global) in self.global().into_iter().enumerate() {
            let groups = global / local[axis];
            counts[axis] = u32::try_from(groups).map_err(|_| {
                Error::invalid(format!("{groups} work-groups in dimension {axis} exceed 32 bits; use larger groups"))
            })?;
        }
        Ok(counts)
    }

    /// Checks that the dimensions agree, that nothing overflows, and that the local size divides the global one.
    #[inline]
    pub fn validate(&self) -> Result<()> {
        // Most launches have one dimension and no offset.
        let is_plain = self.dimensions() == 1 && self.offset.is_none();
        let divides =
            |local: Sizes| local.dimensions == 1 && self.global.values[0].checked_rem(local.values[0]) == Some(0);
        if is_plain && self.local.is_none_or(divides) { Ok(()) } else { self.validate_in_full() }
    }

    fn validate_in_full(&self) -> Result<()> {
        let global = self.global();
        if !self.is_empty() && global.into_iter().try_fold(1, usize::checked_mul).is_none() {
            return Err(self.overflow());
        }
        if let Some(offset) = &self.offset {
            self.check_dimensions("offset", offset)?;
            if offset.given().iter().zip(global).any(|(offset, global)| offset.checked_add(global).is_none()) {
                return Err(self.overflow());
            }
        }
        match self.checked_local()? {
            Some(local) if (0..3).any(|axis| !global[axis].is_multiple_of(local[axis])) => {
                Err(Error::invalid(format!(
                    "local size {:?} does not divide global size {:?}; see NdRange::round_up",
                    &local[..self.dimensions()],
                    self.global.given()
                )))
            }
            _ => Ok(()),
        }
    }

    /// Takes a kernel's required size as the local size, dropping its trailing ones where the range has no such axis.
    pub(crate) fn with_required_local(mut self, required: [usize; 3]) -> Self {
        let used = required.iter().rposition(|&size| size > 1).map_or(1, |axis| axis + 1);
        let dimensions = self.dimensions().max(used);
        self.offset = self.offset.map(|offset| match offset.dimensions == self.dimensions() {
            true => Sizes { values: offset.padded(0), dimensions },
            false => offset,
        });
        self.global = Sizes { values: self.global(), dimensions };
        self.with_local(Sizes { values: required, dimensions })
    }

    fn checked_local(&self) -> Result<Option<[usize; 3]>> {
        let Some(local) = &self.local else { return Ok(None) };
        self.check_dimensions("local size", local)?;
        if local.given().contains(&0) {
            return Err(Error::invalid(format!("local size {:?} has a 0; each must be at least 1", local.given())));
        }
        Ok(self.local())
    }

    fn check_dimensions(&self, what: &str, sizes: &Sizes) -> Result<()> {
        if sizes.dimensions == self.dimensions() {
            return Ok(());
        }
        let (given, global) = (sizes.given(), self.global.given());
        Err(Error::invalid(format!("{what} {given:?} and global size {global:?} differ in their dimensions")))
    }

    fn overflow(&self) -> Error {
        Error::invalid(format!("the range of global size {:?} overflows usize", self.global.given()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_dimensions_are_padded() {
        let range = NdRange::from(8).with_local(4).with_offset(2);
        assert_eq!((range.global(), range.local(), range.offset()), ([8, 1, 1], Some([4, 1, 1]), [2, 0, 0]));
        assert_eq!(range.group_counts().unwrap(), [2, 1, 1]);
    }

    #[test]
    fn reversing_turns_every_part() {
        let range = NdRange::from([8, 6, 4]).with_local([4, 3, 2]).with_offset([1, 2, 3]).reversed();
        assert_eq!((range.global(), range.local(), range.offset()), ([4, 6, 8], Some([2, 3, 4]), [3, 2, 1]));
    }

    #[test]
    fn each_bad_range_names_its_fault() {
        for (range, fault) in [
            (NdRange::from(8).with_local(0), "has a 0"),
            (NdRange::from(8).with_local(3), "does not divide"),
            (NdRange::from([8, 8]).with_local(4), "dimensions"),
            (NdRange::from(8).with_offset([1, 1]), "dimensions"),
            (NdRange::from([usize::MAX, 2]), "overflows"),
            (NdRange::from(2).with_offset(usize::MAX), "overflows"),
        ] {
            assert!(range.validate().unwrap_err().to_string().contains(fault), "{range:?}");
        }
        assert!(NdRange::from(usize::MAX).with_local(2).round_up().is_err());
        assert!(NdRange::from(1 << 40).with_local(1).group_counts().is_err());
    }
}
