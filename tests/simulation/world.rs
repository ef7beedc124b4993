//! One run: a client, two replicas, the ledger and a broker, moved by one random event after another.

use std::collections::HashSet;

use fastrand::Rng;
use kafka_protocol::ResponseError;
use schemagate::gate::passage::{Report, Route};

use crate::broker::Broker;
use crate::client::Client;
use crate::ledger::{Follower, Ledger, Line};
use crate::link::{Link, Request};
use crate::promise::Exception;
use crate::scenario::{Fault, Rule, Scenario};

const FAULTS_MAX: u32 = 30;
const EVENTS_MAX: usize = 200_000;

pub struct World {
    pub client: Client,
    pub shared: Shared,
    links: Vec<Link>,
    /// The client's link to each node. One stays open while the leader is away.
    open: [Option<usize>; 2],
    /// The node that the client takes for the leader.
    node: usize,
    must_look_for_leader: bool,
    sent: usize,
}

/// What all links act on.
pub struct Shared {
    pub rng: Rng,
    pub scenario: Scenario,
    pub broker: Broker,
    pub ledger: Ledger,
    pub quarantine: HashSet<usize>,
    /// The records of batches that were rejected.
    pub refused: HashSet<usize>,
    pub replicas: [Replica; 2],
    /// Writes to the ledger that nobody waits for any more.
    pub strays: Vec<Stray>,
    pub newest_taken: usize,
    /// The last write that was sent in good time, and arrived after the client's retry was taken up.
    pub late_write: Option<Exception>,
    /// Requests up to this one have had their answer, or were given up.
    settled: usize,
    /// What that was when each request was sent.
    settled_before: Vec<usize>,
    without: Option<Rule>,
    faults_left: u32,
    writers: usize,
    is_traced: bool,
}

#[derive(Default)]
pub struct Replica {
    pub follower: Follower,
    pub writer: usize,
    pub is_strict: bool,
    pub rejects: bool,
    stalled_for: u32,
}

pub struct Stray {
    pub line: Line,
    pub serial: usize,
    pub was_timely: bool,
}

impl World {
    pub fn new(seed: u64, without: Option<Rule>, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::choose(&mut rng);
        let client = Client::new(scenario.library, scenario.batches(), scenario.first_sequence);
        let replicas = [0, 1].map(|writer| Replica { writer, is_strict: rng.bool(), ..Replica::default() });
        let (broker, ledger, quarantine, strays, settled_before) = Default::default();
        let shared = Shared {
            rng,
            scenario,
            broker,
            ledger,
            quarantine,
            refused: HashSet::new(),
            replicas,
            strays,
            newest_taken: 0,
            late_write: None,
            settled: 0,
            settled_before,
            without,
            faults_left: FAULTS_MAX,
            writers: 2,
            is_traced,
        };
        shared.trace(format_args!("{:?}", shared.scenario));
        Self { client, shared, links: Vec::new(), open: [None; 2], node: 0, must_look_for_leader: false, sent: 0 }
    }

    /// Returns whether everything came to rest.
    pub fn run(&mut self) -> bool {
        (0..EVENTS_MAX).any(|_| {
            self.event();
            self.client.is_finished() && !self.links.iter().any(Link::is_busy)
        })
    }

    fn event(&mut self) {
        let shared = &mut self.shared;
        shared.replicas.iter_mut().for_each(|replica| replica.stalled_for = replica.stalled_for.saturating_sub(1));
        if shared.faults_left > 0 && shared.rng.u32(..shared.scenario.calm) == 0 {
            return self.fault();
        }
        let is_running = |link: &&mut Link| link.is_busy() && shared.replicas[link.replica].stalled_for == 0;
        let link = shared.rng.choice(self.links.iter_mut().filter(is_running).collect::<Vec<_>>());
        match (shared.rng.u8(..40), link) {
            (0..20, Some(link)) => link.run_proxy(shared),
            (20..26, Some(link)) => link.run_broker(shared),
            (26..30, _) => self.send(),
            (30..34, _) => self.receive(),
            (34..37, _) => shared.broker.replicate(),
            (37, _) => shared.replicas[shared.rng.usize(..2)].follower.catch_up(&shared.ledger),
            (38, _) if !shared.strays.is_empty() && shared.rng.u8(..4) == 0 => {
                let stray = shared.strays.swap_remove(shared.rng.usize(..shared.strays.len()));
                if shared.rng.bool() {
                    shared.append(stray);
                }
            }
            _ => {}
        }
    }

