//! Tells whether a process still runs, where Linux lets this one see it.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Deserialize, Serialize)]
pub struct Process {
    /// The machine, its boot, the namespace of process ids and the user. Processes that share all four
    /// can see each other.
    scope: String,
    pid: u32,
    /// When it started, which tells it from a later process with its id.
    started: u64,
}

impl Process {
    pub fn current() -> Option<Self> {
        let kernel = |file| fs::read_to_string(format!("/proc/sys/kernel/{file}")).ok();
        let (host, boot) = (kernel("hostname")?, kernel("random/boot_id")?);
        let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
        let user = fs::metadata("/proc/self/stat").ok()?.uid();
        let scope = format!("{} {} {} {user}", host.trim(), boot.trim(), namespace.display());
        let pid = fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?;
        Some(Self { scope, pid, started: start_time(&fs::read_to_string("/proc/self/stat").ok()?)? })
    }

    /// Whether `other` runs, if this process can tell.
    pub fn sees_running(&self, other: &Self) -> Option<bool> {
        if other.scope != self.scope {
            return None;
        }
        match fs::read_to_string(format!("/proc/{}/stat", other.pid)) {
            Ok(stat) => Some(start_time(&stat) == Some(other.started)),
            Err(cause) => (cause.kind() == ErrorKind::NotFound).then_some(false),
        }
    }
}

/// Field 22 of a process's `stat`, unless field 3 says that it has ended. Field 2 is a name in brackets.
fn start_time(stat: &str) -> Option<u64> {
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
    fields.nth(18)?.parse().ok()
}
