//! What is wrong with a payload, and where. A [`Flaw`] never holds a value from the payload.

use std::fmt::{self, Write};

use super::{json, protobuf};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub path: Path,
    pub flaw: Flaw,
    /// What the schema asks for, in its own words, where the flaw does not say.
    pub expected: Option<String>,
}

impl From<Flaw> for Fault {
    fn from(flaw: Flaw) -> Self {
        Self { path: Path::default(), flaw, expected: None }
    }
}

/// Without its path.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.flaw)?;
        self.expected.iter().try_for_each(|expected| write!(f, ": {expected}"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("the payload ends where {0} is expected")]
    Truncated(&'static str),
    #[error("bytes are left over after the last field")]
    TrailingBytes,
    #[error("{0} is wider than {1} bits")]
    TooWide(&'static str, u32),
    #[error("{0} has a negative length")]
    NegativeLength(&'static str),
    #[error("{0} is longer than the rest of the payload")]
    Overlong(&'static str),
    #[error("{0} is not UTF-8")]
    NotUtf8(&'static str),
    #[error("boolean is neither 0 nor 1")]
    Boolean,
    #[error("enum index is not one of the {0} symbols")]
    EnumIndex(u32),
    #[error("union index is not one of the {0} branches")]
    UnionIndex(u32),
    #[error("a block's stated size is not that of its items")]
    BlockSize,
    #[error("{0} is outside the range of its logical type")]
    OutOfRange(&'static str),
    #[error("nested deeper than {0} levels")]
    TooDeep(u32),
    #[error("more than {0} items that take no bytes")]
    TooManyEmptyItems(u32),
    #[error(transparent)]
    Protobuf(protobuf::Flaw),
    #[error(transparent)]
    Json(json::Flaw),
}

impl Flaw {
    /// The payload may fit its schema, but is past what the proxy will check.
    pub fn is_limit(self) -> bool {
        match self {
            Self::Json(flaw) => flaw.is_limit(),
            Self::Protobuf(flaw) => matches!(flaw, protobuf::Flaw::Scattered(_)),
            _ => matches!(self, Self::TooDeep(_) | Self::TooManyEmptyItems(_)),
        }
    }
}

/// The way from the top of a payload to a place in it. It displays with map keys as `*`, because
/// they are payload too.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Path(Vec<Step>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Field(String),
    Index(u64),
    Key(String),
    /// Stands for the middle of a very long path.
    Omitted,
}

impl Step {
    pub fn field(name: &str) -> Self {
        Self::Field(name.chars().take(NAME_CHARS_MAX).collect())
    }

    pub fn key(key: &[u8]) -> Self {
        Self::Key(String::from_utf8_lossy(&key[..key.len().min(NAME_CHARS_MAX)]).into_owned())
    }
}

/// With [`STEPS_MAX`], this keeps a message far below the 32,767 bytes that a reply can carry.
const NAME_CHARS_MAX: usize = 100;
const STEPS_MAX: usize = 24;

impl Path {
    pub fn from_innermost(mut steps: Vec<Step>) -> Self {
        steps.reverse();
        Self::from_outermost(&steps)
    }

    pub fn from_outermost(steps: &[Step]) -> Self {
        let (head, tail) = match steps.len() {
            ..=STEPS_MAX => return Self(steps.to_vec()),
            len => (&steps[..STEPS_MAX / 2], &steps[len - STEPS_MAX / 2..]),
        };
        Self([head, &[Step::Omitted], tail].concat())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The path with its map keys, for the producer that sent them.
    pub fn with_keys(&self) -> impl fmt::Display {
        fmt::from_fn(|f| self.write(f, true))
    }

    /// The field names alone, which are the same for the same mistake in any record.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|step| if let Step::Field(name) = step { Some(name.as_str()) } else { None })
    }

    fn write(&self, f: &mut fmt::Formatter, show_keys: bool) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Field(name) => {
                    if position > 0 {
                        f.write_char('.')?;
                    }
                    write!(f, "{}", name.escape_debug())?;
                }
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Key(key) if show_keys => write!(f, "[{key:?}]")?,
                Step::Key(_) => f.write_str("[*]")?,
                Step::Omitted => f.write_str("[...]")?,
            }
        }
        Ok(())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write(f, false)
    }
}