    fn send(&mut self) {
        if self.client.is_idle() && std::mem::take(&mut self.must_look_for_leader) {
            self.node = self.shared.broker.leader();
        }
        let Some(batch) = self.client.send() else { return };
        let link = *self.open[self.node].get_or_insert_with(|| {
            self.links.push(Link::new(self.shared.rng.usize(..2), self.node));
            self.links.len() - 1
        });
        self.sent += 1;
        self.shared
            .trace(format_args!("client sends request {} to node {} on link {link}: {batch:?}", self.sent, self.node));
        self.shared.settled_before.push(self.shared.settled);
        if !self.links[link].is_closed {
            self.links[link].requests.push_back(Request { batch, serial: self.sent });
        }
    }

    fn receive(&mut self) {
        let Some(link) = self.open[self.node].map(|link| &mut self.links[link]) else { return };
        if link.is_closed {
            return self.leave(true);
        }
        let Some(answer) = link.answers.pop_front() else { return };
        self.shared.settled += 1;
        self.shared.trace(format_args!("client hears {answer:?} for request {}", self.shared.settled));
        self.must_look_for_leader |= answer == Err(ResponseError::NotLeaderOrFollower);
        self.client.receive(answer);
    }

    fn leave(&mut self, is_heard: bool) {
        if let Some(link) = self.open[self.node].take() {
            self.links[link].is_left = is_heard;
            self.shared.settled = self.sent;
            self.client.lose_connection();
        }
    }

    fn fault(&mut self) {
        let shared = &mut self.shared;
        let (Some(&fault), index) = (shared.rng.choice(&shared.scenario.faults), shared.rng.usize(..2)) else { return };
        let replica = &mut shared.replicas[index];
        match fault {
            Fault::Crash => {
                self.links.iter_mut().filter(|link| link.replica == index).for_each(|link| link.crash(shared));
                shared.rename_writer(index);
                shared.replicas[index].follower = Follower::default();
                shared.replicas[index].follower.catch_up(&shared.ledger);
            }
            Fault::Stall => replica.stalled_for = shared.rng.u32(20..600),
            Fault::Timeout | Fault::SilentTimeout => self.leave(fault == Fault::Timeout),
            Fault::LeaderMove => shared.broker.move_leader(&mut shared.rng),
            Fault::VerdictChange => replica.is_strict ^= true,
            Fault::ActionChange => replica.rejects ^= true,
            Fault::Compaction => shared.ledger.compact(shared.keeps(Rule::LedgerKeyNamesItsWriter)),
            Fault::BrokerError | Fault::StepFailure | Fault::RegistryOutage => return,
        }
        self.shared.faults_left -= 1;
        self.shared.trace(format_args!("{fault:?} (replica {index})"));
    }
}

impl Shared {
    pub fn keeps(&self, rule: Rule) -> bool {
        self.without != Some(rule)
    }

    /// For the faults that hit one operation.
    pub fn strikes(&mut self, fault: Fault) -> bool {
        let strikes = self.faults_left > 0 && self.scenario.faults.contains(&fault) && self.rng.u8(..12) == 0;
        self.faults_left -= u32::from(strikes);
        strikes
    }

    /// As the product's ledger does it: nothing that has lost already, and a new name after a failure.
    pub fn record(&mut self, replica: usize, write: Stray, fails: bool) -> Report {
        if self.replicas[replica].follower.snapshot(write.line.epoch).version >= write.line.snapshot.version {
            return Report::Recorded;
        }
        if !self.keeps(Rule::CutIsDurableFirst) {
            self.replicas[replica].follower.apply(&write.line);
            self.strays.push(write);
        } else if fails {
            self.strays.push(write);
            self.rename_writer(replica);
            return Report::Failed(Route::TryAgain);
        } else {
            self.append(write);
            self.replicas[replica].follower.catch_up(&self.ledger);
        }
        Report::Recorded
    }

    pub fn note_landing(&mut self, serial: usize, was_timely: bool, if_late: Exception) {
        let settled_by_then = self.newest_taken.checked_sub(1).map_or(0, |place| self.settled_before[place]);
        if was_timely && serial <= settled_by_then {
            self.late_write = Some(if_late);
        }
    }

    pub fn trace(&self, text: std::fmt::Arguments) {
        if self.is_traced {
            println!("{text}");
        }
    }

    fn append(&mut self, Stray { line, serial, was_timely }: Stray) {
        self.trace(format_args!("ledger takes, from request {serial}, {line:?}"));
        self.note_landing(serial, was_timely, Exception::LateCut);
        self.ledger.0.push(Some(line));
    }

    fn rename_writer(&mut self, replica: usize) {
        self.replicas[replica].writer = self.writers;
        self.writers += 1;
    }
}
