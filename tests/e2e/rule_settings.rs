//! Framings, subjects and versions, as rules set them.

use schemagate::schema::framing::{SchemaId, prefixed};
use schemagate::wire::batch::Sequence;
use schemagate::wire::codec::Codec;
use serde_json::{Value, json};

use crate::lab::client::{batch, builder};
use crate::lab::eventually;
use crate::*;

const ORDER: &str = r#"{"title": "Order", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}"#;

fn with_value(settings: Value) -> Proxy {
    Proxy::with(json!({"topics": [{"match": "*", "value": settings}]}))
}

fn register(proxy: &Proxy, subject: &str, format: &str, schema: &str) -> SchemaId {
    let body = json!({"schema": schema, "schemaType": format});
    let (status, reply) = proxy.rest(&format!("/subjects/{subject}/versions"), Some(body));
    assert_eq!(status, 200, "{reply}");
    serde_json::from_value(reply["id"].clone()).unwrap()
}

/// The message, which is empty for a record that passes.
fn send(proxy: &Proxy, topic: &Topic, value: impl AsRef<[u8]>) -> String {
    let (code, message) = proxy.client().produce(topic, &batch(&[value]));
    assert_eq!(code, if message.is_empty() { 0 } else { INVALID_RECORD }, "{message}");
    message
}

#[track_caller]
fn assert_has(message: String, words: &str) {
    assert!(message.contains(words), "{message:?}");
}

