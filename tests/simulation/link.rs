//! A client's connection through a replica to a broker. It takes the steps that the product's
//! [`Passage`] asks for, one event at a time, so that anything can happen between them.

use std::collections::{HashMap, VecDeque};

use kafka_protocol::ResponseError;
use schemagate::gate::ledger::{Indexes, advance, is_later};
use schemagate::gate::passage::{Handling, Passage, Position, Report, Route, Situation, Step};
use schemagate::gate::track::{Mapping, Sent, Track};
use schemagate::wire::batch::Sequence;

use crate::broker::Batch;
use crate::ledger::Line;
use crate::promise::Exception;
use crate::scenario::{Fault, Quality, Rule};
use crate::world::{Shared, Stray};

type Answer = Result<(), ResponseError>;

#[derive(Debug, Clone)]
pub struct Request {
    pub batch: Batch,
    /// It counts the client's requests.
    pub serial: usize,
}

#[derive(Default)]
pub struct Link {
    pub replica: usize,
    pub node: usize,
    pub requests: VecDeque<Request>,
    work: Option<Work>,
    tracks: HashMap<i16, Track>,
    forwarded: VecDeque<Forwarded>,
    pub answers: VecDeque<Answer>,
    /// Whether the replica can see that the client has left.
    pub is_left: bool,
    pub is_closed: bool,
    /// The last batch that the broker itself failed.
    broker_failure: Option<i32>,
}

struct Work {
    request: Request,
    passage: Passage,
    phase: Phase,
}

enum Phase {
    Choosing,
    /// With the snapshot's version, and whether the client was there, when the step was chosen.
    Taking(Step, u64, bool),
    Reporting(Report),
}

struct Forwarded {
    request: Request,
    /// An emptied batch, with the proxy's own answer, is `Err`.
    sent: Result<Batch, Answer>,
    was_timely: bool,
    /// The leader's term and the batches to replicate, once it is appended.
    awaits: Option<(usize, usize)>,
}

impl Link {
    pub fn new(replica: usize, node: usize) -> Self {
        Self { replica, node, ..Self::default() }
    }

    pub fn is_busy(&self) -> bool {
        self.work.is_some() || !self.requests.is_empty() || !self.forwarded.is_empty()
    }

    /// What has left the process can still arrive.
    pub fn crash(&mut self, shared: &mut Shared) {
        self.forwarded.truncate(shared.rng.usize(..=self.forwarded.len()));
        if let Some(Work { request, phase: Phase::Taking(Step::Record(snapshot), _, was_timely), .. }) =
            self.work.take()
        {
            let line = Line { epoch: request.batch.epoch, writer: shared.replicas[self.replica].writer, snapshot };
            shared.strays.push(Stray { line, serial: request.serial, was_timely });
        }
        self.close();
    }

    fn close(&mut self) {
        (self.is_closed, self.work) = (true, None);
        self.requests.clear();
    }

    pub fn run_proxy(&mut self, shared: &mut Shared) {
        let Some(mut work) = self.work.take().or_else(|| self.take_up(shared)) else { return };
        work.phase = match work.phase {
            Phase::Choosing => {
                let Batch { epoch, .. } = work.request.batch;
                let snapshot = shared.replicas[self.replica].follower.snapshot(epoch);
                let is_stale = self.is_left && shared.keeps(Rule::StaleWorkIsDropped);
                let step = work.passage.next(&Situation {
                    track: self.tracks.entry(epoch).or_default(),
                    snapshot: &snapshot,
                    now_ms: 0,
                    is_stale,
                });
                shared.trace(format_args!("replica {}, request {}: {step:?}", self.replica, work.request.serial));
                match step {
                    Step::Abandon => return self.close(),
                    Step::Done(route) => {
                        shared.refused.extend(work.request.batch.records.iter().filter(|_| route == Route::Reject));
                        return self.forward(
                            work.request,
                            route,
                            Some(Mapping { snapshot, found_level: work.passage.found_level() }),
                        );
                    }
                    step => Phase::Taking(step, snapshot.version, !self.is_left),
                }
            }
            Phase::Taking(Step::AwaitEarlier, ..)
                if !self.forwarded.is_empty() && shared.keeps(Rule::ChangedBatchesGoOneAtATime) =>
            {
                work.phase
            }
            Phase::Taking(ref step, version, was_timely) => {
                Phase::Reporting(self.take(step.clone(), &work, version, was_timely, shared))
            }
            Phase::Reporting(report) => {
                shared.trace(format_args!("replica {}, request {}: {report:?}", self.replica, work.request.serial));
                work.passage.learn(report);
                Phase::Choosing
            }
        };
        self.work = Some(work);
    }

