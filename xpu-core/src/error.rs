//! The one error type.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc};

use crate::BackendId;

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for code that reacts to an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A loader, driver or compiler is not installed.
    Unavailable,
    /// No device, kernel or address matches.
    NotFound,
    /// The device or its driver cannot do this.
    Unsupported,
    /// A size, range, handle or text is not valid.
    InvalidInput,
    /// A launch's arguments do not fit the kernel's signature.
    ArgumentMismatch,
    /// The device, the host or a limit has no room.
    OutOfMemory,
    /// A program did not build; see [`Error::build_log`].
    Build,
    /// The device stopped working.
    DeviceLost,
    /// A file could not be read or written.
    Io,
    /// The driver failed in another way; see [`Error::driver_code`].
    Driver,
    /// A kernel that is written in Rust met a bad index, a division by zero or a failed assertion. The queue works on.
    Fault,
}

/// An error with a kind, a message and, if a driver gave it, the call and its code.
///
/// `Debug` prints the message too, so an error returned from `main` is readable. The message is complete by itself.
/// Where a file could not be used or a library could not be opened, [`source`](std::error::Error::source) also gives
/// the underlying error, for code that wants to inspect it.
///
/// ```
/// use std::{error::Error as _, io};
/// use xpu_core::{Error, ErrorKind};
///
/// let missing = io::Error::from(io::ErrorKind::NotFound);
/// let error = Error::new(ErrorKind::Io, "cannot read the weights").with_source(missing);
/// let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>());
/// assert_eq!(cause.map(io::Error::kind), Some(io::ErrorKind::NotFound));
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    call: Option<(&'static str, i64)>,
    log: Option<String>,
    /// It is only ever read, so it does not keep an `Error` from crossing `catch_unwind`.
    source: Option<Arc<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>>,
}

impl Error {
    /// An error whose message says what was asked, what stood in the way and what to do.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), call: None, log: None, source: None }))
    }

    /// Records the driver call that failed, and its code.
    #[must_use]
    pub fn with_call(mut self, operation: &'static str, code: i64) -> Self {
        Arc::make_mut(&mut self.0).call = Some((operation, code));
        self
    }

    /// Attaches a compiler's log, which is printed after the message.
    #[must_use]
    pub fn with_build_log(mut self, log: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).log = Some(log.into());
        self
    }

    /// Records the error that caused this one, for [`source`](std::error::Error::source). The message stays as it is.
    #[must_use]
    pub fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).source = Some(Arc::new(AssertUnwindSafe(Box::new(source))));
        self
    }

    /// Puts `context` and a colon before the message.
    #[must_use]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{context}: {}", details.message);
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The driver call that failed, such as `clCreateBuffer`.
    pub fn operation(&self) -> Option<&str> {
        self.0.call.map(|(operation, _)| operation)
    }

    /// The driver's own status code.
    pub fn driver_code(&self) -> Option<i64> {
        self.0.call.map(|(_, code)| code)
    }

    /// The compiler's log of a failed build.
    pub fn build_log(&self) -> Option<&str> {
        self.0.log.as_deref()
    }

    /// An [`ErrorKind::InvalidInput`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// An [`ErrorKind::Unsupported`].
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// For a backend that was handed an engine, kernel or event of another one.
    #[cold]
    pub fn foreign(what: &str, backend: BackendId) -> Self {
        Self::invalid(format!("the {what} is of another backend than {backend}"))
    }

    pub(crate) fn io(action: impl fmt::Display, error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action}: {error}")).with_source(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        match self.build_log().map(str::trim_end) {
            Some(log) if !log.is_empty() => write!(f, "\n{log}"),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_ref().map(|source| &*source.0 as _)
    }
}

#[cfg(test)]
mod tests {
    use std::{error::Error as _, io, panic};

    use super::*;

    #[test]
    fn the_source_survives_context_clones_and_catch_unwind() {
        let error = Error::io("read the cache", io::ErrorKind::PermissionDenied.into());
        let error = panic::catch_unwind(|| error.clone().context("program")).unwrap();
        assert_eq!(error.to_string(), "program: cannot read the cache: permission denied");
        let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
        assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::PermissionDenied));
        assert!(Error::invalid("no cause").source().is_none());
    }
}
