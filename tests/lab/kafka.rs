//! A real Apache Kafka cluster in KRaft mode.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::LazyLock;

use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::*;
use schemagate::wire::batch::{Batch, Sequence};
use schemagate::wire::codec::{Codec, Inflater};
use schemagate::wire::record::Record;
use uuid::Uuid;

use super::client::{self, Client, NAMED};
use super::{QUICK_START, eventually, free_ports, java_with};

/// Three brokers, with ids 1 to 3, shared by all tests of a process.
pub static KAFKA: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(Setup { brokers: 3, ..Setup::default() }));

/// With [`BRIEF_TOPIC`], it keeps a benchmark's disk use to about a gigabyte.
pub const BRIEF_BROKER: &str = "log.retention.check.interval.ms=200\nlog.initial.task.delay.ms=0";
pub const BRIEF_TOPIC: [(&str, &str); 3] =
    [("segment.bytes", "67108864"), ("retention.bytes", "67108864"), ("file.delete.delay.ms", "0")];

const CLUSTER_ID: &str = "c2NoZW1hZ2F0ZS1sYWItMQ";

pub struct Cluster {
    setup: Setup,
    directory: PathBuf,
    /// Each stops, and deletes its data, when its standard input closes.
    nodes: Vec<Child>,
    /// How often the last broker has changed its port.
    moves: u16,
}

pub struct Setup {
    pub brokers: u16,
    /// The lab component that has its jars.
    pub release: &'static str,
    /// The controller's port. Broker N's is N more.
    pub first_port: u16,
    pub java_flags: &'static [&'static str],
    /// These overrule the usual ones.
    pub settings: String,
    pub format_args: Vec<String>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            brokers: 1,
            release: "kafka",
            first_port: free_ports(),
            java_flags: &QUICK_START,
            settings: String::new(),
            format_args: vec![],
        }
    }
}

/// Broker 1 leads all its partitions until a test moves them.
#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

impl Topic {
    /// One that the test did not create.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), id: Uuid::nil() }
    }

    pub fn quarantine(&self) -> Self {
        Self::named(&format!("_schemagate.quarantine.{}", self.name))
    }

    pub fn wire_name(&self) -> TopicName {
        TopicName(self.name.clone().into())
    }
}

