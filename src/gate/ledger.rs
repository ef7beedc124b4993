//! Which records were taken out of each idempotent producer's stream.
//!
//! Taking records out leaves a gap in the stream's sequence numbers, so every later number is
//! lowered by the *shift*. A shift that is too small makes the broker answer an error. One that is
//! too large makes a new batch look like a duplicate, which the broker acknowledges and drops.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A client has at most five batches in flight, so it retries none from before the last five cuts.
const CUTS_MAX: usize = 5;
/// Sequences wrap at 2^31. "Later" means less than half of that ahead.
const HALF: i32 = 1 << 30;
/// How far behind a stream its floor is put. It is moved when the stream is twice as far ahead.
const FLOOR_BEHIND: i32 = 1 << 28;
/// A stream can be idle for three quarters of it, and no broker keeps a producer for over 7 days by
/// default. So whoever is forgotten here is forgotten there.
pub const HORIZON_MS: i64 = 10 * 24 * 3600 * 1000;

/// How far `to` is ahead of `from`.
pub fn distance(from: i32, to: i32) -> i32 {
    to.wrapping_sub(from) & i32::MAX
}

pub fn is_later(sequence: i32, than: i32) -> bool {
    (1..HALF).contains(&distance(than, sequence))
}

pub fn advance(sequence: i32, by: i32) -> i32 {
    sequence.wrapping_add(by) & i32::MAX
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StreamId {
    pub topic: Arc<str>,
    pub partition: i32,
    pub producer_id: i64,
    pub epoch: i16,
}

/// Places in a batch, as ascending runs from a start up to an end.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Indexes(Vec<(i32, i32)>);

/// The decision to take records out of one batch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    pub base: i32,
    pub count: i32,
    /// Of the keys, values and headers. KafkaJS renews timestamps on a retry.
    pub digest: String,
    pub removed: Indexes,
}

/// All that is known of one stream. Users' data is in this format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The highest wins, and among equals the first in the ledger.
    pub version: u64,
    pub written_ms: i64,
    /// The lowest sequence that can still be mapped.
    floor: i32,
    /// The records that were taken out before `cuts`.
    shift: i32,
    /// In the order of their sequences.
    cuts: Vec<Cut>,
}

impl FromIterator<i32> for Indexes {
    fn from_iter<I: IntoIterator<Item = i32>>(ascending: I) -> Self {
        let mut runs: Vec<(i32, i32)> = Vec::new();
        for index in ascending {
            match runs.last_mut() {
                Some((_, end)) if *end == index => *end += 1,
                _ => runs.push((index, index + 1)),
            }
        }
        Self(runs)
    }
}

impl Indexes {
    pub fn count(&self) -> i32 {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, index: i32) -> bool {
        self.0.get(self.0.partition_point(|&(_, end)| end <= index)).is_some_and(|&(start, _)| start <= index)
    }

    /// Where a record was before these were taken out.
    pub fn restore(&self, index: i32) -> i32 {
        self.0
            .iter()
            .fold(index, |index, &(start, end)| if index >= start { index.saturating_add(end - start) } else { index })
    }
}

impl Snapshot {
    /// The shift of a batch that starts at `base`, or `None` if that is too far back to tell.
    pub fn shift_at(&self, base: i32) -> Option<i32> {
        let before = self.cuts.iter().filter(|cut| self.end_of(cut) <= self.place(base));
        (self.is_blank() || self.place(base) < HALF.into())
            .then(|| before.fold(self.shift, |shift, cut| advance(shift, cut.removed.count())))
    }

    /// The first cut that shares a sequence with a batch.
    pub fn cut_over(&self, base: i32, count: i32) -> Option<&Cut> {
        let start = self.place(base);
        self.cuts.iter().find(|cut| self.place(cut.base) < start + i64::from(count) && start < self.end_of(cut))
    }

    /// Whether it has to be written again before a batch at `base` relies on it, so that a stream with
    /// one old cut neither outlives it nor laps it.
    pub fn is_wearing_out(&self, base: i32, now_ms: i64) -> bool {
        let is_far = (2 * i64::from(FLOOR_BEHIND)..HALF.into()).contains(&self.place(base));
        !self.is_blank() && (now_ms - self.written_ms > HORIZON_MS / 4 || is_far)
    }

    /// The same content as the version after `current`, for a stream that is at `base`.
    pub fn succeeding(&self, current: &Self, base: i32, now_ms: i64) -> Self {
        let mut next = Self { version: current.version + 1, written_ms: now_ms, ..self.clone() };
        let floor = advance(base, -FLOOR_BEHIND);
        if next.is_blank() || is_later(floor, next.floor) {
            while next.cuts.first().is_some_and(|cut| is_later(floor, cut.base)) {
                next.fold_first_cut();
            }
            next.floor = if !next.is_blank() && is_later(next.floor, floor) { next.floor } else { floor };
        }
        next
    }

    /// The next version, with one more cut.
    pub fn with_cut(&self, cut: Cut, now_ms: i64) -> Self {
        let mut next = self.succeeding(self, cut.base, now_ms);
        let place = next.cuts.partition_point(|earlier| next.place(earlier.base) < next.place(cut.base));
        // The new cut must be there to be found, so one in the middle makes the list longer for a while.
        let surplus = (next.cuts.len() + 1).saturating_sub(CUTS_MAX).min(place);
        next.cuts.insert(place, cut);
        (0..surplus).for_each(|_| next.fold_first_cut());
        next
    }

    /// The next version, without a cut and all later ones.
    pub fn without(&self, withdrawn: &Cut, now_ms: i64) -> Self {
        let cuts = self.cuts.iter().take_while(|&cut| cut != withdrawn).cloned().collect();
        Self { cuts, ..self.clone() }.succeeding(self, withdrawn.base, now_ms)
    }

