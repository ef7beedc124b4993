//! A Confluent-compatible registry as the source of schemas.

use schemagate::wire::batch::Sequence;
use schemagate::wire::codec::Codec;
use serde_json::json;

use crate::lab::client::{NAMED, batch, builder, produce};
use crate::lab::eventually;
use crate::lab::producer::{Library, Producer};
use crate::lab::registry::{Fault, Flavour, Scripted};
use crate::*;

const NOT_ENOUGH_REPLICAS: i16 = 19;

fn open(on_outage: &str) -> (Scripted, Shop) {
    let (registry, topic) = (Scripted::start(), KAFKA.topic(1));
    let proxy =
        Proxy::with(json!({"registry": {"url": registry.url}, "topics": [{"match": "*", "on_outage": on_outage}]}));
    let id = hold_orders(&registry, &topic);
    (registry, Shop { proxy, topic, id })
}

fn hold_orders(registry: &Scripted, topic: &Topic) -> i32 {
    registry.hold(&format!("{}-value", topic.name), json!({"schema": orders::SCHEMA}))
}

fn send(shop: &Shop, id: i32) -> (i16, String) {
    shop.proxy.client().produce(&shop.topic, &batch(&[orders::good(id, 1)]))
}

#[test]
fn an_id_must_be_a_live_version_of_the_topics_subject() {
    let (registry, shop) = open("retry");
    let elsewhere = registry.hold("other-value", json!({"schema": orders::SCHEMA}));
    let deleted = hold_orders(&registry, &shop.topic);
    registry.script().schemas.last_mut().unwrap().deleted = true;
    let broken =
        registry.hold(&format!("{}-value", shop.topic.name), json!({"schema": "message {", "schemaType": "PROTOBUF"}));
    let next = broken + 1;

    assert_eq!(send(&shop, shop.id), OK);
    for (id, reason) in [
        (elsewhere, "wrong_subject"),
        (deleted, "version_not_allowed"),
        (broken, "unusable_schema"),
        (next, "unknown_schema_id"),
    ] {
        let (code, message) = send(&shop, id);
        assert!(code == INVALID_RECORD && message.starts_with(reason), "{message}");
    }
    assert_eq!(hold_orders(&registry, &shop.topic), next);
    assert_eq!(send(&shop, next), OK, "registered a moment ago");
    assert_eq!(shop.proxy.metric("unusable_schemas", &[]), 1);
}

fn send_in_header(shop: &Shop, name: &str, id: &[u8]) -> (i16, String) {
    let mut batch = builder();
    batch.push(None, Some(&orders::body(1)), &[(name.as_bytes(), Some(id))]);
    shop.proxy.client().produce(&shop.topic, &batch.build(Codec::None, Sequence::NONE))
}

#[test]
fn a_guid_is_followed_where_there_are_any_and_is_no_outage_elsewhere() {
    for flavour in [Flavour::Confluent, Flavour::Karapace, Flavour::Redpanda] {
        let (registry, shop) = open("pass");
        registry.script().flavour = flavour;
        let by_guid =
            |id: i32| send_in_header(&shop, "__value_schema_id", &[&[1][..], &(id as u128).to_be_bytes()].concat());
        assert_eq!((send(&shop, shop.id), by_guid(shop.id) == OK), (OK, flavour == Flavour::Confluent));
        assert!([by_guid(9), send(&shop, 9)].iter().all(|(_, message)| message.starts_with("unknown_schema_id")));
    }
}

