//! Real outside registries, and the Java serializers that go with them.

use std::process::Command;

use serde_json::{Value, json};

use super::kafka::KAFKA;
use super::process::Process;
use super::proxy::{Proxy, schemagate};
use super::{QUICK_START, SOURCES, component, eventually, free_ports, http};

pub const REGION: &str = "us-east-1";

pub struct Server {
    pub url: String,
    _process: Process,
}

impl Server {
    /// Apicurio 2.3, in memory.
    pub fn apicurio() -> Self {
        let (port, mut java) = (free_ports(), Command::new("java"));
        java.args(QUICK_START).args(["-Dquarkus.http.host=127.0.0.1", &format!("-Dquarkus.http.port={port}"), "-jar"]);
        Self::start(java.arg(component("apicurio").join("server.jar")), port, "/apis/registry/v2/search/artifacts")
    }

    /// moto, for Glue.
    pub fn moto() -> Self {
        let (port, mut moto) = (free_ports(), Command::new(component("moto").join("bin/moto_server")));
        Self::start(
            with_aws_keys(&mut moto, "lab", "lab").args(["-H", "127.0.0.1", "-p", &port.to_string()]),
            port,
            "/moto-api/",
        )
    }

    fn start(command: &mut Command, port: u16, ready_path: &str) -> Self {
        let (process, url) = (Process::start(command), format!("http://127.0.0.1:{port}"));
        eventually("the registry", || http().get(format!("{url}{ready_path}")).send().ok()?.error_for_status().ok());
        Self { url, _process: process }
    }

    /// Has moto check every signature from now on. Returns keys that may only read schema versions.
    pub fn demand_signatures(&self) -> (String, String) {
        let iam = |action: &str, more: &[(&str, &str)]| {
            let form = [&[("Action", action), ("Version", "2010-05-08"), ("UserName", "proxy")], more].concat();
            let scope = format!("AWS4-HMAC-SHA256 Credential=lab/20270101/{REGION}/iam/aws4_request");
            http()
                .post(&self.url)
                .header("authorization", scope)
                .form(&form)
                .send()
                .unwrap()
                .error_for_status()
                .unwrap()
                .text()
                .unwrap()
        };
        let policy = json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "glue:GetSchemaVersion", "Resource": "*"}]});
        iam("CreateUser", &[]);
        iam("PutUserPolicy", &[("PolicyName", "read"), ("PolicyDocument", &policy.to_string())]);
        let keys = iam("CreateAccessKey", &[]);
        http().post(format!("{}/moto-api/reset-auth", self.url)).body("0").send().unwrap().error_for_status().unwrap();
        let element = |name| keys.split(&format!("<{name}>")).nth(1).unwrap().split('<').next().unwrap().to_owned();
        (element("AccessKeyId"), element("SecretAccessKey"))
    }
}

/// These keys are its only way to AWS credentials.
pub fn with_aws_keys<'a>(command: &'a mut Command, id: &str, secret: &str) -> &'a mut Command {
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).envs([
        ("AWS_ACCESS_KEY_ID", id),
        ("AWS_SECRET_ACCESS_KEY", secret),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ])
}

/// A proxy whose registry is Glue at `endpoint`.
pub fn glue_proxy(endpoint: &str, (id, secret): (&str, &str), topics: Value) -> Proxy {
    let (port, file) = (free_ports(), tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let changes = json!({"registry": {"kind": "glue", "region": REGION, "endpoint": endpoint}, "topics": topics});
    let path = file.keep().unwrap().1;
    std::fs::write(&path, Proxy::config(&KAFKA, port, changes)).unwrap();
    Proxy {
        process: Process::start(with_aws_keys(&mut schemagate(), id, secret).args(["run", "--config"]).arg(path)),
        port,
    }
    .ready()
}

/// One library's stock serializers, as `serializers/Serialize.java` runs them.
pub struct Serializers(Process);

#[derive(Debug, Clone)]
pub struct Serialized {
    pub value: Vec<u8>,
    pub headers: Vec<(String, Vec<u8>)>,
}

impl Serializers {
    pub fn start(library: &str) -> Self {
        let class_path = format!("{0}/jars/*:{0}/classes:{SOURCES}/serializers", component(library).display());
        Self(Process::start(with_aws_keys(&mut Command::new("java"), "lab", "lab").args(QUICK_START).args([
            "-cp",
            &class_path,
            "Serialize",
        ])))
    }

    /// `settings` are separated by spaces.
    pub fn serialize(&mut self, class: &str, sample: &str, topic: &str, settings: &str) -> Serialized {
        self.0.write(format!("{class} {sample} {topic} {}\n", settings.trim()).as_bytes());
        let line = self.0.stdout.take(1).remove(0);
        let pairs = line.split(' ').map(|pair| pair.split_once('=').unwrap());
        let mut pairs = pairs.map(|(name, value)| (name.to_owned(), hex::decode(value).unwrap()));
        Serialized { value: pairs.next().unwrap().1, headers: pairs.collect() }
    }
}
