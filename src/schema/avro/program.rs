//! A schema compiled into one flat list of operations.

use std::sync::Arc;

use super::model::{Model, Primitive, Shape, TypeId};
use super::ranges::Range;

#[derive(Debug)]
pub struct Program {
    pub(super) root: Op,
    pub(super) ops: Vec<Op>,
    /// The field that each op reads, if it reads one. Only explanations look here.
    pub(super) field_names: Vec<Option<Box<str>>>,
    /// The range of each op's logical type, and last the root's. Empty if none has one.
    pub(super) ranges: Vec<Option<Arc<Range>>>,
    record_name: Option<String>,
}

/// Reads one value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Op {
    /// A null, or anything else that takes no bytes.
    Nothing,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(u32),
    Enum(u32),
    /// `null_index` is the byte that selects null, or more than a byte if none does. Testing for it
    /// first is faster than a jump whose target depends on the data.
    Union {
        branches: Span,
        null_index: u16,
    },
    Record(Span),
    /// With the place of its items' op.
    Array(u32),
    Map(u32),
}

/// A run of [`Program::ops`]: a record's fields or a union's branches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Span {
    pub start: u32,
    pub len: u32,
}

impl Program {
    pub fn compile(model: &Model) -> Self {
        let empty = find_empty_types(model);
        // First every type gets its op and room for its parts, so that no recursion is needed.
        let mut parts: Vec<(TypeId, Option<&str>)> = Vec::new();
        let mut op_of_type = Vec::with_capacity(model.types.len());
        for (own, &is_empty) in model.types.iter().zip(&empty) {
            let start = parts.len() as u32;
            match &own.shape {
                Shape::Array(item) | Shape::Map(item) => parts.push((*item, None)),
                Shape::Union(branches) => parts.extend(branches.iter().map(|&branch| (branch, None))),
                Shape::Record { fields, .. } => {
                    parts.extend(
                        fields.iter().filter(|field| !empty[field.of.0]).map(|field| (field.of, Some(&*field.name))),
                    );
                }
                _ => {}
            }
            let span = Span { start, len: parts.len() as u32 - start };
            op_of_type.push(if is_empty { Op::Nothing } else { op_for(&own.shape, span, &empty) });
        }
        let ranges: Vec<_> = model.types.iter().map(|own| Range::of(own).map(Arc::new)).collect();
        let typed = parts.iter().map(|&(of, _)| of).chain([model.root]);
        Self {
            ranges: if ranges.iter().any(Option::is_some) {
                typed.map(|of| ranges[of.0].clone()).collect()
            } else {
                vec![]
            },
            root: op_of_type[model.root.0],
            ops: parts.iter().map(|(of, _)| op_of_type[of.0]).collect(),
            field_names: parts.iter().map(|(_, name)| name.map(Box::from)).collect(),
            record_name: model[model.root].name.clone(),
        }
    }

    pub fn record_name(&self) -> Option<&str> {
        self.record_name.as_deref()
    }

    pub fn is_bytes(&self) -> bool {
        self.root == Op::Bytes
    }
}

fn op_for(shape: &Shape, parts: Span, empty: &[bool]) -> Op {
    match shape {
        Shape::Primitive(Primitive::Null) => Op::Nothing,
        Shape::Primitive(Primitive::Boolean) => Op::Boolean,
        Shape::Primitive(Primitive::Int) => Op::Int,
        Shape::Primitive(Primitive::Long) => Op::Long,
        Shape::Primitive(Primitive::Float) => Op::Float,
        Shape::Primitive(Primitive::Double) => Op::Double,
        Shape::Primitive(Primitive::Bytes) => Op::Bytes,
        Shape::Primitive(Primitive::String) => Op::String,
        Shape::Fixed(size) => Op::Fixed(*size),
        Shape::Enum(symbols) => Op::Enum(symbols.len() as u32),
        Shape::Union(branches) => {
            let null = branches.iter().take(64).position(|branch| empty[branch.0]);
            Op::Union { branches: parts, null_index: null.map_or(u16::MAX, |index| 2 * index as u16) }
        }
        Shape::Record { .. } => Op::Record(parts),
        Shape::Array(_) => Op::Array(parts.start),
        Shape::Map(_) => Op::Map(parts.start),
    }
}

/// For each type, whether it takes no bytes. The walk skips those, so every step of it consumes
/// input, and no schema can make a short payload take exponential time.
fn find_empty_types(model: &Model) -> Vec<bool> {
    let mut holders = vec![Vec::new(); model.types.len()];
    let mut unproven_parts = Vec::with_capacity(model.types.len());
    for (index, own) in model.types.iter().enumerate() {
        unproven_parts.push(match &own.shape {
            Shape::Primitive(Primitive::Null) | Shape::Fixed(0) => 0,
            Shape::Record { fields, .. } => {
                fields.iter().for_each(|field| holders[field.of.0].push(index));
                fields.len()
            }
            _ => 1,
        });
    }
    let mut proven: Vec<usize> = (0..model.types.len()).filter(|&index| unproven_parts[index] == 0).collect();
    while let Some(index) = proven.pop() {
        for &holder in &holders[index] {
            unproven_parts[holder] -= 1;
            proven.extend((unproven_parts[holder] == 0).then_some(holder));
        }
    }
    unproven_parts.into_iter().map(|parts| parts == 0).collect()
}
