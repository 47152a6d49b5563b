//! A checkpoint's weights, which are read from their files one tensor at a time.

use std::{
    any::TypeId,
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};
use serde::Deserialize;
use xpu::{MemoryKind, alloc::Pool, bf16, f16, prelude::*};

use super::Checkpoint;
use crate::Real;

/// The file that has all weights, and the list of shards that may stand in its place.
const FILES: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The floats that weights may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[allow(missing_docs, reason = "they would be in the commands' help")]
pub enum Precision {
    F32,
    F16,
    Bf16,
}

#[derive(Debug)]
struct Entry {
    file: PathBuf,
    /// Where the file's header ends.
    start: u64,
    info: TensorInfo,
}

/// The tensors of a checkpoint, by name.
#[derive(Debug)]
pub struct Tensors(BTreeMap<String, Entry>);

fn entries_of(path: &PathBuf) -> Result<Vec<(String, Entry)>> {
    let (mut file, mut word) = (File::open(path)?, [0; 8]);
    let size = file.metadata()?.len();
    let require = |bytes: u64| {
        ensure!(size >= bytes, "it is cut short, at {size} bytes of at least {bytes}");
        Ok(())
    };
    require(8)?;
    file.read_exact(&mut word)?;
    ensure!(&word != b"version ", "it only points to a file in Git LFS. Run `git lfs pull`.");
    let header_bytes = u64::from_le_bytes(word);
    ensure!(header_bytes <= MAX_HEADER_BYTES, "it is not in the safetensors format");
    let (start, mut header) = (8 + header_bytes, Vec::new());
    require(start)?;
    file.take(header_bytes).read_to_end(&mut header)?;
    let metadata: Metadata = serde_json::from_slice(&header).context("its header is damaged")?;
    require(start.saturating_add(metadata.data_len() as u64))?;
    let entry = |(name, info): (_, &TensorInfo)| (name, Entry { file: path.clone(), start, info: info.clone() });
    Ok(metadata.tensors().into_iter().map(entry).collect())
}

impl Tensors {
    /// Reads the files' headers.
    pub fn open(checkpoint: &Checkpoint) -> Result<Self> {
        #[derive(Deserialize)]
        struct Shards {
            weight_map: BTreeMap<String, String>,
        }
        let paths = match checkpoint.find(FILES[0])? {
            Some(path) => vec![path],
            None => {
                let missing =
                    || format!("{} has no {}. Weights in other formats cannot be read.", checkpoint.name, FILES[0]);
                let shards: Shards = checkpoint.json(FILES[1])?.with_context(missing)?;
                let files = BTreeSet::from_iter(shards.weight_map.values());
                if let Some(file) = files.iter().find(|file| file.contains(['/', '\\', ':'])) {
                    bail!("{} names the shard {file}, which is not beside it", FILES[1]);
                }
                files.into_iter().map(|file| checkpoint.path(file)).collect::<Result<_>>()?
            }
        };
        let mut entries = BTreeMap::new();
        for path in &paths {
            entries.extend(entries_of(path).with_context(|| format!("cannot read {}", path.display()))?);
        }
        Ok(Self(entries))
    }

    /// Whether there is a tensor of this name.
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The type of the largest tensor.
    pub fn precision(&self) -> Precision {
        match self.0.values().max_by_key(|entry| entry.info.shape.iter().product::<usize>()) {
            Some(entry) if entry.info.dtype == Dtype::F16 => Precision::F16,
            Some(entry) if entry.info.dtype == Dtype::BF16 => Precision::Bf16,
            _ => Precision::F32,
        }
    }

    /// Refuses weights that cannot fit the device as `W`s, before any of them takes its memory.
    pub(crate) fn check_room<W>(&self, queue: &Queue) -> Result<()> {
        let count: usize = self.0.values().map(|entry| entry.info.shape.iter().product::<usize>()).sum();
        let (needed, device) = ((count * size_of::<W>()) as u64, queue.device());
        let limit = Pool::of(queue.engine(), MemoryKind::Device)?.statistics().limit().map(|bytes| bytes as u64);
        match limit.into_iter().chain(device.info().global_memory()).min().filter(|&room| room < needed) {
            Some(room) => bail!(
                "the model is too large for {}: its weights take {}, and there is room for {}. Try narrower --weights.",
                device.id(),
                ByteSize(needed),
                ByteSize(room)
            ),
            None => Ok(()),
        }
    }

    /// The elements of a tensor, which must have this shape.
    pub(crate) fn read<T: Real>(&self, name: &str, shape: &[usize]) -> Result<Vec<T>> {
        let entry = self.0.get(name).with_context(|| format!("the checkpoint has no tensor {name}"))?;
        let TensorInfo { shape: found, dtype, .. } = &entry.info;
        ensure!(found == shape, "the tensor {name} has the shape {found:?}, where config.json implies {shape:?}");
        match dtype {
            Dtype::F32 => entry.read::<f32, T>(),
            Dtype::F16 => entry.read::<f16, T>(),
            Dtype::BF16 => entry.read::<bf16, T>(),
            other => bail!("the tensor {name} is of {other}, and only F32, F16 and BF16 can be read"),
        }
        .with_context(|| format!("cannot read the tensor {name} in {}", entry.file.display()))
    }

    /// The same on the device.
    pub(crate) fn upload<T: Real>(&self, queue: &Queue, name: &str, shape: &[usize]) -> Result<UsmVec<T>> {
        Ok(UsmVec::from_slice(queue, &self.read(name, shape)?)?)
    }
}

impl Entry {
    fn read<Stored: Real, T: Real>(&self) -> Result<Vec<T>> {
        let (mut file, mut stored) = (File::open(&self.file)?, vec![Stored::ZERO; self.info.shape.iter().product()]);
        file.seek(SeekFrom::Start(self.start + self.info.data_offsets.0 as u64))?;
        file.read_exact(bytemuck::cast_slice_mut(&mut stored))?;
        if TypeId::of::<Stored>() == TypeId::of::<T>() {
            return Ok(bytemuck::cast_vec(stored));
        }
        Ok(stored.into_iter().map(|element| T::from_f32(element.to_f32())).collect())
    }
}
