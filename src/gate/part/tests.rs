use std::io::Write;
use std::sync::Arc;

use uuid::Uuid;

use crate::gate::rules::*;
use crate::gate::*;
use crate::schema::framing::{Apicurio, Framing, IdKind, IdWidth, MapEntries, Place, WireId};
use crate::schema::{Definition, Format};
use crate::wire::record::{Header, Record, content};

const ORDER_V1: &str = r#"{"type":"record","name":"shop.Order","fields":[{"name":"sku","type":"string"}]}"#;
const ORDER_V2: &str = r#"{"type":"record","name":"shop.Order","fields":[{"name":"n","type":"boolean"}]}"#;
const SIX_BYTES: &str = r#"{"type":"fixed","name":"Six","size":6}"#;
const PROTO: &str = r#"syntax = "proto3"; package p;
    message B0 { string s = 1; message X { bool x = 2; } message Y { bool y = 3; } }
    message A1 { bool b = 4; }"#;

const V1: &[u8] = b"\x02a";
const V2: &[u8] = b"\x01";

/// Each schema's id of any kind is one more than its place, and its version is its place in its subject.
struct Registry {
    schemas: Vec<(&'static str, Format, &'static str)>,
    is_current: bool,
}

impl Knowledge for Registry {
    fn schema(&self, query: &Query, _: &str) -> Lookup {
        let registration = |place: usize| {
            let (subject, format, text) = self.schemas[place];
            let version = self.schemas[..=place].iter().filter(|held| held.0 == subject).count() as i32;
            let schema = Compiled::new(Definition { format, text: text.into(), imports: vec![] });
            Registration::new(schema, vec![SubjectVersion { subject: subject.into(), deleted: false, version }])
        };
        let places = (0..self.schemas.len()).rev();
        let found: Arc<[_]> = match query {
            Query::Id(IdQuery { id, .. }) => {
                let is_it = |number: i64| {
                    [WireId::Number(number), WireId::Global(number), WireId::Uuid(guid(number))].contains(id)
                };
                places.filter(|&place| is_it(place as i64 + 1)).map(registration).collect()
            }
            Query::Newest { subject, count } => {
                places.filter(|&place| self.schemas[place].0 == &**subject).take(*count).map(registration).collect()
            }
        };
        let registrations = (!found.is_empty()).then_some(found);
        Lookup { registrations, is_current: self.is_current, ..Lookup::default() }
    }
}

struct Rig {
    registry: Registry,
    rule: PartRule,
}

impl Rig {
    fn new(framing: Framing) -> Self {
        let schemas = [("t-value", ORDER_V1), ("t-value", ORDER_V2), ("other", ORDER_V2)];
        let schemas = schemas.map(|(subject, text)| (subject, Format::Avro, text)).into();
        Self { registry: Registry { schemas, is_current: true }, rule: PartRule { framing, ..PartRule::default() } }
    }

    fn protobuf(framing: Framing) -> Self {
        Self::new(framing).with(|rig| rig.registry.schemas = vec![("t-value", Format::Protobuf, PROTO)])
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn judge(&self) -> Judge {
        let rule = Rule { value: Some(self.rule.clone()), ..Rule::new("t".parse().unwrap(), Action::Reject) };
        Judge::new(&"t".into(), &rule)
    }

    fn says(&self, value: &[u8], headers: &[Header]) -> String {
        self.says_with(&mut self.judge(), value, headers)
    }

    fn says_with(&self, judge: &mut Judge, value: &[u8], headers: &[Header]) -> String {
        let content = content(None, Some(value), headers);
        let record = Record::of(&content).unwrap();
        match judge.judge(&record, &self.registry) {
            Verdict::Valid => {
                judge.count_valid(&record);
                "ok".into()
            }
            Verdict::Invalid(failure) => {
                let reason = failure.cause.reason();
                let violation = judge.explain(failure, &record);
                assert_eq!(violation.cause.reason(), reason);
                violation.to_string()
            }
            Verdict::Undecided => "undecided".into(),
            Verdict::Excused => "excused".into(),
        }
    }

    /// Each answer must hold its words, alone and with one judge for all.
    #[track_caller]
    fn expect(&self, cases: &[(&[u8], &[Header], &str)]) {
        let mut shared = self.judge();
        for (value, headers, words) in cases {
            let said = self.says(value, headers);
            assert!(if *words == "ok" { said == "ok" } else { said.contains(words) }, "{value:02x?}: {said}");
            assert_eq!(self.says_with(&mut shared, value, headers), said);
        }
    }
}

fn guid(number: i64) -> Uuid {
    Uuid::from_u128(number as u128)
}

fn prefixed(id: i32, body: &[u8]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], body].concat()
}

