//! Real producers, all driven alike by lines on standard input:
//!
//! - `send HEX` queues a value for partition 0;
//! - `flush` prints a line for each value since the last flush, `ok` or the client's error;
//! - `init`, `begin`, `commit` and `abort` print such a line for that step of a transaction;
//! - `keep HEX` gives Java a value to keep, and `flood N` sends N of those in turn and prints one line;
//! - `metric NAME` prints one of Java's metrics;
//! - `consume N` reads N values from the start of the topic in a new group, and prints each in hex.

use std::process::Command;

use super::kafka::Topic;
use super::process::Process;
use super::{java, python};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Library {
    Java,
    /// Through confluent-kafka for Python.
    Librdkafka,
}

pub struct Producer {
    pub process: Process,
    unflushed: usize,
}

impl Producer {
    /// It is idempotent, and logs every address that it connects to.
    pub fn start(library: Library, bootstrap: &str, topic: &Topic, settings: &[&str]) -> Self {
        let mut command = if library == Library::Java { java() } else { python("python", "produce.py") };
        match library {
            Library::Java => command.args([
                "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.clients.Metadata=debug",
                "Produce",
                &topic.name,
            ]),
            Library::Librdkafka => command.args([&topic.name, "debug=broker"]),
        };
        Self::run(command.args([&format!("bootstrap.servers={bootstrap}"), "enable.idempotence=true"]).args(settings))
    }

    pub fn run(command: &mut Command) -> Self {
        Self { process: Process::start(command), unflushed: 0 }
    }

    pub fn queue(&mut self, values: &[Vec<u8>]) {
        let lines: String = values.iter().map(|value| format!("send {}\n", hex::encode(value))).collect();
        self.process.write(lines.as_bytes());
        self.unflushed += values.len();
    }

    /// What the producer says of each queued value.
    pub fn flush(&mut self) -> Vec<String> {
        self.process.write(b"flush\n");
        self.process.stdout.take(std::mem::take(&mut self.unflushed))
    }

    pub fn send(&mut self, values: &[Vec<u8>]) -> Vec<String> {
        self.queue(values);
        self.flush()
    }

    pub fn step(&mut self, name: &str) -> String {
        self.process.write(format!("{name}\n").as_bytes());
        self.process.stdout.take(1).remove(0)
    }
}

/// Reads `count` values with Java's consumer. `kind` is `group` or `share`.
pub fn consume(bootstrap: &str, topic: &Topic, count: usize, kind: &str, settings: &[&str]) -> Vec<Vec<u8>> {
    let mut command = java();
    command.args([
        "Consume",
        &topic.name,
        &count.to_string(),
        kind,
        &format!("bootstrap.servers={bootstrap}"),
        &format!("group.id={}", topic.name),
    ]);
    command.args((kind == "group").then_some("auto.offset.reset=earliest")).args(settings);
    Process::output(&mut command).iter().map(|line| hex::decode(line).unwrap()).collect()
}
