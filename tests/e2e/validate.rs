//! `schemagate validate`

use crate::lab::proxy::schemagate;
use crate::*;

/// Runs it among these files, and returns its exit status and all that it printed.
fn validate(files: &[(&str, &[u8])], args: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    let ended = schemagate().arg("validate").args(args.split(' ')).current_dir(&folder).output().unwrap();
    (ended.status.code().unwrap(), String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap())
}

#[test]
fn avro_failures_are_explained_and_a_prefix_is_recognised() {
    let (schema, bad) = (format!("\u{feff}{}", orders::SCHEMA.replace('\n', "\r\n")), orders::bad(1, 0));
    let files = [
        ("ORDER.AVSC", schema.as_bytes()),
        ("good", &orders::body(0)),
        ("bad", &bad[5..]),
        ("framed", &orders::good(1, 0)),
    ];
    assert_eq!(validate(&files, "--schema ORDER.AVSC good"), (0, "good: valid\n".into()));
    let expected = format!("good: valid\nbad: invalid_payload: {}\n", orders::COMPLAINT);
    assert_eq!(validate(&files, "--schema ORDER.AVSC good bad"), (1, expected));
    assert!(validate(&files, "--schema ORDER.AVSC framed").1.contains("schema id"));
    assert_eq!(validate(&files, "--schema ORDER.AVSC absent").0, 2);
}

#[test]
fn protobuf_takes_a_message_references_and_a_policy() {
    let files: [(_, &[u8]); 4] = [
        (
            "shop.proto",
            br#"syntax = "proto3"; import "lib/money.proto"; message A {} message Order { Money total = 1; }"#,
        ),
        ("m", br#"syntax = "proto3"; message Money { int64 cents = 1; }"#),
        ("good", b"\x0a\x02\x08\x07"),
        ("newer", b"\x0a\x02\x10\x07"),
    ];
    let status = |args| validate(&files, &format!("--schema shop.proto --reference lib/money.proto=m {args}")).0;
    let cases =
        ["--message Order good", "good", "--message Order newer", "--message Order --unknown-fields allow newer"];
    assert_eq!(cases.map(status), [0, 1, 1, 0]);
    assert_eq!(status("--message Absent good"), 2);
    let (status, text) = validate(&files, "--schema shop.proto good");
    assert!(status == 2 && text.contains("lib/money.proto"), "{text}");
}

#[test]
fn json_is_held_to_its_formats_only_on_request() {
    let files: [(_, &[u8]); 2] = [
        ("schema", br#"{"properties": {"day": {"type": "string", "format": "date"}}}"#),
        ("odd", br#"{"day": "soon"}"#),
    ];
    assert_eq!(validate(&files, "--schema schema odd").0, 2);
    assert_eq!(validate(&files, "--schema schema --format json odd").0, 0);
    let (status, text) = validate(&files, "--schema schema --format json --strict-values --json odd");
    assert_eq!(
        (status, serde_json::from_str::<serde_json::Value>(&text).unwrap()[0]["field"].as_str()),
        (1, Some("day"))
    );
}