    fn is_blank(&self) -> bool {
        self.shift == 0 && self.cuts.is_empty()
    }

    fn fold_first_cut(&mut self) {
        let cut = self.cuts.remove(0);
        (self.shift, self.floor) = (advance(self.shift, cut.removed.count()), advance(cut.base, cut.count));
    }

    /// A sequence as a number that does not wrap.
    fn place(&self, sequence: i32) -> i64 {
        distance(self.floor, sequence).into()
    }

    fn end_of(&self, cut: &Cut) -> i64 {
        self.place(cut.base) + i64::from(cut.count)
    }
}

/// The winning snapshot of each stream, from the ledger's records in their order.
#[derive(Debug, Default)]
pub struct Snapshots {
    by_stream: HashMap<StreamId, Arc<Snapshot>>,
    streams_by_topic: HashMap<Arc<str>, usize>,
    blank: Arc<Snapshot>,
}

impl Snapshots {
    pub fn apply(&mut self, stream: StreamId, snapshot: Snapshot) {
        match self.by_stream.get(&stream) {
            // Its writer may never have seen one that retention has removed.
            Some(known)
                if known.version >= snapshot.version && snapshot.written_ms - known.written_ms <= HORIZON_MS =>
            {
                return;
            }
            Some(_) => {}
            None => *self.streams_by_topic.entry(stream.topic.clone()).or_default() += 1,
        }
        self.by_stream.insert(stream, Arc::new(snapshot));
    }

    pub fn get(&self, stream: &StreamId, now_ms: i64) -> Arc<Snapshot> {
        match self.by_stream.get(stream) {
            None => self.blank.clone(),
            Some(old) if now_ms - old.written_ms > HORIZON_MS => {
                Arc::new(Snapshot { version: old.version, ..Snapshot::default() })
            }
            Some(snapshot) => snapshot.clone(),
        }
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.streams_by_topic.contains_key(topic)
    }

    pub fn streams(&self) -> usize {
        self.by_stream.len()
    }

    pub fn forget_expired(&mut self, now_ms: i64) {
        self.by_stream.retain(|_, snapshot| now_ms - snapshot.written_ms <= HORIZON_MS);
        self.streams_by_topic.clear();
        self.by_stream.keys().for_each(|stream| *self.streams_by_topic.entry(stream.topic.clone()).or_default() += 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the first record out of ten.
    fn cut(base: i32) -> Cut {
        Cut { base, count: 10, digest: String::new(), removed: [0].into_iter().collect() }
    }

    #[test]
    fn indexes_map_a_shortened_batch_back() {
        let removed: Indexes = [0, 1, 4].into_iter().collect();
        assert_eq!((removed.count(), [0, 1, 2].map(|index| removed.restore(index))), (3, [2, 3, 5]));
        assert!((0..9).filter(|&index| removed.contains(index)).eq([0, 1, 4]));
    }

    #[test]
    fn the_shift_counts_earlier_cuts_across_the_wrap_and_the_last_five_stay() {
        for first in [0, i32::MAX - 25] {
            let base = |batch: i32| advance(first, 10 * batch);
            let snapshot = (0..7).fold(Snapshot::default(), |snapshot, batch| snapshot.with_cut(cut(base(batch)), 0));
            assert_eq!(
                [1, 2, 3, 7, 8].map(|batch| snapshot.shift_at(base(batch))),
                [None, Some(2), Some(3), Some(7), Some(7)]
            );
            assert_eq!(snapshot.cut_over(advance(base(3), 9), 5), Some(&cut(base(3))));
            assert_eq!(snapshot.cut_over(base(7), 5), None);
            assert_eq!(snapshot.without(&cut(base(4)), 0).shift_at(base(8)), Some(4));
        }
    }

    #[test]
    fn a_busy_stream_with_one_old_cut_keeps_its_shift() {
        let (mut snapshot, mut now_ms) = (Snapshot::default().with_cut(cut(0), 0), 0);
        for step in 1..200 {
            let base = (step << 25) & i32::MAX;
            now_ms += HORIZON_MS / 50;
            if snapshot.is_wearing_out(base, now_ms) {
                snapshot = snapshot.succeeding(&snapshot, base, now_ms);
            }
            assert!(!snapshot.is_wearing_out(base, now_ms) && snapshot.cut_over(base, 10).is_none());
            assert_eq!(snapshot.shift_at(base), Some(1));
        }
    }

    #[test]
    fn the_first_of_the_highest_version_wins_until_it_is_too_old() {
        let (mut snapshots, stream) =
            (Snapshots::default(), StreamId { topic: "a".into(), partition: 0, producer_id: 1, epoch: 0 });
        let [first, rival] = [0, 10].map(|base| Snapshot::default().with_cut(cut(base), 0));
        let second = first.with_cut(cut(20), 0);
        [&first, &rival, &second, &first]
            .into_iter()
            .for_each(|snapshot| snapshots.apply(stream.clone(), snapshot.clone()));
        assert_eq!(*snapshots.get(&stream, HORIZON_MS), second);
        assert_eq!(snapshots.get(&stream, HORIZON_MS + 1).shift_at(30), Some(0));

        let afresh = Snapshot::default().with_cut(cut(50), 2 * HORIZON_MS);
        snapshots.apply(stream.clone(), afresh.clone());
        assert_eq!(*snapshots.get(&stream, 2 * HORIZON_MS), afresh);
        snapshots.forget_expired(4 * HORIZON_MS);
        assert!(!snapshots.has_topic("a"));
    }
}
