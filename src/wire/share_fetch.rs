//! Streaming a large ShareFetch reply, whose broker addresses come after its records.
//!
//! The frame's size has gone out by the time the addresses are in sight, so they cannot grow. They
//! are only hints about a moved leader: they are blanked, and the consumer asks for metadata.

use super::cursor::{self, Cursor, Malformed};
use super::frame::REPLY_START_BYTES;

/// Walks a reply piece by piece, up to its addresses.
#[derive(Default)]
pub struct Scan {
    at: Place,
    topics_left: usize,
    partitions_left: usize,
}

#[derive(Default, Clone, Copy)]
enum Place {
    #[default]
    Start,
    BetweenTopics,
    BetweenPartitions,
    AfterRecords,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// This many bytes hold no address. They can reach past those that were shown.
    Relay(usize),
    /// Show the same bytes again, with more behind them.
    NeedMore,
    /// The rest of the frame goes through [`blank_addresses`].
    Addresses,
}

impl Scan {
    /// `bytes` start where the last [`Step::Relay`] ended.
    pub fn step(&mut self, bytes: &[u8]) -> Result<Step, Malformed> {
        if matches!(self.at, Place::BetweenTopics) && self.topics_left == 0 {
            return Ok(Step::Addresses);
        }
        let mut cursor = Cursor::new(bytes).flexible(true);
        match self.read(&mut cursor) {
            Ok(unseen) => Ok(Step::Relay(bytes.len() - cursor.rest().len() + unseen)),
            Err(Malformed::Truncated) => Ok(Step::NeedMore),
            Err(error) => Err(error),
        }
    }

    /// Reads one piece, and returns the size of the records behind it. State changes only once the
    /// whole piece was there.
    fn read(&mut self, cursor: &mut Cursor) -> cursor::Result<usize> {
        match self.at {
            Place::Start => {
                cursor.take(REPLY_START_BYTES)?;
                cursor.skip_tags()?;
                let _throttle_time = cursor.i32()?;
                skip_error(cursor)?;
                let _lock_timeout = cursor.i32()?;
                self.topics_left = cursor.count()?;
                self.at = Place::BetweenTopics;
            }
            Place::BetweenTopics => {
                let _topic_id = cursor.take(16)?;
                self.partitions_left = cursor.count()?;
                self.at = Place::BetweenPartitions;
            }
            Place::BetweenPartitions if self.partitions_left == 0 => {
                cursor.skip_tags()?;
                self.topics_left -= 1;
                self.at = Place::BetweenTopics;
            }
            Place::BetweenPartitions => {
                let _index = cursor.i32()?;
                skip_error(cursor)?;
                skip_error(cursor)?;
                let _leader_and_epoch = cursor.take(8)?;
                cursor.skip_tags()?;
                let record_bytes = cursor.length()?.unwrap_or(0);
                self.at = Place::AfterRecords;
                return Ok(record_bytes);
            }
            Place::AfterRecords => {
                for _ in 0..cursor.count()? {
                    let _offsets_and_delivery_count = cursor.take(18)?;
                    cursor.skip_tags()?;
                }
                cursor.skip_tags()?;
                self.partitions_left -= 1;
                self.at = Place::BetweenPartitions;
            }
        }
        Ok(0)
    }
}

fn skip_error(cursor: &mut Cursor) -> cursor::Result<()> {
    cursor.i16()?;
    cursor.string().map(drop)
}

/// Turns the end of a reply into an empty address list of the same size, by way of a tagged field
/// that no client knows.
pub fn blank_addresses(tail: &[u8]) -> Result<Vec<u8>, Malformed> {
    const EMPTY_LIST: u8 = 1;
    const ONE_TAG: u8 = 1;
    const UNASSIGNED_TAG: u8 = 127;
    const SIZE_VARINT_BYTES: usize = 4;

    if Cursor::new(tail).flexible(true).count()? == 0 {
        return Ok(tail.to_vec());
    }
    let mut blank = vec![EMPTY_LIST, ONE_TAG, UNASSIGNED_TAG];
    let padding = tail.len().checked_sub(blank.len() + SIZE_VARINT_BYTES).ok_or(Malformed::Truncated)?;
    cursor::require(padding >> (7 * SIZE_VARINT_BYTES) == 0, "the address list is too long")?;
    // The size is spelled at a fixed width, so that it does not depend on itself.
    let septet = |index: usize| (padding >> (7 * index)) as u8 & 0x7f;
    blank.extend([septet(0) | 0x80, septet(1) | 0x80, septet(2) | 0x80, septet(3)]);
    blank.resize(tail.len(), 0);
    Ok(blank)
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::share_fetch_response::*;

    use super::*;
    use crate::wire::frame::Reply;

    /// Streams `frame` while showing the scan as few bytes as it will take.
    fn stream(frame: &[u8]) -> Vec<u8> {
        let (mut scan, mut relayed, mut shown) = (Scan::default(), 0, 0);
        loop {
            match scan.step(&frame[relayed..relayed + shown]).unwrap() {
                Step::Relay(bytes) => (relayed, shown) = (relayed + bytes, 0),
                Step::NeedMore => shown += 1,
                Step::Addresses => return [&frame[..relayed], &blank_addresses(&frame[relayed..]).unwrap()].concat(),
            }
        }
    }

    #[test]
    fn records_pass_and_addresses_do_not() {
        let partition = PartitionData::default()
            .with_error_message(Some("moved".into()))
            .with_records(Some(vec![7; 1000].into()))
            .with_acquired_records(vec![AcquiredRecords::default(); 3]);
        let topic = ShareFetchableTopicResponse::default().with_partitions(vec![partition, PartitionData::default()]);
        for version in 1..=2 {
            let plain = ShareFetchResponse::default().with_responses(vec![topic.clone(); 2]);
            let frame = Reply::new(1, version, plain.clone()).encode().unwrap();
            assert_eq!(stream(&frame), frame);

            for brokers in [1, 10, 2000] {
                let endpoints = vec![NodeEndpoint::default().with_host("broker".into()); brokers];
                let frame = Reply::new(1, version, plain.clone().with_node_endpoints(endpoints)).encode().unwrap();
                let streamed = stream(&frame);
                assert_eq!(streamed.len(), frame.len());
                assert!(!streamed.windows(6).any(|window| window == b"broker"));
                let reply = Reply::<ShareFetchResponse>::decode(&streamed, version).unwrap().body;
                assert_eq!((reply.responses, reply.node_endpoints), (plain.responses.clone(), vec![]));
            }
        }
    }
}
