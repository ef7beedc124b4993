//! The product's quarantine decisions under crashes, stalls, lost answers, leader moves and changing
//! verdicts. `SEEDS=0..100000` chooses the runs, and a single seed such as `SEEDS=7..8` prints its events.

mod broker;
mod client;
mod ledger;
mod link;
mod promise;
mod scenario;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use scenario::Rule;
use strum::VariantArray;
use world::World;

const SEEDS_IN_CI: Range<u64> = 0..5000;

fn seeds() -> Range<u64> {
    std::env::var("SEEDS").map_or(SEEDS_IN_CI, |text| {
        let (first, end) = text.split_once("..").expect("SEEDS is like 0..100000");
        first.parse().unwrap()..end.parse().unwrap()
    })
}

#[test]
fn the_promise_holds() {
    let (seeds, mut found) = (seeds(), BTreeMap::<_, Vec<_>>::new());
    for seed in seeds.clone() {
        let world = World::new(seed, None, seeds.end - seeds.start == 1);
        let library = world.shared.scenario.library.name;
        promise::judge(world)
            .into_iter()
            .for_each(|(harm, exception)| found.entry((exception, harm)).or_default().push((seed, library)));
    }
    for ((exception, harm), runs) in &found {
        println!(
            "{harm:?} with the exception {exception:?}: {} of {} runs, such as {:?}",
            runs.len(),
            seeds.end - seeds.start,
            &runs[..runs.len().min(3)]
        );
    }
    assert!(found.keys().all(|(exception, _)| exception.is_some()), "harm without an exception");
}

#[test]
fn it_breaks_without_any_one_rule() {
    let caught = |&rule: &Rule| {
        let harm = |seed| {
            promise::judge(World::new(seed, Some(rule), false)).into_iter().find(|(_, exception)| exception.is_none())
        };
        let first = (0..100_000).find_map(|seed| Some((seed, harm(seed)?.0)));
        println!("without {rule:?}: {first:?}");
        first.is_some()
    };
    let missed: Vec<_> = Rule::VARIANTS.iter().filter(|rule| !caught(rule)).collect();
    assert!(missed.is_empty(), "{missed:?}");
}
