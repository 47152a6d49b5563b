//! A device's universally unique identifier.

use std::{fmt, str::FromStr};

use crate::{Error, Result};

/// The 16 bytes by which OpenCL and Level Zero name the same hardware.
///
/// ```
/// let uuid: xpu_core::Uuid = "86800000-D50B-0000-0000-000000000000".parse()?;
/// assert_eq!(uuid.as_bytes()[..2], [0x86, 0x80]);
/// assert_eq!(uuid.to_string(), "86800000-d50b-0000-0000-000000000000");
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Uuid([u8; 16]);

impl Uuid {
    /// From the bytes in the order in which they print.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The bytes in the order in which they print.
    pub const fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }

    /// Whether it is all zeros, which names nothing.
    pub fn is_nil(&self) -> bool {
        self.0 == [0; 16]
    }
}

/// Takes 32 hexadecimal digits in either case, plain or hyphenated as 8-4-4-4-12.
impl FromStr for Uuid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let shaped = text.len() <= 36 && {
            let groups: Vec<usize> = text.split('-').map(str::len).collect();
            (groups == [32] || groups == [8, 4, 4, 4, 12]) && text.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit())
        };
        let number = shaped.then(|| u128::from_str_radix(&text.replace('-', ""), 16).ok()).flatten();
        number.map(|number| Self(number.to_be_bytes())).ok_or_else(|| {
            Error::invalid(format!("`{text:.64}` is not a UUID: expected 32 hexadecimal digits, as in 8-4-4-4-12"))
        })
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", u128::from_be_bytes(self.0));
        f.pad(&[&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
