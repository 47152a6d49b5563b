//! A native binary with its kernels' signatures, and the format in which it is stored.
//!
//! Version 2, with numbers as little-endian `u64` and each text or blob after its length:
//!
//! ```text
//! "xpu-bin\n"  version  XXH3-128 of the rest
//! cache key (16 bytes, zero in an export)  backend's name, or empty  native bytes  number of kernels
//! each kernel:     name  number of parameters + 1, or 0 if its signature is unknown
//! each parameter:  name  type  address space (0 global, 1 local, 2 private)  signless (0, 1)  size, or 0
//! ```
//!
//! Version 1 lacks the backend's name.

use std::{collections::BTreeMap, fmt, sync::Arc};

use twox_hash::XxHash3_128;

use crate::{
    BackendId, Error, Result,
    backend::{AddressSpace, Parameter},
};

const MAGIC: &[u8] = b"xpu-bin\n";
const VERSION: u64 = 2;
const SPACES: [AddressSpace; 3] = [AddressSpace::Global, AddressSpace::Local, AddressSpace::Private];
pub(super) const MAX_BYTES: usize = 1 << 30;

/// Each kernel's parameters, where they are known.
pub(super) type Signatures = BTreeMap<String, Option<Vec<Parameter>>>;

/// A built program in its driver's own format, with the signatures that some drivers leave out of it.
///
/// ```
/// use xpu_core::Binary;
///
/// let mut stored = Binary::from_native(vec![1, 2, 3]).to_bytes();
/// assert_eq!(Binary::from_bytes(&stored)?.native(), [1, 2, 3]);
/// stored.pop();
/// assert!(Binary::from_bytes(&stored).is_err());
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Binary {
    native: Arc<[u8]>,
    backend: Option<String>,
    pub(super) signatures: Signatures,
}

impl Binary {
    /// Wraps a driver's bytes from elsewhere. Launches are then checked only as far as the driver recalls signatures.
    pub fn from_native(bytes: Vec<u8>) -> Self {
        Self { native: bytes.into(), backend: None, signatures: Signatures::new() }
    }

    pub(super) fn exported(bytes: Vec<u8>, backend: BackendId, signatures: Signatures) -> Self {
        Self { native: bytes.into(), backend: Some(backend.name().to_owned()), signatures }
    }

    /// The name of the backend that exported it. `None` for a driver's bytes from elsewhere, and for a binary that was
    /// stored in version 1 of the format.
    pub fn backend(&self) -> Option<&str> {
        self.backend.as_deref()
    }

    /// Refuses a binary that the backend's driver might load and run wrongly. OpenCL and Level Zero load each other's,
    /// but NVIDIA's OpenCL and CUDA pass arguments in different ways.
    pub(super) fn check_suits(&self, backend: BackendId) -> Result<()> {
        match self.backend() {
            Some(own) if (own == BackendId::CUDA.name()) != (backend == BackendId::CUDA) => Err(Error::unsupported(
                format!("the binary was exported by the {own} backend, and {backend} cannot load it; build its source"),
            )),
            _ => Ok(()),
        }
    }

    /// The driver's bytes, for `clCreateProgramWithBinary`, `zeModuleCreate` or `cuModuleLoadData`.
    pub fn native(&self) -> &[u8] {
        &self.native
    }

    /// The binary and its signatures, versioned and checksummed. Every later release reads them.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode(0)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, up to 1 GiB. Damaged or truncated bytes are an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes).map(|(binary, _)| binary)
    }

    pub(super) fn encode(&self, key: u128) -> Vec<u8> {
        let mut body = Writer(key.to_le_bytes().to_vec());
        body.blob(self.backend().unwrap_or_default().as_bytes());
        body.blob(&self.native);
        body.number(self.signatures.len());
        for (name, signature) in &self.signatures {
            body.blob(name.as_bytes());
            body.number(signature.as_ref().map_or(0, |parameters| parameters.len() + 1));
            for parameter in signature.iter().flatten() {
                body.blob(parameter.name.as_bytes());
                body.blob(parameter.type_name.as_bytes());
                body.number(SPACES.iter().position(|&space| space == parameter.space).unwrap_or_default());
                body.number(parameter.signless.into());
                body.number(parameter.size.unwrap_or(0));
            }
        }
        [MAGIC, &VERSION.to_le_bytes(), &XxHash3_128::oneshot(&body.0).to_le_bytes(), &body.0].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<(Self, u128)> {
        if bytes.len() > MAX_BYTES {
            return Err(Error::invalid(format!("a binary of {} bytes is over the limit of 1 GiB", bytes.len())));
        }
        let mut reader = Reader(bytes.strip_prefix(MAGIC).ok_or_else(|| {
            Error::invalid("these bytes are not from Binary::to_bytes; a driver's own go to Binary::from_native")
        })?);
        match reader.array().map(u64::from_le_bytes) {
            Some(version) if version > VERSION => {
                Err(Error::unsupported(format!("the binary has format {version}, and needs a newer release of xpu")))
            }
            version => version
                .filter(|&version| version > 0)
                .and_then(|version| reader.binary(version))
                .ok_or_else(|| Error::invalid("the binary is damaged or truncated; export it again")),
        }
    }
}

