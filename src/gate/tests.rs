use std::sync::Arc;

use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceResponse, TopicName};
use uuid::Uuid;

use super::rules::*;
use super::*;
use crate::schema::framing::{Framing, SchemaId, WireId, prefixed};
use crate::schema::{Definition, Format};
use crate::wire::api::Upstream;
use crate::wire::batch::{Batch, BatchBuilder, Sequence};
use crate::wire::codec::{Codec, Inflater};
use crate::wire::message_set::write_message;
use crate::wire::produce::{ProduceRequest, tests::encoded};

const GOOD: &[u8] = b"\0\0\0\0\x01\x02a";
const BAD: &[u8] = b"\0\0\0\0\x01\x02\xff";
/// The registry does not answer for id 100, and was not asked about higher ones.
const PENDING: &[u8] = b"\0\0\0\0\x64\x02a";

struct World {
    can_cut: bool,
}

impl Topics for World {
    fn name(&self, id: Uuid) -> Option<Arc<str>> {
        (id.as_u128() == "orders".len() as u128).then(|| "orders".into())
    }

    fn has_cuts(&self, topic: &str) -> bool {
        topic == "shifted"
    }

    fn can_cut(&self) -> bool {
        self.can_cut
    }
}

impl Knowledge for World {
    fn schema(&self, query: &Query, _: &str) -> Lookup {
        let id = match *query {
            Query::Id(IdQuery { id: WireId::Number(id), .. }) => id,
            Query::Id(IdQuery { id: WireId::Uuid(id), .. }) => id.as_u128() as i64,
            _ => return Lookup::default(),
        };
        let order = r#"{"type":"record","name":"shop.Order","fields":[{"name":"sku","type":"string"}]}"#;
        let (format, text, subjects, deleted): (_, _, &[&str], _) = match id {
            1 => (Format::Avro, order, &["orders-value", "orders-key", "shop.Order", "orders-shop.Order"], false),
            2 => (Format::Avro, order, &["other-value"], false),
            3 => (Format::Avro, order, &["orders-value"], true),
            4 => (Format::Avro, r#""Missing""#, &["orders-value"], false),
            5 => (Format::Avro, r#""bytes""#, &["orders-value"], false),
            _ => return Lookup { is_current: id < 100, is_outage: id == 100, ..Lookup::default() },
        };
        let schema = Compiled::new(Definition { format, text: text.into(), imports: vec![] });
        let versions = subjects.iter().map(|&subject| SubjectVersion { subject: subject.into(), deleted, version: 3 });
        Lookup {
            registrations: Some([Registration::new(schema, versions.collect())].into()),
            is_current: true,
            ..Lookup::default()
        }
    }
}

/// One connection, with a broker that answers as Kafka does.
struct Rig {
    world: World,
    rule: Rule,
    streams: Streams,
    version: i16,
    acks: i16,
    may_wait: bool,
    /// Stands in for the broker's usual answers.
    broker_code: Option<i16>,
}

struct Sent {
    plan: Plan,
    /// What reached the broker.
    forwarded: Vec<Vec<u8>>,
    answers: Vec<PartitionProduceResponse>,
}

impl Rig {
    fn new() -> Self {
        let rule = Rule::new("orders".parse().unwrap(), Action::Reject);
        Self {
            world: World { can_cut: true },
            rule,
            streams: Streams::default(),
            version: 9,
            acks: -1,
            may_wait: false,
            broker_code: None,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn value_rule(change: impl FnOnce(&mut PartRule)) -> Self {
        Self::new().with(|rig| change(rig.rule.value.as_mut().unwrap()))
    }

    fn try_send(&mut self, entries: &[(&str, i32, Option<&[u8]>)]) -> Result<Sent, Need> {
        let frame = encoded(self.version, self.acks, entries);
        let request = ProduceRequest::parse(&frame, self.version).unwrap();
        let attempt = Attempt {
            rules: &Rules::new(vec![self.rule.clone()], None),
            knowledge: &self.world,
            topics: &self.world,
            streams: &self.streams,
            principal: None,
            asked_broker: !self.may_wait,
            asked_registry: false,
            waits_from: self.may_wait.then_some(Stake::Report),
        };
        let mut plan = attempt.plan(&request, Effort::new(&mut Inflater::new(10_000), 2, true))?;
        if plan.refusal_spreads(&request, RefusalScope::Auto, Software::Unnamed) {
            plan.spread_refusal(&self.streams);
        }
        assert!(self.streams.note_request(&mut plan.decisions));

        let sent: Vec<u8> =
            plan.apply(&request, Upstream::Kafka).slices().iter().flat_map(|slice| slice.to_vec()).collect();
        assert_eq!(plan.is_untouched(), sent == frame);
        let arrived = ProduceRequest::parse(&sent, self.version).unwrap().entries;
        let forwarded: Vec<_> = arrived.iter().map(|entry| entry.records.unwrap().to_vec()).collect();
        let topics = entries.iter().zip(&forwarded).map(|(&(name, index, _), records)| {
            let code = self.broker_code.unwrap_or(if records.is_empty() { 87 } else { 0 });
            TopicProduceResponse::default()
                .with_name(TopicName(name.to_owned().into()))
                .with_topic_id(Uuid::from_u128(name.len() as u128))
                .with_partition_responses(vec![
                    PartitionProduceResponse::default().with_index(index).with_error_code(code),
                ])
        });
        let mut reply = ProduceResponse::default().with_responses(topics.collect());
        plan.settle(&mut reply, self.version, Software::Unnamed);
        self.streams.note_reply(&plan.decisions);
        Ok(Sent {
            plan,
            forwarded,
            answers: reply.responses.into_iter().flat_map(|topic| topic.partition_responses).collect(),
        })
    }

    fn send(&mut self, batch: &[u8]) -> Sent {
        self.try_send(&[("orders", 0, Some(batch))]).unwrap()
    }

    /// The message for a batch of one value, or "ok".
    fn message(&mut self, value: &[u8]) -> String {
        self.send(&batch(&[value])).message()
    }

    fn code_at(&mut self, base: i32, value: &[u8]) -> i16 {
        self.send(&sequenced(base, value)).codes()[0]
    }
}

impl Sent {
    fn codes(&self) -> Vec<i16> {
        self.answers.iter().map(|answer| answer.error_code).collect()
    }

    fn message(&self) -> String {
        self.answers[0].error_message.as_deref().unwrap_or("ok").to_owned()
    }

    fn outcomes(&self) -> Vec<(Outcome, u32)> {
        self.plan.decisions.iter().flat_map(Decision::outcomes).collect()
    }
}

fn build(values: &[&[u8]], codec: Codec, sequence: Sequence) -> Vec<u8> {
    let mut builder = BatchBuilder::new(0);
    for value in values {
        builder.push(None, Some(value), &[]);
    }
    builder.build(codec, sequence)
}

fn batch(values: &[&[u8]]) -> Vec<u8> {
    build(values, Codec::None, Sequence::NONE)
}

fn sequenced(base: i32, value: &[u8]) -> Vec<u8> {
    build(&[value], Codec::None, Sequence { producer_id: 7, epoch: 0, base })
}

#[test]
fn each_reason_has_its_message() {
    for (value, message) in [
        (GOOD, "ok"),
        (BAD, "invalid_payload: orders-value v3 (id 1): sku: string is not UTF-8"),
        (b"", "no_schema_id: orders-value: it is empty; a tombstone must be null"),
        (
            b"{}",
            "no_schema_id: orders-value: expected a zero byte and a 4-byte schema id, but it looks like plain JSON",
        ),
        (b"\0\0\0\0\x09", "unknown_schema_id: orders-value (id 9): the registry has no schema with this id"),
        (b"\0\0\0\0\x02", "wrong_subject: orders-value (id 2): the id is not a version of this subject"),
        (b"\0\0\0\0\x03", "version_not_allowed: orders-value v3 (id 3): this version was deleted or disabled"),
        (
            b"\0\0\0\0\x04",
            "unusable_schema: orders-value v3 (id 4): the proxy cannot load this schema: type \"Missing\" is not defined",
        ),
        (b"\0\0\0\0\x05raw bytes have no length", "ok"),
    ] {
        assert_eq!(Rig::new().message(value), message);
    }
}

#[test]
fn a_rule_chooses_the_subject_and_the_depth_of_the_check() {
    let other = b"\0\0\0\0\x02\x02a";
    assert_eq!(Rig::value_rule(|rule| rule.subject = Some("other-value".into())).message(other), "ok");
    for (strategy, subject) in [(Strategy::Record, "shop.Order"), (Strategy::TopicRecord, "orders-shop.Order")] {
        let mut rig = Rig::value_rule(|rule| rule.strategy = strategy);
        assert_eq!(rig.message(GOOD), "ok");
        assert!(rig.message(other).starts_with(&format!("wrong_subject: {subject} (id 2)")));
        assert!(rig.message(b"\0\0\0\0\x05").starts_with("wrong_subject: id 5: the schema has no record name"));
    }
    let mut by_id = Rig::value_rule(|rule| rule.check = Check::Id);
    assert_eq!(by_id.message(BAD), "ok");
    assert!(by_id.message(other).starts_with("wrong_subject"));
}

#[test]
fn a_tombstone_passes_with_its_key_checked() {
    let tombstone = |key| BatchBuilder::new(0).push(Some(key), None, &[]).build(Codec::None, Sequence::NONE);
    assert_eq!(Rig::new().send(&tombstone(BAD)).message(), "ok");
    let mut keyed = Rig::new().with(|rig| rig.rule.key = Some(PartRule::default()));
    assert_eq!(keyed.send(&tombstone(GOOD)).message(), "ok");
    assert!(keyed.send(&tombstone(BAD)).message().starts_with("invalid_payload: orders-key v3"));
    let no_nulls = Rig::value_rule(|rule| rule.nulls = Nulls::Reject).send(&tombstone(GOOD));
    assert_eq!(no_nulls.message(), "null_not_allowed: orders-value: null is not allowed");
}

#[test]
fn only_the_bad_partition_is_emptied() {
    let (good, mixed) = (batch(&[GOOD]), batch(&[GOOD, BAD, GOOD, b"x"]));
    let sent = Rig::new()
        .try_send(&[("orders", 1, Some(&mixed)), ("orders", 0, Some(&good)), ("logs", 0, Some(&mixed))])
        .unwrap();
    assert_eq!(sent.forwarded, [vec![], good, mixed]);
    assert_eq!(sent.codes(), [87, 0, 0]);
    assert_eq!(sent.answers[0].record_errors.iter().map(|error| error.batch_index).collect::<Vec<_>>(), [1, 3]);
    assert!(sent.message().ends_with("(the first of 2 bad records in this batch)"));
    assert_eq!(sent.outcomes(), [(Outcome::Accepted, 1), (Outcome::Rejected, 4)]);
}

#[test]
fn every_bad_record_is_listed_and_only_the_text_is_shortened() {
    let errors = Rig::new().send(&batch(&[BAD; 5000])).answers.remove(0).record_errors;
    assert!(errors.iter().map(|error| error.batch_index).eq(0..5000));
    assert!(errors[99].batch_index_error_message.as_ref().unwrap().contains("sku"));
    assert_eq!(errors[100].batch_index_error_message.as_deref(), Some("invalid_payload"));
}

#[test]
fn the_brokers_own_error_stands_and_tells_nothing() {
    let mut unauthorised = Rig::new().with(|rig| rig.broker_code = Some(29));
    let sent = unauthorised.send(&batch(&[BAD]));
    assert_eq!(sent.answers, [PartitionProduceResponse::default().with_error_code(29)]);
    assert_eq!(unauthorised.send(&batch(&[GOOD])).outcomes(), []);
    for code in [0, 2] {
        assert_eq!(Rig::new().with(|rig| rig.broker_code = Some(code)).send(&batch(&[BAD])).codes(), [87]);
    }
}

#[test]
fn report_forwards_everything() {
    let mut rig = Rig::new().with(|rig| rig.rule.action = Action::Report);
    let sent = rig.send(&batch(&[GOOD, BAD, PENDING]));
    assert!(sent.plan.is_untouched());
    assert_eq!(sent.outcomes(), [(Outcome::Accepted, 1), (Outcome::Unchecked, 1), (Outcome::Reported, 1)]);
    assert_eq!(rig.send(b"not a batch").outcomes(), [(Outcome::Reported, 1)]);
}

#[test]
fn no_verdict_means_wait_and_then_try_again() {
    let wanted = Wanted { query: SchemaId(100).into(), subject: "orders-value".into(), stake: Stake::Delivery };
    let waiting = Rig::new().with(|rig| rig.may_wait = true).try_send(&[("orders", 0, Some(&batch(&[PENDING; 3])))]);
    assert_eq!(waiting.err(), Some(Need::Schemas(vec![wanted])));

    let sent = Rig::new().send(&batch(&[GOOD, PENDING]));
    assert_eq!((sent.codes(), sent.outcomes()), (vec![19], vec![(Outcome::Deferred, 2)]));
    assert_eq!(Rig::new().send(&batch(&[PENDING, BAD])).codes(), [87]);

    let passed =
        Rig::new().with(|rig| rig.rule.on_outage = OnOutage::Pass).send(&batch(&[GOOD, PENDING, b"\0\0\0\0\x04"]));
    assert_eq!(passed.outcomes(), [(Outcome::Accepted, 1), (Outcome::Unchecked, 2)]);
}

#[test]
fn only_an_outage_excuses_a_record() {
    let passing = || Rig::new().with(|rig| rig.rule.on_outage = OnOutage::Pass);
    let unasked = prefixed(SchemaId(101), b"");
    assert_eq!(passing().send(&batch(&[PENDING, &unasked])).codes(), [19]);
    assert_eq!(
        passing().with(|rig| rig.acks = 0).send(&batch(&[PENDING, BAD, &unasked])).forwarded,
        [batch(&[PENDING])]
    );
}

#[test]
fn made_up_ids_are_asked_about_a_few_at_a_time() {
    let values: Vec<_> = (100..1200).map(|id| prefixed(SchemaId(id), b"")).collect();
    let flood = batch(&values.iter().map(Vec::as_slice).collect::<Vec<_>>());
    let waiting = Rig::new().with(|rig| rig.may_wait = true).try_send(&[("orders", 0, Some(&flood))]);
    assert!(matches!(waiting.err(), Some(Need::Schemas(wanted)) if wanted.len() == 16));
    assert!(Rig::new().send(&flood).message().starts_with("too_large"));
}

#[test]
fn batches_behind_a_try_again_wait_their_turn() {
    for first in [0, i32::MAX] {
        let next = |steps| first.wrapping_add(steps) & i32::MAX;
        let mut rig = Rig::new();
        assert_eq!([rig.code_at(first, PENDING), rig.code_at(next(1), GOOD), rig.code_at(next(2), BAD)], [7, 7, 7]);
        assert_eq!([rig.code_at(first, GOOD), rig.code_at(next(1), GOOD)], [0, 0]);
        // The stream has had a success here, so "not written" can be promised.
        assert_eq!([rig.code_at(next(2), PENDING), rig.code_at(next(3), GOOD)], [19, 19]);
        // The client gave up on the first of the two.
        assert_eq!(rig.code_at(next(3), GOOD), 0);
    }
}

#[test]
fn a_rejection_holds_nothing_back() {
    let mut rig = Rig::new();
    assert_eq!([rig.code_at(0, BAD), rig.code_at(1, GOOD)], [87, 0]);
}

#[test]
fn idempotent_kafkajs_is_refused_for_all_partitions_or_none() {
    let codes = |version, first: &[u8], second: &[u8]| {
        let mut rig = Rig::new().with(|rig| rig.version = version);
        rig.try_send(&[("orders", 0, Some(first)), ("logs", 0, Some(second))]).unwrap().codes()
    };
    assert_eq!(codes(7, &sequenced(0, BAD), &sequenced(0, GOOD)), [87, 87]);
    assert_eq!(codes(7, &sequenced(0, PENDING), &sequenced(0, GOOD)), [7, 7]);
    assert_eq!(codes(7, &batch(&[BAD]), &batch(&[GOOD])), [87, 0]);
    assert_eq!(codes(8, &sequenced(0, BAD), &sequenced(0, GOOD)), [87, 0]);
}

#[test]
fn only_quarantine_rules_and_topics_with_cuts_wait_on_the_ledger() {
    let diverted = |action, topic, batch: &[u8]| {
        let plan = Rig::new().with(|rig| rig.rule.action = action).try_send(&[(topic, 0, Some(batch))]).unwrap().plan;
        plan.diversions.first().map(|diversion| (diversion.stream.is_some(), diversion.quarantine.is_some()))
    };
    assert_eq!(diverted(Action::Reject, "orders", &sequenced(0, BAD)), None);
    assert_eq!(diverted(Action::Reject, "shifted", &sequenced(0, BAD)), Some((true, false)));
    assert_eq!(diverted(Action::Reject, "shifted", &batch(&[BAD])), None);
    assert_eq!(diverted(Action::Quarantine, "orders", &sequenced(0, GOOD)), Some((true, false)));
    assert_eq!(diverted(Action::Quarantine, "orders", &sequenced(0, BAD)), Some((true, true)));
    assert_eq!(diverted(Action::Quarantine, "orders", &batch(&[GOOD])), None);
    assert_eq!(diverted(Action::Quarantine, "orders", &batch(&[BAD])), Some((false, true)));
}

#[test]
fn what_cannot_be_quarantined_is_refused_and_an_outage_is_waited_out() {
    let mut rig = Rig::new().with(|rig| rig.rule.action = Action::Quarantine);
    let unasked = prefixed(SchemaId(101), b"");
    let codes = [&b"not a batch"[..], &batch(&[BAD, &unasked]), &batch(&[BAD, PENDING])]
        .map(|batch| rig.send(batch).codes()[0]);
    assert_eq!(codes, [87, 19, 19]);
}

#[test]
fn without_describe_producers_an_idempotent_batch_is_refused_and_copied() {
    use super::passage::{Disposition, Report, Route, Step};
    let mut rig = Rig::new().with(|rig| (rig.rule.action, rig.world.can_cut) = (Action::Quarantine, false));
    let mut diversion = rig.send(&sequenced(0, BAD)).plan.diversions.remove(0);
    let steps =
        [Report::LedgerRead, Report::Permitted, Report::StoreStarted, Report::Stored, Report::Stored].map(|report| {
            let step = diversion.next(&Streams::default(), &ledger::Snapshot::default(), 0, false);
            diversion.passage.learn(report);
            step
        });
    assert_eq!(
        steps,
        [
            Step::ReadLedger,
            Step::Permit,
            Step::Store(Disposition::Copied),
            Step::AwaitStored,
            Step::Done(Route::Reject)
        ]
    );
}

fn message_set(magic: u8, codec: Codec, values: &[&[u8]]) -> Vec<u8> {
    let plain: Vec<u8> =
        values.iter().flat_map(|value| write_message(magic, Codec::None, 5, Some(b"k"), Some(value))).collect();
    if codec == Codec::None { plain } else { write_message(magic, codec, 5, None, Some(&codec.compress(&plain))) }
}

#[test]
fn message_sets_get_the_same_checks() {
    for (version, magic) in [(0, 0), (1, 0), (2, 1)] {
        for codec in [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4] {
            let mut rig = Rig::new().with(|rig| rig.version = version);
            assert_eq!(rig.send(&message_set(magic, codec, &[GOOD, GOOD])).outcomes(), [(Outcome::Accepted, 2)]);
            let mixed = message_set(magic, codec, &[GOOD, BAD, GOOD]);
            assert_eq!(rig.send(&mixed).outcomes(), [(Outcome::Rejected, 3)]);
            rig.acks = 0;
            assert_eq!(rig.send(&mixed).forwarded, [message_set(magic, codec, &[GOOD, GOOD])]);
        }
    }
}

#[test]
fn a_message_set_that_hides_anything_is_refused() {
    let mut rig = Rig::new().with(|rig| rig.version = 2);
    assert_eq!([rig.send(&batch(&[GOOD])).codes(), rig.send(&batch(&[BAD])).codes()], [[0], [87]]);
    let (plain, packed) = (message_set(1, Codec::None, &[GOOD]), message_set(1, Codec::Gzip, &[GOOD]));
    let wrapped = |magic, inner: &[u8]| write_message(magic, Codec::Gzip, 5, None, Some(&Codec::Gzip.compress(inner)));
    let mut damaged = plain.clone();
    damaged[20] ^= 1;
    for (set, complaint) in [
        ([plain.clone(), batch(&[BAD])].concat(), "its messages differ in magic"),
        ([batch(&[GOOD]), plain.clone()].concat(), "bytes follow the first batch"),
        (wrapped(0, &plain), "its messages differ in magic"),
        (wrapped(1, &packed), "a compressed message is not alone in it"),
        ([&plain[..], &packed].concat(), "a compressed message is not alone in it"),
        (packed.repeat(2), "bytes follow a compressed message"),
        (wrapped(1, &[]), "a compressed message is empty"),
        (message_set(1, Codec::Zstd, &[GOOD]), "its codec is unknown"),
        ([&plain[..], &plain[..20]].concat(), "it ends too early"),
        (wrapped(1, &damaged), "its CRC is wrong"),
    ] {
        assert_eq!(rig.send(&set).message(), format!("malformed_batch: the batch cannot be read: {complaint}"));
    }
}

#[test]
fn with_acks_0_only_the_bad_records_are_dropped() {
    let mut rig = Rig::new().with(|rig| rig.acks = 0);
    for codec in [Codec::None, Codec::Lz4] {
        let sent = rig.send(&build(&[BAD, GOOD, BAD, GOOD], codec, Sequence::NONE));
        assert_eq!(sent.forwarded, [build(&[GOOD, GOOD], codec, Sequence::NONE)]);
        assert_eq!(sent.outcomes(), [(Outcome::Accepted, 2), (Outcome::Rejected, 2)]);
    }
    assert_eq!(rig.send(&batch(&[BAD])).forwarded, [b""]);
    assert_eq!(rig.send(&batch(&[GOOD, BAD, PENDING])).forwarded, [batch(&[GOOD])]);
    let undecided = rig.send(&batch(&[GOOD, PENDING]));
    assert!(undecided.forwarded == [b""] && undecided.plan.defers());
}

#[test]
fn a_topic_id_without_a_name_never_passes() {
    let mut rig = Rig::new().with(|rig| rig.version = 13);
    let bad = batch(&[BAD]);
    assert_eq!(rig.try_send(&[("orders", 0, Some(&bad)), ("new", 0, Some(&bad))]).unwrap().codes(), [87, 100]);
    rig.may_wait = true;
    assert_eq!(rig.try_send(&[("new", 0, Some(&bad))]).err(), Some(Need::TopicNames(vec![Uuid::from_u128(3)])));
}

#[test]
fn the_proxys_own_topics_and_null_records_are_refused_without_a_rule() {
    let sent = Rig::new().try_send(&[("_schemagate.schemas", 0, Some(&batch(&[GOOD]))), ("logs", 0, None)]).unwrap();
    assert_eq!((sent.codes(), sent.forwarded), (vec![29, 87], vec![vec![], vec![]]));
}

#[test]
fn a_bomb_costs_its_own_batch_and_many_cost_the_others_a_retry() {
    let (bomb, good) =
        (build(&[&[0; 20_000]], Codec::Zstd, Sequence::NONE), build(&[GOOD], Codec::Zstd, Sequence::NONE));
    let entries =
        [&bomb, &good, &bomb, &good].into_iter().zip(0..).map(|(batch, index)| ("orders", index, Some(&batch[..])));
    let sent =
        Rig::new().with(|rig| rig.rule.on_outage = OnOutage::Pass).try_send(&entries.collect::<Vec<_>>()).unwrap();
    assert_eq!(sent.codes(), [87, 0, 87, 19]);
    assert_eq!(sent.message(), "too_large: the batch decompresses to more than 10000 bytes");
}

#[test]
fn records_that_are_compressed_one_by_one_share_their_batchs_room() {
    let mut rig = Rig::value_rule(|rule| rule.framing = Framing::Glue);
    // A string of 4,000 bytes. The room is 10,000.
    let record = part::tests::glue(1, true, &[&[0xc0, 0x3e][..], &[b'a'; 4000]].concat());
    assert_eq!(rig.send(&batch(&[&record, &record])).message(), "ok");
    let too_many = batch(&[&record, &record, &record]);
    assert_eq!(rig.send(&too_many).message(), "too_large: the batch decompresses to more than 10000 bytes");
}

#[test]
fn no_damaged_batch_panics_or_smuggles_a_value() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut rig = Rig::new();
    for _ in 0..5000 {
        let mut builder = BatchBuilder::new(0);
        builder.push(Some(b"k"), Some(GOOD), &[(b"h", None)]).push(None, Some(GOOD), &[]);
        let mut bytes = builder.build(Codec::from_repr(rng.u8(..5)).unwrap(), Sequence::NONE);
        let place = rng.usize(..bytes.len());
        bytes[place] = rng.u8(..);
        let crc = crc_fast::crc32_iscsi(&bytes[21..]);
        bytes[17..21].copy_from_slice(&crc.to_be_bytes());
        if rig.send(&bytes).codes() == [0] {
            let batch = Batch::only(&bytes).unwrap();
            let mut inflater = Inflater::new(1000);
            let mut records = batch.records(inflater.inflate(batch.codec, batch.payload).unwrap());
            while let Some(record) = records.read().unwrap() {
                assert!(matches!(record.value.unwrap().bytes(), [0, 0, 0, 0, 1, 2, ..0x80] | [0, 0, 0, 0, 5, ..]));
            }
        }
    }
}
