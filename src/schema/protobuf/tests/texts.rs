use super::*;
use crate::schema::protobuf::{canonical_text, serialized};

/// The canonical text, which must be that of itself and of the base64 spelling too.
fn canonical(text: &str) -> String {
    let printed = canonical_text(text, &[]).unwrap();
    assert_eq!(canonical_text(&printed, &[]).unwrap(), printed);
    assert_eq!(canonical_text(&serialized(text, &[]).unwrap(), &[]).unwrap(), printed);
    printed
}

#[test]
fn every_construct_is_printed_as_it_was_written() {
    for text in [include_str!("every_proto2.proto"), include_str!("every_proto3.proto")] {
        assert_eq!(canonical(text), text);
    }
}

#[test]
fn layout_comments_and_spellings_of_one_value_do_not_count() {
    let one = proto2(
        "package p; // Orders.
         message M { optional N n = 1 [json_name = 'n']; optional float f = 0x2 [default = 10]; } message N {}
         option java_package = 'a' \"b\"; option go_package = 'c';",
    );
    let other = r#"package p; option go_package="c"; option java_package="ab";
                   message M{optional .p.N n=1;optional float f=2[default=1e1];}message N{}"#;
    assert_eq!(canonical(&one), canonical(other));
    assert_ne!(canonical(&one), canonical(&other.replace("\"ab\"", "\"ba\"")));
}

#[test]
fn an_option_keeps_its_meaning_where_a_package_hides_its_name() {
    let text =
        proto3(r#"package my.confluent; import "confluent/meta.proto"; option (.confluent.file_meta).doc = "a";"#);
    assert!(canonical(&text).contains("option (.confluent.file_meta) = {doc: \"a\"};"));
}

#[test]
fn a_repeated_import_can_be_checked_but_not_stored() {
    let text = proto3(&r#"import "google/type/date.proto";"#.repeat(2)) + "message M {}";
    assert_eq!(verdict(&compile(&text), ""), "ok");
    assert_eq!(canonical_text(&text, &[]).unwrap_err().0, r#""google/type/date.proto" is imported twice"#);
}

#[test]
fn the_serialized_form_is_a_plain_descriptor() {
    let text = proto3(r#"import public "confluent/types/decimal.proto"; message M { confluent.type.Decimal d = 1; }"#);
    let file = FileDescriptorProto::decode(&*BASE64_STANDARD.decode(serialized(&text, &[]).unwrap()).unwrap()).unwrap();
    assert_eq!((file.name(), file.syntax(), &file.source_code_info), ("default", "proto3", &None));
    assert_eq!((file.dependency, file.public_dependency), (vec!["confluent/types/decimal.proto".to_owned()], vec![0]));
    assert_eq!(file.message_type[0].field[0].type_name(), ".confluent.type.Decimal");
}

#[test]
fn a_damaged_descriptor_is_an_error_or_a_schema() {
    let whole = BASE64_STANDARD.decode(serialized(include_str!("every_proto2.proto"), &[]).unwrap()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let printable = (0..100).filter(|_| {
        let mut damaged = whole.clone();
        damaged[random.usize(..whole.len())] = random.u8(..16);
        let text = BASE64_STANDARD.encode(damaged);
        let is_usable = Program::compile(&text, &[]).is_ok();
        canonical_text(&text, &[]).is_ok() && is_usable
    });
    assert!((1..100).contains(&printable.count()));
}
