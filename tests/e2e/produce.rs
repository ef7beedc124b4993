//! Produce requests, exactly as the tests spell them.

use schemagate::wire::batch::Sequence;
use schemagate::wire::codec::Codec;
use serde_json::json;
use strum::VariantArray;

use crate::lab::client::{NAMED, batch, batch_as, builder, frame, produce};
use crate::lab::eventually;
use crate::lab::producer::consume;
use crate::*;

#[test]
fn every_version_writes_the_good_partition_and_refuses_the_bad_one() {
    let shop = Shop::behind(Proxy::start(), 2);
    let mut client = shop.proxy.client();
    for (version, acks) in (3..=13).zip([-1, 1].into_iter().cycle()) {
        let (good, mixed) = (batch(&[shop.good(version as usize)]), batch(&[shop.good(0), shop.bad()]));
        client.send(&produce(&shop.topic, &[&good, &mixed]).with_acks(acks), version);
        let [written, refused] = &client.answers(version)[..] else { panic!("expected two answers") };
        assert_eq!((written.error_code, written.base_offset), (0, i64::from(version) - 3), "v{version}");
        assert_eq!((refused.error_code, refused.base_offset), (INVALID_RECORD, -1), "v{version}");
        let errors: Vec<_> = refused
            .record_errors
            .iter()
            .map(|error| (error.batch_index, error.batch_index_error_message.as_deref()))
            .collect();
        assert_eq!(errors, Vec::from_iter((version >= 8).then_some((1, Some(&*shop.complaint())))));
    }
    assert_eq!(KAFKA.await_values(&shop.topic, 11), orders::all_good(shop.id, 3..14));
    assert!(KAFKA.batches(&shop.topic, 1).is_empty());
}

#[test]
fn a_valid_batch_is_stored_byte_for_byte() {
    let shop = Shop::open();
    let mut sent = Vec::new();
    for &codec in Codec::VARIANTS {
        let headers = [(&b"hop"[..], Some(&b"a"[..])), (b"hop", Some(b"b")), (b"note", None)];
        sent.push(
            builder()
                .push(Some(b"key"), Some(&shop.good(1)), &headers)
                .push(Some(b"gone"), None, &[])
                .build(codec, Sequence::NONE),
        );
        assert_eq!(shop.proxy.client().produce(&shop.topic, sent.last().unwrap()), OK);
    }
    // The broker sets the offset and the leader epoch, which come before the magic.
    let from_magic = |batches: Vec<Vec<u8>>| batches.iter().map(|batch| batch[16..].to_vec()).collect::<Vec<_>>();
    assert_eq!(from_magic(KAFKA.batches(&shop.topic, 0)), from_magic(sent));
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let shop = Shop::open();
    let is_good = |number: &usize| !number.is_multiple_of(3);
    let request = |number| {
        frame(
            &produce(&shop.topic, &[&batch(&[if is_good(&number) { shop.good(number) } else { shop.bad() }])])
                .with_acks(1),
            13,
        )
    };
    let mut client = shop.proxy.client();
    client.write(&(0..1500).flat_map(request).collect::<Vec<_>>()).unwrap();
    for number in 0..1500 {
        assert_eq!(client.answers(13)[0].error_code == 0, is_good(&number));
    }
    assert!(
        KAFKA.await_values(&shop.topic, 1000).into_iter().eq((0..1500).filter(is_good).map(|number| shop.good(number)))
    );
}

#[test]
fn a_topic_id_is_judged_by_its_name_even_after_the_topic_is_made_again() {
    let mut shop = Shop::open();
    let mut client = shop.proxy.client();
    let mut code = |topic: &Topic, value| {
        client.send(&produce(topic, &[&batch(&[value])]), 13);
        client.answers(13)[0].error_code
    };
    assert_eq!(code(&shop.topic, shop.bad()), INVALID_RECORD);
    KAFKA.delete_topic(&shop.topic);
    shop.topic = KAFKA.create_topic(&shop.topic.name, 1, &[]);
    assert_eq!([code(&shop.topic, shop.bad()), code(&shop.topic, shop.good(1))], [INVALID_RECORD, 0]);
    for id in [uuid::Uuid::new_v4(), uuid::Uuid::nil()] {
        assert_eq!(code(&Topic { id, ..shop.topic.clone() }, shop.bad()), 100, "UNKNOWN_TOPIC_ID");
    }
    assert_eq!(shop.stored(), [shop.good(1)]);
}

