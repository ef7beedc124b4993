//! Reads the files of a config, and remembers them so that a change can be noticed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Files {
    /// Where relative paths start.
    directory: PathBuf,
    /// Each file's hash, or `None` if it could not be read.
    seen: BTreeMap<PathBuf, Option<String>>,
}

impl Files {
    pub fn beside(config: &Path) -> Self {
        Self { directory: config.parent().unwrap_or(config).into(), seen: BTreeMap::new() }
    }

    /// The text of a file that a setting names.
    pub(super) fn read(&mut self, path: &str) -> Result<String, String> {
        self.read_exactly(&self.directory.join(path)).map(|(text, _)| text)
    }

    /// A file's text and hash.
    pub(super) fn read_exactly(&mut self, path: &Path) -> Result<(String, String), String> {
        self.seen.insert(path.into(), None);
        let bytes = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let hash = hex::encode(Sha256::digest(&bytes));
        self.seen.insert(path.into(), Some(hash.clone()));
        Ok((encoding_rs::UTF_8.decode(&bytes).0.into_owned(), hash))
    }

    /// The same files as they are now.
    pub(super) fn afresh(&self) -> Self {
        let mut fresh = Self { seen: BTreeMap::new(), ..self.clone() };
        self.seen.keys().for_each(|path| _ = fresh.read_exactly(path));
        fresh
    }
}
