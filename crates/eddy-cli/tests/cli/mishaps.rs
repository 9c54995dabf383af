//! A death, a full disk, a closed pipe and a shrinking file each end in a clear error, and never
//! in a short file that looks whole.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::setup::{Home, Process, Server, fails, pattern, succeeds, wait_for};

const VERSIONS: [&str; 3] = ["--http3-only", "--http2", "--http1.1"];
/// The start of a response with a length, and of one without.
const HALVES: [&str; 2] = [
    "HTTP/1.1 200 OK\r\ncontent-length: 8\r\n\r\nhalf",
    "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n",
];

/// `eddy serve --proxy` before an application that the test plays.
struct Proxied {
    home: Home,
    server: Server,
    application: TcpListener,
}

impl Proxied {
    fn new() -> Self {
        let (home, application) = (Home::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let serve = format!(
            "serve --listen 0 --proxy-stream-uploads --proxy {}",
            application.local_addr().unwrap()
        );
        Self { server: Server::start(&mut home.eddy(&serve)), home, application }
    }

    /// Starts `eddy get`, and returns when the application has the head of its request.
    fn get(&self, flags: &str) -> (Child, BufReader<TcpStream>) {
        let mut get = self.home.eddy(&format!("get -k {}out {flags}", self.server.url));
        let mut client = get.stdin(Stdio::piped()).spawn().unwrap();
        // The proxy passes an upload on with its first chunk.
        client.stdin.as_mut().unwrap().write_all(b"half").unwrap();
        let mut request = BufReader::new(self.accept(&mut client));
        request.get_ref().set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        assert!(request.by_ref().lines().any(|line| line.unwrap().is_empty()));
        (client, request)
    }

    /// Waits for the proxy's connection, for as long as the `client` does.
    fn accept(&self, client: &mut Child) -> TcpStream {
        self.application.set_nonblocking(true).unwrap();
        loop {
            if let Ok((stream, _)) = self.application.accept() {
                stream.set_nonblocking(false).unwrap();
                return stream;
            }
            assert_eq!(client.try_wait().unwrap(), None, "the client has given up");
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Starts a download to `out`, and returns when it has got `half`.
    fn halfway(&self, flags: &str, half: &str) -> (Child, TcpStream) {
        let (client, request) = self.get(flags);
        let mut response = request.into_inner();
        response.write_all(half.as_bytes()).unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.home.read("out.eddy-part") != b"half" {
            assert!(Instant::now() < deadline);
            std::thread::sleep(Duration::from_millis(5));
        }
        (client, response)
    }
}

/// `eddy` on a disk that is full when a file has so many blocks of 512 or 1024 bytes.
fn cramped(home: &Home, blocks: u32, arguments: &str) -> Command {
    let mut shell = home.command("sh");
    let script = format!("ulimit -f {blocks}; exec \"$0\" {arguments}");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_eddy")]);
    shell
}

#[test]
fn a_server_or_an_application_that_is_killed_midway_leaves_no_file() {
    for version in VERSIONS {
        for (half, output) in HALVES.into_iter().zip(["-o out", "-O"]) {
            let site = Proxied::new();
            let (client, response) = site.halfway(&format!("{version} {output}"), half);
            drop(response);
            fails(client.wait_with_output().unwrap(), 6, &["cut off after 4"]);

            let (client, _response) =
                site.halfway(&format!("{version} {output} --timeout 3"), half);
            site.server.process.signal(Signal::KILL);
            fails(client.wait_with_output().unwrap(), 6, &["cut off after 4"]);
            assert!(!site.home.path("out").exists() && site.home.leftovers() == 0);
        }
    }
}

#[test]
fn a_client_that_is_killed_midway_leaves_no_file_at_either_end() {
    for version in VERSIONS {
        for signal in [Signal::INT, Signal::KILL] {
            let site = Proxied::new();
            let (client, _response) = site.halfway(&format!("{version} -O"), HALVES[1]);
            let mut client = Process(client);
            client.signal(signal);
            assert_eq!(client.0.wait().unwrap().code(), (signal == Signal::INT).then_some(130));
            assert!(!site.home.path("out").exists());

            let (client, mut request) = site.get(&format!("{version} -T - --timeout 3"));
            let client = Process(client);
            assert!(request.by_ref().lines().any(|line| line.unwrap() == "half"));
            client.signal(signal);
            // The last chunk would say that the upload is whole.
            assert_eq!(io::read_to_string(request).unwrap(), "");
        }
    }
}

#[test]
fn a_full_disk_fails_the_command_and_leaves_no_short_file() {
    let home = Home::new();
    home.write("www/big", pattern(1 << 20));
    let server = home.serve("");
    let run = |blocks, arguments: &str| cramped(&home, blocks, arguments).output().unwrap();
    for version in VERSIONS {
        let get = format!("get -k {}big {version}", server.url);
        for output in ["-o big", "-O"] {
            fails(run(100, &format!("{get} {output}")), 1, &["cannot write to big"]);
            std::fs::remove_file(home.path("big.eddy-part")).unwrap();
        }
        fails(run(100, &format!("{get} >redirected")), 1, &["cannot write to standard output"]);
        assert!(!home.path("big").exists());
    }
    for flag in ["--stats-json", "--plot"] {
        fails(run(1, &format!("sim --size 100kB {flag} out >/dev/null")), 1, &["cannot write"]);
        assert!(!home.path("out").exists());
    }
}

#[test]
fn a_full_disk_costs_a_server_only_its_logs() {
    let home = Home::new();
    home.identity("a", "localhost");
    let serve = "serve www --listen 0 --cert a.crt --key a.key";
    for (flag, variable, phrase) in
        [("--access-log log", "", "the access log: "), ("", "logs", "qlog")]
    {
        let mut command = cramped(&home, 0, &format!("{serve} {flag}"));
        let mut server = Server::start(command.env("QLOGDIR", variable));
        let get = format!("get -k --http3-only {}hello.txt", server.url);
        assert_eq!(succeeds(home.run(&get)), b"hello");
        wait_for(&mut server, &format!("eddy: cannot write {phrase}"));
        assert_eq!(succeeds(home.run(&get)), b"hello");
    }
}

#[test]
fn a_closed_pipe_fails_every_command_that_has_a_result() {
    let home = Home::new();
    let server = home.serve("");
    let url = format!("-k {}hello.txt", server.url);
    let downloads = VERSIONS.map(|version| format!("get {url} {version}"));
    let others = [
        &format!("get {url} -o out --stats-json -"),
        &format!("bench {url} -n 1"),
        "sim --size 1kB",
        "serve --check",
        "completions bash",
        "--help",
        #[cfg(feature = "plugins")]
        "plugin inspect ack-logger",
    ];
    for arguments in downloads.iter().map(String::as_str).chain(others) {
        // Another test's child may hold a pipe's other end for a moment, but cannot undo this.
        let (stdout, _) = std::os::unix::net::UnixStream::pair().unwrap();
        stdout.shutdown(std::net::Shutdown::Write).unwrap();
        let output = home.eddy(arguments).stdout(std::os::fd::OwnedFd::from(stdout)).output();
        fails(output.unwrap(), 1, &["cannot write to standard output", "Broken pipe"]);
    }
}

#[test]
fn a_file_that_shrinks_while_it_is_served_is_an_error_at_both_ends() {
    let home = Home::new();
    let mut server = home.serve("");
    for version in VERSIONS {
        let file = File::create(home.path("www/big")).unwrap();
        file.set_len(1 << 30).unwrap();
        // Until its output is read, the client holds the server up.
        let mut client = home.eddy(&format!("get -k {}big {version}", server.url)).spawn().unwrap();
        client.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        file.set_len(1).unwrap();
        let output = Output { stdout: Vec::new(), ..client.wait_with_output().unwrap() };
        fails(output, 6, &["cut off after", "of 1073741824 bytes"]);
        wait_for(&mut server, "the file changed while it was being sent");
    }
}