impl Cluster {
    pub fn start(setup: Setup) -> Self {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("kafka-{}", setup.first_port));
        _ = std::fs::remove_dir_all(&directory);
        std::fs::create_dir_all(&directory).unwrap();
        let (count, controller_port) = (setup.brokers, setup.first_port);
        let mut cluster = Self { setup, directory, nodes: Vec::new(), moves: 0 };
        for node in 1..=count {
            let port = cluster.port(node.into());
            // One controller starts sooner than three.
            let (roles, controller) = if node == 1 {
                (",controller", format!(",CONTROLLER://127.0.0.1:{controller_port}"))
            } else {
                ("", String::new())
            };
            let text = format!(
                "node.id={node}
                process.roles=broker{roles}
                listeners=PLAINTEXT://127.0.0.1:{port}{controller}
                advertised.listeners=PLAINTEXT://127.0.0.1:{port}
                controller.listener.names=CONTROLLER
                controller.quorum.voters=1@127.0.0.1:{controller_port}
                log.dirs={}
                auto.create.topics.enable=false
                fetch.max.bytes=1073741824
                auto.leader.rebalance.enable=false
                broker.session.timeout.ms=60000
                group.initial.rebalance.delay.ms=0
                log.cleaner.dedupe.buffer.size=8388608
                replica.fetch.wait.max.ms=100
                replica.fetch.backoff.ms=50
                offsets.topic.num.partitions=1
                offsets.topic.replication.factor={count}
                transaction.state.log.num.partitions=1
                transaction.state.log.replication.factor={count}
                transaction.state.log.min.isr=1
                share.coordinator.state.topic.num.partitions=1
                {}",
                cluster.directory.join(node.to_string()).display(),
                cluster.setup.settings
            );
            std::fs::write(cluster.directory.join(format!("{node}.properties")), text).unwrap();
            cluster.nodes.push(cluster.spawn(node.into()));
        }
        cluster.await_brokers();
        cluster
    }

    /// Stops a broker in an orderly way.
    pub fn stop(&mut self, node: i32) {
        self.signal(node, "TERM");
        // While its input stays open, it keeps its data.
        let _input = self.nodes[node as usize - 1].stdin.take();
        self.nodes[node as usize - 1].wait().unwrap();
    }

    /// Starts the last broker, which was stopped, on another port.
    pub fn resume_elsewhere(&mut self, node: i32) {
        self.moves += 1;
        let (listener, path) =
            (format!("PLAINTEXT://127.0.0.1:{}", self.port(node)), self.directory.join(format!("{node}.properties")));
        writeln!(
            File::options().append(true).open(path).unwrap(),
            "\nlisteners={listener}\nadvertised.listeners={listener}"
        )
        .unwrap();
        self.nodes[node as usize - 1] = self.spawn(node);
        self.await_brokers();
    }

    /// Waits until the broker is back and in step on `topic`.
    pub fn restart(&mut self, node: i32, topic: &Topic) {
        self.stop(node);
        self.nodes[node as usize - 1] = self.spawn(node);
        self.await_brokers();
        eventually("all replicas in step", || {
            (self.describe(topic, node).partitions.first()?.isr_nodes.len() == self.nodes.len()).then_some(())
        });
    }

    pub fn signal(&self, node: i32, name: &str) {
        super::process::signal(&self.nodes[node as usize - 1], name);
    }

    fn spawn(&self, node: i32) -> Child {
        let file = |ending| self.directory.join(format!("{node}{ending}"));
        let log = File::options().create(true).append(true).open(file(".log")).unwrap();
        let mut broker = java_with(self.setup.release, self.setup.java_flags);
        broker
            .arg("Broker")
            .args([file(""), file(".properties")])
            .args(["-t", CLUSTER_ID])
            .args(&self.setup.format_args);
        broker.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
    }

    fn await_brokers(&self) {
        for node in self.ids() {
            eventually(&format!("all brokers up; their logs are in {}", self.directory.display()), || {
                let mut client = Client::try_connect(self.port(node)).ok()?;
                client.write(&client::frame(&MetadataRequest::default(), 12)).ok()?;
                (client.try_receive::<MetadataResponse>(12).ok()?.brokers.len() == self.nodes.len()).then_some(())
            });
        }
    }

    pub fn ids(&self) -> std::ops::RangeInclusive<i32> {
        1..=self.nodes.len() as i32
    }

    pub fn port(&self, node: i32) -> u16 {
        self.setup.first_port + node as u16 + if node as u16 == self.setup.brokers { self.moves } else { 0 }
    }

    pub fn bootstrap(&self) -> String {
        format!("127.0.0.1:{}", self.port(1))
    }

    /// A connection that does not go through a proxy.
    pub fn direct(&self, node: i32) -> Client {
        Client::connect(self.port(node))
    }

    /// Creates a topic with a name of its own.
    pub fn topic(&self, partitions: i32) -> Topic {
        self.create_topic(&format!("orders-{}", Uuid::new_v4().simple()), partitions, &[])
    }

    pub fn create_topic(&self, name: &str, partitions: i32, settings: &[(&'static str, &'static str)]) -> Topic {
        let mut topic = Topic::named(name);
        let assignment =
            |index| CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(self.replicas(1));
        let setting = |&(name, value): &(&'static str, &'static str)| {
            CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
        };
        let creatable = CreatableTopic::default()
            .with_name(topic.wire_name())
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments((0..partitions).map(assignment).collect())
            .with_configs(settings.iter().map(setting).collect());
        let created =
            self.direct(1).call(&CreateTopicsRequest::default().with_topics(vec![creatable]), 7).topics.remove(0);
        assert_eq!(created.error_code, 0, "{created:?}");
        topic.id = created.topic_id;
        self.await_leader(&topic, 1);
        topic
    }

    pub fn delete_topic(&self, topic: &Topic) {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![topic.wire_name()]).with_timeout_ms(60_000);
        assert_eq!(self.direct(1).call(&request, 5).responses[0].error_code, 0);
    }

    /// Moves the leader of a topic that has one partition.
    pub fn move_leader(&self, topic: &Topic, node: i32) {
        let partition = ReassignablePartition::default().with_replicas(Some(self.replicas(node)));
        let reordered = ReassignableTopic::default().with_name(topic.wire_name()).with_partitions(vec![partition]);
        let mut client = self.direct(1);
        client.call(&AlterPartitionReassignmentsRequest::default().with_topics(vec![reordered]), 0);
        let partitions = TopicPartitions::default().with_topic(topic.wire_name()).with_partitions(vec![0]);
        let election = ElectLeadersRequest::default().with_topic_partitions(Some(vec![partitions]));
        eventually("an election", || {
            client.call(&election, 2);
            (self.describe(topic, 1).partitions[0].leader_id == node).then_some(())
        });
        self.await_leader(topic, node);
    }

    /// The batches that a partition holds, once all its records are on all replicas.
    pub fn batches(&self, topic: &Topic, partition: i32) -> Vec<Vec<u8>> {
        let mut leader = self.direct(self.leader(topic));
        let stored =
            leader.call(&client::fetch(topic, partition, 0, 1 << 30), NAMED).responses.remove(0).partitions.remove(0);
        assert_eq!(stored.error_code, 0);
        let (mut rest, mut batches) = (stored.records.as_deref().unwrap_or_default(), Vec::new());
        while !rest.is_empty() {
            batches.push(rest.split_off(..rest.len() - Batch::split(rest).unwrap().1.len()).unwrap().to_vec());
        }
        batches
    }

    /// Each record's timestamp, and its key, value and headers as they are written.
    pub fn records(&self, topic: &Topic, partition: i32) -> Vec<(i64, Vec<u8>)> {
        let (mut inflater, mut all) = (Inflater::new(64 << 20), Vec::new());
        for bytes in self.batches(topic, partition) {
            let batch = Batch::only(&bytes).unwrap();
            let mut records = batch.records(inflater.inflate(batch.codec, batch.payload).unwrap());
            while let Some(record) = records.read().unwrap().filter(|_| !batch.is_control()) {
                all.push((batch.timestamp_of(&record), record.content().to_vec()));
            }
        }
        all
    }

    /// The values in partition 0.
    pub fn values(&self, topic: &Topic) -> Vec<Vec<u8>> {
        let value = |(_, content): (_, Vec<u8>)| Record::of(&content).unwrap().value.unwrap().bytes().to_vec();
        self.records(topic, 0).into_iter().map(value).collect()
    }

    /// The start of a new idempotent producer's stream.
    pub fn new_producer(&self) -> Sequence {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let ask = || Some(self.direct(1).call(&request, 4).producer_id.0).filter(|&producer_id| producer_id >= 0);
        Sequence { producer_id: eventually("a producer id", ask), epoch: 0, base: 0 }
    }

    pub fn settings<const N: usize>(&self, topic: &Topic, names: [&str; N]) -> [String; N] {
        let resource = describe_configs_request::DescribeConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name(topic.name.clone().into())
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let configs = self.direct(self.leader(topic)).call(&request, 4).results.remove(0).configs;
        names.map(|name| {
            configs.iter().find(|config| &*config.name == name).unwrap().value.as_ref().unwrap().to_string()
        })
    }

    /// Of partition 0.
    pub fn leader(&self, topic: &Topic) -> i32 {
        eventually("the topic", || Some(self.describe(topic, 1).partitions.first()?.leader_id.0))
    }

    pub fn has(&self, topic: &Topic) -> bool {
        self.describe(topic, 1).error_code == 0
    }

    /// The same, for records that were written with less than acks=all.
    pub fn await_values(&self, topic: &Topic, count: usize) -> Vec<Vec<u8>> {
        eventually("all records", || Some(self.values(topic)).filter(|values| values.len() >= count))
    }

    pub fn codecs(&self, topic: &Topic) -> Vec<Codec> {
        self.batches(topic, 0).iter().map(|bytes| Batch::only(bytes).unwrap().codec).collect()
    }

    fn replicas(&self, leader: i32) -> Vec<BrokerId> {
        [leader].into_iter().chain(self.ids().filter(|&node| node != leader)).map(BrokerId).collect()
    }

    fn describe(&self, topic: &Topic, node: i32) -> MetadataResponseTopic {
        let wanted = MetadataRequestTopic::default().with_name(Some(topic.wire_name()));
        self.direct(node).call(&MetadataRequest::default().with_topics(Some(vec![wanted])), 12).topics.remove(0)
    }

    /// Waits until the leader serves every partition, and the other brokers turn them down.
    fn await_leader(&self, topic: &Topic, leader: i32) {
        for node in self.ids() {
            eventually("a leader that all brokers know", || {
                let described = Some(self.describe(topic, node)).filter(|described| described.topic_id == topic.id)?;
                let is_settled = |partition: &metadata_response::MetadataResponsePartition| {
                    // Version 10 is the last that followers do not serve.
                    let reply = self.direct(node).call(&client::fetch(topic, partition.partition_index, 0, 1), 10);
                    partition.leader_id == leader
                        && reply.responses[0].partitions[0].error_code == if node == leader { 0 } else { 6 }
                };
                described.partitions.iter().all(is_settled).then_some(())
            });
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // A test that failed can have left one paused.
        for node in &mut self.nodes {
            if node.try_wait().is_ok_and(|ended| ended.is_none()) {
                super::process::signal(node, "CONT");
                // Waiting closes its standard input.
                _ = node.wait();
            }
        }
    }
}