fn by_guid(number: i64, rest: &[u8]) -> Vec<u8> {
    [&[1], &guid(number).as_bytes()[..], rest].concat()
}

pub fn glue(number: i64, is_deflated: bool, body: &[u8]) -> Vec<u8> {
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    zlib.write_all(body).unwrap();
    let (compression, body) = if is_deflated { (5, zlib.finish().unwrap()) } else { (0, body.into()) };
    [&[3, compression], &guid(number).as_bytes()[..], &body].concat()
}

fn id_header(value: &[u8]) -> Header<'_> {
    (b"__value_schema_id", Some(value))
}

fn apicurio(change: impl FnOnce(&mut Apicurio)) -> Framing {
    let mut settings = Apicurio::default();
    change(&mut settings);
    Framing::Apicurio(Place::Any, settings)
}

#[test]
fn confluents_header_overrules_its_prefix() {
    let (good, first, second) = (prefixed(1, V1), by_guid(1, b""), by_guid(2, b""));
    Rig::new(Framing::default()).expect(&[
        (&good, &[], "ok"),
        (&good, &[id_header(&first)], "invalid_payload"),
        (&good, &[(b"__value_schema_id", None), (b"__key_schema_id", Some(b"x"))], "ok"),
        (V1, &[id_header(&first), id_header(&first)], "ok"),
        (V1, &[id_header(&prefixed(1, b""))], "ok"),
        (V2, &[id_header(&first)], "invalid_payload: t-value v1 (id 00000000-0000-0000-0000-000000000001): sku"),
        (V2, &[id_header(&by_guid(3, b""))], "wrong_subject"),
        (V2, &[id_header(&by_guid(9, b""))], "unknown_schema_id"),
        (V1, &[id_header(&second), id_header(&first)], "no_schema_id: t-value: a header names the schema, and another"),
        (&good, &[id_header(&first[..16])], "no_schema_id: t-value: the header for the schema id does not hold"),
        (&by_guid(1, V1), &[], "ok"),
        (&by_guid(9, V1), &[], "no_schema_id: t-value: expected a zero byte"),
    ]);
    Rig::new(Framing::Confluent(Place::Prefix))
        .expect(&[(&good, &[], "ok"), (V1, &[id_header(&first)], "no_schema_id")]);
    Rig::new(Framing::Confluent(Place::Header))
        .expect(&[(V1, &[id_header(&first)], "ok"), (&good, &[], "no_schema_id")]);
}

#[test]
fn alternating_ids_are_each_checked_and_counted_under_their_own_schema() {
    let rig = Rig::new(Framing::default());
    let mut judge = rig.judge();
    for _ in 0..3 {
        let passes = [(2, V2), (1, V1), (1, V1), (2, V1), (3, V2), (1, V2)]
            .map(|(id, body)| rig.says_with(&mut judge, &prefixed(id, body), &[]) == "ok");
        assert_eq!(passes, [true, true, true, false, false, false]);
    }
    let counted: Vec<_> = judge.versions_used().iter().map(|(used, count)| (used.version, *count)).collect();
    assert_eq!(counted, [(1, 6), (2, 3)]);
}

