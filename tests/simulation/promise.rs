//! Holds the end of a run to the promise in `docs/quarantine.md`.

use std::collections::HashMap;

use crate::client::Recovery;
use crate::scenario::{Fault, Quality};
use crate::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    BadRecordInTopic,
    StoredWithoutPermission,
    Lost,
    Doubled,
    Reordered,
    /// "Out of order" although nothing was missing, which stops librdkafka.
    ProducerBroken,
    NeverEnds,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exception {
    /// A batch reached the broker after its retry was taken up, and the two were judged or grouped differently.
    LateBatch,
    /// The same for a cut that reached the ledger.
    LateCut,
    /// The client sent a written batch again in a new epoch, as it does without a proxy.
    EpochBump,
    /// Under `reject`, a written batch was refused on its retry, and KafkaJS used its sequences again.
    RefusedAfterWritten,
    /// Under `reject`, the answer to a refused batch was lost, and a later one was written before its retry passed.
    RefusalLost,
}

pub fn judge(mut world: World) -> Vec<(Harm, Option<Exception>)> {
    let has_ended = world.run();
    let World { client, shared, .. } = &world;
    let log = || shared.broker.log.iter().flat_map(|batch| batch.records.iter().map(|&record| (record, batch.epoch)));
    let qualities = &shared.scenario.qualities;

    let (mut epochs, mut last, mut harms) = (HashMap::new(), None, Vec::new());
    for (record, epoch) in log() {
        match epochs.insert(record, epoch) {
            Some(earlier) => harms.push((Harm::Doubled, (earlier != epoch).then_some(Exception::EpochBump))),
            None if client.acknowledged.contains(&record) => {
                let overtaker = last.replace((record, epoch)).filter(|&(before, _)| before > record);
                harms.extend(
                    overtaker.map(|(_, earlier)| (Harm::Reordered, (earlier != epoch).then_some(Exception::EpochBump))),
                );
            }
            None => {}
        }
    }
    let is_kept = |record: &usize| {
        epochs.contains_key(record) || qualities[*record] != Quality::Good && shared.quarantine.contains(record)
    };
    harms.extend((!client.acknowledged.iter().all(is_kept)).then_some((Harm::Lost, None)));
    let missed_refusal = shared.refused.iter().any(|record| !client.failed.contains(record));
    harms.extend(client.is_broken.then_some((Harm::ProducerBroken, missed_refusal.then_some(Exception::RefusalLost))));

    let reuses = shared.scenario.library.after_failure == Recovery::ReusesSequences;
    let exception = if reuses && client.failed.iter().any(|record| epochs.contains_key(record)) {
        Some(Exception::RefusedAfterWritten)
    } else {
        let verdicts_differ =
            qualities.contains(&Quality::Disputed) || shared.scenario.faults.contains(&Fault::ActionChange);
        shared.late_write.filter(|_| client.has_regrouped || verdicts_differ)
    };
    harms
        .iter_mut()
        .for_each(|(_, excuse)| *excuse = excuse.filter(|&own| own == Exception::EpochBump).or(exception).or(*excuse));

    // Nothing excuses these.
    let has_stored = !shared.quarantine.is_empty() || !shared.ledger.0.is_empty();
    let inexcusable = [
        (Harm::BadRecordInTopic, log().any(|(record, _)| qualities[record] == Quality::Bad)),
        (Harm::StoredWithoutPermission, has_stored && !shared.scenario.may_write),
        (Harm::NeverEnds, !has_ended),
    ];
    harms.extend(inexcusable.into_iter().filter(|&(_, happened)| happened).map(|(harm, _)| (harm, None)));
    harms.sort();
    harms.dedup();
    harms
}
