//! `eddy cp` and `eddy send` between two network namespaces, with a real sshd.

#[allow(dead_code)]
#[path = "../../../crates/eddy-cli/tests/cli/copy/tree.rs"]
mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use harness::emulated::{Host, Namespace, Network, Shape};
use harness::programs::{self, Process};
use harness::setup::{PATIENCE, TIME_LIMIT};
use harness::sshd::{Sshd, remote};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use tempfile::TempDir;
use tree::{BIG, assert_same, describe, random};

/// It makes a copy of the tree take about a second.
const SLOW: [&str; 2] = ["--limit-rate", "3MB"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    SshUp,
    SshDown,
    ServeUp,
    ServeDown,
    Link,
}

const FORMS: [Form; 5] = [Form::SshUp, Form::SshDown, Form::ServeUp, Form::ServeDown, Form::Link];

/// Copies `from/data` into `to`.
struct Setting {
    form: Form,
    /// `eddy serve` or `eddy send`, with its URL.
    server: Option<(Process, String)>,
    sshd: Sshd,
    network: Network,
    folder: TempDir,
}

fn run(namespace: &Namespace, line: &str) -> Result<()> {
    namespace.enter(|| Process::start(Command::new("sh").args(["-c", line]))?.wait(PATIENCE))
}

fn wait_until(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !condition() {
        ensure!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        sleep(Duration::from_millis(10));
    }
    Ok(())
}

