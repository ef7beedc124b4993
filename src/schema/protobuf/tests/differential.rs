//! The checker beside prost-reflect, on random messages and on damaged copies of them.

use fastrand::Rng;
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, Value};

use super::*;
use crate::schema::protobuf::link::Linked;
use crate::schema::protobuf::parse::Options;

const MESSAGES: usize = 300;
const DAMAGED_COPIES: usize = 20;

#[test]
fn what_prost_writes_is_accepted_and_what_is_accepted_prost_reads() {
    let random = &mut Rng::with_seed(7);
    for text in [include_str!("every_proto2.proto"), include_str!("every_proto3.proto")] {
        let program = compile(text);
        let descriptor = Linked::new(text, &[], Options::Wire).unwrap().file.messages().next().unwrap();
        let is_accepted = |payload: &[u8], policy| verdict_under(&program, Root::default(), payload, policy) == "ok";
        let mut accepted = 0;
        for _ in 0..MESSAGES {
            let payload = message(&descriptor, 3, random).encode_to_vec();
            assert!(is_accepted(&payload, Policy::default()), "{payload:02x?}");
            // Two messages in a row are one, merged.
            assert!(is_accepted(&payload.repeat(2), Policy::default()), "{payload:02x?}");
            for _ in 0..DAMAGED_COPIES {
                let damaged = damage(payload.clone(), random);
                program.decode(Root::default(), &damaged);
                if is_accepted(&damaged, LENIENT) {
                    assert!(DynamicMessage::decode(descriptor.clone(), &*damaged).is_ok(), "{damaged:02x?}");
                    accepted += 1;
                }
            }
        }
        assert!((MESSAGES..MESSAGES * (DAMAGED_COPIES - 1)).contains(&accepted), "{accepted}");
    }
}

fn message(descriptor: &MessageDescriptor, levels_left: u32, random: &mut Rng) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for field in descriptor.fields() {
        if !field.is_required() && (levels_left == 0 || random.u8(..3) > 0) {
            continue;
        }
        let (kind, count) = (field.kind(), random.usize(..4));
        let mut draw = |kind: &Kind| value(kind, levels_left.saturating_sub(1), random);
        let value = match kind.as_message() {
            Some(entry) if field.is_map() => {
                // One entry, because prost-reflect writes several in an order that no seed decides.
                let key = draw(&entry.map_entry_key_field().kind()).into_map_key().unwrap();
                Value::Map([(key, draw(&entry.map_entry_value_field().kind()))].into())
            }
            _ if field.is_list() => Value::List((0..count).map(|_| draw(&kind)).collect()),
            _ => draw(&kind),
        };
        message.set_field(&field, value);
    }
    message
}

fn value(kind: &Kind, levels_left: u32, random: &mut Rng) -> Value {
    let bits = random.i64(..) >> random.u32(..64);
    match kind {
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Value::I32(bits as i32),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Value::I64(bits),
        Kind::Uint32 | Kind::Fixed32 => Value::U32(bits as u32),
        Kind::Uint64 | Kind::Fixed64 => Value::U64(bits as u64),
        Kind::Float => Value::F32(bits as f32),
        Kind::Double => Value::F64(bits as f64),
        Kind::Bool => Value::Bool(random.bool()),
        Kind::String => {
            let chars = (0..random.usize(..70)).map(|_| if random.u8(..40) == 0 { random.char(..) } else { 'a' });
            Value::String(chars.collect())
        }
        Kind::Bytes => Value::Bytes(bits.to_le_bytes()[..random.usize(..8)].to_vec().into()),
        Kind::Enum(of) => Value::EnumNumber(random.choice(of.values()).unwrap().number()),
        Kind::Message(of) => Value::Message(message(of, levels_left, random)),
    }
}

fn damage(mut payload: Vec<u8>, random: &mut Rng) -> Vec<u8> {
    let place = random.usize(..=payload.len());
    match (random.u8(..4), payload.get_mut(place)) {
        (0, Some(byte)) => *byte ^= 1 << random.u8(..8),
        (1, Some(_)) => drop(payload.remove(place)),
        (2, _) => payload.truncate(place),
        _ => payload.insert(place, random.u8(..)),
    }
    payload
}
