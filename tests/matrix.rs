//! Every client library against the oldest and the newest Kafka, held to the table in `docs/clients.md`.

mod lab;

use std::process::Command;
use std::sync::LazyLock;

use lab::client::{batch, produce};
use lab::kafka::{Cluster, Setup, Topic};
use lab::process::Process;
use lab::producer::{Producer, consume};
use lab::proxy::Proxy;
use lab::secure::{Listener, SECURE};
use lab::{QUICK_START, free_ports, java, java_with, orders, python, tool};
use schemagate::wire::batch::Batch;
use schemagate::wire::codec::Codec;
use serde_json::json;

static NEW: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(Setup::default()));
static OLD: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(Setup { release: "kafka-3.9", ..Setup::default() }));

const ALL_CODECS: &[Codec] = &[Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
const OLD_CODECS: &[Codec] = &[Codec::Gzip, Codec::Snappy, Codec::Lz4];

/// A client's row of the table.
struct Row {
    clusters: Vec<&'static Cluster>,
    /// What its user sees for a bad record: the parts in backticks, and perhaps the reason.
    shown: Vec<String>,
    shows_reason: bool,
    goes_on: bool,
}

impl Row {
    fn of(client: &str) -> Self {
        let line = include_str!("../docs/clients.md").lines().find(|line| line.starts_with(&format!("| {client} |")));
        let cells: Vec<_> = line.unwrap_or_else(|| panic!("no row for {client}")).split('|').map(str::trim).collect();
        let clusters = cells[2].split(", ").map(|release| if release == "3.9" { &*OLD } else { &*NEW }).collect();
        let shown = cells[3].split('`').skip(1).step_by(2).map(str::to_owned).collect();
        Self {
            clusters,
            shown,
            shows_reason: cells[3].contains("with the reason"),
            goes_on: cells[4].starts_with("Yes"),
        }
    }

    fn assert_shown(&self, told: &str) {
        let fits = if self.shown.is_empty() { told == "ok" } else { self.shown.iter().all(|part| told.contains(part)) };
        assert!(fits && told.contains(orders::COMPLAINT) == self.shows_reason, "{told}");
    }
}

/// A proxy that guards every topic, a new topic, and the id of its schema.
fn open(cluster: &Cluster) -> (Proxy, Topic, i32) {
    let (proxy, topic) = (Proxy::launch(cluster, free_ports(), json!({})).ready(), cluster.topic(1));
    let id = proxy.register(&format!("{}-value", topic.name), orders::SCHEMA);
    (proxy, topic, id)
}

/// `command` takes the topic, the bootstrap address and a codec.
fn check(client: &str, codecs: &[Codec], consumes: bool, command: impl Fn(&str, &str, &str) -> Command) {
    let row = Row::of(client);
    for cluster in &row.clusters {
        let (proxy, topic, id) = open(cluster);
        let (mut written, mut last) = (Vec::new(), None);
        for codec in codecs {
            let mut producer =
                Producer::run(&mut command(&topic.name, &proxy.bootstrap(), &format!("{codec:?}").to_lowercase()));
            let values = orders::all_good(id, written.len()..written.len() + 100);
            assert_eq!(producer.send(&values), ["ok"; 100], "{codec:?}");
            written.extend(values);
            assert_eq!(cluster.await_values(&topic, written.len()), written);
            assert!(cluster.codecs(&topic).contains(codec), "{codec:?}");
            last = Some(producer);
        }

        let mut producer = last.unwrap();
        row.assert_shown(&producer.send(&[orders::bad(id, 0)])[0]);
        assert!(proxy.log("bad record")["violation"].as_str().unwrap().ends_with(orders::COMPLAINT));
        let next = orders::good(id, written.len());
        assert_eq!(producer.send(std::slice::from_ref(&next)) == ["ok"], row.goes_on);
        written.extend(row.goes_on.then_some(next));
        assert_eq!(cluster.await_values(&topic, written.len()), written);

        if consumes {
            producer.process.write(format!("consume {}\n", written.len()).as_bytes());
            assert!(producer.process.stdout.take(written.len()).into_iter().eq(written.iter().map(hex::encode)));
        }
        assert_eq!(proxy.metric("hangups_total", &[]), 0);
    }
}

/// `command` takes the topic, the bootstrap address, a codec, and whether to be idempotent.
fn check_quarantine(codecs: &[Codec], command: impl Fn(&str, &str, &str, bool) -> Command) {
    let config = json!({"topics": [{"match": "*", "action": "quarantine"}]});
    let proxy = Proxy::launch(&NEW, free_ports(), config).ready();
    for (&codec, is_idempotent) in [Codec::None].iter().chain(codecs).flat_map(|codec| [(codec, true), (codec, false)])
    {
        let (topic, mut sent) = (NEW.topic(1), orders::Sent::default());
        let id = proxy.register(&format!("{}-value", topic.name), orders::SCHEMA);
        let codec_name = format!("{codec:?}").to_lowercase();
        let mut producer = Producer::run(&mut command(&topic.name, &proxy.bootstrap(), &codec_name, is_idempotent));
        let singles = [true, false, true, true, false, false].map(|is_bad| sent.more(id, 1, |_| is_bad));
        let many = [
            sent.more(id, 300, |place| place % 37 == 0 || place == 299),
            sent.more(id, 20, |_| true),
            sent.more(id, 100, |_| false),
        ];
        for values in singles.iter().chain(&many) {
            assert_eq!(producer.send(values), vec!["ok"; values.len()], "{codec:?}, idempotent: {is_idempotent}");
        }
        sent.assert_kept(&NEW, &topic);
        assert!(NEW.codecs(&topic).contains(&codec), "{codec:?}");
        assert_eq!(Batch::only(&NEW.batches(&topic, 0)[0]).unwrap().header.sequence.is_idempotent(), is_idempotent);
    }
    assert_eq!([proxy.metric("hangups_total", &[]), proxy.records("deferred")], [0, 0]);
}

fn with_args(mut command: Command, args: &[&str]) -> Command {
    command.args(args);
    command
}

fn check_java(client: &str, jars: &str, codecs: &[Codec], settings: &[&str]) {
    // The oldest lacks the consumer methods that the newest has kept.
    check(client, codecs, jars != "java-0.10", |topic, bootstrap, codec| {
        let common =
            ["Produce", topic, &format!("bootstrap.servers={bootstrap}"), &format!("compression.type={codec}")];
        with_args(java_with(jars, &QUICK_START), &[&common, settings].concat())
    });
}

fn check_kafka_python(client: &str, packages: &str, codecs: &[Codec], settings: &[&str]) {
    check(client, codecs, true, |topic, bootstrap, codec| {
        let common = [topic, &format!("bootstrap_servers={bootstrap}"), &format!("codec={codec}")];
        with_args(python(packages, "kafka_python.py"), &[&common, settings].concat())
    });
}

fn check_go(client: &str, library: &str) {
    check(client, ALL_CODECS, true, |topic, bootstrap, codec| {
        with_args(tool("go"), &[library, topic, bootstrap, codec])
    });
}

#[test]
fn java_4() {
    check_java("Java 4.4", "kafka", ALL_CODECS, &[]);
}

#[test]
fn java_2() {
    check_java("Java 2.8, idempotent", "java-2.8", ALL_CODECS, &["enable.idempotence=true"]);
}

#[test]
fn java_0_10() {
    check_java("Java 0.10.2", "java-0.10", OLD_CODECS, &[]);
}

#[test]
fn librdkafka() {
    check("librdkafka 2.16", ALL_CODECS, true, |topic, bootstrap, codec| {
        with_args(
            python("python", "produce.py"),
            &[topic, &format!("bootstrap.servers={bootstrap}"), &format!("compression.type={codec}"), "linger.ms=500"],
        )
    });
}

#[test]
fn franz_go() {
    check_go("franz-go 1.22", "franz-go");
}

#[test]
fn sarama() {
    check_go("sarama 1.62", "sarama");
}

#[test]
fn kafka_go() {
    check_go("kafka-go 0.4, acks=all", "kafka-go-acks-all");
    check_go("kafka-go 0.4, its default of acks=0", "kafka-go");
}

#[test]
fn kafka_python_3() {
    check_kafka_python("kafka-python 3.0", "kafka-python-3", ALL_CODECS, &[]);
}

#[test]
fn kafka_python_2() {
    check_kafka_python("kafka-python 2.0", "kafka-python-2", ALL_CODECS, &[]);
    // These send Produce v1 with magic 0, and v2 with magic 1.
    for api_version in ["api_version=0.9", "api_version=0.10.0"] {
        check_kafka_python("kafka-python 2.0, as for Kafka 0.9 or 0.10", "kafka-python-2", OLD_CODECS, &[api_version]);
    }
}

#[test]
fn kafka_python_2_logs_in_by_handshake_v0() {
    let (proxy, topic) = (SECURE.launch(SECURE.config(Listener::SaslPlaintext)).ready(), SECURE.cluster.topic(1));
    let id = proxy.register(&format!("{}-value", topic.name), orders::SCHEMA);
    for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
        let mut command = python("kafka-python-2", "kafka_python.py");
        command.args([
            &topic.name,
            &format!("bootstrap_servers={}", proxy.bootstrap()),
            &format!("sasl_mechanism={mechanism}"),
        ]);
        command.args([
            "security_protocol=SASL_PLAINTEXT",
            "sasl_plain_username=alice",
            "sasl_plain_password=alice-secret",
        ]);
        let mut producer = Producer::run(&mut command);
        assert_eq!(producer.send(&[orders::good(id, 0)]), ["ok"]);
        assert_ne!(producer.send(&[orders::bad(id, 0)]), ["ok"]);
    }
    assert_eq!(proxy.log("bad record")["principal"], "alice");
}

