//! Where schemas come from: an outside registry or the built-in one, behind one cache.

pub mod builtin;
mod cache;
mod confluent;
mod load;
mod source;

pub use cache::{Asker, Cache, View};
pub use confluent::Confluent;
pub use load::define;
pub use source::{Credentials, Document, Outage, Pace, Reference, Source};
