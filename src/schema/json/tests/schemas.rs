use serde_json::json;

use super::*;

#[test]
fn a_draft_is_recognised_however_it_is_named() {
    let iglu = "http://iglucentral.com/schemas/com.snowplowanalytics.self-desc/schema/jsonschema/1-0-0#";
    let cases = [
        (json!(iglu), 4),
        (json!("https://json-schema.org/draft-04/schema"), 4),
        (json!("http://json-schema.org/draft-06/schema#"), 6),
        (json!("https://json-schema.org/draft-07/schema#"), 7),
        (json!("http://json-schema.org/schema#"), 7),
        (json!("https://example.com/2020-12/meta"), 7),
        (json!(null), 7),
        (json!("http://json-schema.org/draft/2019-09/schema#"), 2019),
        (json!(" https://JSON-schema.org/draft-2020-12/schema"), 2020),
    ];
    for (name, draft) in cases {
        // Each keyword came with one draft.
        let keywords = [
            (6, json!({"const": 0})),
            (7, json!({"if": true, "then": false})),
            (2019, json!({"unevaluatedItems": false})),
            (2020, json!({"prefixItems": [false]})),
        ];
        for (since, mut schema) in keywords {
            schema["$schema"] = name.clone();
            assert_eq!(flaw(&compile(&schema), "[1]").is_some(), draft >= since, "{schema}");
        }
    }
}

