//! A Produce request as a borrowed view of its frame.
//!
//! `kafka-protocol` is not used here: it has no version below 3, it reserves memory by the counts that
//! a client claims, and a changed request would have to copy every batch.

use std::borrow::Cow;
use std::io::IoSlice;
use std::ops::Range;

use kafka_protocol::messages::ApiKey;
use uuid::Uuid;

use super::cursor::{self, Cursor, Malformed, require};
use super::frame;

/// Several times what a broker should lead. It bounds the memory that one frame can make the proxy spend.
const PARTITIONS_MAX: usize = 30_000;
/// No client sends any. Each would cost the proxy fifty times the bytes that it takes to send.
const EMPTY_PARTITIONS_MAX: usize = 1000;
/// One message of magic 0 with nothing in it.
const RECORDS_BYTES_MIN: usize = 26;
/// Kafka allows 249.
const TOPIC_NAME_BYTES_MAX: usize = 255;
/// Earlier versions can hold message sets.
pub const FIRST_VERSION_WITH_BATCHES: i16 = 3;
const FIRST_FLEXIBLE_VERSION: i16 = 9;
pub const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TopicRef<'a> {
    Name(&'a str),
    Id(Uuid),
}

/// What a request holds for one partition.
#[derive(Debug)]
pub struct Entry<'a> {
    pub topic: TopicRef<'a>,
    pub partition: i32,
    pub records: Option<&'a [u8]>,
    /// Where the records and their length are in the frame.
    span: Range<usize>,
}

#[derive(Debug)]
pub struct ProduceRequest<'a> {
    pub version: i16,
    pub client_id: &'a [u8],
    pub acks: i16,
    pub entries: Vec<Entry<'a>>,
    frame: &'a [u8],
    acks_at: usize,
}

impl<'a> ProduceRequest<'a> {
    pub fn parse(frame: &'a [u8], version: i16) -> Result<Self, Malformed> {
        let (client_id, mut body) = frame::open_request(frame, ApiKey::Produce, version)?;
        let position = |body: &Cursor| frame.len() - body.rest().len();
        if version >= FIRST_VERSION_WITH_BATCHES {
            let _transactional_id = body.string()?;
        }
        let (acks_at, acks) = (position(&body), body.i16()?);
        let _timeout = body.i32()?;

        let mut entries = Vec::new();
        let topics = body.count()?;
        require(topics <= PARTITIONS_MAX, "it names more than 30,000 topics")?;
        for _ in 0..topics {
            let topic = if version >= FIRST_VERSION_WITH_TOPIC_IDS {
                TopicRef::Id(Uuid::from_bytes(body.fixed()?))
            } else {
                let name = body.string()?.and_then(|name| str::from_utf8(name).ok());
                let name = name.filter(|name| name.len() <= TOPIC_NAME_BYTES_MAX);
                TopicRef::Name(name.ok_or(Malformed::Invalid("a topic name is null, too long or not UTF-8"))?)
            };
            let partitions = body.count()?;
            require(partitions <= PARTITIONS_MAX - entries.len(), "it names more than 30,000 partitions")?;
            for _ in 0..partitions {
                let (partition, start, records) = (body.i32()?, position(&body), body.bytes()?);
                entries.push(Entry { topic, partition, records, span: start..position(&body) });
                body.skip_tags()?;
            }
            body.skip_tags()?;
        }
        body.skip_tags()?;
        require(body.rest().is_empty(), "bytes follow the request")?;
        let empty =
            entries.iter().filter(|entry| entry.records.is_none_or(|records| records.len() < RECORDS_BYTES_MIN));
        require(empty.count() <= EMPTY_PARTITIONS_MAX, "it has more than 1,000 partitions without records")?;
        // A broker writes one of the two and gives a single answer for both.
        require(!has_repeats(&entries), "it names a partition twice")?;
        Ok(Self { version, client_id, acks, entries, frame, acks_at })
    }

    pub fn expects_reply(&self) -> bool {
        self.acks != 0
    }

