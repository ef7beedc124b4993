//! On a paused clock: a sleep here takes no real time.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::*;
use crate::gate::rules::Versions;
use crate::gate::{IdQuery, Stake, Wanted};
use crate::rate::RateLimit;
use crate::registry::{Document, Outage, Pace, Reference};
use crate::schema::framing::{SchemaId, WireId};

const LATENCY: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Script {
    /// For each id, its subjects and whether it was deleted there.
    ids: BTreeMap<i32, Vec<(&'static str, bool)>>,
    requests: usize,
    /// How long each request takes to fail.
    outage: Option<Duration>,
}

struct Scripted {
    script: Mutex<Script>,
    pace: Pace,
}

impl Scripted {
    async fn request(&self, query: &IdQuery) -> Result<Option<Vec<(&'static str, bool)>>, Outage> {
        let WireId::Number(id) = query.id else { unreachable!("no scripted schema has another kind of id") };
        let delay = self.pace.lock().spend(Instant::now());
        sleep(delay).await;
        self.script.lock().requests += 1;
        let outage = self.script.lock().outage;
        sleep(outage.unwrap_or(LATENCY)).await;
        outage.map_or_else(|| Ok(self.script.lock().ids.get(&(id as i32)).cloned()), |_| Err(Outage("down".into())))
    }
}

#[async_trait]
impl Source for Scripted {
    async fn schema(&self, query: &IdQuery) -> Result<Option<Document>, Outage> {
        Ok(self.request(query).await?.map(|_| Document { schema: r#""int""#.into(), ..Document::default() }))
    }

    async fn versions(&self, query: &IdQuery, with_deleted: bool) -> Result<Option<Vec<(Arc<str>, i32)>>, Outage> {
        let listed = |uses: Vec<(&str, bool)>| {
            uses.iter().filter(|used| with_deleted || !used.1).map(|used| (used.0.into(), 1)).collect()
        };
        Ok(self.request(query).await?.map(listed))
    }

    async fn newest(&self, _: &str, _: usize) -> Result<Vec<Reference>, Outage> {
        unreachable!("only ids are asked about")
    }

    async fn referenced(&self, _: &Reference) -> Result<Option<Document>, Outage> {
        unreachable!("no scripted schema has references")
    }

    fn pace(&self) -> Option<&Pace> {
        Some(&self.pace)
    }
}

struct Rig {
    registry: Arc<Scripted>,
    cache: Arc<Cache>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Seen {
    Live,
    Deleted,
    Missing,
    Undecided,
}

impl Rig {
    /// Id 1 is in subject `a`.
    fn new() -> Self {
        let script = Script { ids: [(1, vec![("a", false)])].into(), ..Script::default() };
        let registry = Arc::new(Scripted { script: script.into(), pace: Pace::new(RateLimit::new(50, 200)) });
        Self { cache: Cache::new(registry.clone(), Arc::new(Telemetry::new(None))), registry }
    }

    fn script(&self) -> parking_lot::MutexGuard<'_, Script> {
        self.registry.script.lock()
    }

    async fn send(&self, id: i32, subject: &str) -> Seen {
        self.send_as(&mut Asker::default(), Stake::Delivery, id, subject).await
    }

    /// Does what a connection does for a request.
    async fn send_as(&self, asker: &mut Asker, stake: Stake, id: i32, subject: &str) -> Seen {
        sleep(Duration::from_millis(1)).await;
        let (query, arrived, mut waits_from) = (Query::from(SchemaId(id)), Instant::now(), Some(Stake::Report));
        for _ in 0..100 {
            let view = View { arrived, now: Instant::now(), is_patient: waits_from == Some(Stake::Report) };
            let lookup = self.cache.lookup(&query, subject, view);
            let is_current = lookup.is_current;
            match lookup.first().and_then(|registration| registration.version_in(subject, Versions::Any)) {
                Some(version) if !version.deleted => return Seen::Live,
                Some(_) if is_current => return Seen::Deleted,
                None if is_current => return Seen::Missing,
                _ if waits_from.is_none_or(|least| stake < least) => return Seen::Undecided,
                _ => {
                    waits_from = asker
                        .ask(&self.cache, &[Wanted { query: query.clone(), subject: subject.into(), stake }], view)
                        .await
                }
            }
        }
        panic!("it asks again and again without waiting");
    }
}

async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (work.await, start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn many_misses_cause_one_fetch() {
    let rig = Rig::new();
    assert_eq!(join_all((0..100).map(|_| rig.send(1, "a"))).await, [Seen::Live; 100]);
    assert_eq!(rig.script().requests, 2, "the schema and its versions");
    assert_eq!(join_all((0..100).map(|_| rig.send(2, "a"))).await, [Seen::Missing; 100]);
    assert_eq!(rig.script().requests, 3);
}

#[tokio::test(start_paused = true)]
async fn a_version_passes_right_after_it_is_registered() {
    let rig = &Rig::new();
    assert_eq!(rig.send(2, "a").await, Seen::Missing);
    rig.script().ids.insert(2, vec![("a", false)]);
    assert_eq!(rig.send(2, "a").await, Seen::Live);

    // Even while another producer keeps sending that id to the wrong topic.
    for _ in 0..5 {
        assert_eq!(rig.send(2, "wrong").await, Seen::Missing);
    }
    rig.script().ids.insert(2, vec![("a", false), ("b", false)]);
    assert_eq!(rig.send(2, "b").await, Seen::Live);

    // And on each of a producer's connections, although the id was asked about just before.
    rig.script().ids.insert(2, vec![("a", false), ("b", false), ("c", false)]);
    let staggered = |delay| async move {
        sleep(Duration::from_millis(delay)).await;
        rig.send(2, "c").await
    };
    assert_eq!(join_all([0, 1, 2, 3].map(staggered)).await, [Seen::Live; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_miss_is_remembered_for_at_most_a_second() {
    let rig = Rig::new();
    for _ in 0..500 {
        assert_eq!(rig.send(2, "a").await, Seen::Missing);
    }
    assert_eq!(rig.script().requests, 2);
    rig.script().ids.insert(2, vec![("a", false)]);
    sleep(SECOND / 2).await;
    assert_eq!(rig.send(2, "a").await, Seen::Live);
}

#[tokio::test(start_paused = true)]
async fn a_delete_applies_within_30_seconds_busy_or_idle() {
    for pause in [SECOND, 30 * SECOND] {
        let rig = Rig::new();
        assert_eq!(rig.send(1, "a").await, Seen::Live);
        rig.script().ids.insert(1, vec![("a", true)]);
        for _ in 0..30 / pause.as_secs() - 1 {
            sleep(pause).await;
            rig.send(1, "a").await;
        }
        sleep(pause).await;
        assert_eq!(rig.send(1, "a").await, Seen::Deleted);
    }
    let cold = Rig::new();
    cold.script().ids.insert(1, vec![("a", true)]);
    assert_eq!(cold.send(1, "a").await, Seen::Deleted);
}

#[tokio::test(start_paused = true)]
async fn a_schema_in_use_is_renewed_without_a_wait() {
    let rig = Rig::new();
    rig.send(1, "a").await;
    for _ in 0..100 {
        sleep(SECOND).await;
        assert!(timed(rig.send(1, "a")).await.1 < LATENCY);
    }
    assert!((6..=7).contains(&rig.script().requests));
}

#[tokio::test(start_paused = true)]
async fn an_outage_blames_no_record_and_spares_known_schemas() {
    for failing_takes in [LATENCY, 5 * SECOND] {
        let rig = Rig::new();
        assert_eq!([rig.send(1, "a").await, rig.send(2, "a").await], [Seen::Live, Seen::Missing]);
        rig.script().outage = Some(failing_takes);
        sleep(3600 * SECOND).await;
        let mut waited = Duration::ZERO;
        for _ in 0..100 {
            let (seen, took) = timed(rig.send(1, "a")).await;
            assert_eq!(seen, Seen::Live);
            waited += took;
            sleep(SECOND / 5).await;
        }
        assert!(waited < 2 * SECOND, "{waited:?}");
        assert_eq!([rig.send(2, "a").await, rig.send(1, "b").await], [Seen::Undecided; 2]);

        rig.script().outage = None;
        rig.script().ids.insert(2, vec![("a", false)]);
        assert_eq!(rig.send(2, "a").await, Seen::Live);
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_answer_is_neither_spun_on_nor_excused_by_an_old_failure() {
    let rig = Rig::new();
    rig.send(1, "a").await;
    rig.script().outage = Some(5 * SECOND);
    sleep(60 * SECOND).await;
    assert_eq!(rig.send(1, "b").await, Seen::Undecided);

    sleep(3600 * SECOND).await;
    rig.script().outage = None;
    rig.script().ids.insert(1, vec![("a", true)]);
    assert_eq!(rig.send(1, "a").await, Seen::Deleted);
}

#[tokio::test(start_paused = true)]
async fn requests_in_flight_share_one_hold() {
    for stake in [Stake::Report, Stake::Check, Stake::Delivery] {
        let (rig, mut asker, start) = (Rig::new(), Asker::default(), Instant::now());
        rig.script().outage = Some(5 * SECOND);
        for _ in 0..5 {
            assert_eq!(rig.send_as(&mut asker, stake, 1, "a").await, Seen::Undecided);
        }
        assert_eq!(start.elapsed().as_secs(), if stake == Stake::Report { 1 } else { 4 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_ids_neither_floods_the_registry_nor_delays_a_new_version() {
    let rig = &Rig::new();
    let end = Instant::now() + 20 * SECOND;
    let flood = |connection: i32| async move {
        let mut asker = Asker::default();
        for id in (connection * 100_000..).take_while(|_| Instant::now() < end) {
            assert_ne!(rig.send_as(&mut asker, Stake::Delivery, id, "a").await, Seen::Live);
        }
    };
    let honest = async {
        sleep(15 * SECOND).await;
        timed(rig.send(1, "a")).await
    };
    let (_, (seen, took)) = tokio::join!(join_all((1..=50).map(flood)), honest);
    assert_eq!(seen, Seen::Live);
    assert!(took < 5 * LATENCY, "{took:?}");
    assert!(rig.script().requests <= 200 + 50 * 24);

    tokio::select! { () = rig.cache.sweep() => {}, () = sleep(30 * SECOND) => {} }
    assert_eq!(rig.cache.slots.len(), 1);
}
