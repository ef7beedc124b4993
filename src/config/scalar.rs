//! One value in the config file. `${NAME}` is replaced after the YAML is parsed, so whatever the
//! environment holds stays one value, and an error keeps its line.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use bytesize::ByteSize;
use reqwest::Url;
use serde::de::{self, Deserialize, Deserializer, Visitor};
use strum::VariantNames;

use super::file::{FramingName, Kind, UnknownFields};
use crate::gate::rules::{Action, Check, Nulls, OnOutage, Pattern, RefusalScope, Strategy, Versions};
use crate::proxy::Sni;
use crate::schema::Format;
use crate::schema::framing::{IdKind, IdWidth, MapEntries, Place};
use crate::wire::addresses::Address;
use crate::wire::sasl::Mechanism;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scalar<T>(pub T);

pub trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, String>;
}

impl<'de, T: FromText> Deserialize<'de> for Scalar<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Text<T>(PhantomData<T>);

        impl<T: FromText> Visitor<'_> for Text<T> {
            type Value = Scalar<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a single value")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Scalar<T>, E> {
                parse(text).map(Scalar)
            }
        }

        from.deserialize_str(Text(PhantomData))
    }
}

pub fn parse<T: FromText, E: de::Error>(text: &str) -> Result<T, E> {
    expand(text, |name| std::env::var(name).ok()).and_then(|text| T::from_text(&text)).map_err(E::custom)
}

/// Only the braced form counts, because passwords contain `$`.
pub fn expand(mut text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        let (name, rest) = after.split_once('}').ok_or("`${` has no closing `}`")?;
        expanded += before;
        expanded += &variable(name).ok_or_else(|| format!("the environment variable {name:?} is not set"))?;
        text = rest;
    }
    Ok(expanded + text)
}

macro_rules! from_str {
    ($($type:ty),*) => {$(
        impl FromText for $type {
            fn from_text(text: &str) -> Result<Self, String> {
                text.parse::<Self>().map_err(|error| error.to_string())
            }
        }
    )*};
}

macro_rules! whole_number {
    ($($type:ty),*) => {$(
        impl FromText for $type {
            fn from_text(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| format!("{text:?} is not a whole number from {} to {}", Self::MIN, Self::MAX))
            }
        }
    )*};
}

macro_rules! one_of {
    ($($type:ty),*) => {$(
        impl FromText for $type {
            fn from_text(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| format!("unknown value `{text}`, expected one of `{}`", Self::VARIANTS.join("`, `")))
            }
        }
    )*};
}

from_str!(String, Address, Pattern, Sni, Versions);
whole_number!(i32, std::num::NonZeroU16, std::num::NonZeroU32);
one_of!(Action, Check, Kind, Mechanism, Nulls, OnOutage, RefusalScope, Strategy);
one_of!(FramingName, IdKind, IdWidth, MapEntries, Place, UnknownFields);

impl FromText for Format {
    /// It also takes a file's ending.
    fn from_text(text: &str) -> Result<Self, String> {
        match &*text.to_ascii_lowercase() {
            "avro" | "avsc" => Ok(Self::Avro),
            "protobuf" | "proto" => Ok(Self::Protobuf),
            "json" => Ok(Self::Json),
            _ => Err(format!("unknown value `{text}`, expected one of `avro`, `protobuf`, `json`")),
        }
    }
}

impl FromText for bool {
    fn from_text(text: &str) -> Result<Self, String> {
        text.to_ascii_lowercase().parse().map_err(|_| format!("{text:?} is neither true nor false"))
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, String> {
        let time = humantime::parse_duration(text)
            .ok()
            .filter(|time| (Self::from_millis(100)..=Self::from_hours(24 * 365)).contains(time));
        time.ok_or_else(|| format!("{text:?} is not a time from 100ms to a year, such as 10s or 5m"))
    }
}

impl FromText for ByteSize {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| format!("{text:?} is not a size, such as 256MiB"))
    }
}

impl FromText for Url {
    /// The text is not repeated in the error, because it can hold a password.
    fn from_text(text: &str) -> Result<Self, String> {
        let url = Self::parse(text)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()) && !url.authority().contains(','));
        url.ok_or_else(|| "expected a URL, such as http://127.0.0.1:8081".into())
    }
}