#[test]
fn a_record_with_two_readings_must_be_valid_under_both() {
    let rig = |framing| Rig::new(framing).with(|rig| rig.registry.schemas.push(("t-value", Format::Avro, SIX_BYTES)));
    let (guid, content_id) = (by_guid(4, b""), 4i64.to_be_bytes());
    for (framing, header) in [
        (Framing::default(), id_header(&guid)),
        (apicurio(|_| ()), (b"apicurio.value.contentId", Some(&content_id[..]))),
    ] {
        rig(framing).expect(&[
            (&prefixed(2, V2), &[header], "ok"),
            (&prefixed(2, b"\x07"), &[header], "another id before the payload: boolean is neither"),
            (&prefixed(3, V2), &[header], "another id before the payload: the id is not a version of this subject"),
            (&prefixed(99, V2), &[header], "ok"),
            (&prefixed(0, V2), &[header], "ok"),
        ]);
    }
    rig(Framing::Confluent(Place::Header)).expect(&[(&prefixed(3, V2), &[id_header(&guid)], "ok")]);

    // Bodies that only start like an id neither wait for the registry nor count as the batch's ids.
    let rig = rig(Framing::default()).with(|rig| rig.registry.is_current = false);
    let mut judge = rig.judge();
    assert!((100..2100).all(|id| rig.says_with(&mut judge, &prefixed(id, V2), &[id_header(&guid)]) == "ok"));
    assert_eq!(judge.unanswered(Stake::Delivery).map(|wanted| wanted.stake).collect::<Vec<_>>(), [Stake::Report; 16]);
    assert_eq!(
        judge.versions_used().iter().map(|(used, count)| (used.version, *count)).collect::<Vec<_>>(),
        [(3, 2000)]
    );
}

#[test]
fn glue_is_read_with_and_without_zlib() {
    let (deflated, large) = (glue(1, true, V1), glue(1, true, &[&[0xc0, 0x9a, 0x0c][..], &[b'a'; 100_000]].concat()));
    Rig::new(Framing::Glue).expect(&[
        (&glue(1, false, V1), &[], "ok"),
        (&deflated, &[], "ok"),
        (&large, &[], "ok"),
        (&glue(1, true, b"\x02\xff"), &[], "sku: string is not UTF-8"),
        (&deflated[..deflated.len() - 1], &[], "its zlib stream is damaged"),
        (&[&deflated[..], b"\0"].concat(), &[], "its zlib stream is damaged"),
        (&deflated[..18], &[], "its zlib stream is damaged"),
        (&deflated[..17], &[], "it ends inside the 16-byte schema id"),
        (&[&[3, 1], &deflated[2..]].concat(), &[], "no_schema_id"),
        (&prefixed(1, V1), &[], "it looks like Confluent's or Apicurio's framing"),
        (&deflated, &[], "ok"),
    ]);
}

#[test]
fn apicurio_is_read_from_headers_or_by_the_agreed_width() {
    let (one, wide) = (1i64.to_be_bytes(), [&[0; 8][..], &[1], V1].concat());
    let (global, content): (Header, Header) =
        ((b"apicurio.value.globalId", Some(&one)), (b"apicurio.value.contentId", Some(&one)));
    let json: Header = (b"apicurio.value.encoding", Some(b"JSON"));
    Rig::new(apicurio(|_| ())).expect(&[
        (&prefixed(1, V1), &[], "ok"),
        (V1, &[(b"apicurio.value.globalId", None), global, (b"apicurio.value.encoding", Some(b"BINARY"))], "ok"),
        (V1, &[content, (b"apicurio.key.globalId", None)], "ok"),
        (V2, &[global], "invalid_payload: t-value v1 (global id 1)"),
        (V1, &[global, content], "another contradicts it"),
        (V1, &[(b"apicurio.value.globalId", Some(b"1"))], "does not hold an 8-byte id"),
        (&prefixed(1, V1), &[(b"apicurio.value.artifactId", Some(b"other"))], "by its hash or its artifact"),
        (V1, &[global, json], "Avro's JSON encoding"),
        (&prefixed(1, V1), &[json], "Avro's JSON encoding"),
        (&wide, &[], "it looks like an 8-byte id"),
    ]);
    Rig::new(apicurio(|settings| settings.id_width = IdWidth::Eight)).expect(&[
        (&wide, &[], "ok"),
        (&prefixed(1, V1), &[], "it looks like a 4-byte id"),
        (&wide[..8], &[], "ends inside"),
    ]);
    Rig::new(apicurio(|settings| (settings.has_one_kind, settings.id_kind) = (true, IdKind::Global)))
        .expect(&[(V1, &[global], "ok"), (V1, &[content], "not of the rule's `id_kind`")]);
    Rig::new(Framing::default()).expect(&[
        (
            &wide,
            &[],
            "unknown_schema_id: t-value (id 0): the registry has no schema with this id; it looks like an 8-byte",
        ),
        (V1, &[global], "it looks like Apicurio's framing in headers"),
        (&glue(1, false, V1), &[], "it looks like Glue's framing"),
        (b" {}", &[], "it looks like plain JSON"),
    ]);
}

