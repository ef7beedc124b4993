use prost_reflect::prost::encoding;

use super::*;

#[track_caller]
fn assert_verdicts(program: &Program, policy: Policy, cases: &[(&str, &str)]) {
    for (payload, expected) in cases {
        assert_eq!(verdict_under(program, Root::default(), &bytes(payload), policy), *expected, "{payload}");
    }
}

fn sized(number: u32, body: Vec<u8>) -> Vec<u8> {
    let mut field = Vec::new();
    encoding::bytes::encode(number, &body, &mut field);
    field
}

fn numbers(values: &[(u32, i64)]) -> Vec<u8> {
    let mut fields = Vec::new();
    values.iter().for_each(|(number, value)| encoding::int64::encode(*number, value, &mut fields));
    fields
}

#[test]
fn each_scalar_has_its_verdicts() {
    let program = compile(&proto3(
        "message M { int32 i = 1; uint32 u = 2; int64 l = 3; bool b = 4; float f = 5; double d = 6; string s = 7;
                     bytes y = 8; sint32 z = 9; string far = 536870911; }",
    ));
    let cases = [
        ("", "ok"),
        ("08 ffffffffffffffffff01", "ok"),
        ("08 ffffffff0f", "ok"),
        ("08 8080808010", "i: a number is wider than 32 bits"),
        ("08 fffffffff7ffffffff01", "i: a number is wider than 32 bits"),
        ("08 81808080808080808000", "ok"),
        ("10 ffffffff0f", "ok"),
        ("10 ffffffffffffffffff01", "u: a number is wider than 32 bits"),
        ("48 8080808010", "z: a number is wider than 32 bits"),
        ("18 ffffffffffffffff7f", "ok"),
        ("18 ffffffffffffffffff02", "l: a number is wider than 64 bits"),
        ("18 8080808080808080808000", "l: a number is wider than 64 bits"),
        ("18 80", "l: the payload ends where a number is expected"),
        ("20 7f", "ok"),
        ("2d 000000", "f: the payload ends where a number is expected"),
        ("31 0000000000000000", "ok"),
        ("3a 02 c3a9", "ok"),
        ("3a 03 eda080", "s: string is not UTF-8"),
        ("3a 02 61", "s: string is longer than the rest of the payload"),
        ("42 01 ff", "ok"),
        ("42 8080808000", "ok"),
        ("42 808080808000", "y: a length is wider than 32 bits"),
        ("8800 01", "ok"),
        ("faffffff0f 01 ff", "far: string is not UTF-8"),
        ("faffffff1f 00", ": a tag is wider than 32 bits"),
        ("38 01", "s: the wire type is not that of the field's type: expected string"),
        ("0a 01 01", "i: the wire type is not that of the field's type: expected int32"),
        ("00 00", ": a tag has field number 0 or a wire type that does not exist"),
        ("0e", ": a tag has field number 0 or a wire type that does not exist"),
        ("0c", ": a group ends that is not open"),
    ];
    assert_verdicts(&program, Policy::default(), &cases);
    assert_verdicts(&program, LENIENT, &cases);
}

#[test]
fn a_bad_byte_is_found_anywhere_in_a_string_of_any_length() {
    let program = compile(&proto2("message M { optional string s = 1; }"));
    let is_valid = |text| verdict_under(&program, Root::default(), &sized(1, text), Policy::default()) == "ok";
    for len in 0..140 {
        assert!(is_valid(vec![b'a'; len]));
        assert!((0..len).all(|bad| !is_valid((0..len).map(|at| if at == bad { 0x80 } else { b'a' }).collect())));
    }
}

#[test]
fn a_path_counts_items_and_names_keys() {
    let program = compile(&proto3(
        "message M { repeated Item items = 1; map<string, Item> named = 2; map<sint32, string> notes = 3;
                     repeated uint32 sizes = 4; repeated float weights = 5; }
         message Item { string sku = 1; }",
    ));
    let cases = [
        ("0a00 2001 0a00 0a03 0a01ff", "items[2].sku: string is not UTF-8"),
        ("0a02 0a01 2001", "items[0].sku: string is longer than the rest of the payload"),
        ("0a05 0a00", "items[0]: message is longer than the rest of the payload"),
        ("1208 1203 0a01ff 0a016b", "named[\"k\"].sku: string is not UTF-8"),
        ("1203 0a01ff", "named[\"\u{fffd}\"].key: string is not UTF-8"),
        ("1a05 0803 1201ff", "notes[\"-2\"]: string is not UTF-8"),
        ("1200 1a00", "ok"),
        ("2202 0102 2003 2200 2d00000000 2a0400000000", "ok"),
        ("2202 0102 2003 2206 04 8080808010", "sizes[4]: a number is wider than 32 bits"),
        ("2202 0180 2001", "sizes[1]: the payload ends where a number is expected"),
        ("2a05 0000000000", "weights[1]: the payload ends where a number is expected"),
    ];
    assert_verdicts(&program, Policy::default(), &cases);
}

