//! Says where a payload fails and what was expected there, with no value from the payload.

use std::collections::HashSet;

use jsonschema::error::{TypeKind, ValidationErrorKind as Why};
use jsonschema::paths::LocationSegment;
use jsonschema::{JsonTypeSet, ValidationError};
use serde_json::Value;

use super::Flaw;
use super::read::Failure;
use super::tape::{Document, Kind};
use crate::schema::{Fault, Path, Step};

/// An enum or a pattern can be of any length, and a reply has a message for each bad record.
const LINE_BYTES_MAX: usize = 300;

/// No subschema has been applied yet, so a name counts as declared if any subschema declares it.
pub fn unreadable(document: &Document, failure: Failure, declared_names: &HashSet<String>) -> Fault {
    let (mut node, mut steps) = (document.root(), Vec::new());
    while !std::ptr::eq(node.token, &document.tokens[failure.token])
        && let Some((index, child)) = (0..).zip(node.children()).find(|(_, it)| it.token.next as usize > failure.token)
    {
        steps.push(match node.kind() {
            Kind::Array => Step::Index(index),
            _ => name_step(child.key(), declared_names.contains(child.key())),
        });
        node = child;
    }
    let expected = failure.offset.map(|offset| format!("at byte {offset}"));
    Fault { path: Path::from_outermost(&steps), flaw: failure.flaw, expected }
}

pub fn mismatch(mut error: &ValidationError) -> Fault {
    let mut remark = String::new();
    while let Some((branch_error, is_only_candidate)) = closest_branch(error) {
        if !is_only_candidate {
            remark = format!(" (in the closest branch of {})", error.kind().keyword());
        }
        error = branch_error;
    }
    let mut steps = steps_to(error);
    steps.extend(match error.kind() {
        Why::Required { property } => property.as_str().map(Step::field),
        Why::AdditionalProperties { unexpected } | Why::UnevaluatedProperties { unexpected } => {
            unexpected.first().map(|name| name_step(name, false))
        }
        _ => None,
    });
    let expected = Some(one_short_line(&expectation(error)) + &remark);
    Fault { path: Path::from_outermost(&steps), flaw: Flaw::Mismatch.into(), expected }
}

pub fn one_short_line(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        match character {
            _ if line.len() >= LINE_BYTES_MAX => return line + "...",
            _ if character.is_control() => line.extend(character.escape_debug()),
            _ => line.push(character),
        }
    }
    line
}

fn expectation(error: &ValidationError) -> String {
    if let Some(types) = types_wanted(error) {
        return format!("expected type {}", types.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(" or "));
    }
    let keyword = error.kind().keyword();
    let argument = match error.kind() {
        Why::Required { .. } => return "this property is required".into(),
        Why::AdditionalProperties { .. } | Why::UnevaluatedProperties { .. } => {
            return format!("{keyword} does not allow this property");
        }
        Why::AdditionalItems { .. } | Why::UnevaluatedItems { .. } => {
            return format!("{keyword} does not allow an item");
        }
        Why::FalseSchema => return "no value is allowed here".into(),
        Why::Contains => return "expected an item that fits contains".into(),
        Why::AnyOf { .. } | Why::OneOfNotValid { .. } => return format!("no branch of {keyword} fits"),
        Why::OneOfMultipleValid { .. } => return "more than one branch of oneOf fits".into(),
        Why::PropertyNames { error } => return format!("propertyNames: {}", expectation(error)),
        Why::Custom { message, .. } => return message.clone(),
        Why::Constant { expected_value: value } | Why::Enum { options: value } => value.to_string(),
        Why::Format { format: text } | Why::Pattern { pattern: text } => Value::from(text.as_str()).to_string(),
        Why::Not { schema: value }
        | Why::Minimum { limit: value }
        | Why::Maximum { limit: value }
        | Why::ExclusiveMinimum { limit: value }
        | Why::ExclusiveMaximum { limit: value } => value.to_string(),
        Why::MinLength { limit }
        | Why::MaxLength { limit }
        | Why::MinItems { limit }
        | Why::MaxItems { limit }
        | Why::MinContains { limit }
        | Why::MaxContains { limit }
        | Why::MinProperties { limit }
        | Why::MaxProperties { limit } => limit.to_string(),
        Why::MultipleOf { multiple_of } => multiple_of.to_string(),
        _ => return format!("expected {keyword}"),
    };
    format!("expected {keyword} {argument}")
}

