//! A Produce request as a borrowed view of its frame.
//!
//! `kafka-protocol` is not used here: it reserves memory by the counts that a client claims, and a
//! changed request would have to copy every batch.

use std::borrow::Cow;
use std::io::IoSlice;

use bytes::BufMut;
use kafka_protocol::messages::ApiKey;
use uuid::Uuid;

use super::cursor::{self, Malformed, require};
use super::frame;

/// Several times what a broker should lead. It bounds the memory that one frame can make the proxy spend.
const PARTITIONS_MAX: usize = 30_000;
/// Kafka allows 249.
const TOPIC_NAME_BYTES_MAX: usize = 255;
pub const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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
}

#[derive(Debug)]
pub struct ProduceRequest<'a> {
    pub version: i16,
    pub client_id: &'a [u8],
    pub acks: i16,
    pub entries: Vec<Entry<'a>>,
    /// The frame up to its topics.
    preamble: &'a [u8],
}

impl<'a> ProduceRequest<'a> {
    pub fn parse(frame: &'a [u8], version: i16) -> Result<Self, Malformed> {
        let (client_id, mut body) = frame::open_request(frame, ApiKey::Produce, version)?;
        let _transactional_id = body.string()?;
        let acks = body.i16()?;
        let _timeout = body.i32()?;
        let preamble = &frame[..frame.len() - body.rest().len()];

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
                entries.push(Entry { topic, partition: body.i32()?, records: body.bytes()? });
                body.skip_tags()?;
            }
            body.skip_tags()?;
        }
        body.skip_tags()?;
        require(body.rest().is_empty(), "bytes follow the request")?;
        // A broker writes one of the two and gives a single answer for both.
        require(!has_repeats(&entries), "it names a partition twice")?;
        Ok(Self { version, client_id, acks, entries, preamble })
    }

    pub fn expects_reply(&self) -> bool {
        self.acks != 0
    }

    /// The request with other records: one item per entry, `None` to leave the entry out. Returns
    /// `None` if no entry is left.
    pub fn with_records<'b>(&self, records: impl IntoIterator<Item = Option<Cow<'b, [u8]>>>) -> Option<Spliced<'b>> {
        let (entries, batches): (Vec<_>, Vec<_>) =
            self.entries.iter().zip(records).filter_map(|(entry, batch)| Some((entry, batch?))).unzip();
        let topics = || entries.chunk_by(|a, b| a.topic == b.topic);
        let flexible = self.version >= 9;
        let no_tags = &[0][..usize::from(flexible)];

        let mut glue = self.preamble.to_vec();
        let mut places = Vec::with_capacity(batches.len());
        cursor::put_length(&mut glue, topics().count(), flexible);
        for partitions in topics() {
            match partitions[0].topic {
                TopicRef::Id(id) => glue.put_slice(id.as_bytes()),
                TopicRef::Name(name) => {
                    if flexible {
                        cursor::put_length(&mut glue, name.len(), true)
                    } else {
                        glue.put_i16(name.len() as i16)
                    }
                    glue.put_slice(name.as_bytes());
                }
            }
            cursor::put_length(&mut glue, partitions.len(), flexible);
            for entry in partitions {
                glue.put_i32(entry.partition);
                cursor::put_length(&mut glue, batches[places.len()].len(), flexible);
                places.push(glue.len());
                glue.put_slice(no_tags);
            }
            glue.put_slice(no_tags);
        }
        glue.put_slice(no_tags);
        let frame_bytes = glue.len() + batches.iter().map(|batch| batch.len()).sum::<usize>();
        frame::set_size(&mut glue, frame_bytes);
        (!entries.is_empty()).then_some(Spliced { glue, batches, places })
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

/// A frame made of new bytes around borrowed batches.
pub struct Spliced<'a> {
    glue: Vec<u8>,
    batches: Vec<Cow<'a, [u8]>>,
    /// Where in `glue` each batch goes.
    places: Vec<usize>,
}

impl Spliced<'_> {
    pub fn slices(&self) -> Vec<IoSlice<'_>> {
        let mut slices = Vec::with_capacity(2 * self.batches.len() + 1);
        let mut written = 0;
        for (&position, batch) in self.places.iter().zip(&self.batches) {
            slices.extend([IoSlice::new(&self.glue[written..position]), IoSlice::new(batch)]);
            written = position;
        }
        slices.push(IoSlice::new(&self.glue[written..]));
        slices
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
        frame::encode_request(&request, version, 1).unwrap()
    }

    #[test]
    fn a_changed_request_is_what_a_client_would_have_sent() {
        let long = &[1; 300][..];
        for version in 3..=13 {
            let frame = encoded(
                version,
                -1,
                &[("a", 0, Some(long)), ("a", 1, None), ("bb", 0, Some(b"x")), ("a", 2, Some(b"y"))],
            );
            let request = ProduceRequest::parse(&frame, version).unwrap();
            let changed = request
                .with_records(
                    [request.entries[0].records, Some(&[]), None, Some(b"z")].map(|batch| batch.map(Cow::from)),
                )
                .unwrap();
            let bytes: Vec<u8> = changed.slices().iter().flat_map(|slice| slice.to_vec()).collect();
            assert_eq!(bytes, encoded(version, -1, &[("a", 0, Some(long)), ("a", 1, Some(&[])), ("a", 2, Some(b"z"))]));
            assert!(request.with_records(vec![None; 4]).is_none());
        }
    }

    #[test]
    fn ambiguous_or_cut_requests_are_refused() {
        for version in 3..=13 {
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
