//! A home folder for each test, and the processes that run in it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use eddy_quic::tls::Identity;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// The data directory, named so that commands must quote it.
pub(crate) const DATA: &str = "it's my $data";

/// The working directory of the commands, with a folder `www` to serve.
pub(crate) struct Home(TempDir);

impl Home {
    pub(crate) fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        fs::create_dir(home.path("www")).unwrap();
        home.write("www/hello.txt", "hello");
        home
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn stats(&self) -> serde_json::Value {
        serde_json::from_slice(&self.read("stats.json")).unwrap()
    }

    /// The files that an unfinished download leaves.
    pub(crate) fn leftovers(&self) -> usize {
        let names = fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().contains(".eddy-")).count()
    }

    /// Writes `NAME.crt` and `NAME.key` for one host.
    pub(crate) fn identity(&self, name: &str, host: &str) {
        let identity = Identity::self_signed(&[host]).unwrap();
        self.write(&format!("{name}.crt"), identity.certificate_pem());
        self.write(&format!("{name}.key"), identity.key_pem());
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env("XDG_DATA_HOME", self.path(DATA))
            .env_remove("SSLKEYLOGFILE")
            .env_remove("QLOGDIR");
        for proxy in ["https_proxy", "all_proxy", "no_proxy"] {
            command.env_remove(proxy).env_remove(proxy.to_uppercase());
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `eddy` with these arguments, which are split at spaces.
    pub(crate) fn eddy(&self, arguments: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_eddy"));
        command.args(arguments.split_whitespace());
        command
    }

    pub(crate) fn run(&self, arguments: &str) -> Output {
        self.eddy(arguments).output().unwrap()
    }

    /// Serves `www` on a free port.
    pub(crate) fn serve(&self, arguments: &str) -> Server {
        Server::start(&mut self.eddy(&format!("serve www --listen 127.0.0.1:0 {arguments}")))
    }
}

/// A loopback address that was free a moment ago. A server resets its old connections only on a fixed port.
pub(crate) fn free_address() -> std::net::SocketAddr {
    loop {
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        if std::net::UdpSocket::bind(address).is_ok() {
            return address;
        }
    }
}

/// A child that is killed when this is dropped.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) banner: String,
    /// Of the first address, with a slash at the end.
    pub(crate) url: String,
}

impl Server {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut process = Process(command.spawn().unwrap());
        // The banner is one write.
        let mut output = BufReader::new(process.0.stdout.take().unwrap());
        let banner = String::from_utf8(output.fill_buf().unwrap().to_vec()).unwrap();
        let Some(url) = banner.split_whitespace().find(|word| word.starts_with("https://")) else {
            panic!("{}", std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap());
        };
        Self { url: url.to_owned(), process, banner }
    }

    pub(crate) fn address(&self) -> &str {
        self.url.trim_start_matches("https://").trim_end_matches('/')
    }
}

/// Waits for a line with `phrase` on the server's standard error, and returns it.
pub(crate) fn wait_for(server: &mut Server, phrase: &str) -> String {
    let notes = BufReader::with_capacity(1, server.process.0.stderr.as_mut().unwrap());
    let line = notes.lines().map(Result::unwrap).find(|line| line.contains(phrase));
    line.unwrap_or_else(|| panic!("no line has {phrase:?}"))
}

/// Sends SIGHUP, and returns what the server says to that.
pub(crate) fn reload(server: &mut Server) -> String {
    server.process.signal(Signal::HUP);
    wait_for(server, " configuration")
}

/// Bytes in which any shift or swap shows.
pub(crate) fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    for (index, chunk) in bytes.chunks_mut(8).enumerate() {
        chunk.copy_from_slice(
            &(index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes()[..chunk.len()],
        );
    }
    bytes
}

/// Checks for success, and returns the standard output.
#[track_caller]
pub(crate) fn succeeds(output: Output) -> Vec<u8> {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Checks for this exit code and a message of one line with all of these phrases.
#[track_caller]
pub(crate) fn fails(output: Output, code: i32, phrases: &[&str]) {
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(code), 1), "{message}");
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
    assert_eq!(output.stdout, b"");
}