#[test]
fn only_confluent_writes_top_level_bytes_without_a_length() {
    let rig = |framing| Rig::new(framing).with(|rig| rig.registry.schemas[0].2 = r#""bytes""#);
    rig(Framing::default()).expect(&[(&prefixed(1, b"ok"), &[], "ok")]);
    rig(apicurio(|_| ()))
        .expect(&[(&prefixed(1, b"ok"), &[], "invalid_payload"), (&prefixed(1, b"\x04ok"), &[], "ok")]);
}

#[test]
fn versions_narrow_what_passes() {
    let rig = |framing, versions: &str| Rig::new(framing).with(|rig| rig.rule.versions = versions.parse().unwrap());
    for (versions, allowed) in [("latest", "the latest version"), (">=2", "v2 and later"), ("> 1, <3", "v2")] {
        let refusal = format!("the rule allows only {allowed}");
        rig(Framing::default(), versions).expect(&[(&prefixed(2, V2), &[], "ok"), (&prefixed(1, V1), &[], &refusal)]);
        rig(Framing::None, versions)
            .expect(&[(V2, &[], "ok"), (V1, &[], &format!("version_not_allowed: t-value v1: {refusal}"))]);
        let stale = rig(Framing::default(), versions).with(|rig| rig.registry.is_current = false);
        stale.expect(&[(&prefixed(2, V2), &[], "ok"), (&prefixed(1, V1), &[], "undecided")]);
    }
    assert!(["", ">=", "3-5", ">2, <3", "<1", ">2147483647"].iter().all(|text| text.parse::<Versions>().is_err()));
}

#[test]
fn a_bare_body_must_fit_some_version() {
    Rig::new(Framing::None).expect(&[
        (V1, &[], "ok"),
        (V2, &[], "ok"),
        (b"\x07", &[], "invalid_payload: t-value v2: n: boolean is neither 0 nor 1"),
        (V1, &[], "ok"),
        (&prefixed(2, V2), &[], "it looks like one behind a schema id"),
    ]);
    let changed = |change: fn(&mut Rig)| Rig::new(Framing::None).with(change);
    changed(|rig| rig.registry.is_current = false).expect(&[(V1, &[], "ok"), (b"\x07", &[], "undecided")]);
    changed(|rig| rig.registry.schemas.clear()).expect(&[(
        V1,
        &[],
        "wrong_subject: t-value: the registry has no such",
    )]);
    changed(|rig| rig.registry.schemas[0].2 = "{").expect(&[(V2, &[], "ok"), (V1, &[], "unusable_schema: t-value v1")]);
}

#[test]
fn an_optional_subject_guards_once_it_exists() {
    let optional = || Rig::new(Framing::default()).with(|rig| rig.rule.is_subject_optional = true);
    optional().expect(&[(&prefixed(1, V1), &[], "ok"), (b"{}", &[], "no_schema_id")]);
    let missing = optional().with(|rig| rig.registry.schemas.clear());
    missing.expect(&[(b"{}", &[], "excused")]);
    missing.with(|rig| rig.registry.is_current = false).expect(&[(b"{}", &[], "undecided")]);
}

#[test]
fn each_registrys_serializers_have_their_own_names_for_subjects() {
    let subject = |framing, dialect, strategy, context: Option<&str>| {
        let rule = PartRule { framing, dialect, strategy, context: context.map(Arc::from), ..PartRule::default() };
        rule.subject_for("t", Part::Key, Some("a.b.Order")).unwrap()
    };
    let (confluent, apicurio) = (Framing::default(), apicurio(|_| ()));
    assert_eq!(subject(confluent, Dialect::Confluent, Strategy::TopicRecord, Some(".eu")), ":.eu:t-a.b.Order");
    assert_eq!(subject(Framing::Glue, Dialect::Glue, Strategy::Topic, None), "t");
    assert_eq!(subject(apicurio, Dialect::Apicurio, Strategy::Topic, None), "t-key");
    assert_eq!(subject(apicurio, Dialect::Apicurio, Strategy::Record, None), ":a.b:Order");
    assert_eq!(subject(apicurio, Dialect::Apicurio, Strategy::TopicRecord, Some("shop")), ":shop:t-Order");
    assert_eq!(subject(apicurio, Dialect::Confluent, Strategy::Record, None), "Order");
}

#[test]
fn protobuf_indexes_select_the_message() {
    let (s, y, b) = (&b"\x0a\x01s"[..], &b"\x18\x01"[..], &b"\x20\x01"[..]);
    let value = |indexes: &[u8], body: &[u8]| prefixed(1, &[indexes, body].concat());
    Rig::protobuf(Framing::default()).expect(&[
        (&value(b"\0", s), &[], "ok"),
        (&value(b"\0", b""), &[], "ok"),
        (&value(b"\x02\0", s), &[], "ok"),
        (&value(b"\x02\x02", b), &[], "ok"),
        (&value(b"\x04\0\x02", y), &[], "ok"),
        (&value(b"\x02\x02", y), &[], "invalid_payload"),
        (
            &value(b"\x01\x01", b),
            &[],
            "the message index has a negative length; it looks like one written without zigzag",
        ),
        (&value(b"\x04\x02\0", y), &[], "the schema has no message at this message index"),
        (&value(b"", s), &[], "message index missing"),
        (&value(b"", b""), &[], "message index missing"),
        (&value(b"\x04\x0a\x02A1", b), &[], "it looks like Apicurio's type ref"),
        (y, &[id_header(&by_guid(1, b"\x04\0\x02"))], "ok"),
        (b"", &[id_header(&by_guid(1, b"\0"))], "ok"),
        (s, &[id_header(&by_guid(1, b""))], "message index missing"),
    ]);
    let by_record = Rig::protobuf(Framing::default())
        .with(|rig| (rig.rule.strategy, rig.registry.schemas[0].0) = (Strategy::Record, "p.B0.Y"));
    by_record.expect(&[
        (&value(b"\x04\0\x02", y), &[], "ok"),
        (&value(b"\0", s), &[], "wrong_subject: p.B0 (id 1)"),
        (&value(b"\x04\0\x02", s), &[], "invalid_payload: p.B0.Y v1"),
    ]);
    let lenient = Rig::protobuf(Framing::default()).with(|rig| rig.rule.policy.allows_unknown_fields = true);
    lenient.expect(&[(&value(b"\x02\x02", y), &[], "ok")]);
}

#[test]
fn an_index_after_a_map_field_has_two_readings_unless_the_rule_picks_one() {
    let file = r#"syntax = "proto3";
        message M { map<string, bool> m = 1; message N { bool n = 1; } message O { bool o = 2; } }"#;
    let [n, o, either] = [&b"\x08\x01"[..], b"\x10\x01", b""].map(|body| prefixed(1, &[b"\x04\0\x02", body].concat()));
    for (map_entries, as_n, as_o) in [
        (MapEntries::Both, "see `map_entries`", "invalid_payload"),
        (MapEntries::Counted, "ok", "invalid_payload"),
        (MapEntries::Skipped, "invalid_payload", "ok"),
    ] {
        Rig::protobuf(Framing::default())
            .with(|rig| (rig.registry.schemas[0].2, rig.rule.map_entries) = (file, map_entries))
            .expect(&[(&n, &[], as_n), (&o, &[], as_o), (&either, &[], "ok")]);
    }
}

#[test]
fn the_other_framings_name_the_protobuf_message_their_own_way() {
    Rig::protobuf(Framing::Glue).expect(&[
        (&glue(1, false, b"\0\x20\x01"), &[], "ok"),
        (&glue(1, true, b"\x03\x18\x01"), &[], "ok"),
        (&glue(1, true, b"\x04"), &[], "no message at this message index"),
    ]);
    let (one, with_ref) = (1i64.to_be_bytes(), b"\x04\x0a\x02A1\x20\x01");
    let named = |name: &'static [u8]| -> [Header; 2] {
        [(b"apicurio.value.globalId", Some(&one)), (b"apicurio.protobuf.type", Some(name))]
    };
    Rig::protobuf(apicurio(|_| ())).expect(&[
        (&prefixed(1, with_ref), &[], "ok"),
        (b"\x20\x01", &named(b"A1"), "ok"),
        (with_ref, &named(b"A1"), "ok"),
        (with_ref, &named(b"B0"), "do not name the same message"),
        (b"\x20\x01", &named(b"C"), "no message of that name"),
        (&prefixed(1, b"\0\x0a\x01s"), &[], "type ref missing"),
    ]);
    Rig::protobuf(apicurio(|settings| settings.has_message_index = true)).expect(&[
        (&prefixed(1, b"\x04\x0a\x02A1\x02\x02\x20\x01"), &[], "ok"),
        (&prefixed(1, b"\x04\x0a\x02A1\x02\0"), &[], "do not name the same message"),
    ]);
    Rig::protobuf(Framing::None).expect(&[(b"\x0a\x01s", &[], "ok"), (b"\x20\x01", &[], "invalid_payload")]);
    Rig::protobuf(Framing::None).with(|rig| rig.rule.message = Some("p.A1".into())).expect(&[(b"\x20\x01", &[], "ok")]);
}

