//! What a key or a value is held to.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use strum::{EnumString, VariantNames};

use super::{Compiled, Part};
use crate::schema::Policy;
use crate::schema::framing::{Framing, MapEntries};

#[derive(Debug, Clone, Default)]
pub struct PartRule {
    pub framing: Framing,
    /// Takes the place of the registry.
    pub file: Option<Arc<SchemaFile>>,
    pub dialect: Dialect,
    /// Takes the place of `strategy`.
    pub subject: Option<String>,
    pub strategy: Strategy,
    /// A Confluent context with its dot, or an Apicurio group. `None` is the default one.
    pub context: Option<Arc<str>>,
    /// Whether records pass unchecked while their subject does not exist.
    pub is_subject_optional: bool,
    pub versions: Versions,
    /// The Protobuf message that a bare body is, in place of the first.
    pub message: Option<Arc<str>>,
    pub map_entries: MapEntries,
    pub check: Check,
    pub nulls: Nulls,
    pub policy: Policy,
}

#[derive(Debug)]
pub struct SchemaFile {
    /// As the config spells it.
    pub name: String,
    pub schema: Arc<Compiled>,
}

/// Whose API the registry is asked through.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Confluent,
    Apicurio,
    Glue,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Strategy {
    #[default]
    Topic,
    Record,
    TopicRecord,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Check {
    #[default]
    Payload,
    /// For encrypted bodies.
    Id,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Nulls {
    #[default]
    Allow,
    Reject,
}

/// Which live versions of the subject pass.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Versions {
    #[default]
    Any,
    Latest,
    /// Both ends count.
    Between(i32, i32),
}

impl PartRule {
    /// `None` if the strategy needs a record name and there is none.
    pub fn subject_for(&self, topic: &str, part: Part, record_name: Option<&str>) -> Option<String> {
        let (mut context, mut name) = (self.context.as_deref(), record_name);
        // Apicurio's record strategies make a group of the namespace, which its Confluent API leaves out.
        if let (Framing::Apicurio(..), false) = (self.framing, self.has_fixed_subject())
            && let Some((namespace, simple_name)) = record_name.and_then(|name| name.rsplit_once('.'))
        {
            name = Some(simple_name);
            context = context.or((self.dialect == Dialect::Apicurio).then_some(namespace));
        }
        let subject = match (&self.subject, self.strategy) {
            (Some(subject), _) => subject.clone(),
            (_, Strategy::Topic) if self.dialect == Dialect::Glue => topic.to_owned(),
            (_, Strategy::Topic) => [topic, "-", part.into()].concat(),
            (_, Strategy::Record) => name?.to_owned(),
            (_, Strategy::TopicRecord) => [topic, "-", name?].concat(),
        };
        Some(qualified(context, subject))
    }

    /// Whether a topic's subject is the same for every schema.
    pub fn has_fixed_subject(&self) -> bool {
        self.subject.is_some() || self.strategy == Strategy::Topic
    }
}

/// A subject with its context or group, as Confluent spells it: `:.staging:orders-value`.
pub fn qualified(context: Option<&str>, subject: String) -> String {
    match context {
        Some(context) => format!(":{context}:{subject}"),
        None => subject,
    }
}

/// The reverse of [`qualified`].
pub fn split_subject(subject: &str) -> (Option<&str>, &str) {
    let split = subject.strip_prefix(':').and_then(|rest| rest.split_once(':'));
    split.map_or((None, subject), |(context, name)| (Some(context), name))
}

impl Versions {
    /// Whether a version can pass, whatever the subject's latest is.
    pub fn spans(self, version: i32) -> bool {
        !matches!(self, Self::Between(first, last) if !(first..=last).contains(&version))
    }
}

impl FromStr for Versions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let comparison = |text: &str| {
            let (operator, number) = text.split_at(text.find(|letter: char| letter.is_ascii_digit())?);
            let number: i32 = number.trim_end().parse().ok()?;
            match operator.trim() {
                "" | "=" => Some((number, number)),
                ">=" => Some((number, i32::MAX)),
                ">" => Some((number.checked_add(1)?, i32::MAX)),
                "<=" => Some((1, number)),
                "<" => Some((1, number - 1)),
                _ => None,
            }
        };
        let narrow = |(first, last): (i32, i32), text| comparison(text).map(|own| (first.max(own.0), last.min(own.1)));
        match (&*text.to_ascii_lowercase(), text.split(',').try_fold((1, i32::MAX), narrow)) {
            ("any", _) => Ok(Self::Any),
            ("latest", _) => Ok(Self::Latest),
            (_, Some((first, last))) if first <= last => Ok(Self::Between(first, last)),
            (_, Some(_)) => Err(format!("no version is {text:?}")),
            (_, None) => Err(format!(r#"{text:?} is not `any`, `latest`, a number, or a range such as ">=3, <7""#)),
        }
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Any => write!(f, "any version"),
            Self::Latest => write!(f, "the latest version"),
            Self::Between(first, i32::MAX) => write!(f, "v{first} and later"),
            Self::Between(first, last) if first == last => write!(f, "v{first}"),
            Self::Between(first, last) => write!(f, "v{first} to v{last}"),
        }
    }
}
