//! The ranges of logical types, for `strict_values`. This is a second pass over a payload that the
//! walk has found well-formed, so the walk pays nothing for it.

use std::ops::RangeInclusive;

use super::model::{Primitive, Shape, Type};
use super::program::{Op, Program};
use crate::schema::{Fault, Flaw, Path, Step, varint};

const DAY_SECONDS: i64 = 86_400;
/// The years 1 to 9999, which every language's dates can hold.
const DAYS: RangeInclusive<i64> = -719_162..=2_932_896;
/// PostgreSQL's limit. It bounds the work of computing a decimal's range.
const PRECISION_MAX: u64 = 1000;

/// What a logical type admits.
#[derive(Debug, Clone)]
pub(super) enum Range {
    Number(&'static str, RangeInclusive<i64>),
    /// The largest unscaled value, big-endian.
    Decimal(Box<[u8]>),
    Uuid,
}

impl Range {
    /// As in Avro, a logical type that is unknown, or on the wrong type, is ignored.
    pub fn of(own: &Type) -> Option<Self> {
        let time = |per_second: i64| Self::Number("time of day", 0..=DAY_SECONDS * per_second - 1);
        let timestamp = |per_second: i64| {
            let day = DAY_SECONDS * per_second;
            Self::Number("timestamp", DAYS.start() * day..=(DAYS.end() + 1) * day - 1)
        };
        let logical = own.attributes.get("logicalType")?.as_str()?;
        Some(match (&own.shape, logical) {
            (Shape::Primitive(Primitive::Int), "date") => Self::Number("date", DAYS),
            (Shape::Primitive(Primitive::Int), "time-millis") => time(1000),
            (Shape::Primitive(Primitive::Long), "time-micros") => time(1_000_000),
            (Shape::Primitive(Primitive::Long), "timestamp-millis" | "local-timestamp-millis") => timestamp(1000),
            (Shape::Primitive(Primitive::Long), "timestamp-micros" | "local-timestamp-micros") => timestamp(1_000_000),
            (Shape::Primitive(Primitive::String), "uuid") => Self::Uuid,
            (Shape::Primitive(Primitive::Bytes) | Shape::Fixed(1..), "decimal") => {
                let precision = own.attributes.get("precision")?.as_u64()?;
                (1..=PRECISION_MAX).contains(&precision).then(|| Self::Decimal(nines(precision)))?
            }
            _ => return None,
        })
    }

    /// `value` has no length before it.
    fn check(&self, mut value: &[u8]) -> Result<(), Flaw> {
        let (what, fits) = match self {
            Self::Number(what, range) => {
                (*what, varint::zigzag(&mut value).is_some_and(|value| range.contains(&value)))
            }
            Self::Decimal(largest) => ("decimal", fits_decimal(value, largest)),
            Self::Uuid => ("uuid", value.len() == 36 && uuid::Uuid::try_parse_ascii(value).is_ok()),
        };
        if fits { Ok(()) } else { Err(Flaw::OutOfRange(what)) }
    }
}

impl Program {
    /// Only for a payload that [`Program::check`] has passed, which also bounds the nesting.
    #[inline(never)]
    pub fn check_ranges(&self, payload: &[u8]) -> Result<(), Flaw> {
        self.find_excess(payload, None).map_or(Ok(()), Err)
    }

    pub fn explain_ranges(&self, payload: &[u8]) -> Option<Fault> {
        let mut steps = Vec::new();
        let flaw = self.find_excess(payload, Some(&mut steps))?;
        Some(Fault { path: Path::from_innermost(steps), ..flaw.into() })
    }

    fn find_excess(&self, input: &[u8], steps: Option<&mut Vec<Step>>) -> Option<Flaw> {
        if self.ranges.is_empty() {
            return None;
        }
        let mut pass = Pass { program: self, input, flaw: None, steps };
        pass.value(self.ops.len());
        pass.flaw
    }
}

struct Pass<'a> {
    program: &'a Program,
    input: &'a [u8],
    flaw: Option<Flaw>,
    steps: Option<&'a mut Vec<Step>>,
}

impl<'a> Pass<'a> {
    /// Reads the value of the op at `place`, or of the root if that is past the last.
    fn value(&mut self, place: usize) -> Option<()> {
        let Program { ops, root, field_names, ranges, .. } = self.program;
        let start = self.input;
        let value = match *ops.get(place).unwrap_or(root) {
            Op::Nothing => return Some(()),
            Op::Boolean => self.input.split_off(..1)?,
            Op::Float => self.input.split_off(..4)?,
            Op::Double => self.input.split_off(..8)?,
            Op::Fixed(size) => self.input.split_off(..size as usize)?,
            Op::Int | Op::Long | Op::Enum(_) => self.long().map(|_| start)?,
            Op::Bytes | Op::String => self.sized()?,
            Op::Union { branches, .. } => {
                let branch = u32::try_from(self.long()?).ok().filter(|&branch| branch < branches.len)?;
                return self.value((branches.start + branch) as usize);
            }
            Op::Record(fields) => {
                return (fields.start as usize..(fields.start + fields.len) as usize).try_for_each(|field| {
                    self.within(field, || Step::field(field_names[field].as_deref().unwrap_or_default()))
                });
            }
            Op::Array(item) => return self.items(item as usize, false),
            Op::Map(item) => return self.items(item as usize, true),
        };
        self.flaw = ranges[place].as_ref().and_then(|range| range.check(value).err());
        self.flaw.is_none().then_some(())
    }

