//! Downloads, against a mock hub.

mod cache;
mod choosing;
mod mock;
mod safety;
mod transfer;

use std::path::PathBuf;
use std::time::Duration;

use mock::{Mock, REPOSITORY};
use neap_hub::{Hub, Result};
use tempfile::TempDir;

const GGUF: &str = "model-Q4_K_M.gguf";

/// 1,000 bytes that differ when shifted.
fn weights() -> Vec<u8> {
    (0..500u16).flat_map(u16::to_le_bytes).collect()
}

/// A mock, and an empty cache in a folder that holds nothing else.
struct Setup {
    mock: Mock,
    hub: Hub,
    folder: TempDir,
}

impl Setup {
    fn new(mock: Mock) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let hub = Hub::new(folder.path().join("hub")).endpoint(&mock.url).retry_delay(Duration::ZERO);
        Self { mock, hub, folder }
    }

    fn one_gguf() -> Self {
        Self::new(Mock::new([(GGUF, weights())]))
    }

    /// Each file holds its own name.
    fn with_names(names: &[&str]) -> Self {
        Self::new(Mock::new(names.iter().map(|&name| (name, name))))
    }

    /// Pulls the repository, with `suffix` after its name.
    fn pull(&self, suffix: &str) -> Result<PathBuf> {
        self.hub.pull(&format!("{REPOSITORY}{suffix}").parse()?, |_| {})
    }

    #[track_caller]
    fn read(&self, suffix: &str) -> Vec<u8> {
        std::fs::read(self.pull(suffix).unwrap()).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, suffix: &str, cause: &str) {
        let message = self.pull(suffix).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }

    fn go_offline(&mut self) {
        self.hub = self.hub.clone().offline(true);
    }

    fn in_cache(&self, path: &str) -> PathBuf {
        self.folder.path().join("hub/models--someone--model").join(path)
    }

    fn gguf_blob(&self) -> PathBuf {
        self.in_cache("blobs").join(mock::hash(GGUF, &weights()))
    }
}
