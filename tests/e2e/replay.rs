//! `schemagate quarantine list`, `show` and `replay`

use schemagate::wire::batch::{BatchBuilder, Sequence};
use schemagate::wire::codec::Codec;
use schemagate::wire::record::{Header, content};
use serde_json::{Value, json};

use crate::lab::client::{NAMED, batch, builder, fetch, produce};
use crate::lab::process::Process;
use crate::quarantine::idempotent;
use crate::*;

/// A shop whose schema is not yet in its topic's subject, so that its orders are quarantined until it is.
fn early(topic: Topic) -> Shop {
    let proxy = Proxy::with(quarantine_everything());
    Shop { id: proxy.register("elsewhere", orders::SCHEMA), proxy, topic }
}

impl Shop {
    fn admit(&self) {
        assert_eq!(self.proxy.register(&format!("{}-value", self.topic.name), orders::SCHEMA), self.id);
    }

    fn replay(&self, flags: &[&str]) -> (i32, Value) {
        let (status, mut report) = self.proxy.reports(&[&["quarantine", "replay", &self.topic.name], flags].concat());
        (status, report["outcomes"].take())
    }

    /// Stores every entry again, with another value for some header.
    fn store_again(&self, from: &[u8], to: &[u8]) {
        let (quarantine, mut again) = (self.topic.quarantine(), builder());
        for (timestamp_ms, content) in KAFKA.records(&quarantine, 0) {
            let record = schemagate::wire::record::Record::of(&content).unwrap();
            let headers =
                record.headers().map(|(name, value)| (name, if value == Some(from) { Some(to) } else { value }));
            let changed = self::content(None, record.value.map(|value| value.bytes()), &headers.collect::<Vec<_>>());
            again.push_content(timestamp_ms, &changed);
        }
        let again = again.build(Codec::None, Sequence::NONE);
        assert_eq!(KAFKA.direct(KAFKA.leader(&quarantine)).produce(&quarantine, &again), OK);
    }
}

#[test]
fn list_groups_and_show_marks_the_failing_path_and_a_repaired_value_is_sent_once() {
    let shop = Shop::quarantining();
    let values = [shop.bad(), b"{\"a\": \"\x1b[2J\"}".to_vec(), orders::bad(shop.id, 1)];
    assert_eq!(
        shop.proxy.says(&["quarantine", "list", &shop.topic.name]),
        (0, format!("{}: no entries\n", shop.topic.name))
    );
    assert_eq!(shop.proxy.client().produce(&shop.topic, &batch(&values)), OK);

    let (_, listed) = shop.proxy.reports(&["quarantine", "list", &shop.topic.name]);
    let group = |group: &Value| json!(["waiting", "reason", "field", "client_id"].map(|name| &group[name]));
    let groups: Vec<_> = listed["groups"].as_array().unwrap().iter().map(group).collect();
    assert_eq!(
        json!(groups),
        json!([[2, "invalid_payload", "items.sku", "schemagate"], [1, "no_schema_id", "", "schemagate"]])
    );

    let (status, text) = shop.proxy.says(&["quarantine", "show", &shop.topic.name]);
    let marked = text.lines().find(|line| line.starts_with("  > ")).unwrap();
    assert!(
        marked.starts_with("  > items[0].sku = \"\\xffKU-") && marked.ends_with("<-- string is not UTF-8"),
        "{text}"
    );
    assert!(status == 0 && text.contains("\n    number = 1\n") && !text.contains('\x1b'), "{text}");

    let entry = ["--entry", &listed["groups"][0]["example"].as_str().unwrap()[..12]];
    let raw = shop.proxy.command(&["quarantine", "show", &shop.topic.name, "--raw"]).args(entry).output().unwrap();
    assert_eq!(raw.stdout, shop.bad());
    let file = tempfile::NamedTempFile::new().unwrap();
    let repair = [&entry[..], &["--value", file.path().to_str().unwrap()]].concat();
    for (value, outcome) in [
        (shop.bad(), (1, json!({"still_invalid": 1}))),
        (shop.good(0), (0, json!({"sent": 1}))),
        (shop.good(0), (0, json!({"already_sent": 1}))),
    ] {
        std::fs::write(&file, value).unwrap();
        assert_eq!(shop.replay(&repair), outcome);
    }
    assert_eq!(shop.stored(), [shop.good(0)]);
    let ambiguous = shop.proxy.says(&[&["quarantine", "replay", &shop.topic.name], &repair[2..]].concat());
    assert_eq!(ambiguous, (2, "error: a value repairs one entry, and 3 were chosen\n".into()));
    assert!(
        shop.proxy
            .says(&["quarantine", "list", &shop.topic.name])
            .1
            .contains("3 entries; 2 waiting, 1 replayed, 0 copied")
    );
}

