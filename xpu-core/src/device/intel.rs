//! Intel GPUs: from an IP version to an architecture, and what that implies.

use std::fmt;

use super::Extensions;

/// The version of an Intel GPU's graphics IP, in either of the two encodings that drivers report.
///
/// ```
/// let a770 = xpu_core::IpVersion::from_raw(0x030d_c008);
/// assert_eq!(a770.to_string(), "12.55.8");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IpVersion(u32);

impl IpVersion {
    /// From the driver's number.
    pub const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    /// The driver's number.
    pub const fn raw(self) -> u32 {
        self.0
    }

    /// Whether it is a GMD id, as drivers since 23.09 report. Older ones give `major << 16 | minor << 8 | discrete`.
    pub const fn is_gmd_id(self) -> bool {
        self.0 >> 22 != 0
    }

    /// The generation, such as 12.
    pub const fn major(self) -> u32 {
        if self.is_gmd_id() { self.0 >> 22 } else { self.0 >> 16 }
    }

    /// The release: 55 for DG2 as a GMD id, and 7 in the old encoding.
    pub const fn minor(self) -> u32 {
        if self.is_gmd_id() { (self.0 >> 14) & 0xff } else { (self.0 >> 8) & 0xff }
    }

    /// The stepping, which only a GMD id has.
    pub const fn revision(self) -> Option<u32> {
        if self.is_gmd_id() { Some(self.0 & 0x3f) } else { None }
    }

    fn decode(self) -> (Option<Arch>, Option<ProductFamily>) {
        use {Arch::*, ProductFamily::*};
        let discrete = self.0 & 1 != 0;
        let (arch, family) = match (self.is_gmd_id(), self.major(), self.minor()) {
            (_, 9, _) => (Gen9, None),
            (_, 11, _) => (Gen11, None),
            (false, 12, 0) => (XeLp, discrete.then_some(Dg1)),
            (false, 12, 5) | (true, 12, 50) => (XeHp, None),
            (false, 12, 7) => (XeHpg, discrete.then_some(Dg2)),
            (false, 12, 8) | (true, 12, 60..=61) => (XeHpc, Some(PonteVecchio)),
            (true, 12, 0) => (XeLp, Some(TigerLake)),
            (true, 12, 1) => (XeLp, Some(RocketLake)),
            (true, 12, 2..=4) => (XeLp, Some(AlderLake)),
            (true, 12, 5..=9) => (XeLp, None),
            (true, 12, 10) => (XeLp, Some(Dg1)),
            (true, 12, 51..=59) => (XeHpg, Some(Dg2)),
            (true, 12, 70..=71) => (XeHpg, Some(MeteorLake)),
            (true, 12, 73..=74) => (XeHpg, Some(ArrowLake)),
            (true, 20, 1..=2) => (Xe2, Some(Battlemage)),
            (true, 20, 4) => (Xe2, Some(LunarLake)),
            (true, 20, _) => (Xe2, None),
            (true, 30, 0..=1) => (Xe3, Some(PantherLake)),
            (true, 30, _) => (Xe3, None),
            (true, 35, _) => (Xe3p, None),
            _ => return (None, None),
        };
        (Some(arch), family)
    }
}

impl fmt::Display for IpVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major(), self.minor())?;
        self.revision().map_or(Ok(()), |revision| write!(f, ".{revision}"))
    }
}

macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("Prints as `", $text, "`.")] $variant,)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $text,)* })
            }
        }
    };
}

named_enum! {
    /// An Intel GPU architecture. Later ones compare greater.
    #[derive(PartialOrd, Ord)]
    Arch {
        Gen9 = "gen9",
        Gen11 = "gen11",
        XeLp = "xe_lp",
        XeHp = "xe_hp",
        XeHpg = "xe_hpg",
        XeHpc = "xe_hpc",
        Xe2 = "xe2",
        Xe3 = "xe3",
        Xe3p = "xe3p",
    }
}

