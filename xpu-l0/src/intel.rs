//! What a PCI id says about an Intel GPU, for drivers that are too old to say it themselves.
//!
//! The table is closed: a driver for any later GPU reports its IP version.

use xpu_core::IpVersion;

pub(crate) struct Model {
    /// As the same driver reports it through OpenCL. Zero if the id is unknown.
    pub(crate) ip_version: IpVersion,
    pub(crate) dp4a: bool,
    pub(crate) systolic: bool,
}

pub(crate) fn identify(device_id: u32) -> Model {
    let raw = match device_id {
        0x1600..=0x16ff => 0x8_0000,
        0x0a84 | 0x1a84 | 0x1a85 | 0x5a84 | 0x5a85 | 0x3184 | 0x3185 | 0x9905 | 0x9906 => 0x9_0000,
        0x1900..=0x19ff | 0x3e00..=0x3eff | 0x5900..=0x59ff | 0x8700..=0x87ff | 0x9b00..=0x9bff => 0x9_0000,
        0x4500..=0x45ff | 0x4e00..=0x4eff | 0x8a00..=0x8aff | 0x9840 | 0xff05 => 0xb_0000,
        0x4600..=0x46ff | 0x4c00..=0x4cff | 0x9a00..=0x9aff | 0xa700..=0xa7ff | 0xff20 => 0xc_0000,
        0x4900..=0x49ff => 0xc_0001,
        0x0200..=0x02ff => 0xc_0501,
        0x4f00..=0x4fff | 0x5600..=0x56ff => 0xc_0701,
        0x0b00..=0x0bff => 0xc_0801,
        _ => 0,
    };
    Model { ip_version: IpVersion::from_raw(raw), dp4a: raw >= 0xc_0000, systolic: raw >= 0xc_0501 }
}
