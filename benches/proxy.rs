//! The proxy's CPU per record and its added latency, beside HAProxy in tcp mode with its defaults.
//!
//! One connection replays prebuilt requests to a real Kafka broker through each in turn. It needs
//! Linux. An argument picks the rows whose name contains it.

#[path = "../tests/lab/mod.rs"]
mod lab;

use std::io::Write;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{FetchResponse, ProduceResponse};
use lab::client::{Client, NAMED, batch_as, fetch, frame, produce};
use lab::kafka::{Cluster, Topic};
use lab::process::Process;
use lab::proxy::Proxy;
use lab::{eventually, free_ports, orders};
use schemagate::wire::batch::{Batch, Sequence};
use schemagate::wire::codec::Codec;
use schemagate::wire::frame::Reply;
use serde_json::json;

const RECORDS: usize = 20_000;
const IN_FLIGHT: usize = 5;
const BATCH_BYTES: usize = 64_000;
const ROUNDS: usize = 5;
const ROUND_TIME: Duration = Duration::from_secs(2);
const LATENCY_REQUESTS: usize = 1000;
/// Keeps the broker's disk use to about a gigabyte.
const BROKER_SETTINGS: &str = "log.retention.check.interval.ms=200\nlog.initial.task.delay.ms=0";
const TOPIC_SETTINGS: [(&str, &str); 3] =
    [("segment.bytes", "67108864"), ("retention.bytes", "67108864"), ("file.delete.delay.ms", "0")];

/// Requests to replay, and what each moves.
struct Load {
    frames: Vec<Vec<u8>>,
    records_each: f64,
    is_fetch: bool,
}

struct Relay<'a> {
    port: u16,
    process: &'a Process,
}

