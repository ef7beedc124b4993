//! The compose file and the Helm chart, as far as they can be checked without a container engine.

mod lab;

use std::process::Command;

use lab::kafka::{Cluster, Setup};
use lab::process::Process;
use lab::proxy::Proxy;
use lab::{component, free_ports, tool};
use schemagate::config::{Config, Files};
use serde::Deserialize;
use serde_json::{Value, json};

const CHART: &str = "deploy/helm/schemagate";

fn load(text: &str) -> Config {
    Config::parse(&text.replace("${", "_{"), &mut Files::default()).unwrap()
}

/// The chart's objects by kind.
fn render(values: Value) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &values).unwrap();
    Process::output(
        tool("helm").args(["lint", "--strict", "--kube-version", "1.30", CHART, "--values"]).arg(file.path()),
    );
    let rendered = Process::output(
        tool("helm").args(["template", "gate", CHART, "--namespace", "data", "--values"]).arg(file.path()),
    )
    .join("\n");
    let objects = serde_yaml::Deserializer::from_str(&rendered).map(|object| Value::deserialize(object).unwrap());
    objects.map(|object| (object["kind"].as_str().unwrap().to_owned(), object)).collect()
}

#[test]
fn the_charts_service_has_the_ports_that_its_config_advertises() {
    let registry = json!({"kind": "builtin", "username": "ci", "password": "${PASSWORD}"});
    let changed = json!({
        "config": {"registry": registry, "listen": {"brokers": {"1000001": {"port": 9000}}}, "limits": {"connections": 2_000_000}},
        "service": {"port": 9092, "brokerIds": [7, 1_000_001]},
        "envFromSecrets": ["passwords"],
        "mountedSecrets": ["tls"],
    });
    for (values, brokers, other_ports) in [(json!({}), &[0, 1, 2, 3][..], &[][..]), (changed, &[7, 1_000_001], &[8081])]
    {
        let objects = render(values);
        let listen = load(objects["ConfigMap"]["data"]["schemagate.yaml"].as_str().unwrap()).fixed.proxy.listen;
        assert_eq!(listen.advertise, format!("{}.data.svc", objects["Service"]["metadata"]["name"].as_str().unwrap()));
        let advertised = brokers.iter().map(|&node| listen.route(node).unwrap().1.port);
        let expected: Vec<_> =
            [listen.address.port()].into_iter().chain(advertised).chain(other_ports.iter().copied()).collect();
        let ports: Value =
            objects["Service"]["spec"]["ports"].as_array().unwrap().iter().map(|port| port["port"].clone()).collect();
        assert_eq!(ports, json!(expected));
    }
}

#[test]
fn the_chart_rolls_its_pods_only_for_what_a_reload_cannot_change() {
    let pods = |config: Value| render(json!({"config": config}))["Deployment"]["spec"]["template"].clone();
    assert_eq!(pods(json!({})), pods(json!({"topics": [{"match": "orders"}]})));
    assert_ne!(pods(json!({})), pods(json!({"limits": {"memory": "128MiB"}})));
}

#[test]
fn the_compose_file_publishes_what_its_config_advertises() {
    let compose: Value =
        serde_json::from_str(&Process::output(tool("docker-compose").args(["config", "--format", "json"])).concat())
            .unwrap();
    let services = &compose["services"];
    let mounted =
        |service: &str| std::fs::read_to_string(services[service]["volumes"][0]["source"].as_str().unwrap()).unwrap();
    let yaml = |service| serde_yaml::from_str::<Value>(&mounted(service)).unwrap();

    let fixed = load(&mounted("schemagate")).fixed;
    let node = services["kafka"]["environment"]["KAFKA_NODE_ID"].as_str().unwrap().parse().unwrap();
    let ports = services["schemagate"]["ports"].as_array().unwrap();
    for port in [fixed.proxy.listen.address.port(), fixed.proxy.listen.route(node).unwrap().1.port, fixed.admin.port()]
    {
        assert!(
            ports.iter().any(|mapping| mapping["target"] == port && mapping["published"] == port.to_string()),
            "{port}"
        );
    }
    assert_eq!(
        services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"],
        format!("PLAINTEXT://{}", fixed.bootstrap[0])
    );
    assert_eq!(
        yaml("prometheus")["scrape_configs"][0]["static_configs"][0]["targets"][0],
        format!("schemagate:{}", fixed.admin.port())
    );
    assert_eq!(yaml("grafana")["datasources"][0]["url"], "http://prometheus:9090");
}

#[test]
fn the_sample_producer_gets_both_verdicts() {
    let (cluster, port) = (Cluster::start(Setup::default()), free_ports());
    let registry = json!({"kind": "builtin", "address": format!("127.0.0.1:{}", port + 8), "username": "writer", "password": "pw"});
    let proxy = Proxy::launch(&cluster, port, json!({"registry": registry})).ready();
    cluster.create_topic("orders", 1, &[]);
    let mut command = Command::new(component("python").join("bin/python"));
    command.args(["-u", "deploy/compose/producer.py"]);
    let producer = Process::start(command.envs([
        ("BOOTSTRAP", proxy.bootstrap()),
        ("REGISTRY_URL", proxy.registry_url()),
        ("REGISTRY_LOGIN", "writer:pw".into()),
    ]));
    assert_eq!(
        producer.stdout.take(11)[8..],
        ["written at offset 8", "refused: Broker: Broker failed to validate record", "written at offset 9"]
    );
}