named_enum! {
    /// A family of Intel GPUs that its IP version identifies.
    ProductFamily {
        TigerLake = "Tiger Lake",
        RocketLake = "Rocket Lake",
        AlderLake = "Alder Lake",
        Dg1 = "DG1",
        Dg2 = "DG2",
        MeteorLake = "Meteor Lake",
        ArrowLake = "Arrow Lake",
        PonteVecchio = "Ponte Vecchio",
        Battlemage = "Battlemage",
        LunarLake = "Lunar Lake",
        PantherLake = "Panther Lake",
    }
}

/// What is particular to an Intel GPU. A backend starts from `default()` and adds what its driver reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IntelGpu {
    ip_version: Option<IpVersion>,
    systolic: bool,
    dp4a: bool,
    fp64: bool,
}

impl IntelGpu {
    /// Sets the IP version. Zero means that the driver gave none.
    #[must_use]
    pub fn with_ip_version(self, version: IpVersion) -> Self {
        Self { ip_version: (version.0 != 0).then_some(version), ..self }
    }

    /// Sets whether it has the DPAS instructions.
    #[must_use]
    pub fn with_systolic(self, systolic: bool) -> Self {
        Self { systolic, ..self }
    }

    /// Sets whether it has the DP4A instruction.
    #[must_use]
    pub fn with_dp4a(self, dp4a: bool) -> Self {
        Self { dp4a, ..self }
    }

    pub(super) fn with_listed(self, listed: Extensions) -> Self {
        Self { fp64: listed.contains(Extensions::FP64), ..self }
    }

    /// The IP version, kept even if it is of an architecture that this release does not know.
    pub fn ip_version(&self) -> Option<IpVersion> {
        self.ip_version
    }

    /// The architecture, or `None` if it is unknown.
    pub fn arch(&self) -> Option<Arch> {
        match self.ip_version?.decode().0? {
            Arch::XeHp if !self.fp64 => Some(Arch::XeHpg),
            arch => Some(arch),
        }
    }

    /// The product family, where the IP version tells it.
    pub fn product_family(&self) -> Option<ProductFamily> {
        self.ip_version?.decode().1
    }

    /// Whether it has systolic arrays (DPAS, XMX).
    pub fn has_systolic(&self) -> bool {
        self.systolic
    }

    /// Whether it has the 4-way 8-bit dot product.
    pub fn has_dp4a(&self) -> bool {
        self.dp4a
    }

    /// Whether it has efficient 64-bit addressing. This is derived from the architecture (xe3p on), not probed.
    pub fn has_efficient_64bit(&self) -> bool {
        self.arch() >= Some(Arch::Xe3p)
    }

