//! Bad records are set aside, and the rest of their batches goes on.

use schemagate::gate::passage::Disposition;
use schemagate::quarantine::Entry;
use schemagate::wire::batch::Sequence;
use schemagate::wire::codec::Codec;
use schemagate::wire::record::{Header, Record};
use serde_json::json;

use crate::lab::client::{NAMED, batch, batch_as, builder, frame, produce};
use crate::lab::kafka::Setup;
use crate::lab::orders::Sent;
use crate::lab::producer::{Library, Producer, consume};
use crate::lab::secure::{Listener, SECURE};
use crate::lab::{eventually, free_ports};
use crate::*;

const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
const SETTINGS: [&str; 3] = ["cleanup.policy", "retention.ms", "min.insync.replicas"];
const RETRIABLE: [i16; 2] = [7, 19];

/// Builds the batches of a new idempotent producer, each at the sequence that it is told.
pub fn idempotent(cluster: &Cluster) -> impl Fn(i32, &[Vec<u8>]) -> Vec<u8> + use<> {
    let first = cluster.new_producer();
    move |base, values| batch_as(values, Codec::Lz4, Sequence { base, ..first })
}

pub fn dispositions(cluster: &Cluster, topic: &Topic) -> Vec<Disposition> {
    let read = |(_, content): (_, Vec<u8>)| Entry::read(&Record::of(&content).unwrap()).unwrap().unwrap().disposition;
    cluster.records(&topic.quarantine(), 0).into_iter().map(read).collect()
}

#[test]
fn key_value_and_headers_are_kept_exactly_and_the_entry_says_why() {
    let shop = Shop::quarantining();
    let (good, bad) = (shop.good(1), shop.bad());
    let headers: [Header; 4] =
        [(b"hop", Some(b"a")), (b"hop", Some(b"b")), (b"note", None), (b"schemagate.reason", Some(b"mine"))];
    let mut records = builder();
    records.push(Some(b"\xff"), Some(&bad), &headers).push(Some(b""), Some(&good), &headers).push(None, Some(b""), &[]);
    assert_eq!(shop.proxy.client().produce(&shop.topic, &records.build(Codec::Zstd, Sequence::NONE)), OK);

    let [(timestamp_ms, kept)] = &KAFKA.records(&shop.topic, 0)[..] else { panic!() };
    assert_eq!(*kept, schemagate::wire::record::content(Some(b""), Some(&good), &headers));
    let [(_, first), (_, second)] = &KAFKA.records(&shop.topic.quarantine(), 0)[..] else { panic!() };
    let [first, second] = [first, second].map(|content| Entry::read(&Record::of(content).unwrap()).unwrap().unwrap());
    assert_eq!((first.key, first.value, &first.headers[..]), (Some(&b"\xff"[..]), Some(&bad[..]), &headers[..]));
    assert_eq!((first.message, first.field), (&*shop.complaint(), "items.sku"));
    assert_eq!((first.topic, first.partition, first.timestamp_ms), (&*shop.topic.name, 0, *timestamp_ms));
    assert_eq!((second.key, second.value, second.reason), (None, Some(&[][..]), "no_schema_id"));
    assert_eq!([shop.proxy.records("accepted"), shop.proxy.records("quarantined")], [1, 2]);

    let written = shop.proxy.client().produce(&shop.topic.quarantine(), &batch(&[b"forged"]));
    assert_eq!(written.0, TOPIC_AUTHORIZATION_FAILED);
}

#[test]
fn a_quarantine_is_as_durable_as_its_source_and_takes_its_largest_record() {
    let proxy = Proxy::with(quarantine_everything());
    let settings = [("cleanup.policy", "compact"), ("min.insync.replicas", "3"), ("max.message.bytes", "2000000")];
    let topic = KAFKA.create_topic("durable", 1, &settings);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut send = |bytes| {
        let value: Vec<_> = (0..bytes).map(|_| rng.u8(1..)).collect();
        proxy
            .client()
            .produce(&topic, &builder().push(Some(b"k"), Some(&value), &[]).build(Codec::None, Sequence::NONE))
    };
    assert_eq!(send(1_999_000), OK);
    assert_eq!(send(4_000_000).0, INVALID_RECORD, "what cannot be quarantined is refused");
    assert_eq!(KAFKA.values(&topic.quarantine()).len(), 1);

    assert_eq!(KAFKA.settings(&topic.quarantine(), SETTINGS), ["delete", "-1", "3"]);
}

