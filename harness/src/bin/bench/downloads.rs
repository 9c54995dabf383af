//! `eddy get` from `eddy serve` beside curl from nginx over TCP, on loopback. Each client is timed
//! as a whole process.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use harness::credentials::Credentials;
use harness::programs::{self, Process};
use harness::setup::LOOPBACK;
use socket2::SockRef;

use crate::options::Options;
use crate::report::{Contest, Report, Target, Unit};
use crate::sampling::{interleave, median};
use crate::transfer::{check, write_pattern_to};

const SMALL: u64 = 1000;

/// A server, and how its client is started.
struct Pair {
    name: &'static str,
    /// The program and its arguments, of which the last is for downloading.
    client: Vec<std::ffi::OsString>,
    address: SocketAddr,
    _server: Process,
}

pub fn run(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    let (folder, bytes) = (tempfile::tempdir()?, options.bytes(2000));
    let (folder, file) = (folder.path(), &folder.path().join("download"));
    for size in [SMALL, bytes] {
        write_pattern_to(&folder.join(size.to_string()), size)?;
    }
    let mut pairs = [Pair::eddy(folder, credentials)?, Pair::nginx(folder, credentials)?];
    for (work, size, output, rounds, target) in [
        ("`eddy get` to /dev/null", bytes, None, 9, Target::AtLeast(1.3)),
        ("`eddy get` to a file, synced", bytes, Some(&**file), 3, Target::AtLeast(1.0)),
        ("A whole `eddy get` of 1 kB", SMALL, None, 101, Target::AtMost(1.0)),
    ] {
        let samples = interleave(&mut pairs, options.rounds(rounds), |pair| {
            // So that it is in the page cache.
            check(File::open(folder.join(size.to_string()))?, f64::INFINITY)?;
            let seconds = pair.download(size, output, credentials)?;
            Ok(if size == SMALL { seconds * 1e3 } else { size as f64 * 8e-9 / seconds })
        })?;
        let mut contest =
            Contest::new(if size == SMALL { Unit::Milliseconds } else { Unit::GbitASecond });
        pairs.iter().zip(samples).for_each(|(pair, own)| contest.add(pair.name.into(), false, own));
        report.score(contest.against(work, pairs[0].name, pairs[1].name, target));
    }
    let starts = interleave(&mut pairs, options.rounds(41), |pair| pair.start_only())?;
    let starts = Vec::from_iter(starts.into_iter().map(median));
    let text = format!(
        "Printing the version alone takes eddy {:.1} ms and curl {:.1}.\n",
        starts[0], starts[1]
    );
    report.add("start_ms", &starts, text)
}

impl Pair {
    /// The installed curl starts through a shell script, so Eddy starts through a shell too.
    fn eddy(folder: &Path, credentials: &Credentials) -> Result<Self> {
        let mut server = Process::start(&mut programs::eddy_serve(folder, credentials)?)?;
        let mut client = Vec::from(["env", "bash", "-c", r#"exec "$0" "$@""#].map(Into::into));
        client.extend([programs::eddy()?.into(), "get".into()]);
        Ok(Self { name: "eddy", client, address: server.udp_address()?, _server: server })
    }

    /// nginx inherits a socket with Cubic, since BBR as the machine's default would slow it down.
    /// It also gets larger buffers than by default, and the faster cipher.
    fn nginx(folder: &Path, credentials: &Credentials) -> Result<Self> {
        let listener = TcpListener::bind(LOOPBACK)?;
        SockRef::from(&listener).set_tcp_congestion(b"cubic")?;
        SockRef::from(&listener).set_cloexec(false)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let directives = format!(
            "listen {address} ssl; root {folder:?}; ssl_buffer_size 256k; output_buffers 2 256k;
            ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;"
        );
        let mut command = programs::nginx_command(folder, credentials, &directives)?;
        let server =
            programs::start_nginx(command.env("NGINX", format!("{};", listener.as_raw_fd())))?;
        let client = vec![programs::peer("curl")?.into(), "--fail".into()];
        Ok(Self { name: "curl, nginx", client, address, _server: server })
    }

    /// The milliseconds that the client takes to load and end.
    fn start_only(&self) -> Result<f64> {
        let (start, without_get) = (Instant::now(), &self.client[1..self.client.len() - 1]);
        let output = Command::new(&self.client[0]).args(without_get).arg("--version").output()?;
        ensure!(output.status.success(), "{} has no version", self.name);
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }

    /// The seconds until the client has ended and `file` is on disk. Both clients fail on a short
    /// response, and a file is compared byte by byte.
    fn download(&self, size: u64, file: Option<&Path>, credentials: &Credentials) -> Result<f64> {
        let mut command = Command::new(&self.client[0]);
        command.args(&self.client[1..]).arg("--cacert").arg(&credentials.cert);
        command.arg(format!("https://{}/{size}", self.address)).stdout(Stdio::null());
        command.args(file.into_iter().flat_map(|file| ["-o".as_ref(), file.as_os_str()]));
        let start = Instant::now();
        let output = command.output()?;
        ensure!(
            output.status.success(),
            "{command:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        file.map(|file| File::open(file)?.sync_all()).transpose()?;
        let seconds = start.elapsed();
        if let Some(file) = file {
            check(File::open(file)?, f64::INFINITY)?.expect(size)?;
            fs::remove_file(file)?;
        }
        Ok(seconds.as_secs_f64())
    }
}
