//! A Kafka client that sends exactly what a test says.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    FetchRequest, MetadataRequest, ProduceRequest, ProduceResponse, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use schemagate::wire::batch::{BatchBuilder, Sequence};
use schemagate::wire::codec::Codec;
use schemagate::wire::frame::{Reply, encode_request};

use super::PATIENCE;
use super::kafka::Topic;

/// The newest version of Produce and of Fetch that names topics.
pub const NAMED: i16 = 12;

pub struct Client(Box<dyn Stream>);

trait Stream: Read + Write + Send {}

impl<S: Read + Write + Send> Stream for S {}

pub fn socket(port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

impl Client {
    pub fn try_connect(port: u16) -> io::Result<Self> {
        socket(port).map(Self::over)
    }

    pub fn over(stream: impl Read + Write + Send + 'static) -> Self {
        Self(Box::new(stream))
    }

    /// Logs in by PLAIN, and returns the broker's code.
    pub fn log_in(&mut self, user: &str, password: &str) -> i16 {
        assert_eq!(self.call(&SaslHandshakeRequest::default().with_mechanism("PLAIN".into()), 1).error_code, 0);
        self.call(&SaslAuthenticateRequest::default().with_auth_bytes(format!("\0{user}\0{password}").into()), 2)
            .error_code
    }

    pub fn connect(port: u16) -> Self {
        Self::try_connect(port).unwrap()
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).and_then(|()| self.0.flush())
    }

    pub fn send<R: Request>(&mut self, request: &R, version: i16) {
        self.write(&frame(request, version)).unwrap();
    }

    /// Reads the next frame into `frame`.
    pub fn read_into(&mut self, frame: &mut Vec<u8>) -> io::Result<()> {
        let mut size = [0; 4];
        self.0.read_exact(&mut size)?;
        frame.resize(4 + u32::from_be_bytes(size) as usize, 0);
        frame[..4].copy_from_slice(&size);
        self.0.read_exact(&mut frame[4..])
    }

    pub fn try_receive<M: Decodable + Encodable + HeaderVersion>(&mut self, version: i16) -> io::Result<M> {
        let mut frame = Vec::new();
        self.read_into(&mut frame)?;
        Ok(Reply::decode(&frame, version).unwrap().body)
    }

    pub fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.send(request, version);
        self.try_receive(version).unwrap()
    }

    /// The answers in the next Produce reply, by partition.
    pub fn answers(&mut self, version: i16) -> Vec<PartitionProduceResponse> {
        let topics = self.try_receive::<ProduceResponse>(version).unwrap().responses;
        let mut answers: Vec<_> = topics.into_iter().flat_map(|topic| topic.partition_responses).collect();
        answers.sort_by_key(|answer| answer.index);
        answers
    }

    /// Sends a batch to partition 0, and returns the code and the message.
    pub fn produce(&mut self, topic: &Topic, batch: &[u8]) -> (i16, String) {
        self.send(&produce(topic, &[batch]), NAMED);
        let answer = self.answers(NAMED).remove(0);
        (answer.error_code, answer.error_message.unwrap_or_default().to_string())
    }

    /// Returns once everything sent before has been handled, which acks=0 does not tell.
    pub fn settle(&mut self) {
        assert!(!self.call(&MetadataRequest::default(), 12).brokers.is_empty());
    }

    /// Whether the peer closes the connection without sending anything more.
    pub fn is_closed(&mut self) -> bool {
        match self.0.read(&mut [0]) {
            Ok(read) => read == 0,
            Err(error) => !matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut),
        }
    }
}

pub fn frame<R: Request>(request: &R, version: i16) -> Vec<u8> {
    encode_request(request, version, 1).unwrap()
}

/// A request with acks=all, and one batch for each of the first partitions.
pub fn produce(topic: &Topic, batches: &[&[u8]]) -> ProduceRequest {
    let partition = |(batch, index): (&&[u8], i32)| {
        PartitionProduceData::default().with_index(index).with_records(Some(batch.to_vec().into()))
    };
    let topic = TopicProduceData::default()
        .with_name(topic.wire_name())
        .with_topic_id(topic.id)
        .with_partition_data(batches.iter().zip(0..).map(partition).collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000).with_topic_data(vec![topic])
}

pub fn fetch(topic: &Topic, partition: i32, offset: i64, bytes: i32) -> FetchRequest {
    let partition =
        FetchPartition::default().with_partition(partition).with_fetch_offset(offset).with_partition_max_bytes(bytes);
    let topic =
        FetchTopic::default().with_topic(topic.wire_name()).with_topic_id(topic.id).with_partitions(vec![partition]);
    FetchRequest::default().with_max_bytes(bytes).with_topics(vec![topic])
}

pub fn batch(values: &[impl AsRef<[u8]>]) -> Vec<u8> {
    batch_as(values, Codec::None, Sequence::NONE)
}

pub fn batch_as(values: &[impl AsRef<[u8]>], codec: Codec, sequence: Sequence) -> Vec<u8> {
    let mut builder = builder();
    for value in values {
        builder.push(None, Some(value.as_ref()), &[]);
    }
    builder.build(codec, sequence)
}

pub fn builder() -> BatchBuilder {
    BatchBuilder::new(std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64)
}
