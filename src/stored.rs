//! JSON that is kept in Kafka. Each value names its format, so that no release misreads a later one's.

use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    /// Every replica skips it alike.
    #[error("it was not written by schemagate")]
    Foreign,
    #[error("it has format {found}, and this release reads format {known}; upgrade schemagate")]
    Newer { found: u32, known: u32 },
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8], known: u32) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    match serde_json::from_slice(bytes) {
        Ok(Versioned { format: found }) if found > known => Err(Unreadable::Newer { found, known }),
        Ok(Versioned { format }) if format == known => serde_json::from_slice(bytes).map_err(|_| Unreadable::Foreign),
        _ => Err(Unreadable::Foreign),
    }
}