#[test]
fn a_context_has_ids_and_references_of_its_own() {
    let (registry, topic, other) = (Scripted::start(), KAFKA.topic(1), KAFKA.topic(1));
    let rules = json!([{"match": topic.name, "value": {"context": "eu"}}, {"match": "*"}]);
    let proxy = Proxy::with(json!({"registry": {"url": registry.url}, "topics": rules}));
    for (context, topic, size) in [("", &other, 1), (":.eu:", &topic, 2)] {
        let code = json!({"type": "fixed", "name": "Code", "size": size});
        registry.hold(&format!("{context}code"), json!({"schema": code.to_string()}));
        let references = json!([{"name": "Code", "subject": "code", "version": 1}]);
        let document = json!({"schema": r#""Code""#, "references": references});
        assert_eq!(registry.hold(&format!("{context}{}-value", topic.name), document), 2);
    }
    let codes = |topic| {
        [&b"\0\0\0\0\x02a"[..], b"\0\0\0\0\x02ab"].map(|value| proxy.client().produce(topic, &batch(&[value])).0)
    };
    assert_eq!([codes(&other), codes(&topic)], [[0, INVALID_RECORD], [INVALID_RECORD, 0]]);
}

#[test]
fn apicurio_3_is_read_through_its_own_api() {
    let (registry, topic) = (Scripted::start(), KAFKA.topic(1));
    registry.script().flavour = Flavour::Apicurio3;
    let proxy = Proxy::with(json!({"registry": {"kind": "apicurio", "url": format!("{}v3", registry.url)}}));
    let disabled = hold_orders(&registry, &topic);
    registry.script().schemas[0].deleted = true;
    let elsewhere = registry.hold("shop/order", json!({"schema": orders::SCHEMA}));
    let references = json!([{"name": "shop.Order", "groupId": null, "artifactId": "shop/order", "version": "1"}]);
    let id =
        registry.hold(&format!("{}-value", topic.name), json!({"schema": r#""shop.Order""#, "references": references}));
    let shop = Shop { proxy, topic, id };

    assert_eq!(send(&shop, id), OK);
    assert_eq!(send_in_header(&shop, "apicurio.value.globalId", &i64::from(id + 100).to_be_bytes()), OK);
    for (id, reason) in
        [(disabled, "version_not_allowed"), (elsewhere, "wrong_subject"), (id + 100, "unknown_schema_id")]
    {
        assert!(send(&shop, id).1.starts_with(reason), "{reason}");
    }
}

#[test]
fn references_and_old_lenient_schemas_load_behind_a_login() {
    let (registry, topic) = (Scripted::start(), KAFKA.topic(1));
    registry.script().authorization = Some("Basic a2V5OnMzY3JldA==");
    let proxy = Proxy::with(json!({"registry": {"url": registry.url, "username": "key", "password": "s3cret"}}));
    let reference = |name, subject| json!([{"name": name, "subject": subject, "version": 1}]);
    registry.hold("acme/geo/unit", json!({"schema": r#"{"type":"enum","name":"geo.Unit","symbols":["M"]}"#}));
    registry.script().schemas[0].deleted = true;
    let point = r#"{"type":"record","name":"geo.Point","fields":[{"name":"unit","type":"Unit"}]}"#;
    registry.hold("acme/geo/point", json!({"schema": point, "references": reference("geo.Unit", "acme/geo/unit")}));
    let trip = r#"{"type":"record","name":"Trip","fields":[
        {"name":"to","type":"geo.Point"},
        {"name":"fare","type":[{"type":"bytes","logicalType":"decimal","precision":4},"null"],"default":"\u0001"},
        {"name":"stops","type":["long","null"],"default":null}]}"#;
    let id = registry.hold(
        &format!("{}-value", topic.name),
        json!({"schema": trip, "references": reference("geo.Point", "acme/geo/point")}),
    );

    let send = |body: &[u8]| proxy.client().produce(&topic, &batch(&[[&[0], &id.to_be_bytes()[..], body].concat()]));
    assert_eq!(send(b"\0\0\x02\x01\x02"), OK);
    assert!(send(b"\x02\0\x02\x01\x02").1.ends_with("to.unit: enum index is not one of the 1 symbols"));
}

#[test]
fn many_producers_cause_one_fetch_and_a_batch_of_made_up_ids_a_few() {
    let (registry, shop) = open("retry");
    let mut clients: Vec<_> = (0..20).map(|_| shop.proxy.client()).collect();
    clients.iter_mut().for_each(|client| client.send(&produce(&shop.topic, &[&batch(&[shop.good(1)])]), NAMED));
    assert!(clients.iter_mut().all(|client| client.answers(NAMED)[0].error_code == 0));
    assert_eq!(registry.script().requests, ["/api/schemas/ids/1", "/api/schemas/ids/1/versions"]);

    let made_up: Vec<_> = (1000..1900).map(|id| orders::good(id, 1)).collect();
    assert_eq!(clients[0].produce(&shop.topic, &batch(&made_up)).0, INVALID_RECORD);
    assert_eq!(registry.script().requests.len(), 2 + 16);
}

#[test]
fn an_outage_is_never_called_a_bad_record() {
    let outage = |fault| {
        let (registry, shop) = open("retry");
        assert_eq!(send(&shop, shop.id), OK);
        let new = hold_orders(&registry, &shop.topic);
        registry.script().fault = Some(fault);
        assert_eq!(send(&shop, new).0, NOT_ENOUGH_REPLICAS, "{fault:?}");
        assert_eq!(send(&shop, shop.id), OK);
        assert_eq!(shop.proxy.client().produce(&shop.topic, &batch(&[shop.bad()])), (INVALID_RECORD, shop.complaint()));
        assert_eq!(
            (shop.proxy.records("deferred"), shop.proxy.metric("violations_total", &[]), shop.proxy.admin("/readyz").0),
            (1, 1, 200)
        );

        let mut unanswered = shop.proxy.client();
        unanswered.send(&produce(&shop.topic, &[&batch(&[orders::good(new, 1)])]).with_acks(0), NAMED);
        assert!(unanswered.is_closed());

        registry.script().fault = None;
        let code = eventually("a verdict", || Some(send(&shop, new).0).filter(|&code| code != NOT_ENOUGH_REPLICAS));
        assert_eq!((code, shop.stored().len()), (0, 3));
    };
    std::thread::scope(|scope| {
        for fault in [Fault::Status(503), Fault::Status(401), Fault::Status(404), Fault::Portal, Fault::Hang] {
            scope.spawn(move || outage(fault));
        }
    });
}

#[test]
fn on_outage_pass_forwards_without_a_verdict() {
    let (registry, shop) = open("pass");
    registry.script().fault = Some(Fault::Status(503));
    assert_eq!(shop.proxy.client().produce(&shop.topic, &batch(&[shop.bad()])), OK);
    assert_eq!([shop.proxy.records("unchecked"), shop.proxy.records("accepted")], [1, 0]);
}

/// The first batch has no verdict and those behind it have. Were they let by, the first would be lost.
fn keeps_its_order_through_an_outage(library: Library, one_per_batch: &str) {
    let (registry, shop) = open("retry");
    assert_eq!(send(&shop, shop.id), OK);
    let new = hold_orders(&registry, &shop.topic);
    registry.script().fault = Some(Fault::Status(503));

    let values = [vec![orders::good(new, 0)], orders::all_good(shop.id, 1..20)].concat();
    let mut producer = Producer::start(library, &shop.proxy.bootstrap(), &shop.topic, &[one_per_batch]);
    producer.queue(&values);
    eventually("a retry", || (shop.proxy.records("deferred") >= 2).then_some(()));
    registry.script().fault = None;
    assert_eq!(producer.flush(), ["ok"; 20]);
    assert_eq!(shop.stored()[1..], values);
}

#[test]
fn java_keeps_its_order_through_an_outage() {
    keeps_its_order_through_an_outage(Library::Java, "batch.size=1");
}

#[test]
fn librdkafka_keeps_its_order_through_an_outage() {
    keeps_its_order_through_an_outage(Library::Librdkafka, "batch.num.messages=1");
}
