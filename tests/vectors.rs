//! Every public Avro record, sent through the proxy to real Kafka.

mod lab;

use lab::client::batch;
use lab::kafka::KAFKA;
use lab::proxy::Proxy;
use lab::registry::Scripted;
use lab::vectors::{Case, Record, avro_cases};
use schemagate::schema::framing::{SchemaId, prefixed};
use serde_json::{Value, json};

fn should_pass(record: &Record) -> bool {
    let is_accepted = |policy: &String| match &**policy {
        "padded_varint" | "logical_type_range" => true,
        "int_beyond_32_bits"
        | "varint_beyond_64_bits"
        | "negative_index"
        | "block_size_mismatch"
        | "boolean_not_0_or_1" => false,
        other => panic!("{}: no default for the policy {other}", record.id),
    };
    record.valid.unwrap_or_else(|| record.policy.iter().chain(&record.policy_also).all(is_accepted))
}

/// `register` puts a schema in a subject and returns its id.
fn check_all(proxy: &Proxy, register: impl Fn(&str, Value) -> i32) {
    let cases = avro_cases().expect("set SCHEMAGATE_VECTORS to the folder that holds payloads/");
    assert!(!cases.is_empty());
    let (mut wrong, mut checked) = (Vec::new(), 0);
    for Case { definition, records, .. } in cases {
        let topic = KAFKA.topic(1);
        let mut references = Vec::new();
        for import in &definition.imports {
            register(&import.name, json!({"schema": import.text, "references": references}));
            references.push(json!({"name": import.name, "subject": import.name, "version": 1}));
        }
        let id =
            register(&format!("{}-value", topic.name), json!({"schema": definition.text, "references": references}));
        let (mut client, mut passed) = (proxy.client(), Vec::new());
        for record in &records {
            let value = prefixed(SchemaId(id), &record.payload());
            match (client.produce(&topic, &batch(&[&value])), should_pass(record)) {
                ((0, _), true) => passed.push(value),
                ((87, message), false) if message.starts_with("invalid_payload") => {}
                (answer, _) => wrong.push(format!("{}: {answer:?}", record.id)),
            }
        }
        assert!(!wrong.is_empty() || KAFKA.values(&topic) == passed);
        checked += records.len();
    }
    assert_eq!(wrong, [""; 0]);
    println!("{checked} records got their verdict");
}

#[test]
fn with_the_schemas_as_published() {
    let registry = Scripted::start();
    check_all(&Proxy::with(json!({"registry": {"url": registry.url}})), |subject, document| {
        registry.hold(subject, document)
    });
}

#[test]
fn with_the_schemas_as_the_built_in_registry_stores_them() {
    let proxy = Proxy::start();
    check_all(&proxy, |subject, document| {
        let (status, reply) = proxy.rest(&format!("/subjects/{subject}/versions"), Some(document));
        assert_eq!(status, 200, "{reply}");
        reply["id"].as_i64().unwrap() as i32
    });
}
