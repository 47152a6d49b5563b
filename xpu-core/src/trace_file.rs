//! A file that a variable names, to which a process writes records as it runs.
//!
//! Nothing may run at exit, and a trace is wanted most after a crash, so the file is whole after every write: its
//! ending follows the last record, and the next record overwrites it. A write that fails is taken back.
//!
//! Two processes cannot share such a file. The first to open it holds a lock, and any other writes a file of its own
//! beside it, as does a forked child.

use std::{
    fs::{File, OpenOptions},
    io::{self, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    process,
};

use crate::{Error, Result, rank};

/// The file of `XPU_TIMELINE` or `XPU_MEMORY_TRACE`.
#[derive(Debug)]
pub struct TraceFile {
    variable: &'static str,
    /// What stands before the records, and what after them.
    frame: [&'static str; 2],
    /// `None` once a write has failed.
    file: Option<File>,
    /// The bytes before the ending.
    len: u64,
    owner: u32,
}

impl TraceFile {
    /// Starts the file anew, with no record. `None` if the variable is not set.
    /// In its value, `{rank}` stands for the process's rank in its job, and `{pid}` for its id.
    pub fn create(variable: &'static str, frame: [&'static str; 2]) -> Result<Option<Self>> {
        let Some(name) = std::env::var_os(variable).filter(|name| !name.is_empty()) else { return Ok(None) };
        let path = match name.to_str() {
            Some(name) => filled_in(name).map_err(|error| error.context(variable))?.into(),
            None => PathBuf::from(name),
        };
        let started =
            open_alone(variable, &path).and_then(|mut file| file.write_all(frame.concat().as_bytes()).map(|()| file));
        let file = started.map_err(|error| Error::io(format_args!("write {variable}={}", path.display()), error))?;
        Ok(Some(Self { variable, frame, file: Some(file), len: frame[0].len() as u64, owner: process::id() }))
    }

    /// Adds `records`, after `separator` unless they are the first. Tracing must not fail the program's own work, so a
    /// failure ends the trace, and is said once on standard error.
    pub fn append(&mut self, separator: &str, records: &str) {
        if self.owner != process::id() && self.file.is_some() {
            match Self::create(self.variable, self.frame) {
                Ok(own) => own.into_iter().for_each(|own| *self = own),
                Err(error) => self.give_up(&error),
            }
        }
        let (Some(file), [head, ending]) = (&mut self.file, self.frame) else { return };
        let separator = if self.len > head.len() as u64 { separator } else { "" };
        // With no ending there is nothing to go back over, so such a trace can go to a pipe.
        let placed = if ending.is_empty() { Ok(0) } else { file.seek(SeekFrom::Start(self.len)) };
        match placed.and_then(|_| file.write_all([separator, records, ending].concat().as_bytes())) {
            Ok(()) => self.len += (separator.len() + records.len()) as u64,
            Err(error) => {
                // The ending had room before, so it has again.
                let cut = file.set_len(self.len).and_then(|()| file.seek(SeekFrom::Start(self.len)));
                let _ = cut.and_then(|_| file.write_all(ending.as_bytes()));
                self.give_up(&error);
            }
        }
    }

    /// Ends the trace here, and says why.
    pub(crate) fn give_up(&mut self, error: &dyn std::error::Error) {
        if self.file.take().is_some() {
            let _ = writeln!(io::stderr(), "xpu: {} ends here: {error}", self.variable);
        }
    }
}

fn filled_in(name: &str) -> Result<String> {
    let name = name.replace("{pid}", &process::id().to_string());
    Ok(if name.contains("{rank}") { name.replace("{rank}", &rank::in_job()?.to_string()) } else { name })
}

/// Opens `path` empty, or, if a running process has that, `NAME.PID.EXTENSION` beside it.
fn open_alone(variable: &str, path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
    if !file.metadata()?.is_file() {
        return Ok(file);
    }
    if !is_taken(&file) {
        return file.set_len(0).map(|()| file);
    }
    let extension = path.extension().map_or(String::new(), |extension| format!(".{}", extension.display()));
    let own = path.with_extension(format!("{}{extension}", process::id()));
    let _ = writeln!(io::stderr(), "xpu: another process writes {variable}, so this one writes {}", own.display());
    File::create(own)
}

/// Whether another process holds the file's lock. If not, this one now does, until the file is closed.
#[cfg(unix)]
fn is_taken(file: &File) -> bool {
    use std::os::fd::AsRawFd;
    // SAFETY: the descriptor is open.
    let status = unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) };
    // A file system that has no locks gives another error.
    status != 0 && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
}

#[cfg(not(unix))]
fn is_taken(_: &File) -> bool {
    false
}