/// The errors of each branch, where none fits.
fn branches<'e>(error: &'e ValidationError) -> Option<&'e [Vec<ValidationError<'static>>]> {
    match error.kind() {
        Why::AnyOf { context } | Why::OneOfNotValid { context } if !context.is_empty() => Some(context),
        _ => None,
    }
}

/// The types that would do, if it is the value's type that is wrong.
fn types_wanted(error: &ValidationError) -> Option<JsonTypeSet> {
    match error.kind() {
        Why::Type { kind: TypeKind::Single(wanted) } => Some((*wanted).into()),
        Why::Type { kind: TypeKind::Multiple(wanted) } => Some(*wanted),
        _ => branches(error)?
            .iter()
            .try_fold(JsonTypeSet::empty(), |all, branch| Some(all.union(types_wanted_by(branch, error)?))),
    }
}

fn types_wanted_by(branch: &[ValidationError], parent: &ValidationError) -> Option<JsonTypeSet> {
    branch.iter().filter(|error| levels_below(error, parent) == 0).find_map(types_wanted)
}

/// The first error of the branch that the producer most likely meant, and whether only that branch is
/// for values of this type.
fn closest_branch<'e>(parent: &'e ValidationError) -> Option<(&'e ValidationError<'static>, bool)> {
    let candidates: Vec<_> = branches(parent)?.iter().filter(|it| types_wanted_by(it, parent).is_none()).collect();
    // Branches are commonly told apart by a member with a fixed value, by `not`, or by a tuple's length.
    let rules_out = |error: &ValidationError| match error.kind() {
        Why::Constant { .. } | Why::Enum { .. } => levels_below(error, parent) <= 1,
        Why::Not { .. } | Why::MinItems { .. } | Why::MaxItems { .. } => levels_below(error, parent) == 0,
        _ => false,
    };
    let closest = candidates.iter().min_by_key(|branch| {
        let shallowest = branch.iter().map(|error| levels_below(error, parent)).min();
        (branch.iter().any(rules_out), std::cmp::Reverse(shallowest), branch.len())
    })?;
    Some((closest.first()?, candidates.len() == 1))
}

fn levels_below(error: &ValidationError, parent: &ValidationError) -> usize {
    error.instance_path().segments().count().saturating_sub(parent.instance_path().segments().count())
}

/// A name is declared if the validator came to it through `properties`.
fn steps_to(error: &ValidationError) -> Vec<Step> {
    let mut keywords = error.evaluation_path().segments().map(|segment| segment.to_string());
    let mut next_declared_name = || {
        while let Some(keyword) = keywords.next() {
            match keyword.as_str() {
                "properties" => return keywords.next(),
                "additionalProperties" | "unevaluatedProperties" => break,
                "patternProperties" => return keywords.next().and(None),
                "dependencies" | "dependentSchemas" => drop(keywords.next()),
                _ => {}
            }
        }
        None
    };
    let steps = error.instance_path().segments().map(|segment| match &segment {
        LocationSegment::Index(index) => Step::Index(*index as u64),
        LocationSegment::Property(name) => name_step(name, next_declared_name() == Some(segment.to_string())),
    });
    steps.collect()
}

fn name_step(name: &str, is_declared: bool) -> Step {
    if is_declared { Step::field(name) } else { Step::key(name.as_bytes()) }
}
