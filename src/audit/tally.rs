//! Counting by keys that stored records choose, within a limit.

use std::collections::BTreeMap;

const GROUPS_MAX: usize = 10_000;

pub struct Tally<K, V> {
    pub groups: BTreeMap<K, V>,
    /// What found no room in a group.
    pub ungrouped: u64,
}

impl<K, V> Default for Tally<K, V> {
    fn default() -> Self {
        Self { groups: BTreeMap::new(), ungrouped: 0 }
    }
}

impl<K: Ord, V> Tally<K, V> {
    pub fn count(&mut self, key: K, first: impl FnOnce() -> V, add: impl FnOnce(&mut V)) {
        if self.groups.len() < GROUPS_MAX || self.groups.contains_key(&key) {
            add(self.groups.entry(key).or_insert_with(first));
        } else {
            self.ungrouped += 1;
        }
    }
}
