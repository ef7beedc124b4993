//! Starting and stopping `schemagate run`.

use std::io::Write;
use std::path::Path;

use schemagate::config::{Config, Files};

use crate::lab::client::batch;
use crate::lab::free_ports;
use crate::lab::pki::Pki;
use crate::lab::process::Process;
use crate::lab::proxy::schemagate;
use crate::*;

fn refusal(args: &[&str]) -> String {
    let mut process = Process::start(schemagate().arg("run").args(args));
    assert_eq!(process.finish().code(), Some(2));
    process.stderr.all().join("\n")
}

#[test]
fn flags_are_enough_and_another_proxys_registry_serves_as_an_outside_one() {
    let (shop, port) = (Shop::open(), free_ports());
    let mut command = schemagate();
    command.args([
        "run",
        "--bootstrap",
        &KAFKA.bootstrap(),
        "--registry",
        &shop.proxy.registry_url(),
        "--topics",
        "payments,orders-*",
    ]);
    command
        .args(["--listen", &format!("localhost:{port}"), "--admin", &format!("127.0.0.1:{}", port + 7)])
        .env("NO_PROXY", "127.0.0.1");
    let mut proxy = Proxy { process: Process::start(&mut command), port }.ready();
    assert_eq!(proxy.client().produce(&shop.topic, &batch(&[shop.good(1)])), OK);
    assert_eq!(proxy.client().produce(&shop.topic, &batch(&[shop.bad()])), (INVALID_RECORD, shop.complaint()));
    proxy.process.signal("TERM");
    assert!(proxy.process.finish().success());
}

#[test]
fn a_bad_config_stops_the_start_with_its_line_and_a_suggestion() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(
        "\u{feff}kafka:\r\n  bootstrap: [127.0.0.1:1]\r\ntopics:\r\n  - match: a\r\n    acton: report\r\n".as_bytes(),
    )
    .unwrap();
    let said = refusal(&["--config", file.path().to_str().unwrap()]);
    assert!(
        said.contains(", line 5: topics[0]: unknown field `acton`") && said.ends_with("did you mean `action`?"),
        "{said}"
    );

    assert!(refusal(&["--config", "missing.yaml"]).contains("cannot read missing.yaml"));
    let flags = ["--bootstrap", "127.0.0.1:1", "--registry", "builtin", "--topics", "a", "--listen", "0.0.0.0:1"];
    assert!(refusal(&flags).contains("--advertise: it is required off loopback"));
}

#[test]
fn the_example_configs_and_those_in_the_docs_load() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let read = |directory| {
        std::fs::read_dir(root.join(directory))
            .unwrap()
            .map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap())
    };
    let pages: String = read("docs").chain(std::fs::read_to_string(root.join("README.md"))).collect();
    let samples = pages.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned());
    let configs: Vec<_> = read("config").chain(samples).collect();
    assert!(configs.len() >= 4);
    let pki = Pki::new();
    for config in configs {
        // Every certificate that a sample names is made for it.
        let names = config.split(|letter: char| !letter.is_alphanumeric() && !"._-".contains(letter));
        names
            .filter_map(|name| name.strip_suffix(".pem"))
            .filter(|&name| name != "ca")
            .for_each(|name| pki.issue(name));
        let parsed =
            Config::parse(&config.replace("${", "_{"), &mut Files::beside(Path::new(&pki.path("config.yaml"))));
        assert_eq!(parsed.err(), None, "{config}");
    }
}
