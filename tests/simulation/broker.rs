//! One partition, as Kafka treats an idempotent producer.

use kafka_protocol::ResponseError;
use schemagate::gate::ledger::advance;
use schemagate::gate::passage::Position;

/// How many of a producer's batches a broker recognises when they come again.
const REMEMBERED: usize = 5;

#[derive(Debug, Clone)]
pub struct Batch {
    pub epoch: i16,
    pub base: i32,
    /// Each record is its number.
    pub records: Vec<usize>,
}

impl Batch {
    pub fn count(&self) -> i32 {
        self.records.len() as i32
    }
}

#[derive(Default)]
pub struct Broker {
    pub log: Vec<Batch>,
    /// How many batches are on all replicas.
    pub replicated: usize,
    /// It grows with each move of the leader, which alternates between two nodes.
    pub term: usize,
    /// How many batches the follower has.
    followed: usize,
}

impl Broker {
    pub fn leader(&self) -> usize {
        self.term % 2
    }

    /// Returns how many batches must be replicated before the answer is success.
    pub fn append(&mut self, batch: &Batch) -> Result<usize, ResponseError> {
        let is_same =
            |known: &Batch| (known.epoch, known.base, known.count()) == (batch.epoch, batch.base, batch.count());
        let Position::Expects { epoch, sequence } = self.position(self.leader()) else {
            self.log.push(batch.clone());
            return Ok(self.log.len());
        };
        if batch.epoch < epoch {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        if let Some(back) = self.log.iter().rev().take(REMEMBERED).position(is_same) {
            return Ok(self.log.len() - back);
        }
        if batch.base != if batch.epoch == epoch { sequence } else { 0 } {
            return Err(ResponseError::OutOfOrderSequenceNumber);
        }
        self.log.push(batch.clone());
        Ok(self.log.len())
    }

    pub fn position(&self, node: usize) -> Position {
        let known = if node == self.leader() { &self.log[..] } else { &self.log[..self.followed] };
        known.last().map_or(Position::Unknown, |last| Position::Expects {
            epoch: last.epoch,
            sequence: advance(last.base, last.count()),
        })
    }

    pub fn replicate(&mut self) {
        (self.followed, self.replicated) = (self.replicated, self.log.len());
    }

    /// The new leader can lack what was not replicated.
    pub fn move_leader(&mut self, rng: &mut fastrand::Rng) {
        self.log.truncate(rng.usize(self.replicated..=self.log.len()));
        self.term += 1;
    }
}