#[test]
fn bare_json_is_held_to_a_subject() {
    let (proxy, topic) = (with_value(json!({"framing": "none"})), KAFKA.topic(1));
    let subject = format!("{}-value", topic.name);
    assert_has(send(&proxy, &topic, "{}"), "wrong_subject");
    let id = register(&proxy, &subject, "JSON", ORDER);
    assert_eq!(send(&proxy, &topic, r#"{"sku": "tea"}"#), "");
    assert_has(send(&proxy, &topic, r#"{"sku": 7}"#), &format!("invalid_payload: {subject} v1: sku"));

    register(&proxy, &subject, "JSON", &ORDER.replace("string", "integer"));
    assert_eq!(send(&proxy, &topic, r#"{"sku": 7}"#), "", "registered a moment ago");
    assert_has(send(&proxy, &topic, prefixed(id, br#"{"sku": 7}"#)), "behind a schema id");
    assert_eq!(send(&proxy, &topic, r#"{"sku": "tea"}"#), "");
    assert_eq!(["1", "2"].map(|version| proxy.metric("schema_records_total", &[("version", version)])), [2, 1]);
}

#[test]
fn bare_json_is_held_to_a_file_that_is_reloaded_with_no_registry() {
    let (directory, topic) = (tempfile::tempdir().unwrap(), KAFKA.topic(1));
    let [order, sku] = ["order.json", "sku.json"].map(|name| directory.path().join(name));
    std::fs::write(&order, ORDER.replace(r#"{"type": "string"}"#, r#"{"$ref": "sku.json"}"#)).unwrap();
    std::fs::write(&sku, r#"{"type": "string"}"#).unwrap();
    let rule = json!({"match": "*", "value": {"schema": order, "references": {"sku.json": sku}}});
    let proxy = Proxy::with(json!({"registry": {}, "topics": [rule]}));
    assert_eq!(send(&proxy, &topic, r#"{"sku": "tea"}"#), "");
    assert_has(send(&proxy, &topic, r#"{"sku": 7}"#), "order.json: sku");

    std::fs::write(&sku, r#"{"type": "integer"}"#).unwrap();
    proxy.log("reloaded the config");
    assert_eq!(send(&proxy, &topic, r#"{"sku": 7}"#), "");
    std::fs::write(&order, "{").unwrap();
    proxy.log("is no usable JSON Schema");
    assert_has(send(&proxy, &topic, r#"{"sku": "tea"}"#), "invalid_payload");
}

#[test]
fn a_new_latest_version_passes_at_once_and_ends_the_old_one() {
    let shop = Shop::behind(with_value(json!({"versions": "latest"})), 1);
    assert_eq!(send(&shop.proxy, &shop.topic, shop.good(1)), "");
    let new = register(&shop.proxy, &format!("{}-value", shop.topic.name), "AVRO", r#""boolean""#);
    assert_eq!(send(&shop.proxy, &shop.topic, prefixed(new, &[1])), "");
    assert_has(send(&shop.proxy, &shop.topic, shop.good(1)), "the rule allows only the latest version");
}

#[test]
fn an_optional_subject_guards_its_topic_once_it_is_registered() {
    let (proxy, topic) = (with_value(json!({"require_subject": false})), KAFKA.topic(1));
    assert_eq!((send(&proxy, &topic, "{}"), proxy.records("unchecked")), (String::new(), 1));
    assert_eq!(proxy.says(&["scan", &topic.name]).0, 0);
    register(&proxy, &format!("{}-value", topic.name), "AVRO", orders::SCHEMA);
    assert_has(send(&proxy, &topic, "{}"), "no_schema_id");
    assert_eq!(proxy.says(&["scan", &topic.name]).0, 1);
}

#[test]
fn strict_values_and_unknown_fields_are_the_rules_choice() {
    let (usual, changed) = (Proxy::start(), with_value(json!({"strict_values": true, "unknown_fields": "allow"})));
    let topic = KAFKA.topic(1);
    let value = |format, schema, body: &[u8]| {
        prefixed(register(&usual, &format!("{}-value", topic.name), format, schema), body)
    };
    let time = value("AVRO", r#"{"type": "int", "logicalType": "time-millis"}"#, b"\x01");
    let date = value("JSON", r#"{"format": "date"}"#, br#""today""#);
    let unknown = value("PROTOBUF", r#"syntax = "proto3"; message Empty {}"#, b"\0\x08\x01");
    let passes = |proxy| [&time, &date, &unknown].map(|value| send(proxy, &topic, value).is_empty());
    assert_eq!([passes(&usual), passes(&changed)], [[true, true, false], [false, false, true]]);
}

#[test]
fn message_indexes_select_a_protobuf_message() {
    let (proxy, topic) = (Proxy::start(), KAFKA.topic(1));
    let file = r#"syntax = "proto3";
        message A { bool a = 1; message X { bool x = 2; } message Y { bool y = 3; } } message B { bool b = 4; }"#;
    let id = register(&proxy, &format!("{}-value", topic.name), "PROTOBUF", file);
    let send = |body: &[u8]| send(&proxy, &topic, prefixed(id, body));
    assert_eq!([&b"\0\x08\x01"[..], b"\x02\0\x08\x01", b"\x02\x02\x20\x01", b"\x04\0\x02\x18\x01"].map(send), [""; 4]);
    for body in [&b"\x01\x01\x20\x01"[..], b"\x04\x02\0\x18\x01", b"\x08\x01"] {
        assert_has(send(body), "message index");
    }
}

#[test]
fn a_quarantined_record_is_shown_as_the_message_that_its_header_names() {
    let (proxy, topic) = (Proxy::with(json!({"topics": [{"match": "*", "action": "quarantine"}]})), KAFKA.topic(1));
    let file = r#"syntax = "proto3"; message A { bool a = 1; } message B { int32 count = 1; string sku = 2; }"#;
    let header = prefixed(register(&proxy, &format!("{}-value", topic.name), "PROTOBUF", file), b"\x02\x02");
    let mut batch = builder();
    batch.push(None, Some(b"\x08\x07\x12\x01\xff"), &[(b"__value_schema_id", Some(&header))]);
    assert_eq!(proxy.client().produce(&topic, &batch.build(Codec::None, Sequence::NONE)), OK);
    let (_, shown) = proxy.reports(&["quarantine", "show", &topic.name]);
    let decoded = &shown["entries"][0]["value"]["decoded"];
    assert_eq!([&decoded[0]["path"], &decoded[0]["text"], &decoded[1]["fault"]], ["count", "7", "string is not UTF-8"]);
}

#[test]
fn top_level_avro_bytes_have_no_length() {
    let (proxy, topic) = (Proxy::start(), KAFKA.topic(1));
    let record = r#"{"type": "record", "name": "R", "fields": [{"name": "b", "type": "bytes"}]}"#;
    let [bytes, record] =
        [r#""bytes""#, record].map(|schema| register(&proxy, &format!("{}-value", topic.name), "AVRO", schema));
    assert_eq!(send(&proxy, &topic, prefixed(bytes, b"ok")), "");
    assert_has(send(&proxy, &topic, prefixed(record, b"ok")), "invalid_payload");
}

#[test]
fn an_8_byte_id_passes_where_it_is_configured_and_is_named_elsewhere() {
    let (shop, wide) = (Shop::open(), with_value(json!({"framing": "apicurio", "id_bytes": 8})));
    let value = [&[0; 4][..], &shop.good(1)].concat();
    assert_eq!(send(&wide, &shop.topic, &value), "");
    assert_has(send(&shop.proxy, &shop.topic, &value), "looks like an 8-byte id");
    assert_has(send(&wide, &shop.topic, shop.good(1)), "looks like a 4-byte id");
}

#[test]
fn a_header_does_not_smuggle_in_another_subjects_prefix() {
    let (proxy, topic) = (Proxy::start(), KAFKA.topic(1));
    let own =
        register(&proxy, &format!("{}-value", topic.name), "AVRO", r#"{"type": "fixed", "name": "Six", "size": 6}"#);
    let (header, other) = (prefixed(own, b""), register(&proxy, "smuggled", "AVRO", r#""boolean""#));
    let send = |id| {
        let mut batch = builder();
        batch.push(None, Some(&prefixed(id, &[1])), &[(b"__value_schema_id", Some(&header))]);
        proxy.client().produce(&topic, &batch.build(Codec::None, Sequence::NONE))
    };
    assert_has(send(other).1, "wrong_subject");
    assert!((900_000..900_100).all(|data| send(SchemaId(data)) == OK));
}

#[test]
fn a_tombstone_stays_null_with_its_key_checked_and_an_empty_value_is_refused() {
    let topic = KAFKA.create_topic("compacted-orders", 1, &[("cleanup.policy", "compact")]);
    let proxy = Proxy::with(json!({"topics": [{"match": "*", "key": {}}]}));
    register(&proxy, "compacted-orders-value", "AVRO", orders::SCHEMA);
    let key = prefixed(register(&proxy, "compacted-orders-key", "AVRO", r#""string""#), b"\x02k");
    let record = |key: &[u8], value| builder().push(Some(key), value, &[]).build(Codec::None, Sequence::NONE);
    let tombstone = record(&key, None);
    assert_eq!(proxy.client().produce(&topic, &tombstone), OK);
    assert_has(proxy.client().produce(&topic, &record(b"k", None)).1, "no_schema_id: compacted-orders-key");
    assert_has(proxy.client().produce(&topic, &record(&key, Some(b""))).1, "a tombstone must be null");
    // Before its CRC, a batch has only what the broker fills in.
    let stored = eventually("the tombstone", || KAFKA.batches(&topic, 0).pop());
    assert_eq!(stored[17..], tombstone[17..]);
}

#[test]
fn a_wildcard_spares_the_topics_of_frameworks() {
    let proxy = Proxy::start();
    let send = |name| send(&proxy, &KAFKA.create_topic(name, 1, &[]), r#"{"ts_ms": 1}"#);
    assert_eq!(["__debezium-heartbeat.shop", "schema-changes.shop", "shop-connect-offsets"].map(send), [""; 3]);
    assert_has(send("shop.public.orders"), "looks like plain JSON");
}

#[test]
fn a_mirrored_topic_passes_once_its_rule_names_the_subject() {
    let (shop, mirrored) = (Shop::open(), KAFKA.create_topic("eu.orders", 1, &[]));
    assert_has(send(&shop.proxy, &mirrored, shop.good(1)), "wrong_subject: eu.orders-value");
    let rule = json!({"match": "eu.orders", "value": {"subject": format!("{}-value", shop.topic.name)}});
    shop.proxy.log(&shop.proxy.reload(&KAFKA, json!({"topics": [rule]})));
    assert_eq!(send(&shop.proxy, &mirrored, shop.good(1)), "");
}