#[test]
fn what_now_passes_goes_to_its_partition_as_it_was_sent_and_only_once() {
    let (shop, timestamp_ms) = (early(KAFKA.topic(2)), schemagate::kafka::now_ms() - 60_000);
    let headers: [Header; 3] = [(b"hop", Some(b"a")), (b"hop", Some(b"b")), (b"note", None)];
    let [good, bad, other] =
        [shop.good(0), shop.bad(), shop.good(1)].map(|value| content(Some(b"k"), Some(&value), &headers));
    let first = BatchBuilder::new(timestamp_ms)
        .push_content(timestamp_ms, &good)
        .push_content(0, &bad)
        .build(Codec::None, Sequence::NONE);
    let ancient = builder().push_content(1, &other).build(Codec::None, Sequence::NONE);
    shop.proxy.client().call(&produce(&shop.topic, &[&ancient, &first]), NAMED);
    assert_eq!(shop.replay(&[]), (1, json!({"still_invalid": 3})));

    shop.admit();
    assert_eq!(shop.replay(&["--dry-run"]), (1, json!({"sent": 2, "still_invalid": 1})));
    assert!(shop.stored().is_empty());
    assert_eq!(shop.replay(&[]).1, json!({"sent": 2, "still_invalid": 1}));
    assert_eq!(shop.replay(&["--force"]).1, json!({"already_sent": 2, "still_invalid": 1}));
    assert_eq!(KAFKA.records(&shop.topic, 1), [(timestamp_ms, good)]);
    let [(renewed_ms, content)] = &KAFKA.records(&shop.topic, 0)[..] else { panic!() };
    assert!(*renewed_ms > timestamp_ms && *content == other, "retention would have deleted it at once");
}

#[test]
fn an_entry_that_was_stored_twice_is_sent_once_and_a_copied_one_only_by_force() {
    for (disposition, unforced, forced) in [("diverted", "sent", "already_sent"), ("copied", "copied", "sent")] {
        let (shop, at) = (early(KAFKA.topic(1)), idempotent(&KAFKA));
        // The same value twice is two records.
        let values = [shop.good(0), shop.good(0)];
        assert_eq!(shop.proxy.client().produce(&shop.topic, &at(0, &values)), OK);
        shop.store_again(b"diverted", disposition.as_bytes());
        shop.admit();
        assert_eq!([shop.replay(&[]), shop.replay(&["--force"])], [(0, json!({unforced: 2})), (0, json!({forced: 2}))]);
        assert_eq!(shop.stored(), values);
    }
}

#[test]
fn on_a_compacted_topic_a_key_that_was_written_since_keeps_its_value() {
    let now_ms = schemagate::kafka::now_ms();
    let write = |value: Option<&[u8]>, key: &[u8], at_ms| {
        BatchBuilder::new(now_ms + at_ms).push(Some(key), value, &[]).build(Codec::None, Sequence::NONE)
    };
    for (name, tombstones_kept, sent) in [("compacted", "86400000", 2), ("forgetful", "0", 1)] {
        let shop = early(KAFKA.create_topic(
            name,
            1,
            &[("cleanup.policy", "compact"), ("delete.retention.ms", tombstones_kept)],
        ));
        assert_eq!(KAFKA.direct(1).produce(&shop.topic, &write(Some(&shop.good(0)), b"before", -2000)), OK);
        for key in ["before", "since", "deleted", "absent"] {
            assert_eq!(
                shop.proxy.client().produce(&shop.topic, &write(Some(&shop.good(1)), key.as_bytes(), -1000)),
                OK
            );
        }
        for later in [write(Some(&shop.good(2)), b"since", 0), write(None, b"deleted", 0)] {
            assert_eq!(KAFKA.direct(1).produce(&shop.topic, &later), OK);
        }
        shop.admit();
        assert_eq!(shop.replay(&[]), (0, json!({"sent": sent, "key_written_since": 4 - sent})));
        assert_eq!(shop.replay(&["--force"]), (0, json!({"sent": 4 - sent, "already_sent": sent})));
    }
}

