//! Each checker beside the usual library for its format, on one thread.
//!
//! With `SCHEMAGATE_VECTORS` set, it also runs on the public schemas there.

#[path = "../tests/lab/mod.rs"]
mod lab;

use std::hint::black_box;
use std::time::{Duration, Instant};

use apache_avro::reader::datum::GenericDatumReader;
use lab::vectors::{Case, Record};
use lab::{orders, vectors};
use prost_reflect::DynamicMessage;
use schemagate::schema::{Definition, Format, Payload, Policy, Root, Schema};
use serde_json::Value;

const PASSES: usize = 7;
const PASS_TIME: Duration = Duration::from_millis(50);

type Peer = Box<dyn Fn(&[u8])>;

fn main() {
    println!("| Schema | Mean bytes | schemagate, ns | The library, ns | Ratio |\n|---|--:|--:|--:|--:|");
    let definition = Definition { text: orders::SCHEMA.into(), ..Definition::default() };
    let generated = Case { name: "20,000 generated orders".into(), definition, message: None, records: Vec::new() };
    compare(&generated, &(0..20_000).map(orders::body).collect::<Vec<_>>());

    for cases in vectors::cases().unwrap_or_default().chunk_by(|a, b| a.definition.format == b.definition.format) {
        let ratios = cases.iter().map(|case| {
            let natural = case.records.iter().filter(|record| record.valid == Some(true) && record.origin != "mutated");
            compare(case, &natural.map(Record::payload).collect::<Vec<_>>())
        });
        let mean = (ratios.map(f64::ln).sum::<f64>() / cases.len() as f64).exp();
        println!("| **Geometric mean, {}** | | | | **{mean:.1}** |", cases[0].definition.format);
    }
}

/// Prints a row, and returns how many times as fast the checker is.
fn compare(Case { name, definition, message, .. }: &Case, payloads: &[Vec<u8>]) -> f64 {
    // One behind the other, as in a batch.
    let joined = payloads.concat();
    let starts = payloads.iter().scan(0, |start, payload| Some(std::mem::replace(start, *start + payload.len())));
    let payloads: Vec<_> =
        starts.zip(payloads).map(|(start, payload)| Payload::at_start_of(&joined[start..], payload.len())).collect();

    let schema = definition.compile().unwrap();
    let (root, peer) = match (&schema, message) {
        (Schema::Protobuf(program), Some((name, _))) => (program.named(name).unwrap(), prost_reflect(definition, name)),
        _ if definition.format == Format::Json => (Root::default(), serde_json_and_jsonschema(definition)),
        _ => (Root::default(), apache_avro(definition)),
    };
    let (mut ours, mut theirs) = (f64::MAX, f64::MAX);
    for _ in 0..PASSES {
        ours = ours.min(nanoseconds_each(&payloads, |payload| schema.check(root, payload, Policy::default()).unwrap()));
        theirs = theirs.min(nanoseconds_each(&payloads, |payload| peer(payload.bytes())));
    }
    println!("| {name} | {} | {ours:.0} | {theirs:.0} | {:.1} |", joined.len() / payloads.len(), theirs / ours);
    theirs / ours
}

fn apache_avro(definition: &Definition) -> Peer {
    let schema = Box::leak(Box::new(apache_avro::Schema::parse_str(&definition.inlined_text().unwrap()).unwrap()));
    let reader = GenericDatumReader::builder(schema).build().unwrap();
    Box::new(move |mut payload| drop(black_box(reader.read_value(&mut payload).unwrap())))
}

fn prost_reflect(Definition { text, imports, .. }: &Definition, message: &str) -> Peer {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in imports.iter().map(|import| (&*import.name, &import.text)).chain([("main.proto", text)]) {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, text)).unwrap();
    }
    let pool = protox::Compiler::new([&folder]).unwrap().open_file("main.proto").unwrap().descriptor_pool();
    let descriptor = pool.get_message_by_name(message).unwrap();
    Box::new(move |payload| drop(black_box(DynamicMessage::decode(descriptor.clone(), payload).unwrap())))
}

fn serde_json_and_jsonschema(Definition { text, imports, .. }: &Definition) -> Peer {
    struct Imports(Vec<Value>);
    impl jsonschema::Retrieve for Imports {
        fn retrieve(&self, uri: &jsonschema::Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
            Ok(self.0.iter().find(|import| import["$id"] == uri.as_str()).ok_or("no such import")?.clone())
        }
    }
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let (mut schema, imports) = (parse(text), Imports(imports.iter().map(|import| parse(&import.text)).collect()));
    // Two of the schemas name their draft in a way of their own.
    let draft = match schema.as_object_mut().unwrap().remove("$schema").unwrap_or_default().to_string() {
        named if named.contains("2020-12") => jsonschema::Draft::Draft202012,
        named if named.contains("draft-04") || named.contains("iglu") => jsonschema::Draft::Draft4,
        _ => jsonschema::Draft::Draft7,
    };
    let options = jsonschema::options().with_draft(draft).with_retriever(imports).should_validate_formats(false);
    let validator = options.build(&schema).unwrap();
    Box::new(move |payload| assert!(validator.is_valid(&serde_json::from_slice(payload).unwrap())))
}

fn nanoseconds_each(payloads: &[Payload], read: impl Fn(Payload)) -> f64 {
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < PASS_TIME {
        // Enough between looks at the clock for it not to count.
        for _ in 0..1000usize.div_ceil(payloads.len()) {
            payloads.iter().for_each(|&payload| read(black_box(payload)));
            count += payloads.len();
        }
    }
    start.elapsed().as_nanos() as f64 / count as f64
}
