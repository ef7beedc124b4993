//! Reads a payload's values for a person. It stops where the payload stops making sense, which a
//! library's decoder cannot do, and it gives no verdict.

use super::DEPTH_MAX;
use super::model::{Model, Primitive, Shape, TypeId};
use crate::schema::{Leaf, Path, Step};

/// Values that take no bytes count too.
const VALUES_MAX: usize = 100_000;

struct Decoder<'a> {
    model: &'a Model,
    input: &'a [u8],
    steps: Vec<Step>,
    leaves: Vec<Leaf>,
}

impl Model {
    pub fn decode(&self, payload: &[u8]) -> Vec<Leaf> {
        let mut decoder = Decoder { model: self, input: payload, steps: Vec::new(), leaves: Vec::new() };
        decoder.value(self.root);
        decoder.leaves
    }
}

impl<'a> Decoder<'a> {
    fn value(&mut self, id: TypeId) -> Option<()> {
        let text = match &self.model[id].shape {
            _ if self.leaves.len() == VALUES_MAX || self.steps.len() > DEPTH_MAX as usize => return None,
            Shape::Primitive(Primitive::Null) => "null".into(),
            Shape::Primitive(Primitive::Boolean) => (*[false, true].get(usize::from(self.take(1)?[0]))?).to_string(),
            Shape::Primitive(Primitive::Int | Primitive::Long) => self.long()?.to_string(),
            Shape::Primitive(Primitive::Float) => format!("{:?}", f32::from_le_bytes(self.take(4)?.try_into().ok()?)),
            Shape::Primitive(Primitive::Double) => format!("{:?}", f64::from_le_bytes(self.take(8)?.try_into().ok()?)),
            Shape::Primitive(Primitive::Bytes) => format!("0x{}", hex::encode(self.sized()?)),
            Shape::Primitive(Primitive::String) => Leaf::quoted(self.sized()?),
            Shape::Fixed(size) => format!("0x{}", hex::encode(self.take(*size as usize)?)),
            Shape::Enum(symbols) => symbols.get(self.count()?)?.escape_debug().to_string(),
            Shape::Union(branches) => return branches.get(self.count()?).and_then(|&branch| self.value(branch)),
            Shape::Record { fields, .. } if fields.is_empty() => "{}".into(),
            Shape::Record { fields, .. } => {
                return fields.iter().try_for_each(|field| self.within(Step::field(&field.name), field.of));
            }
            Shape::Array(item) if self.items(*item, false)? == 0 => "[]".into(),
            Shape::Map(item) if self.items(*item, true)? == 0 => "{}".into(),
            Shape::Array(_) | Shape::Map(_) => return Some(()),
        };
        self.leaves.push(Leaf { path: Path::from_outermost(&self.steps), text });
        Some(())
    }

    /// Returns how many there are.
    fn items(&mut self, item: TypeId, have_keys: bool) -> Option<u64> {
        let mut read = 0;
        loop {
            let count = match self.long()? {
                0 => return Some(read),
                // The block's size follows.
                count @ ..0 => self.long().map(|_| count.unsigned_abs())?,
                count => count as u64,
            };
            for _ in 0..count {
                let step = if have_keys { Step::key(self.sized()?) } else { Step::Index(read) };
                self.within(step, item)?;
                read += 1;
            }
        }
    }

    fn within(&mut self, step: Step, id: TypeId) -> Option<()> {
        self.steps.push(step);
        self.value(id)?;
        self.steps.pop().map(drop)
    }

    fn long(&mut self) -> Option<i64> {
        let len = self.input.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
        let zigzag = self.take(len)?.iter().rfold(0u64, |high, byte| high << 7 | u64::from(byte & 0x7f));
        Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn count(&mut self) -> Option<usize> {
        self.long()?.try_into().ok()
    }

    fn sized(&mut self) -> Option<&'a [u8]> {
        self.count().and_then(|len| self.take(len))
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.input.split_off(..len)
    }
}
