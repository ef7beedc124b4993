//! Keeps regular expressions within bounded time.
//!
//! Most run on an engine that is linear in the text. Lookaround and backreferences need one that
//! backtracks, whose own limit counts backtracks for each match, although each may scan the whole text
//! and a payload may hold many texts. So such a `pattern` becomes a keyword of ours, which pays for its
//! backtracks from the payload's budget.

use std::collections::HashMap;
use std::sync::OnceLock;

use jsonschema::error::ValidationErrorKind;
use jsonschema::json::Node as _;
use jsonschema::paths::Location;
use jsonschema::{Keyword, PatternCache, PatternOptions, ValidationError, Validator};
use serde_json::{Map, Value, json};

use super::node::Taped;
use super::tape::Node;
use super::{Flaw, budget};

pub const BACKTRACKING_KEYWORD: &str = "x-schemagate-backtracking-pattern";
/// For each property name under `patternProperties`, which `additionalProperties` depends on and a
/// keyword of ours therefore cannot replace.
pub const NAME_BACKTRACKS_MAX: usize = 1000;
/// Each can take milliseconds to compile, and 10 MiB.
const PATTERNS_MAX: usize = 2000;
/// A match is tried with each limit in turn, so that it pays for little more than it needs.
const BACKTRACK_LIMITS: [usize; 9] = [16, 64, 256, 1 << 10, 1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20];
/// What a backtrack costs: a fixed part, and a scan of the text.
const STEPS_PER_BACKTRACK: u64 = 4;
const BYTES_PER_STEP: u64 = 16;

/// The patterns of a schema, each compiled once.
#[derive(Default)]
pub struct Patterns {
    pub cache: PatternCache,
    is_linear: HashMap<String, bool>,
}

struct Backtracking {
    pattern: Value,
    rescans: bool,
    /// One for each of [`BACKTRACK_LIMITS`].
    validators: [OnceLock<Validator>; BACKTRACK_LIMITS.len()],
}

impl Patterns {
    /// One that is not valid is not linear either, and fails when its keyword is compiled.
    pub fn is_linear(&mut self, pattern: &str) -> Result<bool, String> {
        if self.is_linear.len() == PATTERNS_MAX && !self.is_linear.contains_key(pattern) {
            return Err(format!("it has more than {PATTERNS_MAX} different patterns"));
        }
        Ok(*self
            .is_linear
            .entry(pattern.into())
            .or_insert_with(|| compile(&pattern.into(), PatternOptions::regex(), self.cache.clone()).is_ok()))
    }
}

pub fn backtracking_keyword<'a>(
    _: &'a Map<String, Value>,
    pattern: &'a Value,
    _: Location,
) -> Result<Box<dyn for<'i> Keyword<'i, Taped>>, ValidationError<'a>> {
    let keyword = Backtracking {
        pattern: pattern.clone(),
        rescans: pattern.as_str().is_none_or(can_rescan),
        validators: Default::default(),
    };
    let first = keyword.compile(BACKTRACK_LIMITS[0]);
    let first = first.map_err(|_| ValidationError::schema(format!("pattern {pattern} is not valid, or too large")))?;
    keyword.validators[0].get_or_init(|| first);
    Ok(Box::new(keyword))
}

/// It cannot with one anchored loop as its only choice, as in `^((?!word).)*$`.
fn can_rescan(pattern: &str) -> bool {
    let body = pattern.strip_prefix("^(").and_then(|rest| rest.strip_suffix(")*$").or(rest.strip_suffix(")+$")));
    body.is_none_or(|body| body.contains(['*', '+', '{', '|']))
}

pub fn ran_out_of_backtracks(error: &ValidationError) -> bool {
    matches!(error.kind(), ValidationErrorKind::BacktrackLimitExceeded { .. })
}

impl Backtracking {
    fn compile(&self, limit: usize) -> Result<Validator, ValidationError<'static>> {
        compile(&self.pattern, PatternOptions::fancy_regex().backtrack_limit(limit), PatternCache::new())
    }
}

impl<'i> Keyword<'i, Taped> for Backtracking {
    fn validate(&self, node: Node<'i>) -> Result<(), ValidationError<'i>> {
        let error = || ValidationError::custom(format!("expected pattern {}", self.pattern));
        self.is_valid(node).then_some(()).ok_or_else(error)
    }

    fn is_valid(&self, node: Node<'i>) -> bool {
        let Some(text) = node.as_string().map(Value::from) else { return true };
        let steps_each = STEPS_PER_BACKTRACK + if self.rescans { node.size() as u64 / BYTES_PER_STEP } else { 0 };
        for (limit, validator) in BACKTRACK_LIMITS.into_iter().zip(&self.validators) {
            budget::spend_or(limit as u64 * steps_each, Flaw::TooMuchBacktracking);
            match validator.get_or_init(|| self.compile(limit).expect("it compiled with another limit")).validate(&text)
            {
                Err(error) if ran_out_of_backtracks(&error) => {}
                verdict => return verdict.is_ok(),
            }
        }
        budget::stop(Flaw::TooMuchBacktracking)
    }
}

fn compile<Engine>(
    pattern: &Value,
    engine: PatternOptions<Engine>,
    cache: PatternCache,
) -> Result<Validator, ValidationError<'static>> {
    let options = jsonschema::draft7::options().should_validate_formats(false);
    options.with_pattern_options(engine).with_pattern_cache(cache).build(&json!({"pattern": pattern}))
}
