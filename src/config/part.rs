//! A rule's `key` or `value`.

use std::sync::Arc;

use super::file::{self, FramingName, UnknownFields};
use super::scalar::{FromText, Scalar};
use super::{Files, Result, given, problem, registry};
use crate::gate::Compiled;
use crate::gate::rules::{Check, Dialect, PartRule, SchemaFile, Versions, split_subject};
use crate::registry::Settings;
use crate::schema::framing::{Apicurio, Framing};
use crate::schema::{Definition, Format, Import, Policy};

/// Where in the config a part stands.
pub struct Setting<'a> {
    pub path: String,
    pub registry: &'a Settings,
    pub covers_one_topic: bool,
}

impl Setting<'_> {
    fn problem<T>(&self, name: &str, text: impl Into<String>) -> Result<T> {
        problem(format!("{}.{name}", self.path), text)
    }

    /// Refuses the first setting that is given.
    fn forbid(&self, settings: &[(&str, bool)], why: &str) -> Result<()> {
        settings.iter().find(|(_, is_given)| *is_given).map_or(Ok(()), |(name, _)| self.problem(name, why))
    }
}

impl file::Part {
    pub(super) fn resolve(mut self, at: &Setting, files: &mut Files) -> Result<PartRule> {
        if self.schema.is_none() && *at.registry == Settings::None {
            return problem("registry", registry::REQUIRED);
        }
        let framing = self.framing(at)?;
        let file = self.file(at, files)?;
        let (context, subject) = self.subject(at)?;
        let rule = PartRule {
            framing,
            file,
            dialect: at.registry.dialect(),
            subject,
            strategy: given(self.strategy).unwrap_or_default(),
            context,
            is_subject_optional: given(self.require_subject) == Some(false),
            versions: given(self.versions).unwrap_or_default(),
            message: given(self.message).map(Arc::from),
            map_entries: given(self.map_entries).unwrap_or_default(),
            check: given(self.check).unwrap_or_default(),
            nulls: given(self.nulls).unwrap_or_default(),
            policy: Policy {
                allows_unknown_fields: given(self.unknown_fields) == Some(UnknownFields::Allow),
                has_strict_values: given(self.strict_values).unwrap_or(false),
            },
        };
        check(&rule, at).map(|()| rule)
    }

    fn framing(&mut self, at: &Setting) -> Result<Framing> {
        let dialect = at.registry.dialect();
        let name = given(self.framing.take()).unwrap_or(match dialect {
            _ if self.schema.is_some() => FramingName::None,
            Dialect::Confluent => FramingName::Confluent,
            Dialect::Apicurio => FramingName::Apicurio,
            Dialect::Glue => FramingName::Glue,
        });
        if name != FramingName::None {
            at.forbid(&[("schema", self.schema.is_some())], "a file has no id, so it goes with `framing: none`")?;
            at.forbid(
                &[("message", self.message.is_some())],
                "it is for `framing: none`; other framings name the message",
            )?;
            if (name == FramingName::Glue) != (dialect == Dialect::Glue) {
                return at.problem(
                    "framing",
                    "Glue's ids are known only to `registry: { kind: glue }`, and it knows no others",
                );
            }
        }
        if name != FramingName::Apicurio {
            let settings = [
                ("id_in", self.id_in.is_some() && name != FramingName::Confluent),
                ("id_kind", self.id_kind.is_some()),
                ("id_bytes", self.id_bytes.is_some()),
                ("type_ref", self.type_ref.is_some()),
                ("message_index", self.message_index.is_some()),
            ];
            at.forbid(
                &settings,
                &format!("it is no setting of `framing: {name}`; remove it, or set `framing: apicurio`"),
            )?;
        }
        let (place, usual) = (given(self.id_in.take()).unwrap_or_default(), Apicurio::default());
        let apicurio = Apicurio {
            id_kind: given(self.id_kind.take()).unwrap_or(usual.id_kind),
            id_width: given(self.id_bytes.take()).unwrap_or(usual.id_width),
            has_one_kind: dialect != Dialect::Apicurio,
            has_type_ref: given(self.type_ref.take()).unwrap_or(usual.has_type_ref),
            has_message_index: given(self.message_index.take()).unwrap_or(usual.has_message_index),
        };
        Ok(match name {
            FramingName::Confluent => Framing::Confluent(place),
            FramingName::Apicurio => Framing::Apicurio(place, apicurio),
            FramingName::Glue => Framing::Glue,
            FramingName::None => Framing::None,
        })
    }

