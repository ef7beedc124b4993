//! The Avro checker beside apache-avro's decoder, on one thread.
//!
//! With `SCHEMAGATE_VECTORS` set, it also runs on the public schemas there.

#[path = "../tests/lab/mod.rs"]
mod lab;

use std::hint::black_box;
use std::time::{Duration, Instant};

use apache_avro::reader::datum::GenericDatumReader;
use lab::{orders, vectors};
use schemagate::schema::{Definition, Payload, Policy, Root};

const PASSES: usize = 7;
const PASS_TIME: Duration = Duration::from_millis(100);

fn main() {
    println!("| Schema | Mean bytes | schemagate, ns | apache-avro, ns | Ratio |\n|---|--:|--:|--:|--:|");
    let definition = Definition { text: orders::SCHEMA.into(), ..Definition::default() };
    compare("20,000 generated orders", &definition, &(0..20_000).map(orders::body).collect::<Vec<_>>());

    let Some(cases) = vectors::avro_cases() else { return };
    let ratios = cases.iter().map(|case| {
        let natural = case.records.iter().filter(|record| record.valid == Some(true) && record.origin != "mutated");
        compare(&case.name, &case.definition, &natural.map(vectors::Record::payload).collect::<Vec<_>>())
    });
    let mean = (ratios.map(f64::ln).sum::<f64>() / cases.len() as f64).exp();
    println!("| Geometric mean of the public schemas | | | | {mean:.1} |");
}

/// Prints a row, and returns how many times as fast the checker is.
fn compare(name: &str, definition: &Definition, payloads: &[Vec<u8>]) -> f64 {
    // One behind the other, as in a batch.
    let joined = payloads.concat();
    let starts = payloads.iter().scan(0, |start, payload| Some(std::mem::replace(start, *start + payload.len())));
    let payloads: Vec<_> =
        starts.zip(payloads).map(|(start, payload)| Payload::at_start_of(&joined[start..], payload.len())).collect();

    let schema = definition.compile().unwrap();
    let ours =
        nanoseconds_each(&payloads, |payload| schema.check(Root::default(), payload, Policy::default()).unwrap());

    let reference = apache_avro::Schema::parse_str(&definition.inlined_text().unwrap()).unwrap();
    let reader = GenericDatumReader::builder(&reference).build().unwrap();
    let theirs =
        nanoseconds_each(&payloads, |payload| drop(black_box(reader.read_value(&mut payload.bytes()).unwrap())));

    println!("| {name} | {} | {ours:.0} | {theirs:.0} | {:.1} |", joined.len() / payloads.len(), theirs / ours);
    theirs / ours
}

/// The best of several passes.
fn nanoseconds_each(payloads: &[Payload], read: impl Fn(Payload)) -> f64 {
    let pass = |_| {
        let (start, mut count) = (Instant::now(), 0);
        while start.elapsed() < PASS_TIME {
            // Enough between looks at the clock for it not to count.
            for _ in 0..1000usize.div_ceil(payloads.len()) {
                payloads.iter().for_each(|&payload| read(black_box(payload)));
                count += payloads.len();
            }
        }
        start.elapsed().as_nanos() as f64 / count as f64
    };
    (0..PASSES).map(pass).fold(f64::MAX, f64::min)
}
