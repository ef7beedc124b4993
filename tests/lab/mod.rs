//! Real components for the tests and benchmarks: Apache Kafka, its clients, and the built binary.
//! Each is fetched on first use, listens on loopback only, and ends with the process that started it.

// Each test or benchmark that includes this uses a part of it.
#![allow(dead_code)]

pub mod client;
pub mod haproxy;
pub mod kafka;
pub mod orders;
pub mod outside;
pub mod pki;
pub mod process;
pub mod producer;
pub mod proxy;
pub mod registry;
pub mod secure;
pub mod vectors;

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab");

/// The directory of a component, which is fetched if need be.
pub fn component(name: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lab");
    std::fs::create_dir_all(&directory).unwrap();
    let lock = File::create(directory.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    let fetched = Command::new(format!("{SOURCES}/fetch")).arg(name).arg(&directory).output().unwrap();
    let said = [fetched.stdout, fetched.stderr].concat();
    assert!(fetched.status.success(), "cannot fetch {name}:\n{}", String::from_utf8_lossy(&said));
    directory.join(name)
}

pub const QUICK_START: [&str; 3] = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xmx512m"];

/// Java with the classes of `java/` and the newest Kafka's jars.
pub fn java() -> Command {
    java_with("kafka", &QUICK_START)
}

/// The same with the jars of another component.
pub fn java_with(release: &str, flags: &[&str]) -> Command {
    let mut java = Command::new("java");
    java.args(flags).arg("-cp").arg(format!(
        "{}/jars/*:{}/classes",
        component(release).display(),
        component("kafka").display()
    ));
    java
}

/// Runs a script of `python/` with the packages of a component.
pub fn python(packages: &str, script: &str) -> Command {
    let mut python = Command::new(component(packages).join("bin/python"));
    python.arg(format!("{SOURCES}/python/{script}")).env("PYTHONUTF8", "1");
    python
}

/// A program such as kcat.
pub fn tool(name: &str) -> Command {
    Command::new(component(name).join("run"))
}

/// The first of nine free ports in a row. They are below those that outgoing connections take, and
/// a tenth stays bound to keep other test processes away.
pub fn free_ports() -> u16 {
    static CLAIMS: Mutex<Vec<TcpListener>> = Mutex::new(Vec::new());
    let bind = |port| TcpListener::bind(("127.0.0.1", port)).ok();
    let claim =
        |first: u16| Some((first, bind(first + 9)?)).filter(|_| (first..first + 9).all(|port| bind(port).is_some()));
    let (first, claim) = (20_000..32_000).step_by(10).find_map(claim).expect("no ports are free");
    CLAIMS.lock().unwrap().push(claim);
    first
}

/// Asks until the answer is `Some`, for state that its server does not announce.
pub fn eventually<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let pause = Duration::from_millis(25);
    let backoff = ConstantBuilder::new().with_delay(pause).with_max_times(PATIENCE.div_duration_f32(pause) as usize);
    (|| ask().ok_or(())).retry(backoff).sleep(std::thread::sleep).call().unwrap_or_else(|()| panic!("never saw {what}"))
}

pub fn http() -> reqwest::blocking::Client {
    reqwest::blocking::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap()
}
