//! The idempotent producers of six libraries, for one partition.

use std::collections::VecDeque;

use kafka_protocol::ResponseError;
use schemagate::gate::ledger::advance;

use crate::broker::Batch;

#[derive(Debug, Clone, Copy)]
pub struct Library {
    pub name: &'static str,
    in_flight_max: usize,
    /// After an error it waits for all answers, and then sends several again. Otherwise it sends one at once.
    drains: bool,
    /// A success counts for all earlier batches too.
    acknowledges_implicitly: bool,
    /// "Out of order" for a batch behind a failed one starts a new epoch.
    bumps_on_a_gap: bool,
    /// It halves a batch that is too large, and the halves keep their sequences.
    splits: bool,
    pub after_failure: Recovery,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Recovery {
    BumpsEpoch,
    FailsAllAndBumpsEpoch,
    ReusesSequences,
    Stops,
}

const PLAIN: Library = Library {
    name: "sarama",
    in_flight_max: 1,
    drains: true,
    acknowledges_implicitly: false,
    bumps_on_a_gap: false,
    splits: false,
    after_failure: Recovery::BumpsEpoch,
};

pub const LIBRARIES: [Library; 6] = [
    Library { name: "Java", in_flight_max: 5, drains: false, splits: true, ..PLAIN },
    Library { name: "librdkafka", in_flight_max: 5, acknowledges_implicitly: true, bumps_on_a_gap: true, ..PLAIN },
    Library { name: "franz-go", in_flight_max: 5, after_failure: Recovery::FailsAllAndBumpsEpoch, ..PLAIN },
    PLAIN,
    Library { name: "kafka-python", splits: true, after_failure: Recovery::Stops, ..PLAIN },
    Library { name: "KafkaJS", after_failure: Recovery::ReusesSequences, ..PLAIN },
];

pub struct Client {
    library: Library,
    /// The batches that have no result yet, in order, each with its sequence once it has one.
    waiting: VecDeque<(Vec<usize>, Option<i32>)>,
    /// The first record of each batch that awaits its answer.
    in_flight: VecDeque<usize>,
    epoch: i16,
    next_sequence: i32,
    must_drain: bool,
    must_bump: bool,
    pub acknowledged: Vec<usize>,
    pub failed: Vec<usize>,
    /// Whether it was told "out of order" although nothing before that batch was missing.
    pub is_broken: bool,
    /// Whether other records took the sequences of a batch.
    pub has_regrouped: bool,
}

impl Client {
    pub fn new(library: Library, batches: impl Iterator<Item = Vec<usize>>, first_sequence: i32) -> Self {
        Self {
            library,
            waiting: batches.map(|records| (records, None)).collect(),
            in_flight: VecDeque::new(),
            epoch: 0,
            next_sequence: first_sequence,
            must_drain: false,
            must_bump: false,
            acknowledged: Vec::new(),
            failed: Vec::new(),
            is_broken: false,
            has_regrouped: false,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn send(&mut self) -> Option<Batch> {
        if self.in_flight.len() == self.library.in_flight_max || (self.must_drain || self.must_bump) && !self.is_idle()
        {
            return None;
        }
        self.must_drain = false;
        if std::mem::take(&mut self.must_bump) {
            (self.epoch, self.next_sequence) = (self.epoch + 1, 0);
            self.waiting.iter_mut().for_each(|(_, sequence)| *sequence = None);
        }
        let place = self.waiting.iter().position(|(records, _)| !self.in_flight.contains(&records[0]))?;
        // Running further ahead of a retry would push it out of the five batches that a broker recognises.
        let has_gap = self.acknowledged.iter().any(|&record| record > self.waiting[0].0[0]);
        let (records, sequence) = &mut self.waiting[place];
        if place > 0 && (has_gap || sequence.is_some() && !self.library.drains) {
            return None;
        }
        let base = *sequence.get_or_insert_with(|| {
            let next = advance(self.next_sequence, records.len() as i32);
            std::mem::replace(&mut self.next_sequence, next)
        });
        self.in_flight.push_back(records[0]);
        Some(Batch { epoch: self.epoch, base, records: records.clone() })
    }

    pub fn lose_connection(&mut self) {
        self.in_flight.clear();
    }

    pub fn receive(&mut self, answer: Result<(), ResponseError>) {
        let first = self.in_flight.pop_front().expect("an answer has a request");
        let Some(place) = self.waiting.iter().position(|(records, _)| records[0] == first) else { return };
        self.must_drain |= answer.is_err() && self.library.drains;
        match answer {
            Ok(()) => {
                let from = if self.library.acknowledges_implicitly { 0 } else { place };
                self.acknowledged.extend(self.waiting.drain(from..=place).flat_map(|(records, _)| records));
            }
            Err(ResponseError::NotLeaderOrFollower) => self.must_drain = true,
            Err(code) if code.is_retriable() => {}
            Err(ResponseError::OutOfOrderSequenceNumber) if place > 0 || self.must_bump => {
                self.must_bump |= self.library.bumps_on_a_gap
            }
            Err(ResponseError::OutOfOrderSequenceNumber | ResponseError::InvalidProducerEpoch) => {
                self.is_broken = true;
                self.waiting.clear();
            }
            Err(ResponseError::MessageTooLarge) if self.library.splits && self.waiting[place].0.len() > 1 => {
                let (records, sequence) = &mut self.waiting[place];
                let second =
                    (records.split_off(records.len() / 2), sequence.map(|base| advance(base, records.len() as i32)));
                self.waiting.insert(place + 1, second);
                self.has_regrouped = true;
            }
            Err(_) => self.fail(place),
        }
    }

    fn fail(&mut self, place: usize) {
        let (records, sequence) = self.waiting.remove(place).expect("it is waiting");
        self.failed.extend(records);
        match self.library.after_failure {
            Recovery::BumpsEpoch => self.must_bump = true,
            Recovery::FailsAllAndBumpsEpoch => {
                let sent = self.waiting.iter().take_while(|(_, sequence)| sequence.is_some()).count();
                self.failed.extend(self.waiting.drain(..sent).flat_map(|(records, _)| records));
                self.must_bump = true;
            }
            Recovery::ReusesSequences => {
                (self.next_sequence, self.has_regrouped) = (sequence.expect("it was sent"), true)
            }
            Recovery::Stops => self.waiting.clear(),
        }
    }
}
