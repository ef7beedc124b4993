//! Looks for missing required fields in a payload that is otherwise valid. A message field that
//! occurs several times is one message, merged from those parts, so no single part need have them all.

use std::collections::{BTreeMap, BTreeSet};

use super::Flaw as Own;
use super::program::{Field, Message, Program};
use super::wire;
use crate::schema::scan::Trail;
use crate::schema::{Flaw, Step};

/// How many parts of its message fields one message may have beyond the first of each.
const EXTRA_PARTS_MAX: u32 = 4096;

impl Program {
    /// The walk has bounded the depth.
    pub(super) fn check_required(
        &self,
        message: &Message,
        parts: &[&[u8]],
        trail: &mut impl Trail,
    ) -> Result<(), Flaw> {
        let (mut present, mut extra_parts) = (BTreeSet::new(), 0);
        let mut item_counts = BTreeMap::<u32, u64>::new();
        let mut oneof_members = BTreeMap::new();
        let mut merged = BTreeMap::<u32, (&Field, Vec<&[u8]>)>::new();
        for (tag, raw) in parts.iter().flat_map(|part| wire::fields(part)) {
            let Some(field) = message.field(tag.number()) else { continue };
            present.insert(field.number);
            // A member of a oneof discards the one that was set before it.
            if let Some(earlier) = field.oneof.and_then(|oneof| oneof_members.insert(oneof, field.number))
                && earlier != field.number
            {
                merged.remove(&earlier);
            }
            let Some(inner) = self.message_in(field) else { continue };
            if field.is_repeated {
                let index = item_counts.entry(field.number).or_default();
                self.check_required(inner, &[raw.bytes()], trail).inspect_err(|_| {
                    leave(trail, self.step_to_item(field, *index, raw.bytes()));
                    leave(trail, message.step_to(field));
                })?;
                *index += 1;
            } else {
                let (_, parts) = merged.entry(field.number).or_insert((field, Vec::new()));
                extra_parts += u32::from(!parts.is_empty());
                if extra_parts > EXTRA_PARTS_MAX {
                    return Err(Own::Scattered(EXTRA_PARTS_MAX).into());
                }
                parts.push(raw.bytes());
            }
        }
        if let Some(&missing) = message.required_numbers.iter().find(|number| !present.contains(number)) {
            leave(trail, message.field(missing).and_then(|field| message.step_to(field)));
            return Err(Own::Required.into());
        }
        merged.values().try_for_each(|(field, parts)| {
            let inner = &self.messages[field.slot.target as usize];
            self.check_required(inner, parts, trail).inspect_err(|_| leave(trail, message.step_to(field)))
        })
    }
}

fn leave(trail: &mut impl Trail, step: Option<Step>) {
    if let Some(step) = step {
        trail.push_step(|| step);
    }
}