#[test]
fn a_quarantine_that_exists_gets_the_settings_that_nobody_chose() {
    let shop = Shop::quarantining();
    let quarantine = KAFKA.create_topic(&shop.topic.quarantine().name, 1, &[("min.insync.replicas", "2")]);
    assert_eq!(shop.proxy.client().produce(&shop.topic, &batch(&[shop.bad()])), OK);
    eventually("30 days", || (KAFKA.settings(&quarantine, SETTINGS) == ["delete", "2592000000", "2"]).then_some(()));
}

#[test]
fn a_replica_that_stops_stores_only_what_it_acknowledges() {
    let (mut shop, mut answered) = (Shop::quarantining(), 0);
    let (mut client, request) = (shop.proxy.client(), frame(&produce(&shop.topic, &[&batch(&[shop.bad()])]), NAMED));
    client.write(&request.repeat(5)).unwrap();
    while client.read_into(&mut Vec::new()).is_ok() {
        answered += 1;
        _ = client.write(&request);
        if answered == 5 {
            shop.proxy.process.signal("TERM");
        }
    }
    drop(client);
    assert!(shop.proxy.process.finish().success());
    assert_eq!(KAFKA.values(&shop.topic.quarantine()).len(), answered);
}

#[test]
fn a_retry_over_a_cut_and_a_bad_batch_share_a_request() {
    let (shop, other, at) = (Shop::quarantining(), KAFKA.topic(1), idempotent(&KAFKA));
    let cut = at(0, &[shop.good(0), shop.bad()]);
    assert_eq!(shop.proxy.client().produce(&shop.topic, &cut), OK);
    let proxy = Proxy::with(json!({"topics": [{"match": other.name, "action": "quarantine"}]}));
    let (mut request, mut client) = (produce(&shop.topic, &[&cut]), proxy.client());
    request.topic_data.extend(produce(&other, &[&batch(&[b"bad"])]).topic_data);
    client.send(&request, NAMED);
    assert_eq!(client.answers(NAMED).iter().map(|answer| answer.error_code).collect::<Vec<_>>(), [0, 0]);
    assert_eq!(shop.stored(), [shop.good(0)]);
}

#[test]
fn idempotent_producers_carry_on_with_five_batches_in_flight() {
    let proxy = Proxy::with(quarantine_everything());
    let small_batches = [
        (Library::Java, "batch.size=1"),
        (Library::Java, "batch.size=1000"),
        (Library::Librdkafka, "batch.num.messages=1"),
        (Library::Librdkafka, "batch.num.messages=4"),
    ];
    for (library, size) in small_batches {
        let (topic, mut sent, mut rng) = (KAFKA.topic(1), Sent::default(), fastrand::Rng::with_seed(1));
        let id = proxy.register(&format!("{}-value", topic.name), orders::SCHEMA);
        let values = sent.more(id, 200, |place| place < 9 || rng.u8(..4) == 0);
        assert_eq!(Producer::start(library, &proxy.bootstrap(), &topic, &[size]).send(&values), ["ok"; 200]);
        sent.assert_kept(&KAFKA, &topic);
    }
}

#[test]
fn unframed_records_that_each_start_like_another_id_do_not_take_the_good_ones_along() {
    let (shop, mut sent) = (Shop::quarantining(), Sent::default());
    let mut values = sent.more(shop.id, 200, |_| false);
    sent.bad = (1000..1200).map(|made_up| orders::good(made_up, 0)).collect();
    sent.bad.iter().zip((0..).step_by(2)).for_each(|(bad, place)| values.insert(place, bad.clone()));
    let mut producer = Producer::start(Library::Librdkafka, &shop.proxy.bootstrap(), &shop.topic, &["linger.ms=500"]);
    assert_eq!(producer.send(&values), ["ok"; 400]);
    sent.assert_kept(&KAFKA, &shop.topic);
}

