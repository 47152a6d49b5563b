//! Changes to a text, collected first and then made in one pass.

use std::ops;

/// Bytes of the text, and what takes their place.
#[derive(Default)]
pub(super) struct Edits(Vec<(ops::Range<usize>, String)>);

impl Edits {
    pub(super) fn replace(&mut self, bytes: ops::Range<usize>, text: impl Into<String>) {
        self.0.push((bytes, text.into()));
    }

    pub(super) fn insert(&mut self, at: usize, text: impl Into<String>) {
        self.replace(at..at, text);
    }

    /// An edit that lies within an earlier or wider one is dropped.
    pub(super) fn apply(mut self, module: &str) -> String {
        self.0.sort_by_key(|(bytes, _)| (bytes.start, !bytes.is_empty(), usize::MAX - bytes.end));
        let (mut text, mut copied) = (String::new(), 0);
        for (bytes, replacement) in &self.0 {
            if bytes.start >= copied {
                text.extend([&module[copied..bytes.start], replacement]);
                copied = bytes.end;
            }
        }
        text + &module[copied..]
    }
}
