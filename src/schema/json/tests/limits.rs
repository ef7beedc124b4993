use serde_json::{Map, Value, json};

use super::*;
use crate::schema::json::{Flaw, read};

fn nested(depth: usize, innermost: &str) -> String {
    format!("{}{innermost}{}", "[".repeat(depth), "]".repeat(depth))
}

/// Definitions that each wrap a reference to the next.
fn chain(length: usize, wrap: impl Fn(Value) -> Value, last: Value) -> Value {
    let link = |number| (format!("d{number}"), wrap(json!({"$ref": format!("#/$defs/d{}", number + 1)})));
    let definitions: Map<_, _> = (0..length).map(link).chain([(format!("d{length}"), last)]).collect();
    json!({"$schema": DRAFT_2020, "$ref": "#/$defs/d0", "$defs": definitions})
}

/// Half of what the proxy's threads have.
fn on_4_mib_of_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(4 << 20).spawn(test).unwrap().join().unwrap();
}

#[track_caller]
fn assert_limit(schema: &Schema, payload: impl AsRef<[u8]>, limit: impl Into<schema::Flaw>) {
    let limit = limit.into();
    assert_eq!(flaw(schema, payload), Some(limit));
    assert!(limit.is_limit());
}

#[test]
fn payloads_nest_128_levels() {
    let schema = compile(json!({"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#"}}]}));
    assert_eq!(flaw(&schema, nested(128, "null")), None);
    assert_eq!(fault(&schema, nested(128, "1")).unwrap().expected.unwrap(), "expected type null or array");
    assert_limit(&schema, nested(129, ""), schema::Flaw::TooDeep(128));
    assert_limit(&schema, r#"{"a":"#.repeat(100_000), schema::Flaw::TooDeep(128));
}

#[test]
fn a_large_payload_is_bounded_and_its_buffers_are_given_back() {
    let schema = compile(json!({"items": {"type": "integer"}}));
    let zeros = |count: usize| format!("[{}0]", "0,".repeat(count - 1));
    assert_eq!(flaw(&schema, zeros(read::VALUES_MAX - 1)), None);
    assert_limit(&schema, zeros(read::VALUES_MAX), Flaw::TooLarge);
    assert_eq!(read::kept_bytes(), 0);
    assert_eq!(flaw(&schema, zeros(100)), None);
    assert!(read::kept_bytes() > 0);
}

#[test]
fn references_that_go_round_end() {
    assert_eq!(flaw(&compile(json!({"$ref": "#"})), "1"), None);
    let circle = chain(100, |next| json!({"allOf": [next, {"type": "array"}]}), json!({"$ref": "#"}));
    assert_tells_apart(definition(circle, &[]), "[]", "1");
}

#[test]
fn no_chain_of_references_overflows_the_stack() {
    on_4_mib_of_stack(|| {
        let wraps = [
            |next| json!({"anyOf": [{"type": "null"}, next]}),
            |next| json!({"allOf": [next], "unevaluatedItems": true, "unevaluatedProperties": false}),
        ];
        for wrap in wraps {
            for last in [json!(true), json!({"$ref": "#"})] {
                let error = definition(chain(5000, wrap, last), &[]).compile().unwrap_err();
                assert!(error.0.contains("chain of references"), "{error}");
            }
            let longest = compile(chain(198, wrap, json!({"type": "array", "items": {"$ref": "#"}})));
            assert_eq!((flaw(&longest, "[]"), flaw(&longest, "1")), (None, MISMATCH));
            assert_limit(&longest, nested(128, ""), Flaw::TooMuchRecursion);
        }
        let through_items = compile(chain(2000, |next| json!({"type": "array", "items": next}), json!(true)));
        assert_eq!(flaw(&through_items, nested(128, "1")), MISMATCH);
    });
}

#[test]
fn branches_that_double_at_each_level_end() {
    let doubling = chain(60, |next| json!({"anyOf": [next, next]}), json!({"type": "null"}));
    assert_tells_apart(definition(doubling, &[]), "null", "1");
    let items = json!({"type": "array", "items": {"$ref": "#"}});
    assert_tells_apart(definition(json!({"anyOf": [items, items]}), &[]), &nested(100, ""), &nested(100, "1"));
}

#[test]
fn dynamic_anchors_cannot_multiply_without_end() {
    let with_anchors = |count| {
        let anchors: Map<_, _> =
            (0..count).map(|n| (format!("d{n}"), json!({"$dynamicAnchor": format!("a{n}")}))).collect();
        definition(json!({"$schema": DRAFT_2020, "$dynamicRef": "#a0", "$defs": anchors}), &[]).compile()
    };
    assert_eq!(flaw(&with_anchors(10).unwrap(), "1"), None);
    assert!(with_anchors(11).unwrap_err().0.contains("dynamic anchors"));
}

#[test]
fn work_is_bounded_by_the_size_of_the_payload() {
    let passes: Vec<_> = (1..1000).map(|number| json!({"not": {"contains": {"const": number}}})).collect();
    let schema = compile(json!({"allOf": passes}));
    assert_eq!(flaw(&schema, json!(vec![0; 1000]).to_string()), None);
    assert_limit(&schema, json!(vec![0; 10_000]).to_string(), Flaw::TooManySteps);
}

#[test]
fn too_many_errors_to_list_are_still_a_mismatch() {
    let schema = compile(json!({"anyOf": [{"type": "null"}, {"items": {"type": "null"}}]}));
    assert_eq!(flaw(&schema, json!(vec![0; 10_000]).to_string()), MISMATCH);
}

#[test]
fn a_pattern_that_backtracks_too_much_is_never_a_pass() {
    let (explosive, text) = (r"^(a|a(?!b)|aa)+\1$", "a".repeat(60) + "!");
    let pattern = json!({"pattern": explosive});
    for schema in [json!({"not": pattern}), pattern] {
        assert_limit(&compile(schema), json!(text).to_string(), Flaw::TooMuchBacktracking);
    }
    let names = compile(json!({"patternProperties": {explosive: false}}));
    assert_limit(&names, json!({&text: 1}).to_string(), Flaw::TooMuchBacktracking);
    assert_eq!(flaw(&names, r#"{"aa":1}"#), MISMATCH);

    let each = compile(json!({"items": {"not": {"pattern": explosive}}}));
    assert_eq!(flaw(&each, json!([&text[52..]]).to_string()), None);
    assert_limit(&each, json!(vec![&text[52..]; 10_000]).to_string(), Flaw::TooMuchBacktracking);

    let long = json!("a".repeat(100_000) + "!").to_string();
    assert_limit(&compile(json!({"pattern": "(?=a*b)a"})), &long, Flaw::TooMuchBacktracking);
    assert_eq!(flaw(&compile(json!({"pattern": "^(a|aa)+$"})), &long), MISMATCH);
    assert_eq!(flaw(&compile(json!({"pattern": "^((?!x).)*$"})), json!("a".repeat(100_000)).to_string()), None);
}
