//! Where schemas come from: an outside registry or the built-in one, behind one cache.

pub mod builtin;
mod cache;
mod load;
pub mod outside;
mod settings;
mod source;

pub use cache::{Asker, Cache, STORE_TOPIC, Store, View};
pub use settings::{Settings, open};
pub use source::{Answer, Credentials, Document, Outage, Pace, Reference, Source};
