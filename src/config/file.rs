//! The config file's shape. `docs/configuration.md` describes each setting.

use std::collections::BTreeMap;
use std::fmt;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use bytesize::ByteSize;
use reqwest::Url;
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};

use super::Optional;
use super::scalar::{self, FromText, Scalar};
use crate::gate::rules::{Action, Check, Nulls, OnOutage, Pattern, RefusalScope, Strategy, Versions};
use crate::proxy::Sni;
use crate::schema::Format;
use crate::schema::framing::{IdKind, IdWidth, MapEntries, Place};
use crate::wire::addresses::Address;
use crate::wire::sasl::Mechanism;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "settings")]
pub struct File {
    pub kafka: Kafka,
    pub listen: Listen,
    pub admin: Admin,
    pub registry: Registry,
    pub topics: Vec<Topic>,
    pub exempt: Option<List<Pattern>>,
    pub refusal_scope: Optional<RefusalScope>,
    pub limits: Limits,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "settings such as `bootstrap: [HOST:PORT]`")]
pub struct Kafka {
    pub bootstrap: Option<List<Address>>,
    /// A bare `tls:` turns it on.
    #[serde(deserialize_with = "present")]
    pub tls: Option<KafkaTls>,
    pub account: Account,
    pub identities: Vec<Mapping>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`{ ca: FILE }`, or `{}` for the system's authorities")]
pub struct KafkaTls {
    pub ca: Optional<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "`sasl` or `tls` settings")]
pub struct Account {
    pub sasl: Option<Sasl>,
    pub tls: Option<Certificate>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "settings such as `mechanism: PLAIN`")]
pub struct Sasl {
    pub mechanism: Scalar<Mechanism>,
    pub username: Optional<String>,
    pub password: Optional<String>,
    pub token_file: Optional<String>,
    pub token_url: Optional<Url>,
    pub scope: Optional<String>,
    #[serde(default)]
    pub extensions: BTreeMap<Scalar<String>, Scalar<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`{ cert: FILE, key: FILE }`")]
pub struct Certificate {
    pub cert: Scalar<String>,
    pub key: Scalar<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`{ client: SUBJECT, cert: FILE, key: FILE }`")]
pub struct Mapping {
    pub client: Scalar<String>,
    pub cert: Scalar<String>,
    pub key: Scalar<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`{ cert: FILE, key: FILE }`")]
pub struct ListenTls {
    pub cert: Scalar<String>,
    pub key: Scalar<String>,
    /// A bare `client_ca:` is an error, not a way to let anyone in.
    #[serde(default, deserialize_with = "present")]
    pub client_ca: Optional<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "settings such as `address: HOST:PORT`")]
pub struct Listen {
    pub address: Optional<Address>,
    pub advertise: Optional<String>,
    pub brokers: BTreeMap<Scalar<i32>, Broker>,
    #[serde(deserialize_with = "present")]
    pub tls: Option<ListenTls>,
    pub sni: Optional<Sni>,
    pub proxy_protocol: Optional<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "settings such as `port: 19100`")]
pub struct Broker {
    pub port: Optional<NonZeroU16>,
    pub advertise: Optional<Address>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "settings such as `address: HOST:PORT`")]
pub struct Admin {
    pub address: Optional<Address>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "settings such as `url: URL` or `kind: builtin`")]