#[test]
fn kafkajs() {
    for (client, mode) in [("KafkaJS 2.2", ""), ("KafkaJS 2.2, idempotent", "idempotent")] {
        check(client, &[Codec::Gzip], true, |topic, bootstrap, codec| {
            with_args(tool("node"), &[topic, bootstrap, codec, mode])
        });
    }
}

#[test]
fn kafka_streams() {
    let row = Row::of("Kafka Streams 4.4, exactly once");
    for cluster in &row.clusters {
        let ((proxy, output, id), input, state) = (open(cluster), cluster.topic(1), tempfile::tempdir().unwrap());
        let values = orders::all_good(id, 0..100);
        let feed = |values: &[Vec<u8>]| cluster.direct(1).call(&produce(&input, &[&batch(values)]), 9);
        feed(&values);
        let mut command = java();
        command.args(["CopyStream", &input.name, &output.name, &format!("bootstrap.servers={}", proxy.bootstrap())]);
        command.args([format!("application.id=copy-{}", input.name), format!("state.dir={}", state.path().display())]);
        let streams = Process::start(&mut command);
        assert_eq!(consume(&proxy.bootstrap(), &output, 100, "group", &["isolation.level=read_committed"]), values);
        assert_eq!(proxy.metric("violations_total", &[]), 0, "its own topics are exempt");

        feed(&[orders::bad(id, 0)]);
        row.assert_shown(&streams.stdout.take(1)[0]);
        assert!(!row.goes_on);
    }
}

