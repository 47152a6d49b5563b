//! `backend[:kind[:index]]`

use std::{fmt, str::FromStr};

use super::{Backend, BackendId, Device, DeviceKind, EngineFactory};
use crate::{Error, ErrorKind, Result};

const MAX_TEXT: usize = 256;

/// Picks a device: `backend[:kind[:index[.tile]]]` or `kind[:index[.tile]]`, in any letter case.
///
/// Without an index it picks the best match: a discrete GPU, else another GPU, else an accelerator, else a CPU
/// driver, else the host. The default selector, which an empty text also gives, matches every device.
///
/// The index may be `rank`, as in `gpu:rank`, which gives each process of a parallel job a device of its own: the
/// process's rank on its machine, as its launcher says, modulo the number of matches.
///
/// ```
/// use xpu_core::{Selector, host};
///
/// assert_eq!("CPU".parse::<Selector>()?.find([host::backend()])?, host::device());
/// let error = "gpu".parse::<Selector>()?.find([host::backend()]).unwrap_err();
/// assert!(error.to_string().ends_with("Available: host:cpu:0"));
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    backend: Option<String>,
    kind: Option<DeviceKind>,
    index: Option<Index>,
    tiles: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Index {
    Number(u32),
    Rank,
}

impl Selector {
    /// Whether it can match a device of this backend, so that others need not be loaded.
    pub fn allows(&self, backend: BackendId) -> bool {
        self.backend.as_ref().is_none_or(|name| name == backend.name())
    }

    /// The device that it picks. The error says why there is none, and lists what exists.
    pub fn find<'a>(&self, backends: impl IntoIterator<Item = &'a Backend>) -> Result<Device> {
        let all: Vec<&Backend> = backends.into_iter().collect();
        let allowed = || all.iter().copied().filter(|backend| self.allows(backend.id()));
        let kinds = DeviceKind::ALL.into_iter().filter(|&kind| self.kind.is_none_or(|wanted| wanted == kind));
        let mut matches = kinds.flat_map(|kind| EngineFactory::new(allowed(), kind).devices());
        let mut found = match self.index {
            Some(Index::Number(index)) => matches.nth(index as usize),
            Some(Index::Rank) => {
                let (local_rank, matches) = (crate::rank::on_node()? as usize, Vec::from_iter(matches));
                local_rank.checked_rem(matches.len()).map(|index| matches[index].clone())
            }
            None => matches.min_by_key(preference),
        };
        for &tile in &self.tiles {
            let Some(parent) = &found else { break };
            found = parent.sub_devices()?.into_iter().nth(tile as usize);
        }
        found.ok_or_else(|| {
            let mut reasons: Vec<String> = allowed().filter_map(|b| Some(b.status().err()?.to_string())).collect();
            if allowed().next().is_none() {
                let names: Vec<&str> = all.iter().map(|backend| backend.id().name()).collect();
                reasons.push(format!("the backends are {}", names.join(", ")));
            }
            let because = if reasons.is_empty() { String::new() } else { format!(": {}", reasons.join("; ")) };
            let message =
                format!("no device matches `{self}`{because}. Available: {}", Self::list(all.iter().copied()));
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// Every root device, in the order in which the default selector would take them. A card is there once for each
    /// backend that sees it.
    pub fn ranked<'a>(backends: impl IntoIterator<Item = &'a Backend>) -> Vec<Device> {
        let mut devices = Vec::from_iter(backends.into_iter().flat_map(Backend::devices).cloned());
        devices.sort_by_key(preference);
        devices
    }

    /// The selectors of all devices and tiles, for a message.
    pub fn list<'a>(backends: impl IntoIterator<Item = &'a Backend>) -> String {
        let roots = backends.into_iter().flat_map(Backend::devices);
        let with_tiles = roots.flat_map(|root| [vec![root.clone()], root.sub_devices().unwrap_or_default()].concat());
        with_tiles.map(|device| device.id().to_string()).collect::<Vec<_>>().join(", ")
    }
}

fn preference(device: &Device) -> u8 {
    match device.info().kind() {
        DeviceKind::Gpu if device.info().is_discrete_gpu() => 0,
        DeviceKind::Gpu => 1,
        DeviceKind::Accelerator => 2,
        DeviceKind::Cpu if device.backend() != BackendId::HOST => 3,
        DeviceKind::Cpu => 4,
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refusal = |why: &str| {
            let form = "backend[:kind[:index]], such as opencl:gpu:0, level-zero, host or gpu";
            Error::invalid(format!("`{text:.64}` is not a device selector: {why}. The form is {form}"))
        };
        if text.len() > MAX_TEXT {
            return Err(refusal("it is longer than 256 bytes"));
        }
        let lower = text.trim().to_ascii_lowercase().replace('_', "-");
        let mut selector = Self::default();
        if lower.is_empty() {
            return Ok(selector);
        }
        let kind_named = |part: &str| DeviceKind::ALL.into_iter().find(|kind| kind.name() == part);
        let mut parts = lower.split(':').map(str::trim).peekable();
        if let Some(backend) = parts.next_if(|part| kind_named(part).is_none()) {
            if backend.is_empty() || !backend.bytes().all(|b| b == b'-' || b.is_ascii_alphanumeric()) {
                return Err(refusal("it starts with neither a backend nor a kind"));
            }
            selector.backend = Some(backend.to_owned());
        }
        if let Some(kind) = parts.next() {
            selector.kind = Some(kind_named(kind).ok_or_else(|| refusal("the kind is cpu, gpu or accelerator"))?);
        }
        if let Some(path) = parts.next() {
            let number = |text: &str| text.parse().map_err(|_| refusal("the index is a number from 0, or `rank`"));
            let mut steps = path.split('.');
            selector.index = Some(match steps.next().unwrap_or_default() {
                "rank" => Index::Rank,
                index => Index::Number(number(index)?),
            });
            selector.tiles = steps.map(number).collect::<Result<_>>()?;
        }
        parts.next().map_or(Ok(selector), |_| Err(refusal("it has too many parts")))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tiles: String = self.tiles.iter().map(|tile| format!(".{tile}")).collect();
        let path = self.index.map(|index| match index {
            Index::Number(index) => format!("{index}{tiles}"),
            Index::Rank => format!("rank{tiles}"),
        });
        let parts = [self.backend.as_deref(), self.kind.map(DeviceKind::name), path.as_deref()];
        f.pad(&parts.into_iter().flatten().collect::<Vec<_>>().join(":"))
    }
}
