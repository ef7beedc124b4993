//! The built binary, as its users run it.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::client::Client;
use super::kafka::{Cluster, KAFKA};
use super::process::Process;
use super::{free_ports, http};

pub fn schemagate() -> Command {
    Command::new(env!("CARGO_BIN_EXE_schemagate"))
}

pub struct Proxy {
    pub process: Process,
    /// For bootstrapping. The brokers, the admin endpoint and the registry follow.
    pub port: u16,
}

impl Proxy {
    /// Rejects on every topic, with the built-in registry.
    pub fn start() -> Self {
        Self::with(json!({}))
    }

    /// The same, with some changes to the config.
    pub fn with(changes: Value) -> Self {
        Self::launch(&KAFKA, free_ports(), changes).ready()
    }

    /// Does not wait for it to be ready.
    pub fn launch(cluster: &Cluster, port: u16, changes: Value) -> Self {
        std::fs::write(Self::config_path(port), Self::config(cluster, port, changes)).unwrap();
        Self::launch_with_file(&Self::config_path(port), port)
    }

    pub fn launch_with_file(path: &Path, port: u16) -> Self {
        Self {
            process: Process::start(schemagate().args(["run", "--config"]).arg(path).env("NO_PROXY", "127.0.0.1")),
            port,
        }
    }

    /// Replaces its config and sends SIGHUP. Returns the config's hash.
    pub fn reload(&self, cluster: &Cluster, changes: Value) -> String {
        let (text, new) =
            (Self::config(cluster, self.port, changes), Self::config_path(self.port).with_extension("new"));
        std::fs::write(&new, &text).unwrap();
        std::fs::rename(new, Self::config_path(self.port)).unwrap();
        self.process.signal("HUP");
        hex::encode(Sha256::digest(text))
    }

    /// Another command, with this proxy's config.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = schemagate();
        command.args(args).arg("--config").arg(Self::config_path(self.port)).env("NO_PROXY", "127.0.0.1");
        command
    }

    /// Its exit status, and all that it printed.
    pub fn says(&self, args: &[&str]) -> (i32, String) {
        let ended = self.command(args).output().unwrap();
        (ended.status.code().unwrap(), String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap())
    }

    /// Its exit status and its JSON.
    pub fn reports(&self, args: &[&str]) -> (i32, Value) {
        let ended = self.command(args).arg("--json").output().unwrap();
        let report = serde_json::from_slice(&ended.stdout);
        (ended.status.code().unwrap(), report.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&ended.stderr))))
    }

    fn config_path(port: u16) -> PathBuf {
        format!("{}/proxy-{port}.yaml", env!("CARGO_TARGET_TMPDIR")).into()
    }

    /// `changes` adds to `kafka` and `listen`, and replaces any other section.
    pub fn config(cluster: &Cluster, port: u16, changes: Value) -> String {
        let mut config = json!({
            "kafka": {"bootstrap": [cluster.bootstrap()]},
            "listen": {"address": format!("127.0.0.1:{port}")},
            "admin": {"address": format!("127.0.0.1:{}", port + 7)},
            "registry": {"kind": "builtin", "address": format!("127.0.0.1:{}", port + 8)},
            "topics": [{"match": "*"}],
        });
        for (name, section) in changes.as_object().unwrap().clone() {
            match (&*name, section) {
                ("kafka" | "listen", Value::Object(more)) => config[name].as_object_mut().unwrap().extend(more),
                (_, section) => config[name] = section,
            }
        }
        serde_yaml::to_string(&config).unwrap()
    }

    pub fn ready(self) -> Self {
        self.log(r#""message":"ready""#);
        self
    }

    /// The first log line that contains `text`.
    pub fn log(&self, text: &str) -> Value {
        serde_json::from_str(&self.process.stderr.find(text)).unwrap()
    }

    pub fn bootstrap(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn broker_port(&self, node: i32) -> u16 {
        self.port + 1 + node as u16
    }

    /// A connection to broker 1, which leads new topics.
    pub fn client(&self) -> Client {
        Client::connect(self.broker_port(1))
    }

    pub fn registry_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port + 8)
    }

    /// Calls the built-in registry: a POST with a body, or else a GET.
    pub fn rest(&self, path: &str, body: Option<Value>) -> (u16, Value) {
        let url = self.registry_url() + path;
        let reply = body.map_or(http().get(&url), |body| http().post(&url).json(&body)).send().unwrap();
        (reply.status().as_u16(), reply.json().unwrap())
    }

    pub fn register(&self, subject: &str, schema: &str) -> i32 {
        let (status, reply) = self.rest(&format!("/subjects/{subject}/versions"), Some(json!({"schema": schema})));
        assert_eq!(status, 200, "{reply}");
        reply["id"].as_i64().unwrap() as i32
    }

    pub fn admin(&self, path: &str) -> (u16, String) {
        let reply = http().get(format!("http://127.0.0.1:{}{path}", self.port + 7)).send().unwrap();
        (reply.status().as_u16(), reply.text().unwrap())
    }

    /// The sum of a metric's series that have these labels.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        let text = self.admin("/metrics").1;
        let series = text.lines().filter_map(|line| line.strip_prefix("schemagate_")?.strip_prefix(name));
        series
            .filter(|line| {
                line.starts_with(['{', ' '])
                    && labels.iter().all(|(label, value)| line.contains(&format!("{label}=\"{value}\"")))
            })
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    }

    pub fn records(&self, outcome: &str) -> u64 {
        self.metric("records_total", &[("outcome", outcome)])
    }
}
