//! Loads a config file again on SIGHUP, or when it or a file that it names has changed.
//!
//! It compares contents, so it does not matter how a file was replaced: Kubernetes swaps a symbolic
//! link to its directory.

use std::path::PathBuf;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::block_in_place;

use super::{Config, Files};

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Watch {
    path: PathBuf,
    /// As the last load found them, whether it worked or not.
    loaded: Files,
    hangups: Signal,
}

impl Watch {
    pub fn new(path: PathBuf) -> std::io::Result<Self> {
        Ok(Self { path, loaded: Files::default(), hangups: signal(SignalKind::hangup())? })
    }

    pub fn load(&mut self) -> anyhow::Result<Config> {
        self.loaded = Files::beside(&self.path);
        block_in_place(|| Config::load(&self.path, &mut self.loaded))
    }

    /// Waits for a reason to load again.
    pub async fn change(&mut self) {
        let mut last = self.loaded.clone();
        while tokio::time::timeout(LOOK_EVERY, self.hangups.recv()).await.is_err() {
            let now = block_in_place(|| last.afresh());
            // Seen twice, because half of a file can be a valid config that lacks some rules.
            if now != self.loaded && now == last {
                return;
            }
            last = now;
        }
    }
}
