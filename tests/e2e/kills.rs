//! Idempotent producers under quarantine, while replicas are killed and leaders move.

use serde_json::{Map, json};

use crate::lab::orders::Sent;
use crate::lab::producer::{Library, Producer};
use crate::lab::{eventually, free_ports, haproxy};
use crate::*;

const ONE_BAD_IN: u32 = 100;

#[test]
fn four_kills() {
    run(4, 3000);
}

#[test]
#[ignore = "it takes some minutes"]
fn twenty_kills_over_a_million_records_each() {
    run(20, 50_000);
}

fn run(kills: i32, records_per_kill: usize) {
    let (balancer_port, ports) = (free_ports(), [free_ports(), free_ports()]);
    let launch = |port: u16| {
        let broker =
            |node: u16| json!({"port": port + 1 + node, "advertise": format!("127.0.0.1:{}", balancer_port + node)});
        let brokers: Map<_, _> = (1..=3).map(|node| (node.to_string(), broker(node))).collect();
        let mut config = quarantine_everything();
        config["listen"] = json!({"brokers": brokers});
        Proxy::launch(&KAFKA, port, config).ready()
    };
    let mut replicas = ports.map(launch);
    let _balancers = [1, 2, 3].map(|node| {
        let servers = ports.map(|port| format!("server r{port} 127.0.0.1:{}", port + 1 + node)).join("\n ");
        haproxy::start(balancer_port + node, "", &format!("balance roundrobin\n option redispatch 1\n {servers}"))
    });
    let mut streams = [Library::Java, Library::Librdkafka].map(|library| {
        let topic = KAFKA.create_topic(&format!("killed-{kills}-{library:?}"), 1, &[("min.insync.replicas", "2")]);
        let id = replicas[0].register(&format!("{}-value", topic.name), orders::SCHEMA);
        let bootstrap = format!("127.0.0.1:{}", balancer_port + 1);
        let producer =
            Producer::start(library, &bootstrap, &topic, &["batch.size=4000", "reconnect.backoff.max.ms=200"]);
        (topic, id, producer, Sent::default())
    });

    let (mut rng, topics) = (fastrand::Rng::with_seed(1), streams.each_ref().map(|(topic, ..)| topic.clone()));
    for kill in 0..kills {
        // Each producer's replica is the victim in turn.
        let (watched, share) = (&topics[kill as usize % 2], rng.u64(1..records_per_kill as u64 / 3));
        let accepted =
            |replica: &Proxy| replica.metric("records_total", &[("topic", &watched.name), ("outcome", "accepted")]);
        let before = replicas.each_ref().map(accepted);
        std::thread::scope(|scope| {
            for (_, id, producer, sent) in &mut streams {
                let values = sent.more(*id, records_per_kill, |_| rng.u32(..ONE_BAD_IN) == 0);
                scope.spawn(move || assert_eq!(producer.send(&values).iter().find(|told| *told != "ok"), None));
            }
            let busy =
                eventually("traffic", || (0..2).find(|&index| accepted(&replicas[index]) >= before[index] + share));
            replicas[busy].process.signal("KILL");
            replicas[busy].process.finish();
            replicas[busy] = launch(ports[busy]);
            topics.iter().for_each(|topic| KAFKA.move_leader(topic, (kill + 1) % 3 + 1));
        });
    }
    for (topic, _, _, sent) in &streams {
        sent.assert_kept(&KAFKA, topic);
        let stored = KAFKA.values(&topic.quarantine()).len();
        let listed = replicas[0].reports(&["quarantine", "list", &topic.name]).1["entries"].take();
        println!(
            "{}: {} good, {} bad, {stored} entries stored, {listed} listed",
            topic.name,
            sent.good.len(),
            sent.bad.len()
        );
    }
}
