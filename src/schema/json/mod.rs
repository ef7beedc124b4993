//! JSON Schema: a payload is read into a tape of tokens, which the `jsonschema` crate then walks.

mod audit;
mod budget;
mod decode;
mod dialect;
mod documents;
mod explain;
mod node;
mod number;
mod pattern;
mod print;
mod read;
mod tape;

use std::collections::HashSet;

pub(super) use decode::decode;
use documents::Documents;
use jsonschema::Validator;
use node::Taped;
pub(super) use print::canonical_text;
use tape::Node;

use super::{Fault, Import, Payload, Policy, SchemaError};

#[derive(Debug)]
pub struct Program {
    validator: Validator<Taped>,
    /// The same with `format` asserted, if the schema uses it.
    strict_validator: Option<Validator<Taped>>,
    title: Option<String>,
    /// Every name under a `properties` keyword.
    declared_names: HashSet<String>,
    has_backtracking_names: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("the value does not fit the schema")]
    Mismatch,
    #[error("not JSON, which needs {0} here")]
    Syntax(&'static str),
    #[error("a byte order mark comes before the JSON")]
    ByteOrderMark,
    #[error("a string escapes half of a surrogate pair")]
    LoneSurrogate,
    #[error("an object has the same key twice")]
    DuplicateKey,
    #[error("more than {} values, or 4 GiB", read::VALUES_MAX)]
    TooLarge,
    #[error("the schema takes too many steps to check this payload")]
    TooManySteps,
    #[error("a pattern backtracks too much on this payload")]
    TooMuchBacktracking,
    #[error("the schema recurses too deeply on this payload")]
    TooMuchRecursion,
}

impl Flaw {
    pub(super) fn is_limit(self) -> bool {
        matches!(self, Self::TooLarge | Self::TooManySteps | Self::TooMuchBacktracking | Self::TooMuchRecursion)
    }
}

impl From<Flaw> for super::Flaw {
    fn from(flaw: Flaw) -> Self {
        Self::Json(flaw)
    }
}

impl Program {
    pub fn compile(text: &str, imports: &[Import]) -> Result<Self, SchemaError> {
        let compile = || Documents::parse(text, imports)?.compile();
        // The library expects schemas that a meta-schema has accepted, and may panic on others.
        let compiled = std::panic::catch_unwind(compile).unwrap_or_else(|_| Err("the validator failed on it".into()));
        compiled.map_err(|cause| SchemaError(explain::one_short_line(&cause)))
    }

    pub fn check(&self, payload: Payload, policy: Policy) -> Result<(), super::Flaw> {
        read::with_document(payload.bytes(), |document, failure| match failure {
            Some(failure) => Err(failure.flaw),
            None => Ok(self.judge(document.root(), policy)?),
        })
    }

    pub fn explain(&self, payload: &[u8], policy: Policy) -> Option<Fault> {
        read::with_document(payload, |document, failure| {
            if let Some(failure) = failure {
                return Some(explain::unreadable(document, failure, &self.declared_names));
            }
            let (root, validator) = (document.root(), self.validator(policy));
            let flaw = self.judge(root, policy).err()?;
            let located = || budget::within(payload.len(), || validator.validate(root).err()).ok().flatten();
            Some(match (flaw == Flaw::Mismatch).then(located).flatten() {
                Some(error) => explain::mismatch(&error),
                None => super::Flaw::from(flaw).into(),
            })
        })
    }

    pub fn title(&self) -> Option<&str> {
        self.title.as_deref()
    }

    #[inline]
    fn judge(&self, root: Node, policy: Policy) -> Result<(), Flaw> {
        let (validator, payload_bytes) = (self.validator(policy), root.document.source().len());
        if budget::within(payload_bytes, || validator.is_valid(root))? {
            return Ok(());
        }
        // Only an error tells a match that ran out of backtracks from one that failed.
        let is_undecided = || validator.validate(root).is_err_and(|error| pattern::ran_out_of_backtracks(&error));
        if self.has_backtracking_names && budget::within(payload_bytes, is_undecided) == Ok(true) {
            return Err(Flaw::TooMuchBacktracking);
        }
        Err(Flaw::Mismatch)
    }

    fn validator(&self, policy: Policy) -> &Validator<Taped> {
        self.strict_validator.as_ref().filter(|_| policy.has_strict_values).unwrap_or(&self.validator)
    }
}

#[cfg(test)]
mod tests;
