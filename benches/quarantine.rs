//! What quarantine costs an idempotent producer, and how fast the commands are.
//!
//! Three real brokers, with acks=all. It needs Linux. An argument picks the rows whose name contains it.

#[path = "../tests/lab/mod.rs"]
mod lab;

use std::time::{Duration, Instant};

use lab::client::{NAMED, batch, frame, produce};
use lab::kafka::{BRIEF_BROKER, BRIEF_TOPIC, Cluster, Setup, Topic};
use lab::producer::Producer;
use lab::proxy::Proxy;
use lab::{free_ports, java_with, orders};
use schemagate::wire::batch::{Batch, HEADER_BYTES, Sequence};
use serde_json::json;

const RECORDS: usize = 20_000;
const IN_FLIGHT: usize = 5;
const WARM_UP_ROUNDS: usize = 3;
const ROUNDS: usize = 12;
const ROUND_TIME: Duration = Duration::from_secs(1);
const JAVA_RECORDS: usize = 100_000;

/// Sends for a while, and returns how many records.
type Flood<'a> = Box<dyn FnMut() -> usize + 'a>;

fn main() {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let kafka =
        Cluster::start(Setup { brokers: 3, java_flags: &[], settings: BRIEF_BROKER.into(), ..Setup::default() });
    let rules = json!({"topics": [{"match": "rejecting"}, {"match": "*", "action": "quarantine"}]});
    let proxy = Proxy::launch(&kafka, free_ports(), rules).ready();
    let cases = [("rejecting", false), ("clean", false), ("tainted", true)].map(|(name, has_bad)| {
        let id = proxy.register(&format!("{name}-value"), orders::SCHEMA);
        let values = orders::Sent::default().more(id, RECORDS, |place| has_bad && place % 1000 == 500);
        (kafka.create_topic(name, 1, &BRIEF_TOPIC), values)
    });

    println!("| Producer | `reject`, records/s | `quarantine`, clean | Its CPU per record | 1 bad in 1,000 |");
    println!("|---|--:|--:|--:|--:|");
    let rows = [
        ("Java with its defaults", None),
        ("Prebuilt, one record per batch", Some(1)),
        ("Prebuilt, 16 KB batches", Some(80)),
        ("Prebuilt, 64 KB batches", Some(318)),
    ];
    for (name, per_batch) in rows.into_iter().filter(|(name, _)| name.contains(&filter)) {
        let floods = cases.each_ref().map(|(topic, values)| match per_batch {
            Some(per_batch) => prebuilt(&kafka, &proxy, topic, values, per_batch),
            None => java(&proxy, topic, values),
        });
        compare(name, &proxy, floods);
    }
    assert_eq!(proxy.records("deferred"), 0);
    if "commands".contains(&filter) {
        println!("\n| Records | `scan`, s | `quarantine list` | `show` | `replay` |\n|--:|--:|--:|--:|--:|");
        [100, 1_000_000].into_iter().for_each(|records| time_commands(&kafka, &proxy, records));
    }
}

/// Takes turns, each round in another order. The figures are over all rounds, since CPU time comes in coarse ticks.
fn compare(name: &str, proxy: &Proxy, mut floods: [Flood; 3]) {
    const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [1, 0, 2], [2, 0, 1], [2, 1, 0], [0, 2, 1], [1, 2, 0]];
    let mut totals = [(0.0, 0.0, 0.0); 3];
    for (round, order) in ORDERS.iter().cycle().take(WARM_UP_ROUNDS + ROUNDS).enumerate() {
        if round == WARM_UP_ROUNDS {
            totals = Default::default();
        }
        for &case in order {
            let (start, cpu_before) = (Instant::now(), proxy.process.cpu_nanoseconds());
            let (records, seconds, cpu) = &mut totals[case];
            *records += floods[case]() as f64;
            *seconds += start.elapsed().as_secs_f64();
            *cpu += proxy.process.cpu_nanoseconds() - cpu_before;
        }
    }
    let [rejecting, clean, tainted] = totals.map(|(records, seconds, cpu)| (records / seconds, cpu / records));
    let shares = [clean.0 / rejecting.0, clean.1 / rejecting.1, tainted.0 / clean.0].map(|share| format!("{share:.2}"));
    println!("| {name} | {:.0} | {} |", rejecting.0, shares.join(" | "));
}

fn java(proxy: &Proxy, topic: &Topic, values: &[Vec<u8>]) -> Flood<'static> {
    let bootstrap = format!("bootstrap.servers={}", proxy.bootstrap());
    let mut producer = Producer::run(java_with("kafka", &[]).args(["Produce", &topic.name, &bootstrap]));
    producer
        .process
        .write(values.iter().map(|value| format!("keep {}\n", hex::encode(value))).collect::<String>().as_bytes());
    Box::new(move || {
        assert_eq!(producer.step(&format!("flood {JAVA_RECORDS}")), "ok");
        JAVA_RECORDS
    })
}

/// A producer that costs next to nothing itself, so that every wait shows.
fn prebuilt(kafka: &Cluster, proxy: &Proxy, topic: &Topic, values: &[Vec<u8>], per_batch: usize) -> Flood<'static> {
    let build = |values| {
        let batch = batch(values);
        let frame = frame(&produce(topic, &[&batch]), NAMED);
        let at = frame.windows(HEADER_BYTES).position(|window| window == &batch[..HEADER_BYTES]).unwrap();
        (frame, at)
    };
    let mut frames: Vec<_> = values.chunks_exact(per_batch).map(build).collect();
    let (mut client, first, mut sent) = (proxy.client(), kafka.new_producer(), 0);
    Box::new(move || {
        let (start, before, mut answered) = (Instant::now(), sent, sent);
        loop {
            while sent - answered < IN_FLIGHT && start.elapsed() < ROUND_TIME {
                let place = sent % frames.len();
                let (frame, at) = &mut frames[place];
                let sequence = Sequence { base: (sent * per_batch) as i32, ..first };
                let header = Batch::split(&frame[*at..]).unwrap().0.at(sequence).header_bytes();
                frame[*at..][..HEADER_BYTES].copy_from_slice(&header);
                client.write(frame).unwrap();
                sent += 1;
            }
            if answered == sent {
                return (sent - before) * per_batch;
            }
            assert_eq!(client.answers(NAMED)[0].error_code, 0);
            answered += 1;
        }
    })
}

/// Every record is quarantined for its subject, which then gets its schema.
fn time_commands(kafka: &Cluster, proxy: &Proxy, records: usize) {
    let (topic, mut client) = (kafka.topic(1), proxy.client());
    let values = orders::all_good(proxy.register("clean-value", orders::SCHEMA), 0..records.min(RECORDS));
    for values in values.chunks(1000).cycle().take(records.div_ceil(1000)) {
        assert_eq!(client.produce(&topic, &batch(values)).0, 0);
    }
    proxy.register(&format!("{}-value", topic.name), orders::SCHEMA);
    let seconds = |command: &[&str]| {
        let start = Instant::now();
        assert_eq!(proxy.says(&[command, &[&topic.name]].concat()).0, 0);
        start.elapsed().as_secs_f64()
    };
    let [list, show, replay] = ["list", "show", "replay"].map(|name| seconds(&["quarantine", name]));
    println!("| {records} | {:.2} | {list:.2} | {show:.2} | {replay:.2} |", seconds(&["scan"]));
    assert_eq!(proxy.reports(&["scan", &topic.name]).1[0]["valid"], records);
}
