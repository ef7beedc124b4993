//! The proxy's CPU per record and its added latency, beside HAProxy in tcp mode with its defaults.
//!
//! One connection replays prebuilt requests to a real Kafka broker through each in turn. It needs
//! Linux. An argument picks the rows whose name contains it.

#[path = "../tests/lab/mod.rs"]
mod lab;

use std::time::{Duration, Instant};

use kafka_protocol::messages::{FetchResponse, ProduceResponse};
use lab::client::{Client, NAMED, batch_as, fetch, frame, produce, socket};
use lab::kafka::{BRIEF_BROKER, BRIEF_TOPIC, Cluster, Setup, Topic};
use lab::pki::Pki;
use lab::process::Process;
use lab::proxy::Proxy;
use lab::{free_ports, haproxy, orders};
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

/// Requests to replay, and what each moves.
struct Load {
    frames: Vec<Vec<u8>>,
    records_each: f64,
    is_fetch: bool,
}

/// The proxy and HAProxy, in that order wherever there are two of something.
struct Relays<'a> {
    proxy: Proxy,
    haproxy: Process,
    haproxy_port: u16,
    /// If clients reach them over TLS.
    pki: Option<&'a Pki>,
}

impl<'a> Relays<'a> {
    fn start(kafka: &Cluster, pki: Option<&'a Pki>) -> Self {
        let listen = pki.map_or(json!({}), |pki| json!({"tls": pki.pair("relay")}));
        let proxy =
            Proxy::launch(kafka, free_ports(), json!({"listen": listen, "topics": [{"match": "orders"}]})).ready();
        let (haproxy_port, tls) = (free_ports(), pki.map(|pki| format!("ssl crt {}", pki.path("relay.pem"))));
        let haproxy =
            haproxy::start(haproxy_port, &tls.unwrap_or_default(), &format!("server broker {}", kafka.bootstrap()));
        Self { proxy, haproxy, haproxy_port, pki }
    }

    fn connect(&self) -> [(Client, &Process); 2] {
        let connect = |port| match self.pki {
            Some(pki) => Client::over(pki.secure(socket(port).unwrap(), "127.0.0.1", None)),
            None => Client::connect(port),
        };
        [(connect(self.proxy.broker_port(1)), &self.proxy.process), (connect(self.haproxy_port), &self.haproxy)]
    }
}

fn main() {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let kafka = Cluster::start(Setup { java_flags: &[], settings: BRIEF_BROKER.into(), ..Setup::default() });
    let pki = Pki::new();
    pki.issue("relay");
    let (plain, tls) = (&Relays::start(&kafka, None), &Relays::start(&kafka, Some(&pki)));
    let idle_bytes = plain.proxy.process.peak_memory_bytes();

    let values = orders::all_good(plain.proxy.register("orders-value", orders::SCHEMA), 0..RECORDS);
    let mean_bytes = values.concat().len() / RECORDS;
    let per_batch = BATCH_BYTES / (mean_bytes + 10);
    let [guarded, unguarded] = ["orders", "unguarded"].map(|name| kafka.create_topic(name, 1, &BRIEF_TOPIC));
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
        ("Avro, 64 KB batches", batches(&guarded, Codec::None, per_batch), plain),
        ("Avro, lz4", batches(&guarded, Codec::Lz4, per_batch), plain),
        ("Avro, zstd", batches(&guarded, Codec::Zstd, per_batch), plain),
        ("Avro, one record per request", batches(&guarded, Codec::None, 1), plain),
        ("Avro, TLS from the client", batches(&guarded, Codec::None, per_batch), tls),
        ("An unguarded topic", batches(&unguarded, Codec::None, per_batch), plain),
        ("Fetch, 1 MB replies", fetches(&kafka, &stored), plain),
    ];
    let picked = || loads.iter().filter(|(name, ..)| name.contains(&filter));
    picked().for_each(|(name, load, relays)| compare_cpu(name, load, relays));

    println!(
        "\n| Work | Direct, p50 µs | p99 | schemagate adds, p50 | p99 | HAProxy adds, p50 | p99 |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    picked().for_each(|(name, load, relays)| compare_latency(name, load, kafka.direct(1), relays));

    assert_eq!(plain.proxy.records("unchecked"), 0);
    let [idle, ours, theirs] = [idle_bytes, plain.proxy.process.peak_memory_bytes(), plain.haproxy.peak_memory_bytes()]
        .map(|bytes| bytes as f64 / 1e6);
    println!(
        "\nResident memory: schemagate {idle:.0} MB idle and {ours:.0} MB at its peak, HAProxy {theirs:.0} MB at its peak."
    );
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
fn compare_cpu(name: &str, load: &Load, relays: &Relays) {
    let round = |(mut client, process): (Client, &Process)| {
        let (start, cpu_before) = (Instant::now(), process.cpu_nanoseconds());
        let records = replay(&mut client, load, |_| start.elapsed() < ROUND_TIME) as f64 * load.records_each;
        ((process.cpu_nanoseconds() - cpu_before) / records, records / start.elapsed().as_secs_f64())
    };
    let warm_up = 1;
    let rounds: Vec<_> = (0..warm_up + ROUNDS).map(|_| relays.connect().map(round)).collect();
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

/// With one request in flight, sent each way in turn.
fn compare_latency(name: &str, load: &Load, direct: Client, relays: &Relays) {
    let [(ours, _), (theirs, _)] = relays.connect();
    let (mut clients, mut times, mut reply) = ([direct, ours, theirs], [const { Vec::new() }; 3], Vec::new());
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