    fn take_up(&mut self, shared: &mut Shared) -> Option<Work> {
        let request = self.requests.pop_front()?;
        shared.newest_taken = shared.newest_taken.max(request.serial);
        let Batch { epoch, base, ref records } = request.batch;
        let held_back = self
            .tracks
            .entry(epoch)
            .or_default()
            .holds_back(base)
            .filter(|_| shared.keeps(Rule::TryAgainHoldsLaterBatchesBack));
        if held_back.is_some() || shared.strikes(Fault::RegistryOutage) {
            self.forward(request, held_back.map_or(Route::TryAgain, Route::Fail), None);
            return None;
        }
        let replica = &shared.replicas[self.replica];
        let is_bad = |record: usize| match shared.scenario.qualities[record] {
            Quality::Disputed => replica.is_strict,
            quality => quality == Quality::Bad,
        };
        let bad: Indexes = (0..).zip(records).filter(|&(_, &record)| is_bad(record)).map(|(index, _)| index).collect();
        if replica.rejects && bad.is_empty() && !shared.keeps(Rule::ShiftOutlivesItsAction) {
            self.forward(request, Route::Whole { shift: 0 }, None);
            return None;
        }
        let handling = if replica.rejects && !bad.is_empty() { Handling::Refuse } else { Handling::Cut };
        let passage =
            Passage::new(Some(Sequence { producer_id: 1, epoch, base }), request.batch.count(), bad, handling);
        Some(Work { request, passage, phase: Phase::Choosing })
    }

    fn take(&self, step: Step, work: &Work, version: u64, was_timely: bool, shared: &mut Shared) -> Report {
        let Request { ref batch, serial } = work.request;
        let fails = matches!(step, Step::ReadLedger | Step::AwaitStored | Step::Locate | Step::Record(_))
            && shared.strikes(Fault::StepFailure);
        let bad = || {
            (0..)
                .zip(&batch.records)
                .filter(|&(index, _)| work.passage.bad().contains(index))
                .map(|(_, &record)| record)
        };
        match step {
            Step::Record(snapshot) => {
                let line = Line { epoch: batch.epoch, writer: shared.replicas[self.replica].writer, snapshot };
                return shared.record(self.replica, Stray { line, serial, was_timely }, fails);
            }
            Step::AwaitStored if fails && !shared.keeps(Rule::EntryIsDurableFirst) => return Report::Stored,
            _ if fails => return Report::Failed(Route::TryAgain),
            _ => {}
        }
        match step {
            Step::Permit if shared.scenario.may_write || !shared.keeps(Rule::PermissionComesFirst) => Report::Permitted,
            Step::Permit => Report::Failed(Route::TryAgain),
            Step::ReadLedger => {
                if shared.keeps(Rule::LedgerIsReadToItsEnd) {
                    shared.replicas[self.replica].follower.catch_up(&shared.ledger);
                }
                Report::LedgerRead
            }
            Step::AwaitEarlier => Report::EarlierAnswered,
            Step::Digest if !shared.keeps(Rule::CutOutranksVerdict) => Report::Digest(serial.to_string()),
            Step::Digest if !shared.keeps(Rule::AnotherBatchWithdrawsCut) => Report::Digest(String::new()),
            Step::Digest => Report::Digest(format!("{:?}", batch.records)),
            Step::Store(_) => Report::StoreStarted,
            Step::AwaitStored => {
                shared.quarantine.extend(bad());
                Report::Stored
            }
            Step::Locate if !shared.keeps(Rule::BrokerIsAsked) => Report::Located(Position::Unknown, version),
            Step::Locate if self.node != shared.broker.leader() && shared.keeps(Rule::OnlyLeaderIsBelieved) => {
                Report::Failed(Route::Fail(ResponseError::NotLeaderOrFollower))
            }
            Step::Locate => Report::Located(shared.broker.position(self.node), version),
            Step::Record(_) | Step::Abandon | Step::Done(_) => unreachable!(),
        }
    }

