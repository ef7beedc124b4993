//! HAProxy in tcp mode, with its defaults.

use std::io::Write;

use super::client::socket;
use super::process::Process;
use super::{eventually, tool};

/// `bind_options` go behind the address, and `servers` are lines of its config.
pub fn start(port: u16, bind_options: &str, servers: &str) -> Process {
    let mut config = tempfile::NamedTempFile::new().unwrap();
    let timeouts = "timeout connect 5s\n timeout client 5m\n timeout server 5m";
    writeln!(config, "listen kafka\n mode tcp\n {timeouts}\n bind 127.0.0.1:{port} {bind_options}\n {servers}")
        .unwrap();
    let haproxy = Process::start(tool("haproxy").args(["-db", "-f"]).arg(config.path()));
    eventually("HAProxy listening", || socket(port).ok());
    haproxy
}
