//! Every public record, sent through the proxy to real Kafka.

mod lab;

use lab::client::batch;
use lab::kafka::KAFKA;
use lab::proxy::{Proxy, schemagate};
use lab::registry::Scripted;
use lab::vectors::{Case, Record, cases};
use schemagate::schema::Format;
use schemagate::schema::framing::{SchemaId, prefixed};
use serde_json::{Value, json};

/// `is_turned` is whether the rule has the other value of `unknown_fields` and of `strict_values`.
fn should_pass(record: &Record, format: Format, is_turned: bool) -> bool {
    let is_accepted = |policy: &String| match &**policy {
        "padded_varint" | "number_beyond_64_bits" => true,
        "boolean_not_0_or_1" => format == Format::Protobuf,
        "logical_type_range" | "well_known_type_range" | "format" => !is_turned,
        "unknown_field" | "unknown_enum_number" => is_turned,
        "int_beyond_32_bits"
        | "varint_beyond_64_bits"
        | "negative_index"
        | "block_size_mismatch"
        | "wrong_wire_type"
        | "unknown_closed_enum_number"
        | "proto2_invalid_utf8"
        | "duplicate_key"
        | "byte_order_mark"
        | "lone_surrogate"
        | "draft4_whole_float"
        | "regex_dialect" => false,
        other => panic!("{}: no default for the policy {other}", record.id),
    };
    record.valid.unwrap_or_else(|| record.policy.iter().chain(&record.policy_also).all(is_accepted))
}

/// `register` puts a schema in a subject and returns its id.
fn check_all(proxy: &Proxy, is_turned: bool, register: impl Fn(&str, Value) -> i32) {
    let cases = cases().expect("set SCHEMAGATE_VECTORS to the folder that holds payloads/");
    let (mut wrong, mut checked) = (Vec::new(), 0);
    for Case { name, definition, message, records } in cases {
        let (topic, format, mut references) = (KAFKA.topic(1), definition.format, Vec::new());
        let document =
            |text, references: &[Value]| json!({"schemaType": format, "schema": text, "references": references});
        for import in &definition.imports {
            let subject = format!("{name}-{}", references.len());
            register(&subject, document(&import.text, &references));
            references.push(json!({"name": import.name, "subject": subject, "version": 1}));
        }
        let id = register(&format!("{}-value", topic.name), document(&definition.text, &references));
        let indexes = message.iter().flat_map(|(_, indexes)| [&[indexes.len() as u8][..], indexes].concat());
        let zigzags: Vec<_> = indexes.map(|index| 2 * index).collect();

        let (mut client, mut passed) = (proxy.client(), Vec::new());
        for record in records.iter().filter(|record| !is_turned || record.valid.is_none()) {
            let value = prefixed(SchemaId(id), &[&zigzags[..], &record.payload()].concat());
            match (client.produce(&topic, &batch(&[&value])), should_pass(record, format, is_turned)) {
                ((0, _), true) => passed.push(value),
                ((87, message), false) if message.starts_with("invalid_payload") => {}
                (answer, _) => wrong.push(format!("{}: {answer:?}", record.id)),
            }
            checked += 1;
        }
        assert!(!wrong.is_empty() || KAFKA.values(&topic) == passed);
    }
    assert!(checked > 0 && wrong.is_empty(), "{wrong:#?}");
    println!("{checked} records got their verdict");
}

#[test]
fn with_the_other_policies() {
    let (registry, value) = (Scripted::start(), json!({"unknown_fields": "allow", "strict_values": true}));
    let proxy = Proxy::with(json!({"registry": {"url": registry.url}, "topics": [{"match": "*", "value": value}]}));
    check_all(&proxy, true, |subject, document| registry.hold(subject, document));
}

#[test]
fn with_the_schemas_as_published() {
    let registry = Scripted::start();
    check_all(&Proxy::with(json!({"registry": {"url": registry.url}})), false, |subject, document| {
        registry.hold(subject, document)
    });
}

#[test]
fn with_the_schemas_as_the_built_in_registry_stores_them() {
    let proxy = Proxy::start();
    check_all(&proxy, false, |subject, document| {
        let (status, reply) = proxy.rest(&format!("/subjects/{subject}/versions"), Some(document));
        assert_eq!(status, 200, "{reply}");
        reply["id"].as_i64().unwrap() as i32
    });
}

#[test]
fn with_the_validate_command() {
    for Case { name, definition, message, records } in cases().unwrap() {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let write =
            |name: String, bytes: &[u8]| std::fs::write(folder.path().join(&name), bytes).map(|()| name).unwrap();
        let mut command = schemagate();
        command.current_dir(&folder).args([
            "validate",
            "--json",
            "--schema",
            &write("schema".into(), definition.text.as_bytes()),
        ]);
        command.args(["--format", json!(definition.format).as_str().unwrap()]);
        command.args(message.map(|(message, _)| format!("--message={message}")));
        for (place, import) in definition.imports.iter().enumerate() {
            command.arg(format!("--reference={}={}", import.name, write(place.to_string(), import.text.as_bytes())));
        }
        command.args((0..).zip(&records).map(|(place, record)| write(format!("{place}.bin"), &record.payload())));
        let ended = command.output().unwrap();
        assert_eq!(ended.status.code(), Some(1), "{name}: {}", String::from_utf8_lossy(&ended.stderr));
        for (record, checked) in records.iter().zip(serde_json::from_slice::<Vec<Value>>(&ended.stdout).unwrap()) {
            assert_eq!(checked["valid"], should_pass(record, definition.format, false), "{}", record.id);
        }
    }
}
