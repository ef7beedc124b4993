//! Random schemas and payloads, beside the same validator over `serde_json`'s own reading.

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::schema::json::Flaw;

const NAMES: [&str; 6] = ["a", "b", "", "é", "0", "a name of more than sixteen bytes"];
const STRINGS: [&str; 6] =
    [r#""""#, r#""a""#, r#""\u0061""#, r#""é😀""#, r#""\u00e9\ud83d\ude00""#, r#""a longer text\t\"with\\escapes\/""#];
const OTHER_SCALARS: [&str; 12] = [
    "null",
    "true",
    "false",
    "0",
    "1",
    "1.0",
    "-2",
    "2.5",
    "25e-1",
    "1E2",
    "9007199254740993",
    "0.1234567890123456789",
];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn payload(random: &mut Rng, depth: u32) -> String {
    let separator = pick(random, &[",", ",", " ,\n\t"]);
    match random.u8(..if depth == 0 { 2 } else { 5 }) {
        0 => pick(random, &STRINGS).into(),
        1 => pick(random, &OTHER_SCALARS).into(),
        2 => {
            let items: Vec<_> = (0..random.u8(..5)).map(|_| payload(random, depth - 1)).collect();
            format!("[{}]", items.join(separator))
        }
        _ => {
            let mut names = NAMES;
            random.shuffle(&mut names);
            let members = names[..random.usize(..5)].iter().map(|name| {
                let name = name.replace('a', pick(random, &["a", r"\u0061"]));
                format!(r#""{name}":{}"#, payload(random, depth - 1))
            });
            format!("{{{}}}", members.collect::<Vec<_>>().join(separator))
        }
    }
}

fn subschema(random: &mut Rng, depth: u32) -> Value {
    let value = |random: &mut Rng| payload(random, 1).parse::<Value>().unwrap();
    let inner = |random: &mut Rng| subschema(random, depth - 1);
    let keywords = (0..random.u8(1..3)).map(|_| {
        let (names, argument): (&[&str], _) = match random.u8(..if depth == 0 { 9 } else { 16 }) {
            0 | 1 => (&["type"], pick(random, &["object", "array", "string", "integer", "number", "boolean"]).into()),
            2 => (&["const"], value(random)),
            3 => (&["enum"], json!([value(random)])),
            4 => (&["minimum", "maximum", "multipleOf"], pick(random, &[0.5, 1.0, 2.5]).into()),
            5 => (&["minLength", "maxLength", "minItems", "maxProperties"], random.u8(..4).into()),
            6 => (&["required"], NAMES[..random.usize(1..5)].into()),
            7 => (&["pattern"], pick(random, &["^a", "^.{2}$", r"\t", "^(?!a)"]).into()),
            8 => (&["uniqueItems"], true.into()),
            9 | 10 => (&["properties"], json!({pick(random, &NAMES): inner(random), "b": inner(random)})),
            11 => (&["patternProperties"], json!({pick(random, &["^a", "^(?!b)"]): inner(random)})),
            12 => (&["allOf", "anyOf", "oneOf"], json!([inner(random), inner(random)])),
            13 => (&["items", "additionalProperties"], json!({"$ref": "#"})),
            _ => (
                &["items", "contains", "not", "additionalProperties", "propertyNames", "unevaluatedProperties"],
                inner(random),
            ),
        };
        (pick(random, names), argument)
    });
    keywords.collect()
}

#[test]
fn verdicts_are_those_over_a_tree() {
    let (mut random, mut counts) = (Rng::with_seed(1), [0; 2]);
    for _ in 0..600 {
        let mut schema = subschema(&mut random, 3);
        schema["$schema"] = pick(&mut random, &[DRAFT_4, "http://json-schema.org/draft-07/schema#", DRAFT_2020]).into();
        let (ours, theirs) = (compile(&schema), jsonschema::validator_for(&schema).unwrap());
        for _ in 0..40 {
            let text = payload(&mut random, 3);
            let is_valid = theirs.is_valid(&text.parse().unwrap());
            assert_eq!(flaw(&ours, &text), MISMATCH.filter(|_| !is_valid), "{schema} {text}");
            counts[usize::from(is_valid)] += 1;
        }
    }
    assert!(counts.iter().all(|&count| count > 5000), "{counts:?}");
}

#[test]
fn damaged_text_is_json_exactly_if_serde_json_reads_it() {
    let (mut random, anything, mut counts) = (Rng::with_seed(2), compile("true"), [0; 2]);
    for _ in 0..50_000 {
        let mut bytes = payload(&mut random, 2).into_bytes();
        let at = random.usize(..bytes.len());
        let byte = pick(&mut random, b"\"\\/{}[],:.-+eEud019 \n\x0c\0\x1f\x7f\xc3\xff");
        match random.u8(..4) {
            0 => bytes[at] = byte,
            1 => bytes.insert(at, byte),
            2 => drop(bytes.remove(at)),
            _ => bytes.truncate(at),
        }
        let (ours, theirs) = (flaw(&anything, &bytes), serde_json::from_slice::<Value>(&bytes));
        // These two are where the readers are meant to differ.
        let is_out_of_range = theirs.as_ref().is_err_and(|error| error.to_string().contains("out of range"));
        if ours != Some(Flaw::DuplicateKey.into()) && !is_out_of_range {
            assert_eq!(ours.is_none(), theirs.is_ok(), "{}", bytes.escape_ascii());
            counts[usize::from(theirs.is_ok())] += 1;
        }
    }
    assert!(counts.iter().all(|&count| count > 5000), "{counts:?}");
}
