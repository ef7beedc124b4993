//! The flags that stand in for a rule with a `schema` file.

use anyhow::anyhow;

use super::file::{Part, UnknownFields};
use super::part::Setting;
use super::scalar::{FromText, Scalar};
use super::{Files, Problem};
use crate::gate::rules::PartRule;
use crate::registry::Settings;
use crate::schema::Format;

#[derive(clap::Args)]
pub struct SchemaFlags {
    /// An .avsc, .proto or .json file
    #[arg(long, value_name = "FILE")]
    schema: String,
    /// avro, protobuf or json [default: by the file's ending]
    #[arg(long, value_parser = Format::from_text)]
    format: Option<Format>,
    /// What the schema imports under a name. Can be repeated
    #[arg(long, value_name = "NAME=FILE", value_parser = name_and_file)]
    reference: Vec<(Scalar<String>, Scalar<String>)>,
    /// The Protobuf message [default: the first]
    #[arg(long, value_name = "NAME")]
    message: Option<String>,
    /// reject or allow Protobuf fields and enum numbers that the schema does not declare [default: reject]
    #[arg(long, value_name = "POLICY", value_parser = UnknownFields::from_text)]
    unknown_fields: Option<UnknownFields>,
    /// Hold logical types, well-known types and `format` to their ranges
    #[arg(long)]
    strict_values: bool,
}

impl SchemaFlags {
    pub fn into_rule(self) -> anyhow::Result<PartRule> {
        let part = Part {
            schema: Some(Scalar(self.schema)),
            format: self.format.map(Scalar),
            references: Some(self.reference.into_iter().collect()),
            message: self.message.map(Scalar),
            unknown_fields: self.unknown_fields.map(Scalar),
            strict_values: Some(Scalar(self.strict_values)),
            ..Part::default()
        };
        let at = Setting { path: String::new(), registry: &Settings::None, covers_one_topic: true };
        part.resolve(&at, &mut Files::default())
            .map_err(|Problem { path, text }| anyhow!("--{}: {text}", path.trim_matches('.').trim_end_matches('s')))
    }
}

/// A name can be a URL, and so can hold `=` itself.
fn name_and_file(text: &str) -> Result<(Scalar<String>, Scalar<String>), &'static str> {
    text.rsplit_once('=').map(|(name, file)| (Scalar(name.into()), Scalar(file.into()))).ok_or("expected NAME=FILE")
}
