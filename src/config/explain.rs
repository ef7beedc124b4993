//! Config errors that name their line and suggest a mend.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Problem;

/// Jaro-Winkler similarity from which a word is probably a slip for another.
const SIMILARITY_MIN: f64 = 0.75;

pub fn malformed(error: &serde_yaml::Error) -> String {
    let (line, column) = error.location().map_or((1, 1), |place| (place.line(), place.column()));
    let text = error.to_string().replace(&format!(" at line {line} column {column}"), "");
    // A value in the wrong place can be a secret, such as a URL with a password.
    let unquoted = text
        .split_once("invalid type: ")
        .and_then(|(path, rest)| Some(format!("{path}expected {}", rest.rsplit_once(", expected ")?.1)));
    let text = unquoted.unwrap_or(text);
    let hint = match closest_word(&text) {
        _ if text.starts_with("kafka.tls: unknown field") => {
            "; the proxy's own certificate goes in `kafka.account.tls`".into()
        }
        Some(word) => format!("; did you mean `{word}`?"),
        None if text.contains("alias") || text.contains("anchor") => {
            "; a pattern that starts with * needs quotes".into()
        }
        None if text.contains("block scalar") => "; a range that starts with > needs quotes".into(),
        None if text.contains("cannot start any token") => "; indent with spaces, not tabs".into(),
        None => String::new(),
    };
    format!("line {line}: {}{hint}", text.replace(char::is_control, "\u{fffd}"))
}

/// From "unknown field `a`, expected one of `b`, `c`", the one that is most like `a`.
fn closest_word(message: &str) -> Option<&str> {
    let mut words = message.split_once("unknown ")?.1.split('`').skip(1).step_by(2);
    let written = words.next()?.to_lowercase();
    let scored = words.map(|word| (strsim::jaro_winkler(&written, &word.to_lowercase()), word));
    scored.filter(|(score, _)| *score >= SIMILARITY_MIN).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, word)| word)
}

pub fn problem(Problem { path, text }: &Problem, yaml: &str) -> String {
    let steps: Vec<_> = path.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect();
    let stopped = Seek(&steps).deserialize(serde_yaml::Deserializer::from_str(yaml)).err();
    format!("line {}: {path}: {text}", stopped.and_then(|error| error.location()).map_or(1, |place| place.line()))
}

/// Follows a path as far as it goes and fails there, because only errors tell where the parser is.
struct Seek<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("more of the path")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((step, rest)) = self.0.split_first()
            && let Some(key) = map.next_key::<String>()?
        {
            if key == *step {
                return map.next_value_seed(Seek(rest));
            }
            map.next_value::<IgnoredAny>()?;
        }
        Err(de::Error::custom("here"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let Some((step, rest)) = self.0.split_first() {
            for _ in 0..step.parse().unwrap_or(0) {
                items.next_element::<IgnoredAny>()?;
            }
            items.next_element_seed(Seek(rest))?;
        }
        Err(de::Error::custom("here"))
    }
}
