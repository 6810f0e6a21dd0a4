//! Starts the server's binary on a free loopback port.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::{env, thread};

use arrayd_client::Client;

/// From `$ARRAYD_BIN_DIR` if that is set. Otherwise it is built, since cargo builds no other
/// package's binary for a test.
static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    if let Some(folder) = env::var_os("ARRAYD_BIN_DIR") {
        return root.join(folder).join("arrayd");
    }
    let built = Command::new(env!("CARGO")).arg("build").current_dir(root).status().unwrap();
    assert!(built.success(), "the server does not build");
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("debug").join("arrayd")
});

/// A server process, which is killed when this is dropped.
pub struct Server {
    process: Child,
    pub address: String,
}

impl Server {
    /// A new server with these flags, and a client of it.
    pub async fn start(flags: &[&str]) -> (Self, Client) {
        let server = Self::listen("127.0.0.1:0", flags);
        let client = Client::connect(&server.address).await.unwrap();
        (server, client)
    }

    pub fn listen(address: &str, flags: &[&str]) -> Self {
        let mut command = Command::new(&*BINARY);
        // No adapter is opened, so that these tests run alike on every machine.
        command.env_clear().env("ARRAYD_DEVICE", "cpu").env("ARRAYD_POISON", "1");
        command.args(["--listen", address]).args(flags).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap_or_else(|cause| panic!("{}: {cause}", BINARY.display()));
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut server = Self { process, address: String::new() };

        let announced = |line: String| {
            let rest = line.split_once("listening on http://")?.1;
            Some(rest.chars().take_while(|next| matches!(next, '0'..='9' | '.' | ':')).collect())
        };
        server.address = log.find_map(announced).expect("the server exited before it listened");
        thread::spawn(move || log.for_each(|line| eprintln!("{line}")));
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