    fn items(&mut self, item: usize, have_keys: bool) -> Option<()> {
        let mut read = 0;
        loop {
            let count = match self.long()? {
                0 => return Some(()),
                // The block's size follows.
                count @ ..0 => self.long().map(|_| count.unsigned_abs())?,
                count => count as u64,
            };
            if !have_keys && self.program.ops[item] == Op::Nothing {
                continue;
            }
            for _ in 0..count {
                let key = if have_keys { Some(self.sized()?) } else { None };
                self.within(item, || key.map_or(Step::Index(read), Step::key))?;
                read += 1;
            }
        }
    }

    fn within(&mut self, place: usize, step: impl FnOnce() -> Step) -> Option<()> {
        let read = self.value(place);
        if let (None, Some(steps)) = (read, &mut self.steps) {
            steps.push(step());
        }
        read
    }

    fn long(&mut self) -> Option<i64> {
        varint::zigzag(&mut self.input)
    }

    fn sized(&mut self) -> Option<&'a [u8]> {
        let len = self.long()?.try_into().ok()?;
        self.input.split_off(..len)
    }
}

/// The number that is written as so many nines, in big-endian bytes.
fn nines(digits: u64) -> Box<[u8]> {
    let mut bytes = Vec::new();
    for _ in 0..digits {
        let mut carry = 9;
        for byte in &mut bytes {
            let [high, low] = (u16::from(*byte) * 10 + u16::from(carry)).to_be_bytes();
            (carry, *byte) = (high, low);
        }
        bytes.extend((carry > 0).then_some(carry));
    }
    bytes.into_iter().rev().collect()
}

/// `value` is in two's complement, so inverting a negative one gives its magnitude less one.
fn fits_decimal(value: &[u8], largest: &[u8]) -> bool {
    let Some(first) = value.first() else { return false };
    let sign = if *first < 0x80 { 0 } else { 0xff };
    let digits = &value[value.iter().take_while(|&&byte| byte == sign).count()..];
    let order = digits
        .len()
        .cmp(&largest.len())
        .then_with(|| digits.iter().map(|byte| byte ^ sign).cmp(largest.iter().copied()));
    if sign == 0 { order.is_le() } else { order.is_lt() }
}

#[cfg(test)]
mod tests {
    use apache_avro::types::Value;
    use apache_avro::writer::datum::GenericDatumWriter;

    use crate::schema::{Definition, Policy, Root};

    const STRICT: Policy = Policy { has_strict_values: true, allows_unknown_fields: false };

    /// What strictness says of a payload that passes without it.
    fn complaint(schema: &str, payload: &[u8]) -> Option<String> {
        let schema = Definition { text: schema.into(), ..Definition::default() }.compile().unwrap();
        assert_eq!(schema.check(Root::default(), payload.into(), Policy::default()), Ok(()));
        let fault = schema.explain(Root::default(), payload, STRICT);
        assert_eq!(schema.check(Root::default(), payload.into(), STRICT).err(), fault.as_ref().map(|fault| fault.flaw));
        fault.map(|fault| format!("{}: {fault}", fault.path))
    }

    fn fits(of: &str, logical: &str, value: impl Into<Value>) -> bool {
        let plain = apache_avro::Schema::parse_str(&format!("{of:?}")).unwrap();
        let payload = GenericDatumWriter::builder(&plain).build().unwrap().write_value_to_vec(value.into()).unwrap();
        complaint(&format!(r#"{{"type":"{of}","logicalType":"{logical}","precision":19}}"#), &payload).is_none()
    }

    #[test]
    fn each_logical_type_ends_where_it_should() {
        let around = |first: i64, last: i64| [(first - 1, false), (first, true), (last, true), (last + 1, false)];
        for (logical, first, last) in [("date", -719_162, 2_932_896), ("time-millis", 0, 86_399_999)] {
            assert!(around(first, last).iter().all(|&(value, is_in)| fits("int", logical, value as i32) == is_in));
        }
        for (logical, first, last) in [
            ("time-micros", 0, 86_399_999_999),
            ("timestamp-millis", -62_135_596_800_000, 253_402_300_799_999),
            ("local-timestamp-micros", -62_135_596_800_000_000, 253_402_300_799_999_999),
        ] {
            assert!(around(first, last).iter().all(|&(value, is_in)| fits("long", logical, value) == is_in));
        }
        let limit = 10i128.pow(19);
        for value in [-limit - 1, -limit, 1 - limit, -256, -1, 0, 255, limit - 1, limit, i128::MAX, i128::MIN] {
            let is_in = value.unsigned_abs() < limit as u128;
            assert_eq!(fits("bytes", "decimal", value.to_be_bytes().to_vec()), is_in, "{value}");
        }
        assert!(!fits("bytes", "decimal", Vec::<u8>::new()));
        assert!(fits("string", "uuid", "095d71cf-1255-6b9d-5e33-0ad575b3df5d") && !fits("string", "uuid", "095d71cf"));
        assert!(fits("long", "date", i64::MAX) && fits("long", "timestamp-nanos", i64::MIN));
    }

    #[test]
    fn the_path_leads_past_other_values() {
        let schema = r#"{"type":"record","name":"R","fields":[
            {"name":"gaps","type":{"type":"array","items":"null"}},
            {"name":"note","type":"string"},
            {"name":"prices","type":{"type":"map","values":{"type":"array","items":
                ["null",{"type":"fixed","name":"P","size":1,"logicalType":"decimal","precision":2}]}}}]}"#;
        let payload = |price| [&b"\x06\0\x02a\x02\x02k\x03\x06\0\x02"[..], &[price], b"\0\0"].concat();
        assert_eq!(complaint(schema, &payload(99)), None);
        assert_eq!(
            complaint(schema, &payload(100)).unwrap(),
            "prices[*][1]: decimal is outside the range of its logical type"
        );
    }
}
