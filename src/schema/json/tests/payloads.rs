use serde_json::json;

use super::*;
use crate::schema::json::Flaw;

#[test]
fn text_that_is_not_json_has_its_flaw() {
    let syntax = |needed| Some(Flaw::Syntax(needed).into());
    let cases: &[(&[u8], Option<schema::Flaw>)] = &[
        (b" \r\n\t{ \"a\" : [ 1 , -0.5e+3 , true , false , null , { } , [ ] ] } \n", None),
        (b"", syntax("a value")),
        (b"NaN", syntax("a value")),
        (b"[1,]", syntax("a value")),
        (b"[1}", syntax("a comma or a closing bracket")),
        (b"{\"a\":1,}", syntax("a key in quotes")),
        (b"{\"a\" 1}", syntax("a colon")),
        (b"{} {}", syntax("the end of the payload")),
        (b"{}\0", syntax("the end of the payload")),
        (b"01", syntax("the end of the payload")),
        (b"-", syntax("a digit")),
        (b"1.", syntax("a digit")),
        (b"1e+", syntax("a digit")),
        (b"\"a", syntax("a closing quote")),
        (b"\"a\nb\"", syntax("an escape for a control character")),
        (br#""\x""#, syntax("a valid escape")),
        (br#""\u+123""#, syntax("a valid escape")),
        (br#""\ud83d\ude00""#, None),
        (br#""\ud83d""#, Some(Flaw::LoneSurrogate.into())),
        (br#""\ud83d\u0041""#, Some(Flaw::LoneSurrogate.into())),
        (br#"{"\ude00":1}"#, Some(Flaw::LoneSurrogate.into())),
        (b"\xef\xbb\xbf{}", Some(Flaw::ByteOrderMark.into())),
        (b"\"\xed\xa0\x80\"", Some(schema::Flaw::NotUtf8("JSON"))),
        (b"{}\xff", Some(schema::Flaw::NotUtf8("JSON"))),
        (br#"{"a":1,"b":{"a":1,"b":2}}"#, None),
        (br#"{"a":1,"b":2,"a":1}"#, Some(Flaw::DuplicateKey.into())),
        (br#"[{"a/":1,"\u0061\/":2}]"#, Some(Flaw::DuplicateKey.into())),
        (br#"{"":1,"":2}"#, Some(Flaw::DuplicateKey.into())),
    ];
    let anything = compile("true");
    for (payload, expected) in cases {
        assert_eq!(flaw(&anything, payload), *expected, "{}", payload.escape_ascii());
    }
}

#[test]
fn a_repeated_key_is_found_in_an_object_of_any_size() {
    let anything = compile("{}");
    for count in [1, 7, 255, 256, 257, 100_000] {
        let members: String =
            (0..count).map(|number| format!(r#""a long prefix {number} a long suffix":0,"#)).collect();
        assert_eq!(flaw(&anything, format!(r#"{{{members}"last":0}}"#)), None);
        let repeated = format!(r#"{{{members}"a long prefix {} a long suffi\u0078":0}}"#, count / 2);
        assert_eq!(flaw(&anything, repeated), Some(Flaw::DuplicateKey.into()));
    }
}

#[test]
fn amounts_are_exact_multiples_of_a_cent() {
    for amount in ["19.99", "-0.07", "8400213.57"] {
        assert_tells_apart(definition(json!({"multipleOf": 0.01}), &[]), amount, "19.995");
    }
}

#[test]
fn numbers_and_equality_follow_the_value_not_the_spelling() {
    let huge = "9".repeat(400);
    let cases = [
        (json!({"type": "integer"}), "18446744073709551616", "1.5"),
        (json!({"type": "integer", "minimum": 0}), &huge, "-1e400"),
        (json!({"multipleOf": 3}), &huge, "1e400"),
        (json!({"type": "integer"}), "5.0", "5.5"),
        (json!({"$schema": DRAFT_4, "type": "integer"}), "18446744073709551616", "5.0"),
        (json!({"$schema": DRAFT_4, "items": {"type": "integer"}}), "[-0]", "[1e2]"),
        (json!({"maximum": u64::MAX}), "18446744073709551615", "18446744073709551616"),
        (json!({"minimum": i64::MIN}), "-9223372036854775808", "-9223372036854775809"),
        (json!({"maximum": 1u64 << 53}), "9007199254740992", "9007199254740993"),
        (json!({"enum": [0, 100]}), "1e2", "1e400"),
        (json!({"const": {"a": [1], "b": "é"}}), r#"{"b":"\u00e9","a":[1.0]}"#, r#"{"b":"é","a":[true]}"#),
        (json!({"uniqueItems": true}), "[18446744073709551616,18446744073709551617]", "[0,-0.0]"),
        (json!({"uniqueItems": true}), r#"[["a","b"],["ab"],"1",1]"#, r#"[{"a":1,"b":2},0,{"b":2.0,"\u0061":1}]"#),
        (json!({"minLength": 2, "maxLength": 2}), r#""\ud83d\ude00é""#, r#""😀""#),
    ];
    for (schema, good, bad) in cases {
        assert_tells_apart(definition(schema, &[]), good, bad);
    }
}

#[test]
fn patterns_are_those_of_ecmascript() {
    let cases = [
        (r"^a$", r#""a""#, r#""a\n""#),
        (r"^\d+$", r#""42""#, r#""٤٢""#),
        (r"^[\w-.]+[.-\d]$", r#""a-.-""#, r#""a/-""#),
        (r"^\${\p{L}{1,2}}\<$", r#""${é}<""#, r#""${abc}<""#),
        (r"\bid\b", r#""an id""#, r#""idle""#),
        (r"^(?!test-)(?=.*\d).+$", r#""prod-1""#, r#""test-1""#),
        (r"(?<!x)(.)\1", r#""abb""#, r#""xbb""#),
    ];
    for (pattern, good, bad) in cases {
        assert_tells_apart(definition(json!({"pattern": pattern}), &[]), good, bad);
        let closed = json!({"patternProperties": {pattern: true}, "additionalProperties": false});
        for schema in [closed, json!({"propertyNames": {"pattern": pattern}})] {
            assert_tells_apart(definition(schema, &[]), &format!("{{{good}:1}}"), &format!("{{{bad}:1}}"));
        }
    }
}

#[test]
fn formats_are_asserted_only_with_strict_values() {
    let strict = Policy { has_strict_values: true, ..Policy::default() };
    for draft in [DRAFT_4, "", DRAFT_2020] {
        let schema = compile(json!({"$schema": draft, "allOf": [{"format": "date-time"}, {"format": "our-own"}]}));
        assert_eq!(flaw(&schema, r#""soon""#), None);
        assert_eq!(schema.check(Root::default(), br#""2024-02-29T10:00:00Z""#[..].into(), strict), Ok(()));
        assert_eq!(schema.check(Root::default(), br#""soon""#[..].into(), strict).err(), MISMATCH);
        let fault = schema.explain(Root::default(), br#""soon""#, strict).unwrap();
        assert_eq!(fault.expected.unwrap(), r#"expected format "date-time""#);
    }
}

#[test]
fn a_cut_payload_leaves_nothing_behind_for_the_next() {
    let schema = compile(json!({"required": ["id"], "properties": {"tags": {"items": {"const": "a\n"}}}}));
    let good = r#"{"tags":["a\n","a\u000a"],"o":{"id":1,"b":2},"id":17}"#;
    for round in 0..1000 {
        assert!(flaw(&schema, &good[..round % good.len()]).is_some());
        assert_eq!(flaw(&schema, good), None);
    }
}

#[test]
fn decoding_goes_as_far_as_the_payload_is_json() {
    let decode = |payload: &[u8]| {
        let leaves = definition("{}", &[]).decode(Root::default(), payload).unwrap();
        leaves.iter().map(|leaf| format!("{}={}", leaf.path, leaf.text)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(decode(br#"{"a":[1.50,{"b":"x\n"}],"c":{},"d":null}"#), r#"a[0]=1.50 a[1].b="x\n" c={} d=null"#);
    assert_eq!(decode(br#"{"a":{"b":1,"b":2},"c":[true,"cut"#), "a.b=1 a.b=2 c[0]=true");
    assert_eq!(decode(b"[1,\"\xff\"]"), "[0]=1");
    assert_eq!(decode(b"plain text"), "");
}