#[test]
fn loosely_written_schemas_mean_what_they_say() {
    let string = json!({"type": "string"});
    let cases = [
        (json!({"type": "string", "description": 5, "examples": "a", "maxLength": null, "$id": 7}), r#""a""#, "1"),
        (json!({"$schema": DRAFT_4, "required": [], "enum": [{}, {}], "items": true}), "{}", "1"),
        (json!({"required": ["a", "b", "a", "b"]}), r#"{"a":1,"b":2}"#, r#"{"a":1,"c":2}"#),
        (
            json!({"required": true, "properties": {"a": {"required": true}, "b": {"required": false}}}),
            r#"{"a":1}"#,
            "{}",
        ),
        (json!({"type": "any", "minimum": 0, "exclusiveMinimum": true}), "1", "0"),
        (json!({"maximum": 0, "exclusiveMaximum": false}), "0", "1"),
        (json!({"$schema": DRAFT_4, "exclusiveMinimum": 0}), "1", "0"),
        (json!({"$schema": DRAFT_2020, "items": [string], "additionalItems": false}), r#"["a"]"#, r#"["a",1]"#),
        (
            json!({"properties": {"a": {"id": "urn:jsonschema:A", "type": "null"}, "b": {"$ref": "urn:jsonschema:A"}}}),
            r#"{"b":null}"#,
            r#"{"b":1}"#,
        ),
        (json!({"maxLength": "1"}), r#""a""#, r#""ab""#),
        (json!({"additionalProperties": "false"}), "{}", r#"{"a":1}"#),
        (json!({"type": "string", "contentEncoding": "base64", "contentMediaType": "application/json"}), r#""!""#, "1"),
        (json!({"$id": "An Order", "$ref": "#/$defs/List<é> 5%", "$defs": {"List<é> 5%": string}}), r#""a""#, "1"),
        (json!({"$id": "a/b.json#top", "type": "array", "items": {"$ref": "#top"}}), "[[]]", "[1]"),
        (json!({"$schema": DRAFT_2020, "$id": "#top", "type": "array", "items": {"$ref": "#"}}), "[[]]", "[1]"),
        (json!({"$ref": "#/components/a", "components": {"a": {"pattern": "^(?!x)", "enum": null}}}), "1", r#""x""#),
        (json!({"const": {"required": true, "a": null}}), r#"{"required":true,"a":null}"#, "{}"),
        (json!({"properties": {"pattern": string, "required": false}}), r#"{"pattern":""}"#, r#"{"required":1}"#),
        (json!({"type": "string", "definitions": {"note": "not a schema"}}), r#""a""#, "1"),
        (json!({"$ref": "http://json-schema.org/draft-07/schema#"}), "{}", r#"{"type":1}"#),
        (json!({"$schema": DRAFT_2020, "$ref": DRAFT_4}), "{}", r#"{"type":1}"#),
        (json!({"$schema": DRAFT_4, "$ref": DRAFT_2020}), "{}", r#"{"type":1}"#),
        (
            json!({"$schema": DRAFT_2020, "items": {"$id": "#/items", "$ref": "#/$defs/a"}, "$defs": {"a": string}}),
            r#"["a"]"#,
            "[1]",
        ),
        (
            json!({"properties": {"a": {"$id": "same", "type": "string"}, "b": {"$id": "same", "type": "null"}}}),
            r#"{"a":"","b":null}"#,
            r#"{"b":""}"#,
        ),
    ];
    for (schema, good, bad) in cases {
        assert_tells_apart(definition(schema, &[]), good, bad);
    }
}

#[test]
fn a_schema_that_cannot_be_used_names_the_cause() {
    let cases = [
        ("", "not JSON"),
        (&"[".repeat(100_000), "recursion limit"),
        ("[]", "must be an object"),
        (r#"{"properties":{"a":{"type":"text"}}}"#, "/properties/a/type"),
        (r#"{"type":["string",5]}"#, "/type"),
        (r#"{"properties":{"a":"string"}}"#, "/properties/a"),
        (r#"{"properties":[]}"#, "/properties"),
        (r#"{"properties":[],"additionalProperties":false}"#, "/properties"),
        (r#"{"items":"string"}"#, "items cannot be"),
        (r#"{"multipleOf":0}"#, "multipleOf cannot be 0"),
        (r#"{"minLength":-1}"#, "/minLength"),
        (r#"{"minimum":"low"}"#, "/minimum"),
        (r#"{"required":"a"}"#, "/required"),
        (r#"{"required":[1]}"#, "/required"),
        (r#"{"enum":"a"}"#, "/enum"),
        (r#"{"oneOf":{}}"#, "/oneOf"),
        (r#"{"pattern":"(\n"}"#, r#"pattern "(\n" is not valid"#),
        (r#"{"patternProperties":{"(":true}}"#, "/patternProperties"),
        (r##"{"$ref":"#/definitions/gone"}"##, "/definitions/gone"),
        (r#"{"$ref":"address.json"}"#, r#"$ref "address.json" is not among"#),
        (r#"{"$ref":"https://schemas.invalid/a"}"#, "is not among"),
        (r#"{"$ref":"file:///no/such/schema.json"}"#, "is not among"),
    ];
    let causes = cases.map(|(text, cause)| (text, cause, definition(text, &[]).compile().err()));
    let wrong = causes.iter().filter(|(_, cause, error)| !error.as_ref().is_some_and(|error| error.0.contains(cause)));
    assert_eq!(wrong.map(|case| format!("{case:.200?}")).collect::<Vec<_>>(), [""; 0]);
    let error = definition("{}", &[("a.json", json!(5))]).compile().unwrap_err();
    assert!(error.0.starts_with(r#"reference "a.json""#), "{error}");
}

#[test]
fn a_reference_is_found_by_its_name_or_its_id() {
    let (id, beside) = ("https://shop.test/v1/order.json", "https://shop.test/v1/sku.json");
    // The schema's id, its `$ref`, the import's name and the import's id.
    let cases = [
        (None, "sku.json", "sku.json", None),
        (None, "./sku.json", "sku.json", None),
        (None, "Sku Type", "Sku Type", None),
        (None, "sku.json", "sku.json", Some("urn:other")),
        (None, beside, "sku", Some(beside)),
        (Some(id), "sku.json", beside, None),
        (Some(id), "sku.json", beside, Some("https://elsewhere.test/sku")),
        (Some(id), beside, "sku.json", None),
        (Some(id), "../sku.json", "../sku.json", Some(id)),
        (Some("urn:shop:order"), "sku.json", "sku.json", None),
        (Some("types/order.json"), "types/sku.json", "types/sku.json", Some("types/sku.json")),
    ];
    for (id, reference, name, import_id) in cases {
        let definitions = json!({"text": {"type": "string"}, "sku": {"$ref": "#/definitions/text"}});
        let import = json!({"$id": import_id, "allOf": [{"$ref": "#/definitions/sku"}], "definitions": definitions});
        for fragment in ["", "#", "#/definitions/sku"] {
            let schema = json!({"$id": id, "items": {"$ref": format!("{reference}{fragment}")}});
            assert_tells_apart(definition(schema, &[(name, import.clone())]), r#"["a"]"#, "[1]");
        }
    }
}

#[test]
fn imports_refer_to_each_other_and_keep_their_own_drafts() {
    let imports = [
        ("count.json", json!({"$schema": DRAFT_4, "type": "integer"})),
        ("count.json", json!(false)),
        ("parts/pair.json", json!({"prefixItems": [{"$ref": "count.json"}]})),
    ];
    let schema = json!({"$schema": DRAFT_2020, "$ref": "parts/pair.json"});
    assert_tells_apart(definition(schema, &imports), "[5]", "[5.0]");
}

#[test]
fn canonical_text_is_compact_and_keeps_order_and_numbers() {
    let spaced =
        "\u{feff}{\r\n  \"title\" : \"An \\u00e9 \\\"b\\\"\",\r\n\t\"enum\": [ 1.10, 18446744073709551617 ]\r\n}\r\n";
    let compact = r#"{"title":"An é \"b\"","enum":[1.10,18446744073709551617]}"#;
    for text in [spaced, compact] {
        assert_eq!(definition(text, &[]).canonical_text().unwrap(), compact);
        assert_eq!(compile(text).record_name(Root::default()), Some("An é \"b\""));
    }
    assert_eq!(compile("true").record_name(Root::default()), None);
    assert!(definition(r#"{"type":"text"}"#, &[]).canonical_text().is_err());
}

#[test]
fn an_import_resolves_a_name_from_its_own_address() {
    let properties = json!({"c": {"$ref": "common.json"}, "a": {"$ref": "a/x.json"}});
    let imports = [
        ("common.json", json!({"type": "integer"})),
        ("a/common.json", json!({"type": "string"})),
        ("a/x.json", json!({"$ref": "common.json"})),
    ];
    let root = json!({"$id": "https://x/order.json", "properties": properties});
    assert_tells_apart(definition(root, &imports), r#"{"a":"s","c":1}"#, r#"{"a":1,"c":1}"#);
}
