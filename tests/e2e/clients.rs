//! Real clients that changed nothing but their bootstrap address.

use std::io::Write;

use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use schemagate::wire::codec::Codec;

use crate::lab::client::batch;
use crate::lab::process::Process;
use crate::lab::producer::{Library, Producer, consume};
use crate::lab::{java, python, tool};
use crate::*;

const CODECS: [(&str, Codec); 4] =
    [("gzip", Codec::Gzip), ("snappy", Codec::Snappy), ("lz4", Codec::Lz4), ("zstd", Codec::Zstd)];

fn producer(shop: &Shop, library: Library, settings: &[&str]) -> Producer {
    Producer::start(library, &shop.proxy.bootstrap(), &shop.topic, settings)
}

fn assert_all_ok(results: &[String]) {
    assert_eq!(results.iter().find(|result| *result != "ok"), None);
}

/// The values that their producer was told were written.
fn acknowledged(values: &[Vec<u8>], results: &[String]) -> Vec<Vec<u8>> {
    values.iter().zip(results).filter(|(_, result)| *result == "ok").map(|(value, _)| value.clone()).collect()
}

fn goes_on_after_rejections(library: Library, one_per_batch: &str) {
    let shop = Shop::open();
    let mut producer = producer(&shop, library, &[one_per_batch]);
    // The first batch of all is bad, and then every place among five in flight.
    let is_bad = |number: usize| number.is_multiple_of(11);
    let values: Vec<_> = (0..66).map(|number| if is_bad(number) { shop.bad() } else { shop.good(number) }).collect();
    let results = producer.send(&values);
    for (number, result) in results.iter().enumerate() {
        match library {
            _ if !is_bad(number) => assert_eq!(result, "ok"),
            Library::Java => {
                assert!(result.ends_with(&format!("InvalidRecordException: {}", shop.complaint())), "{result}")
            }
            Library::Librdkafka => assert!(result.starts_with("INVALID_RECORD"), "{result}"),
        }
    }
    assert_eq!(shop.stored(), acknowledged(&values, &results));
    assert_eq!([shop.proxy.records("accepted"), shop.proxy.records("rejected")], [60, 6]);
}

#[test]
fn java_is_told_the_field_and_goes_on() {
    goes_on_after_rejections(Library::Java, "batch.size=1");
}

#[test]
fn librdkafka_goes_on_after_rejections() {
    goes_on_after_rejections(Library::Librdkafka, "batch.num.messages=1");
}

fn commits_after_an_aborted_transaction(library: Library) {
    let shop = Shop::open();
    let mut producer = producer(&shop, library, &[&format!("transactional.id={}", shop.topic.name)]);
    assert_eq!(producer.step("init"), "ok");
    let mut transact = |values: &[Vec<u8>]| {
        assert_eq!(producer.step("begin"), "ok");
        values.iter().for_each(|value| _ = producer.send(std::slice::from_ref(value)));
        let is_committed = producer.step("commit") == "ok";
        assert!(is_committed || producer.step("abort") == "ok");
        is_committed
    };
    assert!(transact(&[shop.good(0)]));
    assert!(!transact(&[shop.good(99), shop.bad()]));
    // librdkafka fails the transaction after a rejection too, with or without a proxy.
    assert!(transact(&[shop.good(1)]) || (library == Library::Librdkafka && transact(&[shop.good(1)])));
    assert_eq!(
        consume(&shop.proxy.bootstrap(), &shop.topic, 2, "group", &["isolation.level=read_committed"]),
        orders::all_good(shop.id, 0..2)
    );
}

#[test]
fn java_commits_after_an_aborted_transaction() {
    commits_after_an_aborted_transaction(Library::Java);
}

#[test]
fn librdkafka_commits_after_an_aborted_transaction() {
    commits_after_an_aborted_transaction(Library::Librdkafka);
}

#[test]
fn every_codec_is_read_as_each_client_frames_it() {
    for library in [Library::Java, Library::Librdkafka] {
        for (name, codec) in CODECS {
            let shop = Shop::open();
            let mut producer = producer(
                &shop,
                library,
                &[&format!("compression.type={name}"), "batch.size=500000", "linger.ms=10000"],
            );
            // Over 200 kB, so that it takes several blocks.
            let mut values = orders::all_good(shop.id, 0..1100);
            assert_all_ok(&producer.send(&values));
            assert_eq!(shop.stored(), values);
            values.push(shop.bad());
            assert_ne!(producer.send(&values).last().unwrap(), "ok");
            assert!(KAFKA.codecs(&shop.topic).contains(&codec), "{library:?} {name}");
            assert_eq!(shop.proxy.metric("violations_total", &[("reason", "invalid_payload")]), 1);
        }
    }
}