#[test]
fn unknown_fields_follow_the_policy_and_are_read_even_when_allowed() {
    let program = compile(&proto3("message M { M m = 1; E e = 2; reserved 3; } enum E { A = 0; B = 5; C = -1; }"));
    let unknown = "m[\"#3\"]: the schema declares no field with this number";
    let unknown_number = "e: the number is not one of the enum's: expected E";
    let cases = [("0a02 1801", unknown), ("1001", unknown_number), ("1005 10ffffffffffffffffff01", "ok")];
    assert_verdicts(&program, Policy::default(), &cases);
    let cases = [
        ("0a02 1801 1001 1b 0a01ff 1c", "ok"),
        ("10 8080808010", "e: an enum number is wider than 32 bits"),
        ("1a05 00", "[\"#3\"]: field is longer than the rest of the payload"),
        ("1b 24", "[\"#3\"]: a group ends that is not open"),
    ];
    assert_verdicts(&program, LENIENT, &cases);
    let fault = program.explain(Root::default(), &bytes("0a02 1801"), Policy::default()).unwrap();
    assert_eq!(fault.path.to_string(), "m[*]");
}

#[test]
fn proto2_has_closed_enums_groups_and_extensions() {
    let text = proto2(
        r#"package p; import "open.proto";
           message M { repeated E e = 1 [packed = true]; repeated group G = 2 { optional string s = 1; }
                       optional Open open = 3; optional M m = 4; extensions 100 to 199; }
           enum E { A = 1; B = 2; }
           extend M { optional string note = 100; }"#,
    );
    let program = Program::compile(&text, &[import("open.proto", &proto3("enum Open { ZERO = 0; }"))]).unwrap();
    let cases = [
        ("0a02 0102 0801", "ok"),
        ("0a02 0100", "e[1]: the number is not one of the enum's: expected p.E"),
        ("1801", "open: the number is not one of the enum's: expected Open"),
        ("13 0a0161 14 13 14", "ok"),
        ("13 14 13 0a01ff 14", "g[1].s: string is not UTF-8"),
        ("13 0a0161", "g[0]: the payload ends where the end of a group is expected"),
        ("2201 13 14", "m.g[0]: the payload ends where the end of a group is expected"),
        ("13 1c", "g[0]: a group ends that is not open"),
        ("1200", "g: the wire type is not that of the field's type: expected p.M.G"),
        ("a206 01ff", "(p.note): string is not UTF-8"),
        ("aa06 01ff b80c 01", "ok"),
    ];
    assert_verdicts(&program, Policy::default(), &cases);
    assert_verdicts(&program, LENIENT, &cases);
    assert_eq!(verdict(&program, "c00c 01"), "[\"#200\"]: the schema declares no field with this number");
}

#[test]
fn required_fields_may_come_in_any_part_of_a_merged_message() {
    let program = compile(&proto2(
        "message M { optional Pair one = 1; repeated Pair many = 2; oneof o { Pair this = 3; int32 that = 4; }
                     optional M m = 5; map<int32, Pair> named = 6; }
         message Pair { required int32 a = 1; required int32 b = 2; }",
    ));
    let cases = [
        ("0a04 0801 1001", "ok"),
        ("0a02 0801", "one.b: required field is missing"),
        ("0a02 0801 2001 0a02 1001", "ok"),
        ("2a04 0a020801 2a04 0a021001", "ok"),
        ("2a04 0a020801 0a02 1001", "one.a: required field is missing"),
        ("1204 08011001 1202 0801 1202 1001", "many[1].b: required field is missing"),
        ("1a02 0801 2001", "ok"),
        ("1a02 0801 2001 1a02 1001", "this.a: required field is missing"),
        ("3202 0807", "named[\"7\"]: required field is missing"),
        ("3208 12020801 12021001", "ok"),
    ];
    assert_verdicts(&program, Policy::default(), &cases);
    let scattered = verdict(&program, &"0a020801 0a021001".repeat(3000));
    assert_eq!(scattered, ": a message with required fields comes in more than 4096 parts");
}