#[test]
fn kafka_connect() {
    let row = Row::of("Kafka Connect 4.4, a source");
    for cluster in &row.clusters {
        let ((proxy, topic, id), directory) = (open(cluster), tempfile::tempdir().unwrap());
        let converter = "org.apache.kafka.connect.converters.ByteArrayConverter";
        let worker = format!(
            "bootstrap.servers={}\nlisteners=http://127.0.0.1:{}\nkey.converter={converter}\nvalue.converter={converter}
            plugin.discovery=service_load\noffset.storage.file.filename=offsets\noffset.flush.interval.ms=100",
            proxy.bootstrap(),
            free_ports()
        );
        let values = [orders::good(id, 0), orders::good(id, 1), orders::bad(id, 2), orders::good(id, 3)];
        let source = format!(
            "name=listed\nconnector.class=ListedValues\ntopic={}\nvalues={}",
            topic.name,
            values.each_ref().map(hex::encode).join(",")
        );
        std::fs::write(directory.path().join("worker"), worker).unwrap();
        std::fs::write(directory.path().join("source"), source).unwrap();
        let connect = Process::start(
            java().args(["org.apache.kafka.connect.cli.ConnectStandalone", "worker", "source"]).current_dir(&directory),
        );

        connect.stderr.find("Task is being killed");
        row.assert_shown(&connect.stderr.all().join(" "));
        assert!(!row.goes_on);
        assert_eq!(cluster.values(&topic), values[..2]);
    }
}

#[test]
fn quarantine_with_java_and_librdkafka() {
    for is_java in [true, false] {
        check_quarantine(ALL_CODECS, |topic, bootstrap, codec, is_idempotent| {
            let command = if is_java { with_args(java(), &["Produce"]) } else { python("python", "produce.py") };
            let (bootstrap, codec) = (format!("bootstrap.servers={bootstrap}"), format!("compression.type={codec}"));
            with_args(command, &[topic, &bootstrap, &codec, &format!("enable.idempotence={is_idempotent}")])
        });
    }
}

#[test]
fn quarantine_with_franz_go_and_sarama() {
    for libraries in [["franz-go-plain", "franz-go"], ["sarama", "sarama-idempotent"]] {
        check_quarantine(ALL_CODECS, |topic, bootstrap, codec, is_idempotent| {
            with_args(tool("go"), &[libraries[usize::from(is_idempotent)], topic, bootstrap, codec])
        });
    }
}

#[test]
fn quarantine_with_kafka_python() {
    check_quarantine(ALL_CODECS, |topic, bootstrap, codec, is_idempotent| {
        let (bootstrap, codec) = (format!("bootstrap_servers={bootstrap}"), format!("codec={codec}"));
        let settings = [topic, &bootstrap, &codec, &format!("enable_idempotence={is_idempotent}")];
        with_args(python("kafka-python-3", "kafka_python.py"), &settings)
    });
}

#[test]
fn quarantine_with_kafkajs() {
    check_quarantine(&[Codec::Gzip], |topic, bootstrap, codec, is_idempotent| {
        with_args(tool("node"), &[topic, bootstrap, codec, if is_idempotent { "idempotent" } else { "" }])
    });
}
