//! Version numbers that compare as numbers.

use std::{fmt, str::FromStr};

use crate::{Error, Result};

/// The first three numbers of a driver's version. Missing ones are 0.
///
/// ```
/// use xpu_core::DriverVersion;
///
/// assert_eq!("3.1+debian".parse::<DriverVersion>()?, DriverVersion::new(3, 1, 0));
/// assert!("22.43.24595".parse::<DriverVersion>()? < DriverVersion::new(23, 9, 0));
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DriverVersion([u32; 3]);

impl DriverVersion {
    const MAX_TEXT: usize = 1024;

    /// From its numbers.
    pub const fn new(major: u32, minor: u32, build: u32) -> Self {
        Self([major, minor, build])
    }

    /// The first number.
    pub const fn major(self) -> u32 {
        self.0[0]
    }

    /// The second number.
    pub const fn minor(self) -> u32 {
        self.0[1]
    }

    /// The third number.
    pub const fn build(self) -> u32 {
        self.0[2]
    }
}

/// Reads the first run of dotted numbers in a text of at most 1,024 bytes.
impl FromStr for DriverVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refusal = || Error::invalid(format!("`{text:.64}` is not a driver version such as 22.43.24595"));
        if text.len() > Self::MAX_TEXT {
            return Err(refusal());
        }
        let from_digit = &text[text.find(|c: char| c.is_ascii_digit()).ok_or_else(refusal)?..];
        let dotted = from_digit.split(|c: char| c != '.' && !c.is_ascii_digit()).next().unwrap_or_default();
        let mut numbers = [0; 3];
        for (number, digits) in numbers.iter_mut().zip(dotted.split('.').take_while(|digits| !digits.is_empty())) {
            *number = digits.parse().map_err(|_| refusal())?;
        }
        Ok(Self(numbers))
    }
}

impl fmt::Display for DriverVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major(), self.minor(), self.build())
    }
}

/// An NVIDIA GPU's generation, such as 9.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ComputeCapability(u32, u32);

impl ComputeCapability {
    /// From its numbers.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self(major, minor)
    }

    /// The first number.
    pub const fn major(self) -> u32 {
        self.0
    }

    /// The second number.
    pub const fn minor(self) -> u32 {
        self.1
    }
}

impl fmt::Display for ComputeCapability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