#[test]
fn java_splits_a_shortened_batch_that_is_too_large() {
    let proxy = Proxy::with(quarantine_everything());
    let (topic, mut sent) = (KAFKA.create_topic("narrow", 1, &[("max.message.bytes", "6000")]), Sent::default());
    let values = sent.more(proxy.register("narrow-value", orders::SCHEMA), 300, |place| place % 25 == 3);
    let mut producer = Producer::start(Library::Java, &proxy.bootstrap(), &topic, &["linger.ms=1000"]);
    assert_eq!(producer.send(&values), ["ok"; 300]);
    sent.assert_kept(&KAFKA, &topic);
}

#[test]
fn a_retry_on_another_replica_is_cut_alike_and_the_shift_outlives_the_rule() {
    let (shop, mut sent, at) = (Shop::quarantining(), Sent::default(), idempotent(&KAFKA));
    let values = sent.more(shop.id, 12, |place| [0, 4, 5, 6, 7].contains(&place));
    let requests: Vec<_> = values.chunks(2).zip((0..).step_by(2)).map(|(values, base)| at(base, values)).collect();
    let send = |proxy: &Proxy, requests: &[Vec<u8>]| {
        let mut client = proxy.client();
        let frames = requests.iter().flat_map(|batch| frame(&produce(&shop.topic, &[batch]), NAMED));
        client.write(&frames.collect::<Vec<_>>()).unwrap();
        requests.iter().map(|_| client.answers(NAMED)[0].error_code).collect::<Vec<_>>()
    };
    assert_eq!(send(&shop.proxy, &requests[..5]), [0; 5]);
    assert_eq!(send(&Proxy::with(quarantine_everything()), &requests[..5]), [0; 5]);
    assert_eq!(send(&Proxy::with(json!({"topics": [{"match": "other"}]})), &requests[1..]), [0; 5]);
    sent.assert_kept(&KAFKA, &shop.topic);
    assert_eq!(dispositions(&KAFKA, &shop.topic), [Disposition::Diverted; 5]);
}

#[test]
fn a_batch_that_went_in_whole_is_not_cut_on_its_retry() {
    let (shop, at) = (Shop::quarantining(), idempotent(&KAFKA));
    let (first, second) = ([shop.good(0), shop.bad()], [shop.good(1), shop.good(2)]);
    assert_eq!(KAFKA.direct(1).produce(&shop.topic, &at(0, &first)), OK);
    let mut client = shop.proxy.client();
    assert_eq!([client.produce(&shop.topic, &at(0, &first)), client.produce(&shop.topic, &at(2, &second))], [OK, OK]);
    assert_eq!(shop.stored(), [first, second].concat());
    assert_eq!(dispositions(&KAFKA, &shop.topic), [Disposition::Copied]);
}

#[test]
fn a_transaction_is_refused_whole_and_its_bad_records_are_copied() {
    let shop = Shop::quarantining();
    let settings = [&*format!("transactional.id={}", shop.topic.name), "linger.ms=60000"].map(str::to_owned);
    let settings = settings.each_ref().map(String::as_str);
    let mut producer = Producer::start(Library::Java, &shop.proxy.bootstrap(), &shop.topic, &settings);
    assert_eq!([producer.step("init"), producer.step("begin")], ["ok"; 2]);
    assert!(producer.send(&[shop.good(0), shop.bad()])[1].contains(orders::COMPLAINT));
    assert_eq!([producer.step("abort"), producer.step("begin")], ["ok"; 2]);
    assert_eq!([producer.send(&[shop.good(1)]).remove(0), producer.step("commit")], ["ok"; 2]);
    assert_eq!(consume(&KAFKA.bootstrap(), &shop.topic, 1, "group", &[]), [shop.good(1)]);
    assert_eq!(dispositions(&KAFKA, &shop.topic), [Disposition::Copied]);
}

#[test]
fn with_acks_0_it_is_finished_after_the_client_has_left() {
    let (shop, mut sent) = (Shop::quarantining(), Sent::default());
    let batches =
        [sent.more(shop.id, 3, |place| place == 1), sent.more(shop.id, 2, |_| true), sent.more(shop.id, 1, |_| false)];
    let frames = batches.iter().flat_map(|values| frame(&produce(&shop.topic, &[&batch(values)]).with_acks(0), NAMED));
    shop.proxy.client().write(&frames.collect::<Vec<_>>()).unwrap();
    sent.assert_kept(&KAFKA, &shop.topic);
}

