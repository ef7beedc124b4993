//! Counters whose label values a client can choose, and whose number of series it cannot.

use std::hash::{BuildHasher, Hash, RandomState};

use dashmap::DashMap;
use prometheus::{IntCounter, IntCounterVec};

/// Stands for every label value past the limit. No topic can have this name.
const OTHER: &str = "(other)";

/// How sure it is that label values are not made up.
#[derive(Clone, Copy)]
pub enum Trust {
    None,
    /// They may take a quarter of the series.
    Some,
    Full,
}

pub struct BoundedCounters<const N: usize> {
    family: IntCounterVec,
    /// How many of the labels, from the first on, a client can choose.
    chosen_labels: usize,
    series_max: usize,
    /// By the hash of their labels, so that counting builds no text.
    series: DashMap<u64, IntCounter>,
    hasher: RandomState,
}

impl<const N: usize> BoundedCounters<N> {
    pub fn new(family: IntCounterVec, chosen_labels: usize, series_max: usize) -> Self {
        Self { family, chosen_labels, series_max, series: DashMap::new(), hasher: RandomState::new() }
    }

    /// Adds to the series that `key` stands for, or to the shared one if there is no room for it.
    /// Returns whether a series was created.
    pub fn add(&self, key: impl Hash, trust: Trust, amount: u32, labels: impl FnOnce() -> [String; N]) -> bool {
        let key = self.hasher.hash_one(key);
        if let Some(counter) = self.series.get(&key) {
            counter.inc_by(amount.into());
            return false;
        }
        let mut labels = labels();
        let room = match trust {
            Trust::None => 0,
            Trust::Some => self.series_max / 4,
            Trust::Full => self.series_max,
        };
        let is_own = self.series.len() < room;
        if !is_own {
            labels[..self.chosen_labels].fill(OTHER.into());
        }
        let counter = self.family.with_label_values(&labels);
        counter.inc_by(amount.into());
        is_own && self.series.insert(key, counter).is_none()
    }
}

#[cfg(test)]
mod tests {
    use prometheus::core::Collector;

    use super::*;

    #[test]
    fn series_are_bounded_and_the_total_is_right() {
        let family = IntCounterVec::new(prometheus::opts!("n", "n"), &["client", "reason"]).unwrap();
        let counters = BoundedCounters::new(family.clone(), 1, 10);
        for client in (0..1000).chain(0..1000) {
            counters.add(client, [Trust::None, Trust::Some, Trust::Full][(client / 100).min(2)], 1, || {
                [client.to_string(), "why".into()]
            });
        }
        assert_eq!(family.collect()[0].get_metric().len(), 11);
        assert_eq!(
            ["0", "101", "102", "207"].map(|client| family.with_label_values(&[client, "why"]).get()),
            [0, 2, 0, 2]
        );
        assert_eq!(family.with_label_values(&[OTHER, "why"]).get(), 1980);
    }
}
