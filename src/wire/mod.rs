//! Kafka's wire format. A *frame* here always includes its four-byte size.

pub mod addresses;
pub mod api;
pub mod batch;
pub mod codec;
mod cursor;
pub mod frame;
pub mod message_set;
pub mod produce;
pub mod produce_reply;
pub mod record;
pub mod sasl;
pub mod share_fetch;

pub use cursor::Malformed;
