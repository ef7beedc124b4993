//! What the stock serializers write, through the proxy to real Kafka, with their own registries.

mod lab;

use lab::client::builder;
use lab::kafka::{KAFKA, Topic};
use lab::outside::{REGION, Serialized, Serializers, Server, glue_proxy};
use lab::process::Process;
use lab::proxy::Proxy;
use lab::{SOURCES, http, python};
use schemagate::wire::batch::Sequence;
use schemagate::wire::codec::Codec;
use serde_json::{Value, json};

const INVALID_RECORD: i16 = 87;
const APICURIO_CLASSES: [(&str, &str); 3] = [
    ("avro", "io.apicurio.registry.serde.avro.AvroKafkaSerializer"),
    ("protobuf", "io.apicurio.registry.serde.protobuf.ProtobufKafkaSerializer"),
    ("json", "io.apicurio.registry.serde.jsonschema.JsonSchemaKafkaSerializer"),
];

/// A record that a serializer wrote for a topic of its own, and the `value` settings that go with it.
struct Case {
    topic: Topic,
    record: Serialized,
    settings: Value,
}

fn rules(cases: &[Case]) -> Value {
    let own = cases.iter().map(|case| json!({"match": case.topic.name, "value": case.settings}));
    own.chain([json!({"match": "*"})]).collect()
}

fn send(proxy: &Proxy, topic: &Topic, record: &Serialized) -> (i16, String) {
    let headers: Vec<_> = record.headers.iter().map(|(name, value)| (name.as_bytes(), Some(&value[..]))).collect();
    proxy
        .client()
        .produce(topic, &builder().push(None, Some(&record.value), &headers).build(Codec::None, Sequence::NONE))
}

/// Every sample has "tea" as its `sku`. Where that is compressed, the checksum is damaged instead.
fn passes_and_damaged_is_refused(proxy: &Proxy, Case { topic, record, settings }: &Case) {
    assert_eq!(send(proxy, topic, record), (0, String::new()), "{record:02x?} under {settings}");
    let mut damaged = record.clone();
    let tea = record.value.windows(3).position(|window| window == b"tea");
    // JSON gets a capital, which only its schema can object to.
    let is_json = record.value.ends_with(b"tea\"}");
    damaged.value[tea.unwrap_or(record.value.len() - 1)] ^= if is_json { 0x20 } else { 0x80 };
    let (code, message) = send(proxy, topic, &damaged);
    assert!(code == INVALID_RECORD && message.starts_with("invalid_payload"), "{message}");
    assert!(KAFKA.values(topic).iter().all(|stored| *stored == record.value) && !KAFKA.values(topic).is_empty());
}