fn main() {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let kafka = Cluster::start(1, lab::plain_java, BROKER_SETTINGS);
    let proxy = Proxy::launch(&kafka, free_ports(), json!({"topics": [{"match": "orders"}]})).ready();
    let (haproxy, haproxy_port) = start_haproxy(kafka.port(1));
    let relays = [
        Relay { port: proxy.broker_port(1), process: &proxy.process },
        Relay { port: haproxy_port, process: &haproxy },
    ];

    let values = orders::all_good(proxy.register("orders-value", orders::SCHEMA), 0..RECORDS);
    let mean_bytes = values.concat().len() / RECORDS;
    let per_batch = BATCH_BYTES / (mean_bytes + 10);
    let [guarded, unguarded] = ["orders", "unguarded"].map(|name| kafka.create_topic(name, 1, &TOPIC_SETTINGS));
    let batches = |topic: &Topic, codec, per_batch: usize| {
        let request = |values| frame(&produce(topic, &[&batch_as(values, codec, Sequence::NONE)]).with_acks(1), NAMED);
        Load {
            frames: values.chunks_exact(per_batch).map(request).collect(),
            records_each: per_batch as f64,
            is_fetch: false,
        }
    };
    let stored = kafka.create_topic("stored", 1, &[]);
    let filling = batches(&stored, Codec::None, per_batch);
    replay(&mut kafka.direct(1), &filling, |sent| sent < filling.frames.len());

    println!("{RECORDS} distinct records of {mean_bytes} bytes on average, {per_batch} in a batch\n");
    println!(
        "| Work | schemagate, ns per record | HAProxy | Ratio | Ratio's range | Records/s | Through HAProxy |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    let loads = [
        ("Avro, 64 KB batches", batches(&guarded, Codec::None, per_batch)),
        ("Avro, lz4", batches(&guarded, Codec::Lz4, per_batch)),
        ("Avro, zstd", batches(&guarded, Codec::Zstd, per_batch)),
        ("Avro, one record per request", batches(&guarded, Codec::None, 1)),
        ("An unguarded topic", batches(&unguarded, Codec::None, per_batch)),
        ("Fetch, 1 MB replies", fetches(&kafka, &stored)),
    ];
    let picked = || loads.iter().filter(|(name, _)| name.contains(&filter));
    picked().for_each(|(name, load)| compare_cpu(name, load, &relays));

    println!(
        "\n| Work | Direct, p50 µs | p99 | schemagate adds, p50 | p99 | HAProxy adds, p50 | p99 |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    picked().for_each(|(name, load)| compare_latency(name, load, [kafka.port(1), relays[0].port, relays[1].port]));

    assert_eq!(proxy.records("unchecked"), 0);
    let [ours, theirs] = relays.map(|relay| relay.process.peak_memory_bytes() as f64 / 1e6);
    println!(
        "\n{} records were checked. Peak memory: schemagate {ours:.0} MB, HAProxy {theirs:.0} MB.",
        proxy.records("accepted")
    );
}

fn start_haproxy(broker_port: u16) -> (Process, u16) {
    let (port, mut config) = (free_ports(), tempfile::NamedTempFile::new().unwrap());
    let timeouts = "timeout connect 5s\n timeout client 1m\n timeout server 1m";
    writeln!(
        config,
        "listen kafka\n mode tcp\n {timeouts}\n bind 127.0.0.1:{port}\n server broker 127.0.0.1:{broker_port}"
    )
    .unwrap();
    let haproxy = Process::start(lab::tool("haproxy").args(["-db", "-f"]).arg(config.path()));
    eventually("HAProxy listening", || Client::try_connect(port).ok());
    (haproxy, port)
}

fn fetches(kafka: &Cluster, topic: &Topic) -> Load {
    let request = fetch(topic, 0, 0, 1 << 20);
    let reply = kafka.direct(1).call(&request, NAMED).responses.remove(0).partitions.remove(0).records.unwrap();
    let first = Batch::split(&reply).unwrap();
    let records_each = f64::from(first.0.header.count) * reply.len() as f64 / (reply.len() - first.1.len()) as f64;
    Load { frames: vec![frame(&request, NAMED)], records_each, is_fetch: true }
}

/// Keeps requests in flight while `goes_on` says so, and returns how many were answered.
fn replay(client: &mut Client, load: &Load, goes_on: impl Fn(usize) -> bool) -> usize {
    let (mut sent, mut answered, mut reply) = (0, 0, Vec::new());
    loop {
        while sent - answered < IN_FLIGHT && goes_on(sent) {
            client.write(&load.frames[sent % load.frames.len()]).unwrap();
            sent += 1;
        }
        if answered == sent {
            return answered;
        }
        client.read_into(&mut reply).unwrap();
        assert_succeeded(load, &reply);
        answered += 1;
    }
}

fn assert_succeeded(load: &Load, reply: &[u8]) {
    let code = match load.is_fetch {
        true => Reply::<FetchResponse>::decode(reply, NAMED).unwrap().body.responses[0].partitions[0].error_code,
        false => {
            Reply::<ProduceResponse>::decode(reply, NAMED).unwrap().body.responses[0].partition_responses[0].error_code
        }
    };
    assert_eq!(code, 0);
}

/// Takes turns, so that both relays meet the same state of the broker and the machine.
fn compare_cpu(name: &str, load: &Load, relays: &[Relay; 2]) {
    let round = |relay: &Relay| {
        let (mut client, start, cpu_before) =
            (Client::connect(relay.port), Instant::now(), cpu_nanoseconds(relay.process));
        let records = replay(&mut client, load, |_| start.elapsed() < ROUND_TIME) as f64 * load.records_each;
        ((cpu_nanoseconds(relay.process) - cpu_before) / records, records / start.elapsed().as_secs_f64())
    };
    let warm_up = 1;
    let rounds: Vec<_> = (0..warm_up + ROUNDS).map(|_| relays.each_ref().map(round)).collect();
    let sorted = |figure: fn(&[(f64, f64); 2]) -> f64| {
        let mut figures: Vec<_> = rounds[warm_up..].iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures
    };
    let median = |figure| sorted(figure)[ROUNDS / 2];
    let ratios = sorted(|[ours, theirs]| ours.0 / theirs.0);
    println!(
        "| {name} | {:.0} | {:.0} | {:.2} | {:.2} to {:.2} | {:.0} | {:.0} |",
        median(|round| round[0].0),
        median(|round| round[1].0),
        ratios[ROUNDS / 2],
        ratios[0],
        ratios[ROUNDS - 1],
        median(|round| round[0].1),
        median(|round| round[1].1),
    );
}

/// With one request in flight, sent to each port in turn.
fn compare_latency(name: &str, load: &Load, ports: [u16; 3]) {
    let (mut clients, mut times, mut reply) = (ports.map(Client::connect), [const { Vec::new() }; 3], Vec::new());
    for frame in load.frames.iter().cycle().take(ROUNDS * LATENCY_REQUESTS) {
        for (client, times) in clients.iter_mut().zip(&mut times) {
            let start = Instant::now();
            client.write(frame).unwrap();
            client.read_into(&mut reply).unwrap();
            times.push(start.elapsed().as_micros() as i64);
            assert_succeeded(load, &reply);
        }
    }
    let [direct, ours, theirs] = times.map(|mut times| {
        times.sort_unstable();
        [times[times.len() / 2], times[times.len() * 99 / 100]]
    });
    let added = |relayed: [i64; 2]| format!("{} | {}", relayed[0] - direct[0], relayed[1] - direct[1]);
    println!("| {name} | {} | {} | {} | {} |", direct[0], direct[1], added(ours), added(theirs));
}

/// User and system time of all its threads, past and present.
fn cpu_nanoseconds(process: &Process) -> f64 {
    const NANOSECONDS_PER_TICK: f64 = 1e7;
    let stat = process.proc_file("stat");
    let ticks =
        stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap());
    ticks.sum::<f64>() * NANOSECONDS_PER_TICK
}