    /// What its compiler accepts, whether or not the driver lists it.
    pub(super) fn implied_extensions(&self) -> Extensions {
        type E = Extensions;
        // The split form pairs two fused execution units, and Intel's compiler has it for DG2 alone.
        let splits = self.systolic && self.product_family() == Some(ProductFamily::Dg2);
        let rules = [
            (self.arch() >= Some(Arch::XeLp), E::INTEL_SUBGROUP_LOCAL_BLOCK_IO | E::INTEL_DOT_ACCUMULATE),
            (self.arch() >= Some(Arch::XeHp), E::INTEL_GLOBAL_FLOAT_ATOMICS | E::INTEL_VARIABLE_EU_THREAD_COUNT),
            (self.systolic, E::INTEL_MATRIX_MULTIPLY_ACCUMULATE | E::INTEL_BFLOAT16_CONVERSIONS),
            (splits, E::INTEL_SPLIT_MATRIX_MULTIPLY_ACCUMULATE),
        ];
        rules.into_iter().filter_map(|(applies, extensions)| applies.then_some(extensions)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{Arch::*, ProductFamily::*, *};

    fn gpu(raw: u32, listed: Extensions) -> IntelGpu {
        IntelGpu::default().with_ip_version(IpVersion::from_raw(raw)).with_listed(listed)
    }

    const fn gmd(major: u32, minor: u32) -> u32 {
        major << 22 | minor << 14
    }

    #[test]
    fn both_encodings_give_the_architecture_and_family() {
        for (raw, text, arch, family) in [
            (0x9_0000, "9.0", Gen9, None),
            (0xb_0000, "11.0", Gen11, None),
            (0xc_0000, "12.0", XeLp, None),
            (0xc_0001, "12.0", XeLp, Some(Dg1)),
            (0xc_0501, "12.5", XeHp, None),
            (0xc_0701, "12.7", XeHpg, Some(Dg2)),
            (0xc_0801, "12.8", XeHpc, Some(PonteVecchio)),
            (gmd(9, 0) | 9, "9.0.9", Gen9, None),
            (gmd(12, 0), "12.0.0", XeLp, Some(TigerLake)),
            (gmd(12, 3), "12.3.0", XeLp, Some(AlderLake)),
            (gmd(12, 10), "12.10.0", XeLp, Some(Dg1)),
            (gmd(12, 50), "12.50.0", XeHp, None),
            (0x030d_c008, "12.55.8", XeHpg, Some(Dg2)),
            (0x030f_0007, "12.60.7", XeHpc, Some(PonteVecchio)),
            (gmd(12, 70), "12.70.0", XeHpg, Some(MeteorLake)),
            (gmd(12, 74), "12.74.0", XeHpg, Some(ArrowLake)),
            (0x0500_4000, "20.1.0", Xe2, Some(Battlemage)),
            (gmd(20, 4), "20.4.0", Xe2, Some(LunarLake)),
            (0x0780_0004, "30.0.4", Xe3, Some(PantherLake)),
            (gmd(35, 10), "35.10.0", Xe3p, None),
        ] {
            let gpu = gpu(raw, Extensions::FP64);
            assert_eq!(IpVersion::from_raw(raw).to_string(), text);
            assert_eq!((gpu.arch(), gpu.product_family()), (Some(arch), family), "{text}");
            assert_eq!(gpu.has_efficient_64bit(), arch == Xe3p);
        }
    }

    #[test]
    fn xe_hp_without_fp64_is_xe_hpg() {
        assert_eq!(gpu(gmd(12, 50), Extensions::empty()).arch(), Some(XeHpg));
        assert_eq!(gpu(0xc_0501, Extensions::empty()).arch(), Some(XeHpg));
    }

    #[test]
    fn a_future_version_is_unknown_but_kept() {
        for raw in [gmd(40, 1), gmd(12, 72), gmd(12, 90)] {
            let gpu = gpu(raw, Extensions::FP64);
            assert_eq!((gpu.arch(), gpu.ip_version().map(IpVersion::raw)), (None, Some(raw)));
            assert_eq!(gpu.implied_extensions(), Extensions::empty());
        }
    }

    #[test]
    fn only_dg2_implies_the_split_matrix_multiply() {
        for (raw, splits) in [(0xc_0701, true), (0x030d_c008, true), (0x030f_0007, false), (0x0500_4000, false)] {
            let implied = gpu(raw, Extensions::FP64).with_systolic(true).implied_extensions();
            assert!(implied.contains(Extensions::INTEL_MATRIX_MULTIPLY_ACCUMULATE));
            assert_eq!(implied.contains(Extensions::INTEL_SPLIT_MATRIX_MULTIPLY_ACCUMULATE), splits, "{raw:#x}");
        }
    }

    #[test]
    fn later_architectures_imply_more() {
        let implied = |raw, systolic| gpu(raw, Extensions::FP64).with_systolic(systolic).implied_extensions();
        assert_eq!(implied(0x9_0000, false), Extensions::empty());
        let xe_lp = Extensions::INTEL_SUBGROUP_LOCAL_BLOCK_IO | Extensions::INTEL_DOT_ACCUMULATE;
        assert_eq!(implied(0xc_0000, false), xe_lp);
        let xe_hp = xe_lp | Extensions::INTEL_GLOBAL_FLOAT_ATOMICS | Extensions::INTEL_VARIABLE_EU_THREAD_COUNT;
        assert_eq!(implied(gmd(12, 70), false), xe_hp);
        assert!(implied(0x030d_c008, true).contains(xe_hp | Extensions::INTEL_BFLOAT16_CONVERSIONS));
    }
}
