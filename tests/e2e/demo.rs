//! `schemagate demo`, which needs no cluster.

use std::process::Command;

use crate::lab::kafka::Topic;
use crate::lab::process::Process;
use crate::lab::producer::{Library, Producer, consume};
use crate::lab::proxy::schemagate;
use crate::lab::{component, free_ports};

#[test]
fn the_demo_tells_its_story_and_lets_the_reader_join() {
    let address = format!("127.0.0.1:{}", free_ports());
    let elsewhere = tempfile::tempdir().unwrap();
    let mut demo = Process::start(schemagate().args(["demo", "--listen", &address]).current_dir(&elsewhere));
    demo.stdout.find("Ctrl-C");
    for verdict in [
        "accepted",
        "items[1].sku: string is not UTF-8",
        "status: enum index",
        "no_schema_id",
        "wrong_subject",
        "unknown_schema_id",
    ] {
        demo.stdout.find(verdict);
    }

    let paste = |part: &str, more: &str| {
        let line = demo.stdout.find(part).replace("kcat", component("kcat").join("run").to_str().unwrap());
        Process::start(Command::new("sh").args(["-c", &(line + more)])).finish().success()
    };
    assert!(paste("--send", ""));
    demo.stdout.find("refused   [you] no_schema_id");
    assert!(!paste("echo ", ""));
    assert!(paste("printf ", ""));
    assert!(paste("printf ", " -X acks=0"));

    let topic = Topic { name: "orders".into(), id: uuid::Uuid::nil() };
    let good = consume(&address, &topic, 6, "group", &[]).remove(0);
    let mut java = Producer::start(Library::Java, &address, &topic, &[]);
    assert!(java.send(&[good[..8].to_vec()])[0].contains("invalid_payload: orders-value v1"));
    assert_eq!(java.send(&[good]), ["ok"]);

    demo.signal("INT");
    assert!(demo.finish().success());
    assert_eq!(demo.stderr.all(), [""; 0]);

    let timed = Process::output(schemagate().args(["demo", "--seconds", "0", "--listen", &address]));
    assert!(timed.concat().contains("accepted"));
}