#[test]
fn a_client_that_may_not_write_the_topic_cannot_write_its_quarantine() {
    let mut config = SECURE.config(Listener::SaslPlaintext);
    config["topics"] = quarantine_everything()["topics"].take();
    let (shop, at) = (Shop::on(&SECURE.cluster, SECURE.launch(config).ready(), 1), idempotent(&SECURE.cluster));
    let (values, logged_in) = ([shop.good(0), shop.bad()], |user| {
        let mut client = shop.proxy.client();
        assert_eq!(client.log_in(user, &format!("{user}-secret")), 0);
        client
    });
    let mut bob = logged_in("bob");
    for batch in [batch(&values), batch(&values[1..]), at(0, &values)] {
        assert_eq!(bob.produce(&shop.topic, &batch), (TOPIC_AUTHORIZATION_FAILED, String::new()));
    }
    for mut client in [bob, shop.proxy.client()] {
        client.send(&produce(&shop.topic, &[&batch(&values)]).with_acks(0), NAMED);
        assert!(client.is_closed());
    }
    assert!(!SECURE.cluster.has(&shop.topic.quarantine()));

    // The proxy's account has only the rights that the docs ask for.
    assert_eq!(logged_in("alice").produce(&shop.topic, &at(0, &values)), OK);
    let (_, listed) = shop.proxy.reports(&["quarantine", "list", &shop.topic.name]);
    assert_eq!((&listed["entries"], &listed["groups"][0]["principal"]), (&json!(1), &json!("alice")));
    let mut repaired = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut repaired, &shop.good(1)).unwrap();
    let replay = ["quarantine", "replay", &shop.topic.name, "--value", repaired.path().to_str().unwrap()];
    assert_eq!(shop.proxy.reports(&replay).1["outcomes"], json!({"sent": 1}));
}

#[test]
fn without_its_quarantine_or_its_ledger_a_producer_is_told_to_try_again() {
    let settings = "broker.session.timeout.ms=5000\nbroker.heartbeat.interval.ms=500".into();
    let mut cluster = Cluster::start(Setup { brokers: 2, settings, ..Setup::default() });
    let on_both = [("min.insync.replicas", "2"), ("retention.ms", "-1")];
    cluster.create_topic("_schemagate.sequences", 1, &on_both);
    let shop = Shop::on(&cluster, Proxy::launch(&cluster, free_ports(), quarantine_everything()).ready(), 1);
    let (unrecorded, at) = (cluster.topic(1), idempotent(&cluster));
    shop.proxy.register(&format!("{}-value", unrecorded.name), orders::SCHEMA);
    cluster.create_topic(&shop.topic.quarantine().name, 1, &on_both);
    cluster.create_topic(&unrecorded.quarantine().name, 1, &[]);
    let values = [shop.good(0), shop.bad()];
    let attempts = [(&shop.topic, batch(&values)), (&unrecorded, at(0, &values))];

    cluster.stop(2);
    for (topic, batch) in &attempts {
        assert!(RETRIABLE.contains(&shop.proxy.client().produce(topic, batch).0));
        assert!(cluster.values(topic).is_empty());
    }
    let failures = |step| shop.proxy.metric("quarantine_failures_total", &[("step", step)]);
    assert_eq!([failures("await_stored"), failures("record")], [1, 1]);
    assert_eq!(shop.proxy.client().produce(&shop.topic, &batch(&[shop.good(1)])), OK, "clean batches go on");

    cluster.resume_elsewhere(2);
    for (topic, batch) in &attempts {
        let mut client = shop.proxy.client();
        eventually("a retry that succeeds", || (client.produce(topic, batch) == OK).then_some(()));
        assert!(cluster.values(&topic.quarantine()).contains(&values[1]));
    }
    assert_eq!(cluster.values(&shop.topic), [shop.good(1), shop.good(0)]);
    assert_eq!(cluster.values(&unrecorded), [shop.good(0)]);
}
