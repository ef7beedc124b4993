//! A child process whose output can be waited for.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex};

use super::PATIENCE;

/// It is killed when dropped.
pub struct Process {
    child: Child,
    pub stdout: Lines,
    pub stderr: Lines,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = started.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self {
            stdout: Lines::follow(child.stdout.take().unwrap()),
            stderr: Lines::follow(child.stderr.take().unwrap()),
            child,
        }
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub fn output(command: &mut Command) -> Vec<String> {
        let mut process = Self::start(command);
        assert!(process.finish().success(), "{command:?} failed");
        process.stdout.all()
    }

    pub fn write(&mut self, input: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(input).unwrap();
    }

    /// Closes its input, and waits for its end.
    pub fn finish(&mut self) -> ExitStatus {
        self.child.stdin = None;
        for lines in [&self.stdout, &self.stderr] {
            lines.wait("its end", |read| read.has_ended.then_some(()));
        }
        self.child.wait().unwrap()
    }

    pub fn signal(&self, name: &str) {
        signal(&self.child, name);
    }

    /// A file of Linux's `/proc` about it.
    pub fn proc_file(&self, name: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{name}", self.child.id())).unwrap()
    }

    /// User and system time of all its threads, past and present.
    pub fn cpu_nanoseconds(&self) -> f64 {
        const NANOSECONDS_PER_TICK: f64 = 1e7;
        let stat = self.proc_file("stat");
        let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() * NANOSECONDS_PER_TICK
    }

    pub fn peak_memory_bytes(&self) -> usize {
        self.status_bytes("VmHWM:")
    }

    /// A size in its status, such as `VmRSS:`.
    pub fn status_bytes(&self, name: &str) -> usize {
        let status = self.proc_file("status");
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB"));
        kibibytes.unwrap().parse::<usize>().unwrap() << 10
    }
}

pub fn signal(child: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -s {name} {}", child.id())]).status().unwrap().success());
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            let lines = self.stderr.all();
            eprintln!(
                "--- the end of a child's standard error\n{}",
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}

#[derive(Clone, Default)]
pub struct Lines(Arc<(Mutex<Stream>, Condvar)>);

#[derive(Default)]
struct Stream {
    lines: Vec<String>,
    taken: usize,
    has_ended: bool,
}

impl Lines {
    fn follow(stream: impl Read + Send + 'static) -> Self {
        let lines = Self::default();
        let shared = lines.0.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
                shared.0.lock().unwrap().lines.push(String::from_utf8_lossy(&line).into_owned());
                shared.1.notify_all();
            }
            shared.0.lock().unwrap().has_ended = true;
            shared.1.notify_all();
        });
        lines
    }

    pub fn all(&self) -> Vec<String> {
        self.0.0.lock().unwrap().lines.clone()
    }

    /// The first line that contains `text`.
    pub fn find(&self, text: &str) -> String {
        self.wait(text, |read| read.lines.iter().find(|line| line.contains(text)).cloned())
    }

    /// The next `count` lines.
    pub fn take(&self, count: usize) -> Vec<String> {
        self.wait("enough lines", |read| {
            let lines = read.lines.get(read.taken..read.taken + count)?.to_vec();
            read.taken += count;
            Some(lines)
        })
    }

    fn wait<T>(&self, what: &str, mut find: impl FnMut(&mut Stream) -> Option<T>) -> T {
        let mut found = None;
        let is_waiting = |read: &mut Stream| {
            found = find(read);
            found.is_none() && !read.has_ended
        };
        drop(self.0.1.wait_timeout_while(self.0.0.lock().unwrap(), PATIENCE, is_waiting).unwrap());
        found.unwrap_or_else(|| panic!("never saw {what:?} from a child"))
    }
}
