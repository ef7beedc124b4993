//! Each format under `reject`, `quarantine`, `scan` and `replay`.

use schemagate::schema::framing::{SchemaId, prefixed};
use serde_json::json;

use crate::lab::client::{NAMED, batch, frame, produce};
use crate::*;

/// A schema with the text field `sku`, and a body. Without its last byte, that is invalid.
const FORMATS: [(&str, &str, &[u8]); 3] = [
    ("AVRO", r#"{"type": "record", "name": "Item", "fields": [{"name": "sku", "type": "string"}]}"#, b"\x04ab"),
    ("PROTOBUF", r#"syntax = "proto3"; message Item { string sku = 1; }"#, b"\0\x0a\x02ab"),
    ("JSON", r#"{"properties": {"sku": {"type": "string"}}}"#, br#"{"sku":"ab"}"#),
];

/// For each format: a new topic, a good value and a cut-off one.
fn topics(proxy: &Proxy) -> [(Topic, Vec<u8>, Vec<u8>); 3] {
    FORMATS.map(|(format, schema, body)| {
        let (topic, document) = (KAFKA.topic(1), json!({"schemaType": format, "schema": schema}));
        let registered = proxy.rest(&format!("/subjects/{}-value/versions", topic.name), Some(document)).1;
        let good = prefixed(SchemaId(registered["id"].as_i64().unwrap() as i32), body);
        (topic, good.clone(), good[..good.len() - 1].to_vec())
    })
}

#[test]
fn a_cut_off_record_leaves_nothing_behind_for_the_next() {
    let proxy = Proxy::start();
    let mut client = proxy.client();
    for (topic, good, bad) in topics(&proxy) {
        let pair = [bad, good].map(|value| frame(&produce(&topic, &[&batch(&[value])]).with_acks(1), NAMED)).concat();
        for _ in 0..20 {
            client.write(&pair.repeat(50)).unwrap();
            assert!((0..50).all(|_| [(); 2].map(|()| client.answers(NAMED)[0].error_code) == [INVALID_RECORD, 0]));
        }
    }
}

#[test]
fn each_is_quarantined_repaired_and_scanned() {
    let proxy = Proxy::with(quarantine_everything());
    for (topic, good, bad) in topics(&proxy) {
        assert_eq!(proxy.client().produce(&topic, &batch(&[&bad, &good])), OK);
        assert_eq!(KAFKA.values(&topic.quarantine()), std::slice::from_ref(&bad));
        let repaired = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&repaired, &good).unwrap();
        assert_eq!(
            proxy.says(&["quarantine", "replay", &topic.name, "--value", repaired.path().to_str().unwrap()]).0,
            0
        );
        assert_eq!(KAFKA.direct(1).produce(&topic, &batch(&[&bad])), OK);
        let (status, reports) = proxy.reports(&["scan", &topic.name]);
        let found = json!([status, reports[0]["versions"][0]["records"], reports[0]["violations"][0]["reason"]]);
        assert_eq!(found, json!([1, 2, "invalid_payload"]));
    }
}
