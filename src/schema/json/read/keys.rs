//! Finds a key that an object has twice.

use crate::schema::json::tape::Node;

const SLOT_BITS: u32 = 10;
const SLOTS: usize = 1 << SLOT_BITS;
/// Larger objects are sorted, so that keys chosen to collide cost a bounded number of probes each.
const HASHED_KEYS_MAX: usize = SLOTS / 4;

/// The hashes of one object's keys. A slot is in use only if it has that object's number, so that
/// nothing is cleared between objects.
pub struct KeyTable {
    slots: Box<[Slot; SLOTS]>,
    object_number: u64,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    object_number: u64,
    hash: u64,
}

impl Default for KeyTable {
    fn default() -> Self {
        Self { slots: Box::new([Slot::default(); SLOTS]), object_number: 0 }
    }
}

impl KeyTable {
    /// A member whose key an earlier member has.
    #[inline]
    pub fn repeat_in<'a>(&mut self, object: Node<'a>) -> Option<Node<'a>> {
        if object.size() <= HASHED_KEYS_MAX && self.hashes_differ(object) { None } else { repeat_by_sorting(object) }
    }

    #[inline]
    fn hashes_differ(&mut self, object: Node) -> bool {
        self.object_number += 1;
        let (object_number, texts) = (self.object_number, object.document.texts);
        object.children().all(|Node { token, .. }| {
            let hash = hash(&texts[usize::from(token.is_key_escaped)].as_bytes()[token.key.range()]);
            let mut index = (hash >> (u64::BITS - SLOT_BITS)) as usize;
            while self.slots[index].object_number == object_number {
                if self.slots[index].hash == hash {
                    return false;
                }
                index = (index + 1) % SLOTS;
            }
            self.slots[index] = Slot { object_number, hash };
            true
        })
    }
}

#[cold]
fn repeat_by_sorting(object: Node) -> Option<Node> {
    let mut members: Vec<_> = object.children().collect();
    members.sort_by_key(|member| member.key());
    members.array_windows().find(|[first, second]| first.key() == second.key()).map(|[_, second]| *second)
}

#[inline]
fn hash(key: &[u8]) -> u64 {
    /// The golden ratio, which spreads any input over the high bits.
    const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(SPREAD);
    let len = key.len() as u64;
    if let Some(last) = key.last_chunk() {
        let words = key[..key.len() - 1].as_chunks().0.iter().chain([last]);
        words.fold(len, |hash, word| mix(hash, u64::from_le_bytes(*word)))
    } else if let (Some(first), Some(last)) = (key.first_chunk(), key.last_chunk()) {
        mix(len, u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last)))
    } else {
        mix(len, key.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }
}
