//! The command line, and the defaults that depend on the machine.

use std::error::Error;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use arrayd_engine::Config;
use arrayd_request::Device;
use arrayd_store::{Access, Mount};
use clap::Parser;
use clap::builder::BoolishValueParser;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::access::AccessFlags;
use crate::log::LogFormat;

type Parsed<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// NumPy over the network: runs array programs sent over REST, gRPC or Arrow Flight.
#[derive(Debug, Parser)]
#[command(name = "arrayd", version)]
pub struct Flags {
    /// Where to serve REST, gRPC and Flight; port 0 picks a free one
    #[arg(long, env = "ARRAYD_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7117", value_parser = address)]
    listen: SocketAddr,

    #[command(flatten)]
    pub access: AccessFlags,

    /// How the log on standard error is written
    #[arg(long, env = "ARRAYD_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// Threads that compute [default: the CPUs that the cgroup or machine allows]
    #[arg(long, env = "ARRAYD_THREADS", value_name = "N")]
    threads: Option<NonZeroUsize>,

    /// Memory for requests and stored arrays together [default: 70% of what the cgroup or machine allows]
    #[arg(long, env = "ARRAYD_MEMORY", value_name = "SIZE", value_parser = size)]
    memory: Option<usize>,

    /// The part of --memory that arrays held only in memory may take [default: half]
    #[arg(long, env = "ARRAYD_MAX_STORED", value_name = "SIZE", value_parser = size)]
    max_stored: Option<usize>,

    /// Keep arrays that have no ttl in this directory, where they survive restarts and crashes
    #[arg(long, env = "ARRAYD_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Publish the .json files in this folder as programs at the start
    #[arg(long, env = "ARRAYD_PROGRAMS", value_name = "DIR")]
    pub programs: Option<PathBuf>,

    /// Show the Zarr, NetCDF, HDF5, TIFF and other arrays in a folder or s3://BUCKET/PREFIX[?region=…&endpoint=…] under
    /// NAME/; may be repeated
    #[arg(long, env = "ARRAYD_MOUNT", value_name = "NAME=LOCATION", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| Mount::parse(text, Access::Read))]
    mount: Vec<Mount>,

    /// As --mount, and let saves create new Zarr arrays there
    #[arg(long, env = "ARRAYD_MOUNT_RW", value_name = "NAME=LOCATION", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| Mount::parse(text, Access::Create))]
    mount_rw: Vec<Mount>,

    /// As --mount-rw, and let requests append to, overwrite and delete Zarr arrays there
    #[arg(long, env = "ARRAYD_MOUNT_EDIT", value_name = "NAME=LOCATION", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| Mount::parse(text, Access::Edit))]
    mount_edit: Vec<Mount>,

    /// Without AWS_ACCESS_KEY_ID, ask the machine or the container for S3 keys rather than go unsigned
    #[arg(long, env = "ARRAYD_S3_INSTANCE_CREDENTIALS", value_parser = BoolishValueParser::new())]
    s3_instance_credentials: bool,

    /// The longest that a request may take, upload and download included
    #[arg(long, env = "ARRAYD_TIMEOUT", value_name = "TIME", default_value = "300s", value_parser = duration)]
    timeout: Duration,

    /// The most bytes that a request's outputs may hold
    #[arg(long, env = "ARRAYD_MAX_RESULT", value_name = "SIZE", default_value = "64GiB", value_parser = size)]
    max_result: usize,

    /// Where requests run unless they name a device: auto, cpu (which opens no GPU) or gpu
    #[arg(long, env = "ARRAYD_DEVICE", default_value = "auto")]
    device: Device,

    /// GPU memory for requests, cached arrays and compiled kernels together [default: 70% of a card's own, or else 2GiB]
    #[arg(long, env = "ARRAYD_GPU_MEMORY", value_name = "SIZE", value_parser = size)]
    gpu_memory: Option<usize>,

    /// For arrayd's own tests, and no part of its public surface
    #[arg(long, env = "ARRAYD_GPU_SIMULATE", default_value = "", hide = true)]
    gpu_simulate: String,

    /// How long a transfer may stand still. For arrayd's own tests, and no part of its public surface
    #[arg(long, env = "ARRAYD_STALL", default_value = "30s", value_parser = duration, hide = true)]
    stall: Duration,
}

impl Flags {
    /// The address to listen on, unless that would open the server to others by accident.
    pub fn address(&self) -> Result<SocketAddr, String> {
        self.access.check(self.listen).map(|()| self.listen)
    }