#[test]
fn a_refused_record_still_shows_what_it_was_read_as() {
    let (rig, content) = (Rig::new(Framing::Glue), content(None, Some(&glue(3, true, V2)), &[]));
    let (mut judge, record) = (rig.judge(), Record::of(&content).unwrap());
    assert!(matches!(judge.judge(&record, &rig.registry), Verdict::Invalid(_)));
    let body = judge.body(Part::Value, &record).unwrap();
    assert_eq!((&*body.schema.definition.text, &*body.bytes), (ORDER_V2, V2));
}

#[test]
fn no_damaged_framing_panics() {
    let mut rng = fastrand::Rng::with_seed(6);
    let indexed = apicurio(|settings| settings.has_message_index = true);
    for (framing, good) in [
        (Framing::default(), prefixed(1, b"\x04\0\x02\x18\x01")),
        (Framing::Glue, glue(1, true, b"\x03\x18\x01")),
        (indexed, prefixed(1, b"\x04\x0a\x02A1\x02\x02\x20\x01")),
    ] {
        let rig = Rig::protobuf(framing);
        let mut judge = rig.judge();
        for _ in 0..900 {
            let mut value = good.clone();
            value[rng.usize(..good.len())] = rng.u8(..);
            rig.says_with(&mut judge, &value[..good.len() - rng.usize(..3)], &[]);
            assert_eq!(rig.says_with(&mut judge, &good, &[]), "ok");
        }
    }
}