fn follows_leaders_and_stays_behind_the_proxy(library: Library) {
    let shop = Shop::open();
    let mut producer = producer(&shop, library, &["batch.size=2000", "linger.ms=0"]);
    let mut sent = 0;
    for leader in [2, 3, 1, 3, 2] {
        std::thread::scope(|scope| {
            let moving = scope.spawn(|| KAFKA.move_leader(&shop.topic, leader));
            // One more round follows the move, so the producer always runs into it.
            for is_moved in std::iter::repeat_with(|| moving.is_finished()) {
                assert_all_ok(&producer.send(&orders::all_good(shop.id, sent..sent + 500)));
                sent += 500;
                if is_moved {
                    break;
                }
            }
        });
    }
    assert_ne!(producer.send(&[shop.bad()]), ["ok"]);
    assert!(shop.stored() == orders::all_good(shop.id, 0..sent), "records were lost, doubled or reordered");

    assert!(producer.process.finish().success());
    let log = producer.process.stderr.all().join("\n");
    for node in KAFKA.ids() {
        assert!(log.contains(&format!("127.0.0.1:{}", shop.proxy.broker_port(node))));
        assert!(!log.contains(&format!("127.0.0.1:{}", KAFKA.port(node))));
    }
}

#[test]
fn java_follows_leaders_under_load() {
    follows_leaders_and_stays_behind_the_proxy(Library::Java);
}

#[test]
fn librdkafka_follows_leaders_under_load() {
    follows_leaders_and_stays_behind_the_proxy(Library::Librdkafka);
}

#[test]
fn the_stock_python_serializer_works_with_the_built_in_registry() {
    let (proxy, topic) = (Proxy::start(), KAFKA.topic(1));
    let said =
        Process::output(python("python", "serializer.py").args([proxy.bootstrap(), proxy.registry_url(), topic.name]));
    let read = [
        r#"{"name": "café"}"#,
        r#"{"name": "new", "total": {"cents": 5}}"#,
        r#"{"name": "looked up"}"#,
        r#"{"name": "latest", "total": {"cents": 7}}"#,
    ];
    assert_eq!(said, [&["ok", "INVALID_RECORD", "ok", "ok", "ok"][..], &read].concat());
}

#[test]
fn kcat_lists_produces_and_consumes() {
    let (proxy, topic) = (Proxy::start(), KAFKA.topic(1));
    let id = proxy.register(&format!("{}-value", topic.name), r#""bytes""#);
    let kcat = |args: &[&str]| {
        let mut kcat = tool("kcat");
        kcat.args(["-b", &proxy.bootstrap(), "-t", &topic.name]).args(args);
        kcat
    };
    assert!(
        Process::output(&mut kcat(&["-L"]))
            .concat()
            .contains(&format!("broker 3 at 127.0.0.1:{}", proxy.broker_port(3)))
    );

    let mut good = tempfile::NamedTempFile::new().unwrap();
    good.write_all(&[&[0], &id.to_be_bytes()[..], &[b'a'; 10_000]].concat()).unwrap();
    for (name, _) in CODECS {
        Process::output(kcat(&["-P", "-z", name]).arg(good.path()));
    }
    assert_eq!(
        KAFKA.codecs(&topic),
        CODECS.map(|(_, codec)| codec),
        "this librdkafka compresses only if Produce v0 is offered"
    );

    let mut careless = Process::start(&mut kcat(&["-P"]));
    careless.write(b"{}\n");
    assert!(!careless.finish().success());
    careless.stderr.find("Broker failed to validate record");
    assert_eq!(Process::output(&mut kcat(&["-C", "-e", "-f", "%S\n"])), ["10005"; 4]);
}

#[test]
fn consumers_of_every_kind_of_group_read_through_it() {
    let shop = Shop::open();
    // Each batch is more than the proxy reads at once, so the replies are streamed.
    let values = orders::all_good(shop.id, 0..9000);
    for values in values.chunks(3000) {
        assert_eq!(shop.proxy.client().produce(&shop.topic, &batch(values)), OK);
    }
    let from_start =
        AlterableConfig::default().with_name("share.auto.offset.reset".into()).with_value(Some("earliest".into()));
    let group = AlterConfigsResource::default()
        .with_resource_type(32)
        .with_resource_name(shop.topic.wire_name().0)
        .with_configs(vec![from_start]);
    assert_eq!(
        shop.proxy.client().call(&IncrementalAlterConfigsRequest::default().with_resources(vec![group]), 1).responses
            [0]
        .error_code,
        0
    );

    let read = |kind, settings: &[&str]| consume(&shop.proxy.bootstrap(), &shop.topic, values.len(), kind, settings);
    assert!(read("group", &["group.id=classic", "group.protocol=classic"]) == values);
    assert!(read("group", &["group.id=next", "group.protocol=consumer"]) == values);
    assert!(read("share", &[]) == values);
    assert!(shop.proxy.metric("bytes_total", &[("direction", "to_client")]) > 3 * values.concat().len() as u64);
    assert_eq!(shop.proxy.metric("hangups_total", &[]), 0);
}

#[test]
fn the_admin_client_works_through_it() {
    let proxy = Proxy::start();
    let mut brokers = Process::output(java().args([
        "Administer",
        "made-by-admin",
        &format!("bootstrap.servers={}", proxy.bootstrap()),
    ]));
    brokers.sort();
    assert_eq!(brokers, KAFKA.ids().map(|node| format!("127.0.0.1:{}", proxy.broker_port(node))).collect::<Vec<_>>());
}
