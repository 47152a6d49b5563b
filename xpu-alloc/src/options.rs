//! How to make an allocator.

use bytesize::ByteSize;
use xpu_core::{Error, Result};

const PAGES_VARIABLE: &str = "XPU_MEMORY_PAGES";
const LIMIT_VARIABLE: &str = "XPU_MEMORY_LIMIT";

/// How to make a [`Pool`](crate::Pool) or a [`Direct`](crate::Direct) allocator.
#[derive(Clone, Debug, Default)]
pub struct PoolOptions {
    limit: Option<usize>,
    pages: Option<bool>,
}

impl PoolOptions {
    /// The defaults: the limit is `XPU_MEMORY_LIMIT`, such as `512MiB`, or none if that is not set.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most bytes that the allocator may hold from the driver, in place of `XPU_MEMORY_LIMIT`.
    #[must_use]
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = Some(bytes);
        self
    }

    /// Whether a pool takes its memory as pages of virtual memory, where the backend has them, in place of
    /// `XPU_MEMORY_PAGES`. Without either, it does on CUDA and on the host.
    #[must_use]
    pub fn pages(mut self, pages: bool) -> Self {
        self.pages = Some(pages);
        self
    }

    /// `None` leaves it to the backend.
    pub(crate) fn effective_pages(&self) -> Result<Option<bool>> {
        let text = std::env::var_os(PAGES_VARIABLE).unwrap_or_default();
        match text.to_string_lossy().trim().to_ascii_lowercase().as_str() {
            _ if self.pages.is_some() => Ok(self.pages),
            "" => Ok(None),
            "1" | "on" | "true" => Ok(Some(true)),
            "0" | "off" | "false" => Ok(Some(false)),
            _ => Err(Error::invalid(format!("{PAGES_VARIABLE}={} is neither 1 nor 0", text.display()))),
        }
    }

    pub(crate) fn effective_limit(&self) -> Result<Option<usize>> {
        match (self.limit, std::env::var_os(LIMIT_VARIABLE)) {
            (None, Some(text)) if !text.is_empty() => parse_limit(&text.to_string_lossy()).map(Some),
            (limit, _) => Ok(limit),
        }
    }
}

fn parse_limit(text: &str) -> Result<usize> {
    match text.trim().parse::<ByteSize>() {
        Ok(size) => Ok(size.as_u64().try_into().unwrap_or(usize::MAX)),
        Err(_) => {
            Err(Error::invalid(format!("{LIMIT_VARIABLE}={text} is not a size; write one such as 512MiB or 2GiB")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::parse_limit;

    #[test]
    fn limits_are_read_as_people_write_them() {
        for text in ["512MiB", " 512 mib ", "0.5GiB", "536870912"] {
            assert_eq!(parse_limit(text).unwrap(), 512 << 20, "{text}");
        }
        for text in ["lots", "-1", "1,5GiB", "MiB"] {
            assert!(parse_limit(text).unwrap_err().to_string().contains(text));
        }
    }
}