    fn file(&mut self, at: &Setting, files: &mut Files) -> Result<Option<Arc<SchemaFile>>> {
        let Some(name) = given(self.schema.take()) else {
            let settings = [("format", self.format.is_some()), ("references", self.references.is_some())];
            return at.forbid(&settings, "it goes with `schema: FILE`").map(|()| None);
        };
        let of_subjects = [
            ("subject", self.subject.is_some()),
            ("strategy", self.strategy.is_some()),
            ("context", self.context.is_some()),
            ("group", self.group.is_some()),
            ("require_subject", self.require_subject.is_some()),
            ("versions", self.versions.is_some()),
        ];
        at.forbid(&of_subjects, "`schema` takes the place of a subject; remove one of them")?;
        let by_ending = || Format::from_text(name.rsplit_once('.')?.1).ok();
        let Some(format) = given(self.format.take()).or_else(by_ending) else {
            return at.problem("schema", "it takes a file that ends in .avsc, .proto or .json, or else needs `format`");
        };
        let mut read = |setting, file: &str| files.read(file).or_else(|error| at.problem(setting, error));
        let text = read("schema", &name)?;
        let import = |(Scalar(name), Scalar::<String>(file))| Ok(Import { name, text: read("references", &file)? });
        let imports = self.references.take().into_iter().flatten().map(import).collect::<Result<_>>()?;
        let schema = Compiled::new(Definition { format, text, imports })
            .or_else(|error| at.problem("schema", format!("{name} is no usable {format} schema: {error}")))?;
        Ok(Some(Arc::new(SchemaFile { name, schema })))
    }

    /// The context or group, and the fixed subject.
    fn subject(&mut self, at: &Setting) -> Result<(Option<Arc<str>>, Option<String>)> {
        let has_both = self.subject.is_some() && self.strategy.is_some();
        at.forbid(&[("subject", has_both)], "it takes the place of `strategy`; remove one of them")?;
        let dialect = at.registry.dialect();
        let has_contexts = dialect == Dialect::Confluent && matches!(at.registry, Settings::Outside(_));
        let (context, group) = (given(self.context.take()), given(self.group.take()));
        at.forbid(&[("context", context.is_some() && !has_contexts)], "only `kind: confluent` has contexts")?;
        at.forbid(&[("group", group.is_some() && dialect != Dialect::Apicurio)], "only `kind: apicurio` has groups")?;

        let subject = given(self.subject.take());
        let (in_subject, subject) = match subject.as_deref() {
            Some(subject) if has_contexts || dialect == Dialect::Apicurio => {
                let (context, name) = split_subject(subject);
                (context, Some(name))
            }
            subject => (None, subject),
        };
        at.forbid(&[("subject", subject == Some(""))], "it is empty")?;
        let setting = if dialect == Dialect::Apicurio { "group" } else { "context" };
        let context = match (context.as_deref().or(group.as_deref()), in_subject) {
            (Some(_), Some(_)) => return at.problem(setting, "`subject` names one already; remove one of them"),
            (Some(name), _) | (_, Some(name)) if name.is_empty() || name.contains(':') => {
                return at.problem(setting, "it must be a name without colons");
            }
            (Some(name), _) | (_, Some(name)) if has_contexts => Some(format!(".{}", name.trim_start_matches('.'))),
            (name, other) => name.or(other).map(str::to_owned),
        };
        let context = context.filter(|name| name != if has_contexts { "." } else { "default" });
        Ok((context.map(Arc::from), subject.map(str::to_owned)))
    }
}

/// Refuses settings that contradict each other.
fn check(rule: &PartRule, at: &Setting) -> Result<()> {
    let is_bare = rule.framing == Framing::None;
    let has_one_subject = rule.subject.is_some() || (rule.has_fixed_subject() && at.covers_one_topic);
    let lacks_message = |file: &SchemaFile| {
        let is_protobuf = file.schema.definition.format == Format::Protobuf;
        file.schema.root_named(rule.message.as_deref()).is_none() || (rule.message.is_some() && !is_protobuf)
    };
    let contradictions = [
        ("check", is_bare && rule.check == Check::Id, "with `framing: none` there is no id to check"),
        (
            "strategy",
            is_bare && !rule.has_fixed_subject(),
            "with `framing: none` no record names its type; use `subject`",
        ),
        (
            "require_subject",
            rule.is_subject_optional && !rule.has_fixed_subject(),
            "it needs `strategy: topic` or `subject`, since a record with no id has no other subject",
        ),
        (
            "versions",
            matches!(rule.versions, Versions::Between(..)) && !has_one_subject,
            "version numbers belong to one subject; name it in `subject`, or match one topic with `strategy: topic`",
        ),
        ("schema", rule.message.is_none() && rule.file.as_deref().is_some_and(lacks_message), "it declares no message"),
        ("message", rule.file.as_deref().is_some_and(lacks_message), "the schema has no such Protobuf message"),
    ];
    contradictions.iter().try_for_each(|&(name, is_given, why)| at.forbid(&[(name, is_given)], why))
}
