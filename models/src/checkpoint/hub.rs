//! Downloads from the Hugging Face hub, to its usual cache.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use hf_hub::{
    HFClientSync, HFError, HFRepositorySync, RepoTypeModel,
    progress::{DownloadEvent, ProgressEvent, ProgressHandler},
};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A model on the hub.
#[derive(Debug)]
pub(super) struct Hub(HFRepositorySync<RepoTypeModel>);

struct Bar(ProgressBar);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.0.set_position(*bytes_completed),
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}

impl Hub {
    pub(super) fn open(id: &str) -> Result<Self> {
        let (owner, name) = hf_hub::split_id(id);
        Ok(Self(HFClientSync::new()?.model(owner, name)))
    }

    /// The path of a file in the cache, unless the model has none. The cache remembers that too, so a second run needs no network.
    pub(super) fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        let (request, id) = (self.0.download_file().filename(file), self.0.repo_path());
        let mut outcome = request.clone().local_files_only(true).send();
        if let Err(HFError::LocalEntryNotFound { .. }) = outcome {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left")?;
            let bar = ProgressBar::no_length().with_style(style).with_message(file.to_owned());
            outcome = request.progress(Bar(bar.with_finish(ProgressFinish::AndClear))).send();
        }
        match outcome {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(HFError::RepoNotFound { .. } | HFError::AuthRequired { .. } | HFError::Forbidden { .. }) => {
                bail!("the hub has no public model {id}, nor is that a folder. A gated one needs HF_TOKEN.")
            }
            Err(HFError::Request { source, .. }) => {
                bail!("cannot reach the hub for {file} of {id}: {}", anyhow::Error::new(source).root_cause())
            }
            Err(error) => Err(anyhow!("cannot download {file} of {id}: {error}")),
        }
    }
}
