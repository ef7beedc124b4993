//! The ranges of the well-known types, which no runtime checks while parsing.

use super::Flaw;
use super::wire::{self, Raw};

/// The seconds of the years 1 to 9999.
const TIMESTAMP_SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;
/// Ten thousand years.
const DURATION_SECONDS_MAX: u64 = 315_576_000_000;
const NANOS_MAX: u32 = 999_999_999;

#[derive(Debug, Clone, Copy)]
pub(super) enum WellKnown {
    Timestamp,
    Duration,
}

impl WellKnown {
    pub fn named(full_name: &str) -> Option<Self> {
        match full_name {
            "google.protobuf.Timestamp" => Some(Self::Timestamp),
            "google.protobuf.Duration" => Some(Self::Duration),
            _ => None,
        }
    }

    #[inline(never)]
    pub fn check(self, message: &[u8]) -> Result<(), Flaw> {
        let (mut seconds, mut nanos) = (0, 0);
        for (tag, raw) in wire::fields(message) {
            match (tag.number(), raw) {
                (1, Raw::Number(value)) => seconds = value as i64,
                (2, Raw::Number(value)) => nanos = value as i32,
                _ => {}
            }
        }
        Err(Flaw::OutOfRange(match self {
            Self::Timestamp if !TIMESTAMP_SECONDS.contains(&seconds) => "timestamp is outside the years 1 to 9999",
            Self::Timestamp if nanos < 0 => "timestamp has negative nanos",
            Self::Duration if seconds.unsigned_abs() > DURATION_SECONDS_MAX => "duration is over 10,000 years",
            Self::Duration if seconds.signum() * i64::from(nanos) < 0 => "duration has seconds and nanos of two signs",
            _ if nanos.unsigned_abs() > NANOS_MAX => "nanos make a second or more",
            _ => return Ok(()),
        }))
    }
}
