//! A number's text, which is converted only when a keyword needs its value.

use std::borrow::Cow;

use jsonschema::json::JsonNumber;

use super::tape::{Kind, Node};

pub struct Number<'a>(pub Node<'a>);

impl Number<'_> {
    /// Infinite beyond the range of a double.
    fn rounded(&self) -> f64 {
        let rounded: f64 = self.0.text().parse().expect("Rust reads every number that JSON can write");
        // Integers just below the 64-bit range round to its end, and would pass a minimum there.
        let is_just_below = rounded == i64::MIN as f64 && self.is_written_as_integer() && self.as_i64().is_none();
        if is_just_below { rounded.next_down() } else { rounded }
    }

    /// The same for numbers that are equal, such as `1` and `1.0`.
    pub fn exact(&self) -> Result<i128, f64> {
        self.integer().ok_or_else(|| self.rounded()).or_else(|rounded| {
            if rounded.fract() == 0.0 && rounded.abs() < i128::MAX as f64 { Ok(rounded as i128) } else { Err(rounded) }
        })
    }

    #[inline]
    fn integer<T: std::str::FromStr>(&self) -> Option<T> {
        self.is_written_as_integer().then(|| self.0.text().parse().ok())?
    }
}

impl JsonNumber for Number<'_> {
    #[inline]
    fn as_u64(&self) -> Option<u64> {
        self.integer()
    }

    #[inline]
    fn as_i64(&self) -> Option<i64> {
        self.integer()
    }

    fn as_f64(&self) -> Option<f64> {
        Some(self.rounded()).filter(|rounded| rounded.is_finite())
    }

    fn as_str(&self) -> Cow<'_, str> {
        self.0.text().into()
    }

    fn to_number(&self) -> Cow<'_, serde_json::Number> {
        let nearest = || serde_json::Number::from_f64(self.rounded().clamp(f64::MIN, f64::MAX));
        Cow::Owned(self.0.text().parse().ok().or_else(nearest).expect("a clamped number is finite"))
    }

    #[inline]
    fn is_integer(&self) -> bool {
        self.is_written_as_integer() || self.as_f64().is_none_or(|rounded| rounded.fract() == 0.0)
    }

    #[inline]
    fn is_written_as_integer(&self) -> bool {
        self.0.kind() == Kind::Integer
    }
}