    /// The engine's settings.
    pub fn engine(&self) -> Result<Config, sysinfo::Error> {
        let memory = match self.memory {
            Some(bytes) => bytes,
            None => allowed_memory()? / 10 * 7,
        };
        Ok(Config {
            threads: self
                .threads
                .or_else(|| std::thread::available_parallelism().ok())
                .map_or(1, usize::from),
            memory,
            max_stored: self.max_stored.unwrap_or(memory / 2).min(memory),
            data_dir: self.data_dir.clone(),
            mounts: [&self.mount[..], &self.mount_rw, &self.mount_edit].concat(),
            s3_instance_credentials: self.s3_instance_credentials,
            timeout: self.timeout,
            stall: self.stall,
            max_result: self.max_result,
            device: self.device,
            gpu_memory: self.gpu_memory,
            gpu_simulate: self.gpu_simulate.clone(),
            release_heap,
        })
    }
}

/// Limits how long mimalloc holds on to freed pages, which lie outside the budget of `memory` bytes.
///
/// By default that is four seconds, in which a busy server frees tens of megabytes. A large budget can afford those,
/// and saves page faults by them. A small one cannot, so the delay is in proportion, and none below 256 MiB.
pub fn limit_purge_delay(memory: usize) {
    const DEFAULT_MILLIS: usize = 1000;
    // mimalloc waits four times as long as this option says.
    let millis = if memory < 256 << 20 { 0 } else { (memory / (8 << 20)).min(DEFAULT_MILLIS) };
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, millis as std::ffi::c_long);
}

/// Gives free pages back to the system. c-blosc and zstd have theirs from the C library, and not from mimalloc.
fn release_heap() {
    mimalloc::collect(true);
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: it takes no pointer, and locks each arena that it trims.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The memory of this process's cgroup, or of the machine if that has less or there is no cgroup.
fn allowed_memory() -> Result<usize, sysinfo::Error> {
    let mut system = System::new()?;
    system.refresh_memory();
    let pid = sysinfo::Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    let cgroup = system.process(pid).and_then(|process| process.cgroup_limits());
    let bytes = cgroup.map_or(system.total_memory(), |limits| limits.total_memory);
    Ok(usize::try_from(bytes).unwrap_or(usize::MAX))
}

/// A host name may have several addresses. IPv4 comes first, since that is what most clients try.
fn address(text: &str) -> Parsed<SocketAddr> {
    Ok(text.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).ok_or("the host has no address")?)
}

fn size(text: &str) -> Parsed<usize> {
    let bytes =
        parse_size::parse_size(text).map_err(|cause| format!("{cause}; a size is like 256MiB or 2GB"))?;
    Ok(bytes.try_into()?)
}

/// `90s`, `5m` or `250ms`; a bare number counts seconds.
fn duration(text: &str) -> Parsed<Duration> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)?,
        Err(_) => humantime::parse_duration(text)?,
    };
    if duration.is_zero() { Err("it must be longer than zero".into()) } else { Ok(duration) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> Flags {
        Flags::parse_from(["arrayd"].into_iter().chain(line.split(' ')))
    }

    #[test]
    fn only_loopback_is_served_without_being_asked_twice() {
        for local in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(flags(&format!("--listen {local}")).address().is_ok());
        }
        for open in ["0.0.0.0:1", "[::]:1"] {
            assert!(flags(&format!("--listen {open}")).address().unwrap_err().contains("--allow-anonymous"));
            assert!(flags(&format!("--listen {open} --allow-anonymous")).address().is_ok());
            assert!(flags(&format!("--listen {open} --token-file tokens")).address().is_ok());
        }
    }

    #[test]
    fn mounts_add_up_and_instance_credentials_are_off_unless_asked_for() {
        let config = flags("--mount a=/x,b=s3://y/z --mount-rw c=/w=1 --mount d=. --mount-edit e=/v")
            .engine()
            .unwrap();
        let mounts: Vec<_> = config.mounts.iter().map(|m| (&*m.name, &*m.location, m.access)).collect();
        assert_eq!(
            mounts,
            [
                ("a", "/x", Access::Read),
                ("b", "s3://y/z", Access::Read),
                ("d", ".", Access::Read),
                ("c", "/w=1", Access::Create),
                ("e", "/v", Access::Edit)
            ]
        );
        assert!(!config.s3_instance_credentials);
        assert!(Flags::try_parse_from(["arrayd", "--mount", "a/b=/x"]).is_err());
    }

    #[test]
    fn sizes_and_times_are_read_with_their_units() {
        let config = flags("--memory 256MiB --max-result 2GB --timeout 1.5").engine().unwrap();
        assert_eq!(
            (config.memory, config.max_stored, config.max_result),
            (256 << 20, 128 << 20, 2_000_000_000)
        );
        assert_eq!(config.timeout, Duration::from_millis(1500));
        assert_eq!(duration("0.5s").unwrap(), duration("500ms").unwrap());
    }
}