#[test]
fn confluents_python_serializers_with_the_built_in_registry() {
    let cases =
        ["avro", "protobuf", "json"].map(|format| ["prefix", "header"].map(|place| (format, place, KAFKA.topic(1))));
    let cases = cases.as_flattened();
    let rule = |(_, place, topic): &(_, &str, Topic)| json!({"match": topic.name, "value": {"strategy": if *place == "header" { "topic_record" } else { "topic" }}});
    let proxy = Proxy::with(json!({"topics": cases.iter().map(rule).collect::<Value>()}));
    let mut script = python("python-formats", "formats.py");
    script.args([proxy.bootstrap(), proxy.registry_url()]).env("NO_PROXY", "127.0.0.1");
    let said = Process::output(
        script.args(cases.iter().map(|(format, place, topic)| format!("{format}:{place}:{}", topic.name))),
    );
    assert_eq!(said, ["ok", "INVALID_RECORD", r#"{"sku": "tea", "total": {"cents": 500}}"#].repeat(6));
    assert_eq!(proxy.metric("violations_total", &[("reason", "invalid_payload")]), 6);
}

#[test]
fn glues_java_serializer_against_moto() {
    const CLASS: &str = "com.amazonaws.services.schemaregistry.serializers.GlueSchemaRegistryKafkaSerializer";
    let (moto, mut serializers, mut cases) = (Server::moto(), Serializers::start("glue-serde"), Vec::new());
    for (sample, format) in [("avro", "AVRO"), ("protobuf", "PROTOBUF"), ("glue-json", "JSON")] {
        for (compression, byte) in [("NONE", 0), ("ZLIB", 5)] {
            let settings = format!(
                "endpoint={} region={REGION} schemaAutoRegistrationEnabled=true dataFormat={format} compression={compression}",
                moto.url
            );
            let topic = KAFKA.topic(1);
            let record = serializers.serialize(CLASS, sample, &topic.name, &settings);
            assert_eq!(record.value[1], byte);
            cases.push(Case { topic, record, settings: json!({}) });
        }
    }
    let bare = Serialized { value: br#"{"sku":"tea"}"#.into(), headers: vec![] };
    let settings = json!({"framing": "none", "subject": cases[4].topic.name});
    cases.push(Case { topic: KAFKA.topic(1), record: bare, settings });
    cases[0].settings = json!({"versions": "latest"});

    let (id, secret) = moto.demand_signatures();
    let impostor = glue_proxy(&moto.url, (&id, "wrong"), rules(&cases));
    assert_eq!(send(&impostor, &cases[0].topic, &cases[0].record).0, 19, "a refused login is an outage");
    let proxy = glue_proxy(&moto.url, (&id, &secret), rules(&cases));
    cases.iter().for_each(|case| passes_and_damaged_is_refused(&proxy, case));
    assert!(send(&proxy, &cases[1].topic, &cases[0].record).1.starts_with("wrong_subject"));
    cases[0].record.value[2] ^= 1;
    assert!(send(&proxy, &cases[0].topic, &cases[0].record).1.starts_with("unknown_schema_id"));
}

struct Apicurio {
    server: Server,
    version_2: Serializers,
    version_3: Serializers,
}

impl Apicurio {
    fn start() -> Self {
        let [version_2, version_3] = ["apicurio-2-serde", "apicurio-3-serde"].map(Serializers::start);
        Self { server: Server::apicurio(), version_2, version_3 }
    }

    /// Each of `settings` is without its `apicurio.registry.`.
    fn serialize(&mut self, release: u8, (sample, class): (&str, &str), topic: &Topic, settings: &str) -> Serialized {
        let location = if sample == "json" { "artifact.schema.location=order.json" } else { "" };
        let settings = format!("url={}/apis/registry/v2 {location} {settings}", self.server.url);
        let settings: String =
            settings.split_whitespace().map(|setting| format!(" apicurio.registry.{setting}")).collect();
        let serializers = if release == 2 { &mut self.version_2 } else { &mut self.version_3 };
        serializers.serialize(class, sample, &topic.name, &settings)
    }

    /// A case for each format.
    fn cases(&mut self, release: u8, serializer_settings: &str, settings: &Value) -> [Case; 3] {
        APICURIO_CLASSES.map(|format| {
            let topic = KAFKA.topic(1);
            // This server stores what 3.x registers in a form that its Confluent API cannot serve.
            if serializer_settings.contains("artifact.version") {
                self.serialize(2, format, &topic, "auto-register=true");
            }
            Case {
                record: self.serialize(release, format, &topic, serializer_settings),
                topic,
                settings: settings.clone(),
            }
        })
    }

    fn proxy(&self, kind: &str, path: &str, cases: &[Case]) -> Proxy {
        Proxy::with(
            json!({"registry": {"kind": kind, "url": format!("{}{path}", self.server.url)}, "topics": rules(cases)}),
        )
    }
}

#[test]
fn apicurios_serializers_through_its_own_api() {
    let (mut apicurio, mut cases) = (Apicurio::start(), Vec::new());
    for (release, serializer_settings, settings) in [
        (2, "", json!({})),
        (2, "headers.enabled=false", json!({"id_kind": "global", "id_bytes": 8})),
        (2, "artifact.group-id=shop", json!({"group": "shop", "versions": "latest"})),
        (3, "", json!({})),
        (3, "headers.enabled=true", json!({})),
        (3, "serde.send-indexes=true use-id=globalId", json!({"id_kind": "global", "message_index": true})),
    ] {
        cases.extend(apicurio.cases(release, &format!("auto-register=true {serializer_settings}"), &settings));
    }
    for (class, strategy) in [("RecordIdStrategy", "record"), ("TopicRecordIdStrategy", "topic_record")] {
        let (topic, class) = (KAFKA.topic(1), format!("io.apicurio.registry.serde.avro.strategy.{class}"));
        let record = apicurio.serialize(
            2,
            APICURIO_CLASSES[0],
            &topic,
            &format!("auto-register=true artifact-resolver-strategy={class}"),
        );
        cases.push(Case { topic, record, settings: json!({"strategy": strategy}) });
    }
    let bare = Serialized { value: br#"{"sku":"tea"}"#.into(), headers: vec![] };
    let settings = json!({"framing": "none", "subject": format!("{}-value", cases[2].topic.name)});
    cases.push(Case { topic: KAFKA.topic(1), record: bare, settings });

    // A later version, with a name that is no number, must not hide the first.
    let artifact = |case: &Case| {
        format!("{}/apis/registry/v2/groups/default/artifacts/{}-value", apicurio.server.url, case.topic.name)
    };
    let later = std::fs::read_to_string(format!("{SOURCES}/serializers/order.avsc")).unwrap().replace("sku", "name");
    for case in [&cases[0], &cases[3]] {
        let request = http().post(artifact(case) + "/versions").header("x-registry-version", "2.0.0");
        request
            .header("content-type", "application/json")
            .body(later.clone())
            .send()
            .unwrap()
            .error_for_status()
            .unwrap();
    }
    let proxy = apicurio.proxy("apicurio", "", &cases);
    cases.iter().for_each(|case| passes_and_damaged_is_refused(&proxy, case));
    for elsewhere in &cases[..3] {
        assert!(send(&proxy, &cases[9].topic, &elsewhere.record).1.starts_with("wrong_subject"));
    }
    let mut unknown = cases[9].record.clone();
    unknown.value[2] = 1;
    assert!(send(&proxy, &cases[9].topic, &unknown).1.starts_with("unknown_schema_id"));

    // The server then denies that the global id exists.
    let disable = http().put(artifact(&cases[0]) + "/versions/1/state").json(&json!({"state": "DISABLED"}));
    disable.send().unwrap().error_for_status().unwrap();
    let (code, message) =
        send(&apicurio.proxy("apicurio", "/apis/registry/v2", &cases), &cases[0].topic, &cases[0].record);
    assert!(code == INVALID_RECORD && message.starts_with("unknown_schema_id"), "{message}");
}

#[test]
fn apicurios_serializers_through_its_confluent_api() {
    let (mut apicurio, mut cases) = (Apicurio::start(), Vec::new());
    for (release, serializer_settings, settings) in [
        (2, "auto-register=true use-id=contentId", json!({"framing": "apicurio"})),
        (2, "auto-register=true use-id=contentId headers.enabled=false", json!({"framing": "apicurio", "id_bytes": 8})),
        (3, "artifact.version=1", json!({"framing": "apicurio"})),
        (3, "artifact.version=1 serde.send-type-ref=false serde.send-indexes=true", json!({"versions": "latest"})),
    ] {
        cases.extend(apicurio.cases(release, serializer_settings, &settings));
    }
    let by_global_id = apicurio.serialize(2, APICURIO_CLASSES[0], &cases[0].topic, "auto-register=true");
    let proxy = apicurio.proxy("confluent", "/apis/ccompat/v6", &cases);
    cases.iter().for_each(|case| passes_and_damaged_is_refused(&proxy, case));
    assert!(send(&proxy, &cases[0].topic, &by_global_id).1.contains("`id_kind`"));
    assert!(send(&proxy, &cases[0].topic, &cases[1].record).1.starts_with("wrong_subject"));

    let by_guid = Serialized { value: b"\x06tea".into(), headers: vec![("__value_schema_id".into(), vec![1; 17])] };
    assert!(send(&proxy, &cases[9].topic, &by_guid).1.starts_with("unknown_schema_id"));
    assert_eq!(proxy.metric("registry_fetches_total", &[("result", "failed")]), 0);
}
