//! schemagate is a Kafka proxy that checks every produced record against its registered schema.
//!
//! This library exists for the binary, its tests and its benchmarks, and has no stable interface.
//! A module uses only those below it in this list, and from `gate` down none does I/O or reads a
//! clock. `docs/architecture.md` follows a record through them.

pub mod cli;

pub mod config;

pub mod proxy;

pub mod admin;

pub mod audit;

pub mod quarantine;

pub mod registry;

pub mod kafka;

pub mod telemetry;

pub mod gate;

pub mod schema;

pub mod wire;

mod block;
mod rate;
mod stored;
