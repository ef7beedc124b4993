use prost_reflect::prost_types::DescriptorProto;

use super::*;
use crate::schema::protobuf::{bundled, canonical_text, serialized};

fn error(text: &str, imports: &[Import]) -> String {
    assert!(canonical_text(text, imports).is_err());
    Program::compile(text, imports).unwrap_err().0
}

fn name_at<'a>(program: &'a Program, indexes: &[u32]) -> Option<&'a str> {
    let root = indexes.iter().try_fold(None, |parent, &index| program.nested(parent, index).map(Some))?;
    program.name_of(root.unwrap_or_default())
}

#[test]
fn indexes_count_messages_in_their_order() {
    let program = compile(&proto3("enum E { Z = 0; } message A { message X {} message Y {} } message B {}"));
    let names = [&[][..], &[0], &[1], &[0, 1], &[1, 0], &[2], &[u32::MAX]].map(|indexes| name_at(&program, indexes));
    assert_eq!(names, [Some("A"), Some("A"), Some("B"), Some("A.Y"), None, None, None]);
}

#[test]
fn maps_keep_their_places_in_every_spelling() {
    let text = proto3(
        "package p; message M { map<string, int32> counts = 1; message N { string s = 1; } message O {} } message A {}",
    );
    let as_confluent_prints_it = proto3(
        "package p; message M { repeated CountsEntry counts = 1;
           message CountsEntry { option map_entry = true; string key = 1; int32 value = 2; }
           message N { string s = 1; } message O {} } message A {}",
    );
    let canonical = canonical_text(&text, &[]).unwrap();
    for spelling in [&text, &serialized(&text, &[]).unwrap(), &canonical, &as_confluent_prints_it] {
        assert_eq!(canonical_text(spelling, &[]).unwrap(), canonical);
        let program = compile(spelling);
        let name = |root: Option<Root>| root.and_then(|root| program.name_of(root));
        assert_eq!(
            verdict(&program, "0a05 0a016b 1200"),
            "counts[\"k\"]: the wire type is not that of the field's type: expected int32"
        );
        let nested = [0, 1, 2, 3].map(|index| name_at(&program, &[0, index]));
        assert_eq!(nested, [Some("p.M.N"), Some("p.M.N"), Some("p.M.O"), None]);
        assert_eq!(name(program.nested_without_entries(Some(Root::default()), 1)), Some("p.M.O"));
        let sorted = [0, 1, 2, 3, 4, 5].map(|index| name(program.sorted(index)));
        assert_eq!(sorted, [Some("p.A"), Some("p.M"), None, Some("p.M.N"), Some("p.M.O"), None]);
        let named = ["p.M.N", "M.N", "A", "N", "M.CountsEntry"].map(|wanted| name(program.named(wanted)));
        assert_eq!(named, [Some("p.M.N"), Some("p.M.N"), Some("p.A"), None, None]);
        assert_eq!(verdict_under(&program, program.named("M.N").unwrap(), b"\x0a\x01a", Policy::default()), "ok");
    }
}