#[test]
fn any_number_of_fields_may_be_required() {
    for count in [63, 64, 70] {
        let fields: String = (1..=count).map(|number| format!("required int32 f{number} = {number};")).collect();
        let program = compile(&proto2(&format!("message M {{ {fields} }}")));
        for missing in 0..=count {
            let present: Vec<_> = (1..=count).filter(|&number| number != missing).map(|number| (number, 1)).collect();
            let expected = if missing == 0 { "ok".into() } else { format!("f{missing}: required field is missing") };
            assert_eq!(verdict(&program, &hex::encode(numbers(&present))), expected);
        }
    }
}

#[test]
fn well_known_types_keep_their_ranges_only_under_strict_values() {
    let program = compile(&proto3(
        r#"import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
           message M { google.protobuf.Timestamp at = 1; google.protobuf.Duration took = 2; }"#,
    ));
    for (field, seconds, nanos, expected) in [
        (1, 253_402_300_799, 999_999_999, "ok"),
        (1, -62_135_596_800, 0, "ok"),
        (1, 253_402_300_800, 0, "at: timestamp is outside the years 1 to 9999"),
        (1, 0, -1, "at: timestamp has negative nanos"),
        (1, 0, 1_000_000_000, "at: nanos make a second or more"),
        (2, -315_576_000_000, -999_999_999, "ok"),
        (2, i64::MIN, 0, "took: duration is over 10,000 years"),
        (2, 1, -1, "took: duration has seconds and nanos of two signs"),
    ] {
        let payload = hex::encode(sized(field, numbers(&[(1, seconds), (2, nanos)])));
        assert_verdicts(&program, STRICT, &[(&payload, expected)]);
        assert_eq!(verdict(&program, &payload), "ok");
    }
}

#[test]
fn messages_and_groups_nest_up_to_the_limit() {
    let program = compile(&proto3("message M { M m = 1; }"));
    let flaw = |payload: &[u8]| program.check(Root::default(), payload.into(), LENIENT).err();
    let messages = |depth| (0..depth).fold(Vec::new(), |inner, _| sized(1, inner));
    let groups = |depth| [vec![0x13; depth], vec![0x14; depth]].concat();
    assert_eq!((flaw(&messages(100)), flaw(&groups(100))), (None, None));
    for payload in [messages(101), messages(5000), groups(101), groups(1 << 20)] {
        assert_eq!(flaw(&payload), Some(crate::schema::Flaw::TooDeep(100)));
        assert!(program.decode(Root::default(), &payload).len() <= 1);
    }
}

#[test]
fn a_cut_record_leaves_nothing_behind_for_the_next() {
    let program = compile(&proto2("message M { required string s = 1; }"));
    let is_valid = |payload: &[u8]| program.check(Root::default(), payload.into(), Policy::default()).is_ok();
    assert!((0..1000).all(|round| !is_valid(&b"\x0a\x02ok"[..round % 4]) && is_valid(b"\x0a\x02ok")));
}

#[test]
fn decoding_gives_the_values_before_the_damage() {
    let program = compile(&proto3(
        "message M { string s = 1; repeated sint32 z = 2; map<string, E> named = 3; M m = 4; float f = 5; bytes y = 6; }
         enum E { A = 0; B = 1; }",
    ));
    let values = |payload| {
        let leaves = program.decode(Root::default(), &bytes(payload)).into_iter();
        leaves.map(|leaf| format!("{} = {}", leaf.path.with_keys(), leaf.text)).collect::<Vec<_>>().join("; ")
    };
    assert_eq!(
        values("0a02 61ff 1202 0104 1003 1a05 0a016b 1001 2200 2d0000c03f 3201 0f 3807 0809"),
        r##"s = "a\xff"; z[0] = -1; z[1] = 2; z[2] = -2; named["k"] = B; m = {}; f = 1.5; y = 0x0f; ["#7"] = 7; s = 9"##
    );
    assert_eq!(values("1002 2220 0a0161 1209 02 04 80"), r#"z[0] = 1; m.s = "a"; m.z[0] = 1; m.z[1] = 2"#);
}