    fn forward(&mut self, request: Request, route: Route, mapping: Option<Mapping>) {
        let Batch { epoch, base, ref records } = request.batch;
        let track = self.tracks.entry(epoch).or_default();
        let shifted = |shift: i32, records: Vec<usize>| {
            if records.is_empty() { Err(Ok(())) } else { Ok(Batch { epoch, base: advance(base, -shift), records }) }
        };
        let others = |bad: &Indexes| {
            (0..).zip(records).filter(|&(index, _)| !bad.contains(index)).map(|(_, &record)| record).collect::<Vec<_>>()
        };
        let sent = match route {
            Route::Whole { shift } => shifted(shift, records.clone()),
            Route::Without { removed, shift } => shifted(shift, others(&removed)),
            Route::Padded { replaced, shift } => {
                let filler = others(&replaced)[0];
                shifted(
                    shift,
                    (0..)
                        .zip(records)
                        .map(|(index, &record)| if replaced.contains(index) { filler } else { record })
                        .collect(),
                )
            }
            Route::Reject => Err(Err(ResponseError::InvalidRecord)),
            Route::Fail(code) => Err(Err(code)),
            Route::TryAgain => Err(Err(track.retry_code())),
        };
        let noted = match sent {
            Err(Err(code)) if code.is_retriable() => Sent::Deferred(code),
            Err(Err(_)) => Sent::Refused,
            _ => Sent::Forwarded(mapping),
        };
        track.note_sent(base, request.batch.count(), noted);
        self.forwarded.push_back(Forwarded { request, sent, was_timely: !self.is_left, awaits: None });
    }

    /// A broker works on one request of a connection at a time.
    pub fn run_broker(&mut self, shared: &mut Shared) {
        let Some(first) = self.forwarded.front_mut() else { return };
        let answer = match (&first.sent, first.awaits) {
            _ if !shared.scenario.may_write => Err(ResponseError::TopicAuthorizationFailed),
            (Err(own), _) => *own,
            (_, Some((term, _))) if term != shared.broker.term => Err(ResponseError::NotLeaderOrFollower),
            (_, Some((_, needed))) if shared.broker.replicated >= needed => Ok(()),
            (_, Some(_)) if shared.strikes(Fault::BrokerError) => Err(ResponseError::RequestTimedOut),
            (_, Some(_)) => return,
            (Ok(batch), None) => match append(batch, self.node, self.broker_failure, shared) {
                Ok(needed) => {
                    shared.trace(format_args!("broker takes {batch:?}"));
                    shared.note_landing(first.request.serial, first.was_timely, Exception::LateBatch);
                    return first.awaits = Some((shared.broker.term, needed));
                }
                Err(code) => Err(code),
            },
        };
        let Forwarded { request, sent, .. } = self.forwarded.pop_front().expect("it is the first");
        let track = self.tracks.entry(request.batch.epoch).or_default();
        match (answer, &sent) {
            (Ok(()), _) => track.note_success(),
            (Err(_), Ok(_)) => track.note_failure(request.batch.base),
            (Err(_), Err(_)) => {}
        }
        if let Ok(batch) = sent {
            self.broker_failure = answer.is_err().then_some(batch.base);
        }
        self.answers.push_back(answer);
    }
}

fn append(batch: &Batch, node: usize, last_failure: Option<i32>, shared: &mut Shared) -> Result<usize, ResponseError> {
    // A broker that fails a new producer's first batch and takes its second loses records without any proxy.
    let overtakes = shared.broker.log.is_empty() && last_failure.is_some_and(|failed| is_later(batch.base, failed));
    match () {
        () if node != shared.broker.leader() => Err(ResponseError::NotLeaderOrFollower),
        () if overtakes || shared.strikes(Fault::BrokerError) => Err(ResponseError::NotEnoughReplicas),
        () if batch.records.len() > shared.scenario.records_max => Err(ResponseError::MessageTooLarge),
        () => shared.broker.append(batch),
    }
}