impl fmt::Debug for Binary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Binary").field("len", &self.native.len()).field("kernels", &self.signatures.keys()).finish()
    }
}

struct Writer(Vec<u8>);

impl Writer {
    fn number(&mut self, number: usize) {
        self.0.extend((number as u64).to_le_bytes());
    }

    fn blob(&mut self, bytes: &[u8]) {
        self.number(bytes.len());
        self.0.extend(bytes);
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn binary(&mut self, version: u64) -> Option<(Binary, u128)> {
        let checksum = u128::from_le_bytes(self.array()?);
        (checksum == XxHash3_128::oneshot(self.0)).then_some(())?;
        let key = u128::from_le_bytes(self.array()?);
        let backend = if version == 1 { "" } else { self.text()? };
        let backend = (!backend.is_empty()).then(|| backend.to_owned());
        let mut binary = Binary { native: self.blob()?.into(), backend, signatures: Signatures::new() };
        for _ in 0..self.number()? {
            let name = self.text()?.to_owned();
            let signature = match self.number()? {
                0 => None,
                count => Some((1..count).map(|_| self.parameter()).collect::<Option<_>>()?),
            };
            binary.signatures.insert(name, signature);
        }
        self.0.is_empty().then_some((binary, key))
    }

    fn parameter(&mut self) -> Option<Parameter> {
        let (name, type_name) = (self.text()?, self.text()?);
        let mut parameter = Parameter::new(name, *SPACES.get(self.number()?)?, type_name);
        parameter.signless = self.number()? != 0;
        parameter.size = Some(self.number()?).filter(|&size| size > 0);
        Some(parameter)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn number(&mut self) -> Option<usize> {
        u64::from_le_bytes(self.array()?).try_into().ok()
    }

    fn blob(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        self.0.split_off(..len)
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.blob()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Binary {
        let mut count = Parameter::new("n", AddressSpace::Private, "int");
        count.signless = true;
        let parameters = vec![Parameter::new("y", AddressSpace::Global, "float4*"), count];
        let signatures = [("axpy".to_owned(), Some(parameters)), ("bare".to_owned(), None)].into();
        Binary::exported(b"machine code".into(), BackendId::CUDA, signatures)
    }

    #[test]
    fn a_stored_binary_of_each_version_opens_whole() {
        let unnamed = Binary { backend: None, ..sample() };
        assert_eq!(Binary::decode(include_bytes!("../../tests/data/binary-v1.xpubin")).unwrap(), (unnamed, 77));
        assert_eq!(Binary::decode(include_bytes!("../../tests/data/binary-v2.xpubin")).unwrap(), (sample(), 77));
    }

    #[test]
    fn a_binary_never_crosses_between_cuda_and_another_backend() {
        let from = |backend| Binary::exported(vec![1], backend, Signatures::new());
        assert!(from(BackendId::LEVEL_ZERO).check_suits(BackendId::OPENCL).is_ok());
        assert!(from(BackendId::CUDA).check_suits(BackendId::CUDA).is_ok());
        assert!(from(BackendId::CUDA).check_suits(BackendId::OPENCL).is_err());
        assert!(from(BackendId::OPENCL).check_suits(BackendId::CUDA).is_err());
    }

    #[test]
    fn every_truncation_and_flipped_bit_is_refused() {
        let bytes = sample().to_bytes();
        assert_eq!(Binary::from_bytes(&bytes).unwrap(), sample());
        for at in 0..bytes.len() {
            assert!(Binary::from_bytes(&bytes[..at]).is_err());
            let mut damaged = bytes.clone();
            damaged[at] ^= 1 << (at % 8);
            assert!(Binary::from_bytes(&damaged).is_err());
        }
    }

    #[test]
    fn a_changed_body_with_a_right_checksum_reads_back_as_written_or_is_refused() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut refused = 0;
        for _ in 0..2000 {
            let mut bytes = sample().to_bytes();
            let at = random.usize(48..bytes.len());
            bytes[at] = random.u8(..);
            let checksum = XxHash3_128::oneshot(&bytes[32..]);
            bytes[16..32].copy_from_slice(&checksum.to_le_bytes());
            match Binary::from_bytes(&bytes) {
                Ok(binary) => assert_eq!(Binary::from_bytes(&binary.to_bytes()).unwrap(), binary),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 500);
    }

    #[test]
    fn an_oversized_binary_is_refused_unread() {
        assert!(Binary::from_bytes(&vec![0; MAX_BYTES + 1]).unwrap_err().to_string().contains("1 GiB"));
    }
}