impl Setting {
    fn new(form: Form) -> Result<Self> {
        let shape = Shape { rate: 200e6, delay: Duration::from_millis(2), queue: 1e6, loss: 0.002 };
        let (network, folder) = (Network::new(shape, 0, &["cubic"])?, tempfile::tempdir()?);
        let sshd = network.server.enter(|| Sshd::start(Host::Server.address(0).into()))?;
        let this = Self { form, server: None, sshd, network, folder };
        tree::make(&this.path("from/data"));
        fs::create_dir(this.path("to"))?;
        fs::write(this.path("token"), "a-token-for-these-tests")?;
        Ok(this)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn start_server(&mut self) -> Result<()> {
        self.server = None;
        let arguments = match self.form {
            Form::SshUp | Form::SshDown => return Ok(()),
            Form::ServeUp | Form::ServeDown => {
                "serve . --listen 10.0.0.2 --upload --upload-token-file"
            }
            Form::Link => "send from/data",
        };
        let mut eddy = Command::new(programs::eddy()?);
        eddy.args(arguments.split(' '))
            .current_dir(self.path(""))
            .env("XDG_DATA_HOME", self.path("home"));
        if self.form != Form::Link {
            eddy.arg(self.path("token")).current_dir(self.path(if self.form == Form::ServeUp {
                "to"
            } else {
                "from"
            }));
        }
        let mut server = self.network.server.enter(|| Process::start(&mut eddy))?;
        let line = server.line(|line| line.contains("https://10.0.0.2"))?;
        let url = line.split(' ').find(|word| word.starts_with("https")).unwrap_or_default();
        self.server = Some((server, url.into()));
        Ok(())
    }

    fn start(&self, flags: &[&str]) -> Result<Process> {
        let url = self.server.as_ref().map_or("", |(_, url)| url);
        let paths = match self.form {
            Form::SshUp => ["from/data".into(), remote(&self.path("to"))],
            Form::SshDown => [remote(&self.path("from/data")), "to".into()],
            Form::ServeUp => ["from/data".into(), url.into()],
            Form::ServeDown => [format!("{url}data"), "to".into()],
            Form::Link => [url.into(), "to".into()],
        };
        let mut cp = self.sshd.eddy_cp()?;
        cp.args("-rk --token-file token --stats-json stats".split(' ')).args(flags).args(paths);
        self.network.client.enter(|| Process::start(cp.current_dir(self.path(""))))
    }

    /// Returns once the big file is on its way.
    fn start_slowly(&self, flags: &[&str]) -> Result<Process> {
        let client = self.start(&[flags, &["--limit-rate", "1MB"]].concat())?;
        wait_until("data flows", || {
            self.path("to/data/.big.eddy-part").metadata().is_ok_and(|it| it.len() > 100_000)
        })?;
        Ok(client)
    }

    /// Waits for success, compares the trees, and gives the statistics.
    fn finish(&mut self, mut client: Process) -> Result<serde_json::Value> {
        client.wait(TIME_LIMIT)?;
        assert_same(&self.path("from/data"), &self.path("to/data"));
        wait_until("the far end has ended", || self.sshd.far_end().is_none())?;
        if let (Form::Link, Some((sender, _))) = (self.form, &mut self.server) {
            sender.wait(PATIENCE)?;
        }
        Ok(serde_json::from_slice(&fs::read(self.path("stats"))?)?)
    }

    fn copy(&mut self, flags: &[&str]) -> Result<serde_json::Value> {
        if self.form == Form::Link || self.server.is_none() {
            self.start_server()?;
        }
        self.finish(self.start(flags)?)
    }
}

/// Whatever has its name must be whole: as it is in the source now, or as it was `before`.
fn assert_no_partial_file(
    source: &Path,
    copy: &Path,
    before: &std::collections::BTreeMap<PathBuf, String>,
) {
    let now = describe(source);
    for (path, found) in describe(copy)
        .iter()
        .filter(|(path, _)| source.join(path).symlink_metadata().is_ok_and(|it| it.is_file()))
    {
        assert!([&now, before].iter().any(|tree| tree.get(path) == Some(found)), "{path:?}");
    }
}

fn survives_kills(form: Form) -> Result<()> {
    let (mut setting, mut rng) = (Setting::new(form)?, fastrand::Rng::with_seed(form as u64));
    let (source, copy) = (setting.path("from/data"), setting.path("to/data"));
    for round in 0..4 {
        let before = describe(&copy);
        fs::write(source.join("big"), random(round, BIG))?;
        (0..40).try_for_each(|index| {
            fs::write(source.join(format!("many/{index}")), random(round + index, 9000))
        })?;
        setting.start_server()?;
        let client = setting.start(&SLOW)?;
        sleep(Duration::from_millis(rng.u64(100..1100)));
        let survivor = match (round % 2 == 0, form) {
            (true, _) => {
                drop(client);
                None
            }
            (_, Form::SshUp | Form::SshDown) => {
                setting.sshd.far_end().map(|pid| kill(pid, Signal::SIGKILL));
                Some(client)
            }
            _ => {
                setting.start_server()?;
                // A new sender has a new link.
                Some(client).filter(|_| form != Form::Link)
            }
        };
        assert_no_partial_file(&source, &copy, &before);
        // A client whose first attempt never connected does not try again.
        if let Some(mut client) = survivor {
            _ = client.wait(TIME_LIMIT);
        }
        setting.copy(&[])?;
    }
    let stats = setting.copy(&[])?;
    assert_eq!((&stats["bytes_sent"], &stats["transport"]), (&0.into(), &"quic".into()));
    Ok(())
}

macro_rules! kill_tests {
    ($($name:ident: $form:ident),*) => {$(
        #[test]
        fn $name() -> Result<()> {
            survives_kills(Form::$form)
        }
    )*};
}

kill_tests!(kills_of_ssh_uploads: SshUp, kills_of_ssh_downloads: SshDown, kills_of_uploads: ServeUp, kills_of_downloads: ServeDown, kills_of_links: Link);

#[test]
fn a_full_disk_ends_the_copy_and_a_rerun_goes_on() -> Result<()> {
    // The mounts are this thread's, and go with it.
    unshare(CloneFlags::CLONE_NEWNS)?;
    let shell =
        |line: String| Process::start(Command::new("sh").args(["-c", &line]))?.wait(PATIENCE);
    shell("mount --make-rprivate /".into())?;
    for form in FORMS {
        let mut setting = Setting::new(form)?;
        let (source, to) = (setting.path("from/data"), setting.path("to"));
        shell(format!("mount -t tmpfs -o size=2m none {to:?}"))?;
        setting.start_server()?;
        let mut client = setting.start(&[])?;
        assert!(
            client.wait(TIME_LIMIT).is_err() && client.log().contains("No space left"),
            "{}",
            client.log()
        );
        assert_no_partial_file(&source, &to.join("data"), &Default::default());
        shell(format!("mount -o remount,size=20m {to:?}"))?;
        assert!(setting.copy(&[])?["bytes_sent"].as_u64() < Some(BIG as u64 - 1_000_000));
        setting.server = None;
        shell(format!("umount -l {to:?}"))?;
    }
    Ok(())
}

#[test]
fn with_udp_blocked_the_data_goes_over_tcp() -> Result<()> {
    for (form, transport) in [(Form::SshUp, "ssh"), (Form::SshDown, "ssh"), (Form::Link, "tcp")] {
        let mut setting = Setting::new(form)?;
        run(&setting.network.server, "ip rule add ipproto udp blackhole")?;
        setting.start_server()?;
        let mut client = setting.start(&[])?;
        if transport == "ssh" {
            client.line(|line| line.contains("goes through ssh"))?;
        }
        assert_eq!(setting.finish(client)?["transport"], transport);
    }
    Ok(())
}

#[test]
fn a_copy_over_ssh_outlasts_its_far_end_and_an_outage_beyond_the_timeout() -> Result<()> {
    let mut setting = Setting::new(Form::SshUp)?;
    let mut client = setting.start_slowly(&[])?;
    kill(setting.sshd.far_end().unwrap(), Signal::SIGKILL)?;
    client.line(|line| line.contains("trying again"))?;
    setting.finish(client)?;

    let mut setting = Setting::new(Form::SshDown)?;
    let mut client = setting.start_slowly(&["--timeout", "2", "--retry-for", "60"])?;
    run(&setting.network.server, "ip route add blackhole 10.0.0.1")?;
    client.line(|line| line.contains("trying again"))?;
    run(&setting.network.server, "ip route del blackhole 10.0.0.1")?;
    assert_eq!(setting.finish(client)?["transport"], "quic");
    Ok(())
}

#[test]
fn a_copy_over_ssh_follows_a_new_address_and_takes_a_second_path() -> Result<()> {
    let mut setting = Setting::new(Form::SshDown)?;
    let client = setting.start_slowly(&[])?;
    let change = "ip address flush dev tun0; ip address add 10.0.0.9/24 dev tun0";
    run(&setting.network.client, change)?;
    assert_eq!(
        setting.finish(client)?["paths"][0]["local"].as_str().map(|it| it.starts_with("10.0.0.9:")),
        Some(true)
    );

    let mut setting = Setting::new(Form::SshUp)?;
    run(&setting.network.client, "ip address add 10.0.0.9/32 dev tun0")?;
    let stats = setting.copy(&[&SLOW[..], &["--path", "10.0.0.9"]].concat())?;
    assert_eq!(stats["paths"].as_array().map(Vec::len), Some(2));
    Ok(())
}

#[test]
fn curl_fetches_a_file_from_a_link() -> Result<()> {
    let mut setting = Setting::new(Form::Link)?;
    setting.start_server()?;
    let link = setting.server.as_ref().and_then(|(_, url)| url.split_once('#')).unwrap().0;
    let mut curl = Command::new(programs::peer("curl")?);
    curl.args(["-fk", "--http3-only", "--noproxy", "*", &format!("{link}/data/big"), "-o"])
        .arg(setting.path("big"));
    setting.network.client.enter(|| Process::start(&mut curl))?.wait(PATIENCE)?;
    assert!(fs::read(setting.path("big"))? == random(0, BIG));
    Ok(())
}
