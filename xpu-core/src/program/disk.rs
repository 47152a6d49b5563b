//! Built programs on disk, one file each.

use std::{
    env, fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::binary::{self, Binary};
use crate::{Error, Result};

const EXTENSION: &str = "xpubin";
const LIMIT: u64 = 512 << 20;

/// The folder in which engines keep built programs between runs.
///
/// Entries are checksummed and written atomically, and the least recently used go when they outgrow the limit.
/// They are machine code that gets loaded, so only the user may be able to write to the folder.
#[derive(Clone, Debug)]
pub struct DiskCache {
    folder: PathBuf,
    limit: u64,
}

/// How much a [`DiskCache`] holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheUsage {
    entries: usize,
    bytes: u64,
}

impl CacheUsage {
    /// The number of programs.
    pub fn entries(&self) -> usize {
        self.entries
    }

    /// Their size.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn of(entries: &[Entry]) -> Self {
        Self { entries: entries.len(), bytes: entries.iter().map(|entry| entry.bytes).sum() }
    }
}

struct Entry {
    used: SystemTime,
    bytes: u64,
    path: PathBuf,
}

impl DiskCache {
    /// `XPU_CACHE_DIR`, or else `xpu` in the user's cache folder. `None` if the user has no such folder.
    pub fn from_env() -> Option<Self> {
        let chosen = env::var_os("XPU_CACHE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        Some(Self { folder: chosen.or_else(|| Some(dirs::cache_dir()?.join("xpu")))?, limit: LIMIT })
    }

    /// Whether engines cache programs at all: `XPU_CACHE` is not `off`, `0`, `false` or `no`, in any letter case.
    pub fn is_enabled() -> bool {
        let setting = env::var("XPU_CACHE").unwrap_or_default();
        !["off", "0", "false", "no"].iter().any(|off| setting.trim().eq_ignore_ascii_case(off))
    }

    /// The folder, which need not exist yet.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The most bytes that it keeps.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// What it holds now.
    ///
    /// # Errors
    /// The folder exists, but cannot be read.
    pub fn usage(&self) -> Result<CacheUsage> {
        Ok(CacheUsage::of(&self.entries()?))
    }

    /// Removes every entry, and no other file. Gives what was removed.
    ///
    /// # Errors
    /// The folder cannot be read, or an entry cannot be removed.
    pub fn clear(&self) -> Result<CacheUsage> {
        let entries = self.entries()?;
        entries.iter().try_for_each(remove)?;
        Ok(CacheUsage::of(&entries))
    }

    fn path(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}.{EXTENSION}"))
    }

    /// Any fault is a miss.
    pub(super) fn load(&self, key: u128) -> Option<Binary> {
        let file = fs::File::open(self.path(key)).ok()?;
        let mut bytes = Vec::new();
        file.metadata().ok().filter(|found| found.is_file() && found.len() <= binary::MAX_BYTES as u64)?;
        (&file).read_to_end(&mut bytes).ok()?;
        let _ = file.set_modified(SystemTime::now());
        Binary::decode(&bytes).ok().and_then(|(binary, stored_key)| (stored_key == key).then_some(binary))
    }

    pub(super) fn store(&self, key: u128, binary: &Binary) -> Result<()> {
        let write = || -> io::Result<()> {
            fs::create_dir_all(&self.folder)?;
            // Named like an entry, so that one left by a crash is evicted like any other.
            let (prefix, suffix) = (format!("{key:032x}-"), format!(".{EXTENSION}"));
            let mut file = tempfile::Builder::new().prefix(&prefix).suffix(&suffix).tempfile_in(&self.folder)?;
            file.write_all(&binary.encode(key))?;
            file.persist(self.path(key)).map(drop).map_err(|failed| failed.error)
        };
        write().map_err(|error| Error::io(format_args!("write to {}", self.folder.display()), error))?;

        let mut entries = self.entries()?;
        let mut bytes = CacheUsage::of(&entries).bytes;
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.used));
        while bytes > self.limit
            && let Some(oldest) = entries.pop()
        {
            remove(&oldest)?;
            bytes -= oldest.bytes;
        }
        Ok(())
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let listing = match fs::read_dir(&self.folder) {
            Ok(listing) => listing,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => return Err(Error::io(format_args!("read {}", self.folder.display()), error)),
        };
        let entry = |file: fs::DirEntry| {
            let name = file.file_name().into_string().ok()?;
            let key = name.strip_suffix(EXTENSION)?.get(..32)?;
            let metadata = file.metadata().ok().filter(fs::Metadata::is_file)?;
            let is_ours = key.bytes().all(|b| b.is_ascii_hexdigit());
            is_ours.then_some(Entry { used: metadata.modified().ok()?, bytes: metadata.len(), path: file.path() })
        };
        Ok(listing.flatten().filter_map(entry).collect())
    }
}

/// Another process may have removed it first.
fn remove(entry: &Entry) -> Result<()> {
    match fs::remove_file(&entry.path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::io(format_args!("remove {}", entry.path.display()), error))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_least_recently_used_entry_goes_first_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache { folder: folder.path().into(), limit: 2500 };
        let (binary, other) = (Binary::from_native(vec![1; 1000]), folder.path().join("exported.xpubin"));
        fs::write(&other, binary.to_bytes()).unwrap();
        for key in [1, 2] {
            cache.store(key, &binary).unwrap();
            let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(key as u64);
            fs::File::open(cache.path(key)).unwrap().set_modified(long_ago).unwrap();
        }
        assert_eq!(cache.load(1).as_ref(), Some(&binary));
        cache.store(3, &binary).unwrap();
        assert_eq!([1, 2, 3].map(|key| cache.load(key).is_some()), [true, false, true]);
        assert_eq!(cache.clear().unwrap().entries(), 2);
        assert!(other.exists());
    }

    #[test]
    fn an_entry_under_another_key_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache { folder: folder.path().into(), limit: LIMIT };
        cache.store(1, &Binary::from_native(vec![1])).unwrap();
        fs::rename(cache.path(1), cache.path(2)).unwrap();
        assert_eq!(cache.load(2), None);
    }
}
