use apache_avro::reader::datum::GenericDatumReader;
use serde_json::json;

use crate::schema::{Definition, Flaw, Import, Payload, Policy, Root, Schema};

fn definition(text: &str) -> Definition {
    Definition { text: text.into(), ..Definition::default() }
}

fn compile(text: &str) -> Schema {
    definition(text).compile().unwrap()
}

/// A record `R` whose fields are named a, b, c and so on.
fn record(types: &[&str]) -> String {
    let fields: Vec<_> =
        types.iter().zip('a'..).map(|(of, name)| format!(r#"{{"name":"{name}","type":{of}}}"#)).collect();
    format!(r#"{{"type":"record","name":"R","fields":[{}]}}"#, fields.join(","))
}

/// The verdict, which must be the same whatever follows the payload in memory.
fn flaw(schema: &Schema, payload: &[u8]) -> Option<Flaw> {
    let flaw = schema.explain(Root::default(), payload, Policy::default()).map(|fault| fault.flaw);
    for filler in [0x00, 0x02, 0xff] {
        let padded = [payload, &[filler; 100]].concat();
        assert_eq!(
            schema.check(Root::default(), Payload::at_start_of(&padded, payload.len()), Policy::default()).err(),
            flaw,
            "{payload:02x?}"
        );
    }
    flaw
}

fn long(value: i64) -> Vec<u8> {
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&apache_avro::Schema::Long).build().unwrap();
    writer.write_value_to_vec(value).unwrap()
}

#[test]
fn each_type_has_its_verdicts() {
    let suit = r#"{"type":"enum","name":"Suit","symbols":["A","B"]}"#;
    let ints = r#"{"type":"array","items":"int"}"#;
    let cases: &[(&str, &[u8], Option<Flaw>)] = &[
        (r#""null""#, b"", None),
        (r#""null""#, b"\0", Some(Flaw::TrailingBytes)),
        (r#""boolean""#, b"\x01", None),
        (r#""boolean""#, b"\x02", Some(Flaw::Boolean)),
        (r#""int""#, &long(i32::MIN.into()), None),
        (r#""int""#, &long(1 << 31), Some(Flaw::TooWide("an int", 32))),
        (r#""int""#, b"\x82\x80\x80\x80\x00", None),
        (r#""int""#, b"\x82\x80\x80\x80\x80\x00", Some(Flaw::TooWide("an int", 32))),
        (r#""long""#, &long(i64::MIN), None),
        (r#""long""#, b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02", Some(Flaw::TooWide("a long", 64))),
        (r#""long""#, b"\x80", Some(Flaw::Truncated("a long"))),
        (r#""float""#, b"123", Some(Flaw::Truncated("a float"))),
        (r#""double""#, b"12345678", None),
        (r#""bytes""#, b"\x02\xff", None),
        (r#""bytes""#, b"\x01", Some(Flaw::NegativeLength("bytes value"))),
        (r#""string""#, b"\x04\xc3\xa9", None),
        (r#""string""#, b"\x06\xed\xa0\x80", Some(Flaw::NotUtf8("string"))),
        (r#""string""#, b"\x04a", Some(Flaw::Overlong("string"))),
        (r#"{"type":"fixed","name":"F","size":2}"#, b"\xff\xff", None),
        (suit, b"\x02", None),
        (suit, b"\x04", Some(Flaw::EnumIndex(2))),
        (suit, b"\x01", Some(Flaw::EnumIndex(2))),
        (r#"["null","int"]"#, b"\x82\x00\x02", None),
        (r#"["null","int"]"#, b"\x04", Some(Flaw::UnionIndex(2))),
        ("[]", b"\0", Some(Flaw::UnionIndex(0))),
        (ints, b"\x04\x02\x02\x02\x02\0", None),
        (ints, b"\x03\x04\x02\x02\0", None),
        (ints, b"\x03\x02\x02\x02\0", Some(Flaw::BlockSize)),
        (ints, b"\x02\x02", Some(Flaw::Truncated("an item count"))),
        (r#"{"type":"map","values":"null"}"#, b"\x02\x02k\0", None),
        (r#"{"type":"map","values":"null"}"#, b"\x02\x02\xff\0", Some(Flaw::NotUtf8("map key"))),
        (r#"{"type":"string","logicalType":"uuid"}"#, b"\x02x", None),
        (&record(&[]), b"", None),
    ];
    for (schema, payload, expected) in cases {
        assert_eq!(flaw(&compile(schema), payload), *expected, "{schema} {payload:02x?}");
    }
}

#[test]
fn a_bad_byte_is_found_at_every_place_in_a_string() {
    let schema = compile(r#""string""#);
    for len in 1..150 {
        let good = [long(len as i64), vec![b'a'; len]].concat();
        assert_eq!(flaw(&schema, &good), None);
        for place in good.len() - len..good.len() {
            let mut bad = good.clone();
            bad[place] = 0x80;
            assert_eq!(flaw(&schema, &bad), Some(Flaw::NotUtf8("string")));
        }
    }
}

#[test]
fn a_path_names_fields_and_indexes_and_hides_map_keys() {
    let item =
        r#"{"type":"record","name":"I","fields":[{"name":"tags","type":{"type":"map","values":["null","string"]}}]}"#;
    let schema = compile(&record(&[r#""null""#, &format!(r#"{{"type":"array","items":{item}}}"#)]));
    let fault =
        schema.explain(Root::default(), b"\x02\0\x04\0\x02\x06k\x1b\"\x02\x02\xff\0\0", Policy::default()).unwrap();
    assert_eq!(fault.path.to_string(), "b[2].tags[*]");
    assert_eq!(fault.path.with_keys().to_string(), r#"b[2].tags["k\u{1b}\""]"#);
}

#[test]
fn nesting_is_bounded() {
    let list = compile(&record(&[r#"["null","R"]"#]));
    let nested = |levels: usize| [vec![2; levels - 1], vec![0]].concat();
    assert_eq!(flaw(&list, &nested(1000)), None);
    assert_eq!(flaw(&list, &nested(1001)), Some(Flaw::TooDeep(1000)));
    assert!(list.explain(Root::default(), &nested(1_000_000), Policy::default()).unwrap().path.to_string().len() < 100);
    assert_eq!(flaw(&compile(&record(&[r#""R""#])), b""), Some(Flaw::TooDeep(1000)));

    let arrays =
        |levels: usize| format!(r#"{}"int"{}"#, r#"{"type":"array","items":"#.repeat(levels), "}".repeat(levels));
    assert!(definition(&arrays(1000)).canonical_text() == Ok(arrays(1000)));
    assert!(definition(&arrays(100_000)).compile().unwrap_err().0.contains("deeper than 1000"));
}

#[test]
fn items_of_no_width_cost_no_time() {
    let nulls = compile(r#"{"type":"array","items":"null"}"#);
    assert_eq!(flaw(&nulls, &[long(1 << 20), vec![0]].concat()), None);
    assert_eq!(flaw(&nulls, &[long(1 << 20), long(1), vec![0]].concat()), Some(Flaw::TooManyEmptyItems(1 << 20)));
    assert_eq!(flaw(&nulls, &[long(i64::MIN), vec![0, 0]].concat()), Some(Flaw::TooManyEmptyItems(1 << 20)));

    let doubling = (1..=100).fold(json!({"type": "record", "name": "R0", "fields": []}), |inner, level| {
        let fields = json!([{"name": "a", "type": inner}, {"name": "b", "type": format!("R{}", level - 1)}]);
        json!({"type": "record", "name": format!("R{level}"), "fields": fields})
    });
    assert_eq!(flaw(&compile(&doubling.to_string()), b""), None);
}

#[test]
fn schemas_that_java_reads_are_read() {
    let fixed = r#"{"type":"fixed","name":"F","size":1}"#;
    let cases: &[(&str, &[u8])] = &[
        ("\u{feff}/* a comment */ \"int\" // and another\r\n", b"\x02"),
        (
            r#"{"type":"error","name":"Größe-1","doc":null,"namespace":null,"fields":[{"name":"a b","type":"int"}]}"#,
            b"\x02",
        ),
        (r#"{"type":"int","logicalType":7}"#, b"\x02"),
        (r#"{"type":"record","name":"R","fields":[{"name":"a","type":"string","default":null}]}"#, b"\0"),
        (r#"{"type":"record","name":"R","fields":[{"name":"a","type":["long","null"],"default":null}]}"#, b"\x02"),
        (&record(&[r#""F""#, fixed]), b"12"),
        (&record(&[fixed, fixed, r#"{"type":"F"}"#]), b"123"),
        (
            &record(&[
                fixed,
                r#"{"type":"record","name":"x.Inner","fields":[{"name":"a","type":"F"},{"name":"b","type":".F"}]}"#,
            ]),
            b"123",
        ),
    ];
    for (schema, payload) in cases {
        assert_eq!(flaw(&compile(schema), payload), None, "{schema}");
    }
}

#[test]
fn a_schema_with_no_clear_encoding_says_why() {
    let fixed = |size| format!(r#"{{"type":"fixed","name":"F","size":{size}}}"#);
    for (schema, complaint) in [
        ("{", "it is not JSON"),
        (r#""int" "int""#, "it is not JSON"),
        (r#""Missing""#, r#"type "Missing" is not defined"#),
        (r#"[["int"]]"#, "a union cannot hold another union"),
        (r#"{"type":"array"}"#, "`items` is missing"),
        (&fixed(-1), "`size` must be a whole number"),
        (&record(&[&fixed(1), &fixed(2)]), r#"type "F" has two different definitions"#),
    ] {
        let error = definition(schema).compile().unwrap_err().0;
        assert!(error.contains(complaint), "{schema}: {error}");
    }
}

#[test]
fn a_new_schema_must_have_valid_names_and_defaults() {
    let with_default = |of: &str, default: &str| record(&[&format!(r#"{of},"default":{default}"#)]);
    for bad in [
        r#"{"type":"enum","name":"a-b","symbols":[]}"#,
        r#"{"type":"enum","name":"E","symbols":["A","A"]}"#,
        r#"["int","int"]"#,
        &with_default(r#""string""#, "null"),
        &with_default(r#""int""#, "2147483648"),
        &with_default(r#"{"type":"array","items":"int"}"#, "[1, true]"),
    ] {
        assert!(definition(bad).canonical_text().is_err(), "{bad}");
        assert!(definition(bad).compile().is_ok(), "{bad}");
    }
    for good in [with_default(r#"["long","null"]"#, "null"), with_default(r#""double""#, r#""NaN""#)] {
        assert_eq!(definition(&good).canonical_text(), Ok(good));
    }
}

#[test]
fn spellings_of_one_schema_have_one_canonical_text() {
    let money = r#"{"type":"fixed","name":"shop.Money","size":8}"#;
    let canonical = r#"{"type":"record","name":"Order","namespace":"shop","doc":"d","fields":[{"name":"a","type":"string","default":""},{"name":"b","type":"Money"}]}"#;
    let inlined = format!(
        r#"{{ "fields": [{{"default": "", "type": {{"type": "string"}}, "name": "a"}}, {{"name": "b", "type": {money}}}],
              "doc": "d", "name": "shop.Order", "type": "record" }}"#
    );
    for text in [canonical, &inlined] {
        let imports = vec![Import { name: "shop.Money".into(), text: money.into() }];
        assert_eq!(Definition { imports, ..definition(text) }.canonical_text().as_deref(), Ok(canonical));
    }
}

/// Makes a random schema, and a function that writes random values of it.
fn random_type(rng: &mut fastrand::Rng, levels: u32) -> (serde_json::Value, Writer) {
    fn sized(bytes: Vec<u8>) -> Vec<u8> {
        [long(bytes.len() as i64), bytes].concat()
    }
    fn text(rng: &mut fastrand::Rng) -> Vec<u8> {
        let letters = (0..rng.usize(..70)).map(|_| if rng.u8(..50) == 0 { rng.char(..) } else { rng.alphanumeric() });
        sized(letters.collect::<String>().into())
    }
    let name = format!("N{}", rng.u64(..));
    match rng.u8(..if levels == 0 { 8 } else { 14 }) {
        0 => (json!("null"), Box::new(|_| vec![])),
        1 => (json!("boolean"), Box::new(|rng| vec![rng.u8(..2)])),
        2 => (json!("int"), Box::new(|rng| long((rng.i32(..) >> rng.u8(..32)).into()))),
        3 => (json!("long"), Box::new(|rng| long(rng.i64(..) >> rng.u8(..64)))),
        4 => (json!("double"), Box::new(|rng| rng.f64().to_le_bytes().into())),
        5 => (json!("bytes"), Box::new(|rng| sized(vec![rng.u8(..); rng.usize(..100)]))),
        6 => (json!("string"), Box::new(text)),
        7 => (json!({"type": "enum", "name": name, "symbols": ["A", "B", "C"]}), Box::new(|rng| long(rng.i64(0..3)))),
        kind @ (8 | 9) => {
            let (items, write) = random_type(rng, levels - 1);
            let schema = if kind == 8 {
                json!({"type": "array", "items": items})
            } else {
                json!({"type": "map", "values": items})
            };
            let write_blocks = move |rng: &mut fastrand::Rng| {
                let mut out = Vec::new();
                while let count @ 1.. = rng.i64(0..3) {
                    let block = (0..count)
                        .flat_map(|_| [if kind == 8 { vec![] } else { text(rng) }, write(rng)].concat())
                        .collect();
                    out.extend(if rng.bool() { [long(count), block] } else { [long(-count), sized(block)] }.concat());
                }
                [out, vec![0]].concat()
            };
            (schema, Box::new(write_blocks))
        }
        kind => {
            let (types, writers): (Vec<_>, Vec<_>) = (0..rng.u8(..5)).map(|_| random_type(rng, levels - 1)).unzip();
            let fields: Vec<_> = types.iter().zip('a'..).map(|(of, name)| json!({"name": name, "type": of})).collect();
            let schema = json!({"type": "record", "name": name, "fields": fields});
            let write = move |rng: &mut fastrand::Rng| writers.iter().flat_map(|write| write(rng)).collect();
            if kind > 11 {
                return (schema, Box::new(write));
            }
            (
                json!(["null", schema]),
                Box::new(move |rng| if rng.bool() { vec![0] } else { [vec![2], write(rng)].concat() }),
            )
        }
    }
}

type Writer = Box<dyn Fn(&mut fastrand::Rng) -> Vec<u8>>;

#[test]
fn written_values_pass_and_whatever_passes_decodes() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut damaged_yet_valid = 0;
    for _ in 0..500 {
        let (json, write) = random_type(&mut rng, 3);
        let schema = compile(&definition(&json.to_string()).canonical_text().unwrap());
        let reference = apache_avro::Schema::parse(json.clone()).unwrap();
        let reader = GenericDatumReader::builder(&reference).build().unwrap();
        for _ in 0..20 {
            let mut payload = write(&mut rng);
            assert_eq!(flaw(&schema, &payload), None, "{json} {payload:02x?}");
            if let Some(place) = rng.choice(0..payload.len()) {
                payload[place] ^= 1 << rng.u8(..8);
            }
            if flaw(&schema, &payload).is_none() {
                let mut rest = &payload[..];
                assert!(reader.read_value(&mut rest).is_ok() && rest.is_empty(), "{json} {payload:02x?}");
                damaged_yet_valid += 1;
            }
        }
    }
    assert!((1000..9000).contains(&damaged_yet_valid));
}
