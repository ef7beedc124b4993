use serde_json::{Value, json};

use super::*;

/// The fault as a log shows it, which must hold nothing of the payload's that is marked `secret`.
fn logged(schema: Value, payload: impl AsRef<[u8]>) -> String {
    let fault = fault(&compile(schema), payload).unwrap();
    assert!(!format!("{} {fault} {:?}", fault.path, fault.flaw).contains("secret"), "{fault:?}");
    format!("{}: {fault}", fault.path).replace("the value does not fit the schema: ", "")
}

#[test]
fn a_fault_has_a_path_and_the_words_of_the_schema() {
    let line = json!({"properties": {"sku": {"maxLength": 3}, "0": {"minimum": 1}, "a/b": false}, "required": ["sku"]});
    let order = json!({
        "$schema": DRAFT_2020,
        "properties": {
            "items": {"items": {"$ref": "#/$defs/line"}},
            "byName": {"additionalProperties": {"$ref": "#/$defs/line"}},
            "byPattern": {"patternProperties": {"properties": {"type": "null"}, "^s": {"pattern": "^(?!s)"}}},
            "status": {"enum": ["NEW", "PAID"]},
            "names": {"propertyNames": {"maxLength": 2}},
            "sealed": {"unevaluatedProperties": false, "unevaluatedItems": false},
            "empty": {"additionalProperties": false},
        },
        "additionalProperties": false,
        "$defs": {"line": line},
    });
    let cases = [
        (r#"{"items":[{"sku":""},{"sku":"secret"}]}"#, "items[1].sku: expected maxLength 3"),
        (r#"{"items":[{}]}"#, "items[0].sku: this property is required"),
        (r#"{"items":[{"sku":"","0":0}]}"#, "items[0].0: expected minimum 1"),
        (r#"{"items":[{"sku":"","a/b":"secret"}]}"#, "items[0].a/b: no value is allowed here"),
        (r#"{"byName":{"secret":{"sku":"secret"}}}"#, "byName[*].sku: expected maxLength 3"),
        (r#"{"byName":{"sku":{"sku":"secret"}}}"#, "byName[*].sku: expected maxLength 3"),
        (r#"{"byName":{"4111":{}}}"#, "byName[*].sku: this property is required"),
        (r#"{"byPattern":{"properties":1}}"#, "byPattern[*]: expected type null"),
        (r#"{"byPattern":{"secret":"secret"}}"#, r#"byPattern[*]: expected pattern "^(?!s)""#),
        (r#"{"status":"secret"}"#, r#"status: expected enum ["NEW","PAID"]"#),
        (r#"{"names":{"secret":1}}"#, "names: propertyNames: expected maxLength 2"),
        (r#"{"sealed":{"secret":1}}"#, "sealed[*]: unevaluatedProperties does not allow this property"),
        (r#"{"sealed":["secret"]}"#, "sealed: unevaluatedItems does not allow an item"),
        (r#"{"empty":{"secret":1}}"#, "empty[*]: additionalProperties does not allow this property"),
        (r#"{"secret":1}"#, "[*]: additionalProperties does not allow this property"),
        (r#"{"items":[0,{"sku":1,"sku":2}]}"#, "items[1].sku: an object has the same key twice"),
        (r#"{"items":{"secret":"secret"#, "items[*]: not JSON, which needs a closing quote here: at byte 26"),
        (r#"{"items":[[] []]}"#, "items: not JSON, which needs a comma or a closing bracket here: at byte 13"),
    ];
    assert_eq!(cases.map(|(payload, _)| logged(order.clone(), payload)), cases.map(|(_, message)| message));
    assert_eq!(logged(order.clone(), b"{\"status\":\"secret\xff\"}"), "status: JSON is not UTF-8: at byte 17");
    assert_eq!(fault(&compile(order), r#"{"colour":1}"#).unwrap().path.with_keys().to_string(), r#"["colour"]"#);
}

#[test]
fn a_union_is_explained_by_the_branch_that_was_meant() {
    let event = |kind, field| json!({"type": "object", "properties": {"kind": {"const": kind}}, "required": [field]});
    let events = json!({"oneOf": [{"type": "null"}, event("paid", "total"), event("sent", "carrier")]});
    let nullable = json!({"anyOf": [{"type": "null"}, {"type": "string", "minLength": 9}]});
    assert_eq!(logged(events.clone(), "1"), ": expected type null or object");
    assert_eq!(
        logged(events, r#"{"kind":"sent","total":1}"#),
        "carrier: this property is required (in the closest branch of oneOf)"
    );
    assert_eq!(logged(nullable, r#""secret""#), ": expected minLength 9");
    assert_eq!(logged(json!({"oneOf": [true, {}]}), "1"), ": more than one branch of oneOf fits");
}

#[test]
fn what_is_expected_is_one_short_line() {
    let message = logged(json!({"enum": vec!["é\n\u{85}\u{7f}"; 1000]}), "1");
    assert!(message.len() < 350 && message.ends_with("...") && !message.contains(char::is_control), "{message}");
}
