//! `xpu cache`

use std::io::Write;

use anyhow::{Context, Result};
use xpu::DiskCache;

use crate::size;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// What to do
    #[arg(value_enum, default_value = "show")]
    action: Action,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Print the folder and how much it holds
    Show,
    /// Remove every cached program, and no other file
    Clear,
}

pub(crate) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let cache = DiskCache::from_env().context("this user has no cache folder; set XPU_CACHE_DIR")?;
    let folder = cache.folder().display();
    match arguments.action {
        Action::Show => {
            let (usage, off) = (cache.usage()?, if DiskCache::is_enabled() { "" } else { " (XPU_CACHE turns it off)" });
            writeln!(out, "folder    {folder}{off}\nprograms  {}", usage.entries())?;
            writeln!(out, "size      {} of at most {}", size(usage.bytes()), size(cache.limit()))?;
        }
        Action::Clear => {
            let removed = cache.clear()?;
            let plural = if removed.entries() == 1 { "" } else { "s" };
            writeln!(out, "removed {} program{plural} ({}) from {folder}", removed.entries(), size(removed.bytes()))?;
        }
    }
    Ok(())
}