    /// The request with the records of some entries replaced. It always asks for a reply, because
    /// with acks=0 the broker's error for an emptied partition would close the connection.
    pub fn with_records(&self, replacements: impl IntoIterator<Item = Option<Replacement<'a>>>) -> Spliced<'a> {
        let acks = if self.expects_reply() { self.acks } else { 1 };
        let mut pieces: Vec<Cow<[u8]>> = vec![[&self.frame[..self.acks_at], &acks.to_be_bytes()].concat().into()];
        let mut copied = self.acks_at + size_of_val(&acks);
        for (entry, Replacement(new, old)) in
            self.entries.iter().zip(replacements).filter_map(|(entry, records)| Some((entry, records?)))
        {
            let mut length = Vec::new();
            cursor::put_length(&mut length, new.len() + old.len(), self.version >= FIRST_FLEXIBLE_VERSION);
            pieces.extend([self.frame[copied..entry.span.start].into(), length.into(), new.into(), old.into()]);
            copied = entry.span.end;
        }
        pieces.push(self.frame[copied..].into());
        let frame_bytes = pieces.iter().map(|piece| piece.len()).sum();
        frame::set_size(pieces[0].to_mut(), frame_bytes);
        Spliced(pieces)
    }
}

fn has_repeats(entries: &[Entry]) -> bool {
    if entries.len() < 2 {
        return false;
    }
    let mut partitions: Vec<_> = entries.iter().map(|entry| (entry.partition, entry.topic)).collect();
    partitions.sort_unstable();
    partitions.windows(2).any(|pair| pair[0] == pair[1])
}

/// New records for an entry: these new bytes, and then these that exist.
#[derive(Clone, Default)]
pub struct Replacement<'a>(pub Vec<u8>, pub &'a [u8]);

/// A frame made of new and borrowed pieces.
pub struct Spliced<'a>(Vec<Cow<'a, [u8]>>);

impl Spliced<'_> {
    pub fn slices(&self) -> Vec<IoSlice<'_>> {
        self.0.iter().map(|piece| IoSlice::new(piece)).collect()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::messages::{self, TopicName};

    use super::*;

    /// Encodes a request with `kafka-protocol`. A topic's id is the length of its name.
    pub fn encoded(version: i16, acks: i16, entries: &[(&str, i32, Option<&[u8]>)]) -> Vec<u8> {
        let topics = entries.chunk_by(|a, b| a.0 == b.0).map(|partitions| {
            let data = |&(_, index, records): &(_, _, Option<&[u8]>)| {
                PartitionProduceData::default()
                    .with_index(index)
                    .with_records(records.map(|bytes| bytes.to_vec().into()))
            };
            TopicProduceData::default()
                .with_name(TopicName(partitions[0].0.to_owned().into()))
                .with_topic_id(Uuid::from_u128(partitions[0].0.len() as u128))
                .with_partition_data(partitions.iter().map(data).collect())
        });
        let request = messages::ProduceRequest::default().with_acks(acks).with_topic_data(topics.collect());
        let mut frame = frame::encode_request(&request, version.max(3), 1).unwrap();
        if version < 3 {
            let transactional_id_at = 14 + "schemagate".len();
            frame.drain(transactional_id_at..transactional_id_at + 2);
            frame[7] = version as u8;
            let frame_bytes = frame.len();
            frame::set_size(&mut frame, frame_bytes);
        }
        frame
    }

    #[test]
    fn a_changed_request_is_what_a_client_would_have_sent() {
        let long = &[1; 300][..];
        for (version, (acks, changed_acks)) in (0..=13).zip([(-1, -1), (0, 1), (1, 1)].into_iter().cycle()) {
            let frame = encoded(version, acks, &[("a", 0, Some(long)), ("a", 1, None), ("bb", 0, Some(b"x"))]);
            let changed = ProduceRequest::parse(&frame, version).unwrap().with_records([
                None,
                Some(Replacement::default()),
                Some(Replacement(vec![1], &long[1..])),
            ]);
            assert_eq!(
                changed.0.concat(),
                encoded(version, changed_acks, &[("a", 0, Some(long)), ("a", 1, Some(&[])), ("bb", 0, Some(long))])
            );
        }
    }

    #[test]
    fn ambiguous_or_cut_requests_are_refused() {
        for version in 0..=13 {
            let twice = encoded(version, 1, &[("a", 0, None), ("bb", 0, None), ("a", 0, None)]);
            assert_eq!(
                ProduceRequest::parse(&twice, version).unwrap_err(),
                Malformed::Invalid("it names a partition twice")
            );

            let frame = encoded(version, 1, &[("a", 0, Some(b"x"))]);
            let longer = [&frame[..], &[0]].concat();
            assert_eq!(
                ProduceRequest::parse(&longer, version).unwrap_err(),
                Malformed::Invalid("bytes follow the request")
            );
            assert!((0..frame.len()).all(|cut| ProduceRequest::parse(&frame[..cut], version).is_err()));
        }
    }
}