#[test]
fn with_acks_0_the_good_records_are_kept_even_if_the_client_leaves_at_once() {
    let shop = Shop::open();
    let unanswered = |batch: Vec<u8>| frame(&produce(&shop.topic, &[&batch]).with_acks(0), NAMED);
    let mut requests = unanswered(batch(&[shop.bad()]));
    for (&codec, number) in Codec::VARIANTS.iter().zip((0..).step_by(2)) {
        requests.extend(unanswered(batch_as(
            &[shop.bad(), shop.good(number), shop.bad(), shop.good(number + 1)],
            codec,
            Sequence::NONE,
        )));
    }
    shop.proxy.client().write(&requests).unwrap();
    // Kafka's own reader vouches for the rebuilt batches.
    assert_eq!(consume(&KAFKA.bootstrap(), &shop.topic, 10, "group", &[]), orders::all_good(shop.id, 0..10));
    assert_eq!(KAFKA.codecs(&shop.topic), Codec::VARIANTS);
    eventually("the counts", || {
        (["accepted", "rejected"].map(|outcome| shop.proxy.records(outcome)) == [10, 11]).then_some(())
    });
}

#[test]
fn requests_with_acks_0_and_no_client_id_expect_no_reply() {
    let shop = Shop::open();
    let anonymous = |value| {
        let named = frame(&produce(&shop.topic, &[&batch(&[value])]).with_acks(0), 7);
        let body = &named[14 + "schemagate".len()..];
        [&(10 + body.len() as i32).to_be_bytes(), &named[4..12], &[0xff, 0xff], body].concat()
    };
    let mut client = shop.proxy.client();
    let good = anonymous(shop.good(1)).repeat(25_000);
    client.write(&[&good[..], &anonymous(shop.bad()), &good].concat()).unwrap();
    client.settle();
    assert_eq!([shop.proxy.records("accepted"), shop.proxy.records("rejected")], [50_000, 1]);
    assert_eq!(KAFKA.await_values(&shop.topic, 50_000).len(), 50_000);
}

#[test]
fn report_forwards_and_counts_while_off_and_unmatched_topics_just_pass() {
    let [off, unmatched] = ["off", "unmatched"].map(|name| KAFKA.create_topic(name, 1, &[]));
    let shop = Shop::behind(
        Proxy::with(json!({"topics": [{"match": "off", "action": "off"}, {"match": "o*", "action": "report"}]})),
        1,
    );
    let values = [shop.good(1), shop.bad()];
    for topic in [&shop.topic, &off, &unmatched] {
        assert_eq!(shop.proxy.client().produce(topic, &batch(&values)), OK);
        assert_eq!(KAFKA.values(topic), values);
    }
    assert_eq!(["accepted", "reported", "rejected"].map(|outcome| shop.proxy.records(outcome)), [1, 1, 0]);
    assert_eq!(shop.proxy.log("bad record")["action"], "report");
}

#[test]
fn metrics_and_the_log_show_who_sent_what_and_no_payload() {
    let topic = KAFKA.topic(1);
    let (proxy, subject) = (Proxy::start(), format!("{}-value", topic.name));
    let id = proxy.register(&subject, r#"{"type": "map", "values": "boolean"}"#);
    let value = |last: u8| [&[0], &id.to_be_bytes()[..], b"\x02\x0csecret", &[last, 0]].concat();
    let mut client = proxy.client();
    assert_eq!(client.produce(&topic, &batch(&[value(1), value(0)])), OK);
    for _ in 0..50 {
        let told = client.produce(&topic, &batch(&[value(1), value(2)])).1;
        assert!(told.ends_with(r#"["secret"]: boolean is neither 0 nor 1"#), "{told}");
    }
    let made_up = Topic { name: "made-up".into(), ..topic.clone() };
    assert_eq!(client.produce(&made_up, &batch(&[b"x"])).0, 3, "the broker's own UNKNOWN_TOPIC_OR_PARTITION");
    assert_eq!(client.produce(&topic, &batch(&[b"x"])).0, INVALID_RECORD);

    let in_topic = |name, labels: &[(&str, &str)]| proxy.metric(name, &[labels, &[("topic", &*topic.name)]].concat());
    assert_eq!(in_topic("records_total", &[("outcome", "accepted")]), 2);
    assert_eq!(in_topic("records_total", &[("outcome", "rejected")]), 101);
    assert_eq!(in_topic("violations_total", &[("part", "value"), ("reason", "invalid_payload")]), 50);
    assert_eq!(in_topic("client_violations_total", &[("client_id", "schemagate"), ("reason", "invalid_payload")]), 50);
    assert_eq!(in_topic("schema_records_total", &[("subject", &subject), ("version", "1")]), 2);
    assert_eq!(proxy.metric("violations_total", &[("topic", "(other)")]), 1);

    proxy.log("no_schema_id");
    let log = proxy.process.stderr.all().join("\n");
    assert_eq!(log.matches("[*]: boolean is neither 0 nor 1").count(), 1);
    assert!(!(log + &proxy.admin("/metrics").1).contains("secret"));
}
