//! Generated orders of about 200 bytes, written by apache-avro.

use std::collections::HashSet;
use std::sync::LazyLock;

use apache_avro::Schema;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use fastrand::Rng;
use schemagate::schema::framing::{SchemaId, prefixed};

use super::kafka::{Cluster, Topic};

pub const SCHEMA: &str = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
  {"name": "id", "type": "string"},
  {"name": "number", "type": "long"},
  {"name": "placed_at", "type": "long"},
  {"name": "status", "type": {"type": "enum", "name": "Status", "symbols": ["PLACED", "PAID", "SHIPPED", "RETURNED"]}},
  {"name": "email", "type": ["null", "string"]},
  {"name": "coupon", "type": ["null", "string"]},
  {"name": "total", "type": "double"},
  {"name": "items", "type": {"type": "array", "items": {"type": "record", "name": "Item", "fields": [
    {"name": "sku", "type": "string"},
    {"name": "name", "type": "string"},
    {"name": "quantity", "type": "int"},
    {"name": "cents", "type": "long"}
  ]}}},
  {"name": "labels", "type": {"type": "map", "values": "string"}}
]}"#;

/// What is said of a [`bad`] order.
pub const COMPLAINT: &str = "items[0].sku: string is not UTF-8";

const WORDS: [&str; 12] =
    ["oak", "steel", "lamp", "chair", "folding", "large", "desk", "blue", "shelf", "cotton", "mug", "adjustable"];

/// The same order for the same number, without a schema id.
pub fn body(number: usize) -> Vec<u8> {
    static PARSED: LazyLock<Schema> = LazyLock::new(|| Schema::parse_str(SCHEMA).unwrap());
    let rng = &mut Rng::with_seed(number as u64);
    let word = |rng: &mut Rng| rng.choice(WORDS).unwrap();
    let record = |fields: Vec<(&str, Value)>| {
        Value::Record(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    };
    let optional = |is_present: bool, text: String| {
        Value::Union(is_present.into(), Box::new(if is_present { text.into() } else { Value::Null }))
    };
    let item = |rng: &mut Rng| {
        let name = format!("{} {}", word(rng), if rng.u8(..25) == 0 { "café" } else { word(rng) });
        let sku = format!("SKU-{:06}", rng.u32(..1_000_000));
        record(vec![
            ("sku", sku.into()),
            ("name", name.into()),
            ("quantity", rng.i32(1..10).into()),
            ("cents", rng.i64(99..50_000).into()),
        ])
    };
    let order = record(vec![
        ("id", uuid::Uuid::from_u128(rng.u128(..)).to_string().into()),
        ("number", (number as i64).into()),
        ("placed_at", (1_800_000_000_000 + rng.i64(0..86_400_000)).into()),
        (
            "status",
            rng.choice([(0, "PLACED"), (1, "PAID"), (2, "SHIPPED"), (3, "RETURNED")])
                .map(|(index, name)| Value::Enum(index, name.into()))
                .unwrap(),
        ),
        ("email", optional(rng.u8(..5) > 0, format!("{}{}@example.com", word(rng), rng.u16(..)))),
        ("coupon", optional(rng.u8(..4) == 0, format!("SAVE{}", rng.u8(..)))),
        ("total", (rng.f64() * 500.0).into()),
        ("items", Value::Array((0..rng.u8(1..=6)).map(|_| item(rng)).collect())),
        ("labels", Value::Map([("channel".into(), word(rng).into())].into_iter().take(rng.usize(..=4)).collect())),
    ]);
    GenericDatumWriter::builder(&PARSED).build().unwrap().write_value_to_vec(order).unwrap()
}

pub fn good(id: i32, number: usize) -> Vec<u8> {
    prefixed(SchemaId(id), &body(number))
}

pub fn all_good(id: i32, numbers: std::ops::Range<usize>) -> Vec<Vec<u8>> {
    numbers.map(|number| good(id, number)).collect()
}

pub fn bad(id: i32, number: usize) -> Vec<u8> {
    let mut order = good(id, number);
    let sku = order.windows(4).position(|window| window == b"SKU-").unwrap();
    order[sku] = 0xff;
    order
}

/// Orders in the order that they were sent, each with its verdict.
#[derive(Default)]
pub struct Sent {
    pub good: Vec<Vec<u8>>,
    pub bad: Vec<Vec<u8>>,
}

impl Sent {
    /// The next orders, of which `is_bad` chooses some by their place among these.
    pub fn more(&mut self, id: i32, count: usize, mut is_bad: impl FnMut(usize) -> bool) -> Vec<Vec<u8>> {
        let order = |place| {
            let number = self.good.len() + self.bad.len();
            let (order, kind) =
                if is_bad(place) { (bad(id, number), &mut self.bad) } else { (good(id, number), &mut self.good) };
            kind.push(order.clone());
            order
        };
        (0..count).map(order).collect()
    }

    /// The good ones are in the topic once and in order, and the bad ones in its quarantine at least once.
    pub fn assert_kept(&self, cluster: &Cluster, topic: &Topic) {
        let stored = cluster.await_values(topic, self.good.len());
        let differs = stored.iter().zip(&self.good).position(|(stored, sent)| stored != sent);
        assert_eq!((differs, stored.len()), (None, self.good.len()), "records were lost, doubled or reordered");
        let quarantined: HashSet<_> = cluster.values(&topic.quarantine()).into_iter().collect();
        assert!(quarantined == self.bad.iter().cloned().collect(), "{} of {}", quarantined.len(), self.bad.len());
    }
}