pub struct Registry {
    pub kind: Optional<Kind>,
    pub url: Option<List<Url>>,
    pub address: Optional<Address>,
    pub region: Optional<String>,
    pub name: Optional<String>,
    pub endpoint: Optional<Url>,
    pub username: Optional<String>,
    pub password: Optional<String>,
    pub token: Optional<String>,
    pub token_file: Optional<String>,
    pub token_url: Optional<Url>,
    pub scope: Optional<String>,
    pub headers: Option<BTreeMap<Scalar<String>, Scalar<String>>>,
    pub tls: Option<RegistryTls>,
    pub cache: Optional<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`{ ca: FILE }`, with `cert` and `key` for mutual TLS")]
pub struct RegistryTls {
    pub ca: Optional<String>,
    pub cert: Optional<String>,
    pub key: Optional<String>,
}

#[derive(Clone, Copy, Default, PartialEq, strum::EnumString, strum::VariantNames, strum::Display)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Kind {
    #[default]
    Confluent,
    Apicurio,
    Glue,
    Builtin,
}

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::VariantNames, strum::Display)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum FramingName {
    Confluent,
    Glue,
    Apicurio,
    None,
}

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum UnknownFields {
    Reject,
    Allow,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule such as `- match: orders`")]
pub struct Topic {
    #[serde(rename = "match")]
    pub pattern: Scalar<Pattern>,
    #[serde(default, deserialize_with = "present")]
    pub clients: Option<Names>,
    #[serde(default, deserialize_with = "present")]
    pub principals: Option<Names>,
    pub action: Optional<Action>,
    pub quarantine_topic: Optional<Pattern>,
    pub on_outage: Optional<OnOutage>,
    /// A bare `key:` asks for the default checks.
    #[serde(default, deserialize_with = "part_or_off")]
    pub key: Option<Part>,
    #[serde(default = "checked", deserialize_with = "part_or_off")]
    pub value: Option<Part>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Part {
    pub subject: Optional<String>,
    pub strategy: Optional<Strategy>,
    pub check: Optional<Check>,
    pub nulls: Optional<Nulls>,
    pub context: Optional<String>,
    pub group: Optional<String>,
    pub require_subject: Optional<bool>,
    pub versions: Optional<Versions>,
    pub framing: Optional<FramingName>,
    pub id_in: Optional<Place>,
    pub id_kind: Optional<IdKind>,
    pub id_bytes: Optional<IdWidth>,
    pub type_ref: Optional<bool>,
    pub message_index: Optional<bool>,
    pub schema: Optional<String>,
    pub format: Optional<Format>,
    pub references: Option<BTreeMap<Scalar<String>, Scalar<String>>>,
    pub message: Optional<String>,
    pub map_entries: Optional<MapEntries>,
    pub unknown_fields: Optional<UnknownFields>,
    pub strict_values: Optional<bool>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "settings such as `memory: 256MiB`")]
pub struct Limits {
    pub memory: Optional<ByteSize>,
    pub frame: Optional<ByteSize>,
    pub batch: Optional<ByteSize>,
    pub login_frame: Optional<ByteSize>,
    pub connections: Optional<NonZeroU32>,
    pub handshake: Optional<Duration>,
    pub idle: Optional<Duration>,
    pub registry_requests: Optional<NonZeroU32>,
}

/// Only a YAML list, because a certificate's subject has commas in it.
pub type Names = Vec<Scalar<String>>;

/// For settings where a key with nothing after it must not count as left out.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

fn checked() -> Option<Part> {
    Some(Part::default())
}

fn part_or_off<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Part>, D::Error> {
    struct PartOrOff;

    impl<'de> Visitor<'de> for PartOrOff {
        type Value = Option<Part>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("`off`, or settings such as `strategy: topic`")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(checked())
        }

        /// Tools that write YAML 1.1 turn `off` into `false`.
        fn visit_bool<E>(self, is_checked: bool) -> Result<Self::Value, E> {
            Ok(is_checked.then(Part::default))
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            if text.eq_ignore_ascii_case("off") {
                Ok(None)
            } else {
                Err(E::invalid_value(de::Unexpected::Str(text), &self))
            }
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
            Part::deserialize(MapAccessDeserializer::new(map)).map(Some)
        }
    }

    from.deserialize_any(PartOrOff)
}

/// A YAML list, or one text with commas as Kafka's own settings have it.
pub struct List<T>(pub Vec<T>);

impl<T: FromText> FromText for List<T> {
    fn from_text(text: &str) -> Result<Self, String> {
        text.split(',').map(|item| T::from_text(item.trim())).collect::<Result<_, _>>().map(Self)
    }
}

impl<'de, T: FromText> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(List(Vec::new()))
    }
}

impl<'de, T: FromText> Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        scalar::parse(text)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        let lists = Vec::<Scalar<Self>>::deserialize(SeqAccessDeserializer::new(items))?;
        Ok(Self(lists.into_iter().flat_map(|Scalar(List(items))| items).collect()))
    }
}