#[test]
fn replays_that_are_killed_or_race_each_other_send_nothing_twice() {
    // Small batches, so that there are many steps to be killed between.
    let shop = early(KAFKA.create_topic("interrupted", 1, &[("max.message.bytes", "3000")]));
    let values = orders::all_good(shop.id, 0..1500);
    assert_eq!(shop.proxy.client().produce(&shop.topic, &batch(&values)), OK);
    shop.admit();
    let start = || Process::start(&mut shop.proxy.command(&["quarantine", "replay", "interrupted"]));
    let await_more = |topic: &Topic| {
        let end = KAFKA.records(topic, 0).len() as i64;
        let waiting = fetch(topic, 0, end, 1000).with_min_bytes(1).with_max_wait_ms(20_000);
        KAFKA.direct(KAFKA.leader(topic)).call(&waiting, NAMED);
    };
    for round in 0..12 {
        let _killed_at_the_end = start();
        await_more(&shop.topic);
        if round % 2 == 1 {
            await_more(&Topic::named("_schemagate.replays"));
        }
    }
    assert!(shop.stored().len() < values.len());
    for mut rival in [start(), start(), start()] {
        assert!(rival.finish().success() || rival.stderr.all().concat().contains("another replay"));
    }
    assert_eq!(shop.replay(&[]).0, 0);
    assert!(shop.stored() == values, "records were lost, doubled or reordered");
}

#[test]
fn a_timestamp_that_the_broker_would_refuse_is_renewed_and_a_newer_entry_still_follows() {
    let shop = early(KAFKA.create_topic("renewed", 1, &[("cleanup.policy", "compact,delete")]));
    let (now_ms, values) = (schemagate::kafka::now_ms(), orders::all_good(shop.id, 0..3));
    for (value, timestamp_ms) in values.iter().zip([1, 2, now_ms * 1000]) {
        let batch =
            BatchBuilder::new(timestamp_ms).push(Some(b"k"), Some(value), &[]).build(Codec::None, Sequence::NONE);
        assert_eq!(shop.proxy.client().produce(&shop.topic, &batch), OK);
    }
    shop.admit();
    let shown = shop.proxy.reports(&["quarantine", "show", "renewed"]).1;
    let replay = |place: usize| shop.replay(&["--entry", shown["entries"][place]["id"].as_str().unwrap()]).1;
    assert_eq!([1, 0, 2].map(replay), [json!({"sent": 1}), json!({"key_written_since": 1}), json!({"sent": 1})]);
    assert_eq!(shop.stored(), values[1..]);
}

#[test]
fn a_claim_that_was_left_open_is_finished_once_with_what_still_passes() {
    let shop = early(KAFKA.topic(1));
    let values = [shop.good(0), shop.bad(), shop.good(1)];
    assert_eq!(shop.proxy.client().produce(&shop.topic, &batch(&values)), OK);
    assert_eq!(shop.replay(&[]).1, json!({"still_invalid": 3}));
    let shown = shop.proxy.reports(&["quarantine", "show", &shop.topic.name]).1;
    let ids = [0, 1, 2].map(|place| shown["entries"][place]["id"].as_str().unwrap());
    let claimed = json!({"partition": 0, "epoch": 0, "from_offset": 0, "entries": ids});
    let line = json!({"format": 1, "topic": shop.topic.name, "producer_id": KAFKA.new_producer().producer_id, "claimed": claimed});
    let journal = Topic::named("_schemagate.replays");
    assert_eq!(KAFKA.direct(KAFKA.leader(&journal)).produce(&journal, &batch(&[line.to_string()])), OK);

    shop.admit();
    let start =
        |id| Process::start(&mut shop.proxy.command(&["quarantine", "replay", &shop.topic.name, "--entry", id]));
    [ids[0], ids[2]].map(start).iter_mut().for_each(|rival| _ = rival.finish());
    assert_eq!(shop.replay(&[]).1, json!({"already_sent": 2, "still_invalid": 1}));
    assert_eq!(shop.stored(), [shop.good(0), shop.good(1)]);
}