#[test]
fn a_file_without_messages_fits_no_payload() {
    for text in ["", &proto3(r#"import "google/type/date.proto"; enum E { A = 0; }"#)] {
        let program = compile(text);
        assert_eq!(verdict(&program, ""), ": the schema declares no such message");
        assert_eq!((program.nested(None, 0), program.sorted(0), program.named("Date")), (None, None, None));
        assert_eq!(program.name_of(Root::default()), None);
        assert!(program.decode(Root::default(), b"\x08\x01").is_empty());
    }
}

#[test]
fn a_name_resolves_only_to_an_imported_file() {
    let imports = [
        import("shop/tag.proto", &proto3("package shop; message Tag { string name = 1; }")),
        import("tag.proto", &proto3(r#"import "shop/tag.proto"; message Tag { bytes name = 1; }"#)),
    ];
    let order = proto3(r#"package shop; import "tag.proto"; message Order { Tag tag = 1; }"#);
    assert_eq!(verdict(&Program::compile(&order, &imports).unwrap(), "0a03 0a01ff"), "ok");
}

#[test]
fn public_imports_reach_through_any_chain_and_either_spelling() {
    let imports = [
        import("c", &serialized(&proto3("message C { string s = 1; }"), &[]).unwrap()),
        import("b", &proto3(r#"import public "c";"#)),
        import("a", &proto3(r#"import public "b";"#)),
    ];
    let program = Program::compile(&proto3(r#"import "a"; message M { C c = 1; }"#), &imports).unwrap();
    assert_eq!(verdict(&program, "0a03 0a01ff"), "c.s: string is not UTF-8");
    let program = Program::compile(&proto3(r#"import public "a";"#), &imports).unwrap();
    assert_eq!(name_at(&program, &[0]), Some("C"));
}

#[test]
fn bundled_imports_need_no_reference() {
    let imports: String = bundled::FILES.iter().map(|(name, _)| format!("import {name:?};")).collect();
    let text = proto3(&format!(
        r#"{imports} message M {{ google.type.Money price = 1; confluent.type.Decimal rate = 2 [(confluent.field_meta).doc = "a"]; }}"#
    ));
    assert_eq!(verdict(&compile(&text), "1202 1002 0a03 0a01ff"), "price.currency_code: string is not UTF-8");
    assert!(canonical_text(&text, &[]).unwrap().contains(r#"[(confluent.field_meta) = {doc: "a"}]"#));
}

#[test]
fn what_no_payload_depends_on_does_not_stop_a_schema() {
    let text = proto2(
        "/* a /* b */ message M { optional int32 a_b = 1 [(never.imported) = { x: 1 }]; optional int32 aB = 2; }",
    );
    assert_eq!(verdict(&compile(&text), "0801 1001"), "ok");
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let clean = proto3("// {\nmessage M {\n  string s = 1; /* }\n */\n}\n");
    for text in [clean.clone(), serialized(&clean, &[]).unwrap() + "\n"] {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(canonical_text(&marked, &[]).unwrap(), canonical_text(&clean, &[]).unwrap());
    }
}

#[test]
fn an_unusable_schema_says_why() {
    let editions = FileDescriptorProto { syntax: Some("editions".into()), ..Default::default() };
    let message = DescriptorProto { name: Some("A {} message B".into()), ..Default::default() };
    let misnamed = FileDescriptorProto { message_type: vec![message], ..Default::default() };
    let stray_public = FileDescriptorProto { public_dependency: vec![-1], ..Default::default() };
    for (text, cause) in [
        ("// New.\nedition = \"2023\";".into(), "editions are not"),
        (base64_of(&editions), "editions are not"),
        (base64_of(&misnamed), "is not a valid name"),
        (base64_of(&stray_public), "a public import has no path"),
        (proto3("message M {\n  int32 = 1; }"), "<schema>:3:9: expected"),
        (proto3("message M { Absent a = 1; }"), "'Absent' is not defined"),
        (proto3(r#"import "absent.proto";"#), "\"absent.proto\" is not among the schema's references"),
        (proto3(r#"option java_package = "open"#), "a string is not closed"),
        ("message M {".repeat(100_000), "nests deeper than 48 levels"),
        ("message M { /* } */ option a = '}';".repeat(100_000), "nests deeper than 48 levels"),
        (format!("option a = {{ {} }};", "a <".repeat(100_000)), "nests deeper than 48 levels"),
        (format!("package {}a;", "a.".repeat(100_000)), "a full name is longer than 512 bytes"),
    ] {
        let error = error(&text, &[]);
        assert!(error.contains(cause), "{error}");
    }
    let deep_option = format!("option {}a = 1;", "a.".repeat(100_000));
    assert!(canonical_text(&deep_option, &[]).unwrap_err().0.contains("nests deeper than 48 levels"));
}

#[test]
fn messages_may_be_declared_as_deep_as_protoc_allows() {
    let text = canonical_text(&("message M {".repeat(31) + &"}".repeat(31)), &[]).unwrap();
    assert_eq!(name_at(&compile(&text), &[0; 31]), Some(&*["M"; 31].join(".")));
}

#[test]
fn imports_cannot_loop_or_go_on_without_end() {
    let importing = |name: usize, next: usize| import(&name.to_string(), &format!("import \"{next}\";"));
    let cycle = [importing(0, 1), importing(1, 0)];
    assert_eq!(error("import \"0\";", &cycle), "imports form a cycle: 0 -> 1 -> 0");
    let chain: Vec<_> = (0..10_000).map(|name| importing(name, name + 1)).collect();
    assert_eq!(error("import \"0\";", &chain), "imports nest deeper than 100 levels");
}

#[test]
fn field_names_may_differ_only_in_case_and_underscores() {
    let text = r#"syntax = "proto3"; message M { bool op = 1; string __op = 2; bool user_name = 3;
        optional bool username = 4; map<string, bool> id = 6; bool ID = 7; }"#;
    let canonical = canonical_text(text, &[]).unwrap();
    assert!(canonical.contains("string __op = 2;") && canonical.contains("map<string, bool> id = 6;"), "{canonical}");
    for spelling in [text, &canonical, &serialized(text, &[]).unwrap()] {
        assert_eq!(canonical_text(spelling, &[]).unwrap(), canonical);
        assert_eq!(verdict(&compile(spelling), "0801 1201ff"), "__op: string is not UTF-8");
    }
    assert!(Program::compile(r#"syntax = "proto3"; message M { bool a = 1; bool a = 2; }"#, &[]).is_err());
}
