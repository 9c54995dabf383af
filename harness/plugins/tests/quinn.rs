//! The same `.wasm` files on quinn and on Eddy, talking over loopback.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq)]
enum Stack {
    Eddy,
    Quinn,
}

const BOTH_WAYS: [[Stack; 2]; 2] = [[Stack::Eddy, Stack::Quinn], [Stack::Quinn, Stack::Eddy]];

/// A process with its messages in a file. It is killed when this is dropped.
struct Running(Child, PathBuf);

impl Running {
    fn start(command: &mut Command, output: Option<File>, log: PathBuf) -> Self {
        let errors = File::create(&log).unwrap();
        command.stdout(output.unwrap_or_else(|| errors.try_clone().unwrap())).stderr(errors);
        Self(command.spawn().unwrap(), log)
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.1).unwrap()
    }

    fn wait_for<T>(&mut self, mut probe: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            if let Some(found) = probe(self) {
                return found;
            }
            assert!(Instant::now() < deadline, "{}", self.log());
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn command(stack: Stack, role: &str, plugins: &[&str], folder: &TempDir) -> Command {
    let mut command = match stack {
        Stack::Eddy => Command::new(std::env::var_os("EDDY_BIN").expect("use harness/plugins/run")),
        Stack::Quinn => Command::new(env!("CARGO_BIN_EXE_quinn-host")),
    };
    command.current_dir(folder).env_clear().env("HOME", folder.path()).arg(role);
    command.args((stack == Stack::Eddy).then_some("-vv"));
    for plugin in plugins {
        match plugin.strip_prefix("control ") {
            Some(control) => command.args(["--plugin-control", control]),
            None => command.arg("--plugin").arg(plugin_harness::built(plugin)),
        };
    }
    command
}

fn folder_with(content: &[u8]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("site")).unwrap();
    fs::write(folder.path().join("site/file"), content).unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key -out cert";
    let made = Command::new("openssl").args(request.split(' ')).current_dir(&folder).output();
    assert!(made.unwrap().status.success());
    folder
}

/// Checks a download of `size` bytes, and gives the logs of the server and the client.
fn download([server, client]: [Stack; 2], plugins: [&[&str]; 2], size: usize) -> [String; 2] {
    let content: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(size).collect();
    let folder = folder_with(&content);
    let path = |name| folder.path().join(name);

    let mut serve = command(server, "serve", plugins[0], &folder);
    serve.arg(if server == Stack::Eddy { "site" } else { "site/file" });
    serve.args(["--listen", "127.0.0.1:0", "--cert", "cert", "--key", "key"]);
    let mut serving = Running::start(&mut serve, None, path("server.log"));
    let port = serving.wait_for(|it| {
        let log = it.log();
        log.split_once("https://127.0.0.1:")?.1.split_once('/')?.0.parse::<u16>().ok()
    });

    let mut get = command(client, "get", plugins[1], &folder);
    get.args(["--cacert", "cert", &format!("https://127.0.0.1:{port}/file")]);
    get.args((client == Stack::Eddy).then_some("--http3-only"));
    let mut getting = Running::start(&mut get, File::create(path("got")).ok(), path("log"));
    assert!(getting.wait_for(|it| it.0.try_wait().unwrap()).success(), "{}", getting.log());
    assert!(fs::read(path("got")).unwrap() == content);
    [serving.log(), getting.log()]
}

#[test]
fn dummy_frames_travel_in_both_directions() {
    for stacks in BOTH_WAYS {
        for log in download(stacks, [&["dummy-frame"]; 2], 1_000_000) {
            assert!(log.matches("received a plugin's frame: DUMMY").count() > 1, "{log}");
        }
    }
}

#[test]
fn a_plugin_that_only_one_end_has_stays_off() {
    for stacks in BOTH_WAYS {
        for log in download(stacks, [&["dummy-frame"], &[]], 100_000) {
            assert!(!log.contains("DUMMY"), "{log}");
        }
    }
}

#[test]
fn a_bdp_frame_keeps_its_content_in_both_directions() {
    for stacks in BOTH_WAYS {
        let plugins: [&[_]; 2] = [&["bdp-frame"], &["bdp-frame", "control bd00=3000000,777"]];
        let [server, client] = download(stacks, plugins, 2_000_000);
        assert!(server.contains("received a plugin's frame: BDP of 3000000 bytes at 777 us"));
        let (_, received) = client.split_once("received a plugin's frame: ").expect(&client);
        let received = received.lines().next().unwrap();
        assert!(server.contains(&format!("sent a plugin's frame: {received}")), "{server}");
    }
}

#[test]
fn quinn_probes_its_path_logs_acks_and_pads() {
    let plugins = ["probe-path", "control 1", "ack-logger", "privacy-padding"];
    let [_, client] = download([Stack::Eddy, Stack::Quinn], [&[], &plugins], 300_000);
    assert!(client.contains("the path answered in "), "{client}");
    assert!(client.contains("space=initial") && client.contains("space=application"), "{client}");
    let sent = |name| {
        let (_, rest) = client.rsplit_once(name).unwrap();
        rest.split(',').next().unwrap().parse::<u64>().unwrap()
    };
    // Without padding, most of a client's datagrams would be acknowledgements of 40 bytes.
    assert!(sent("bytes: ") > 1000 * sent("datagrams: "), "{client}");
}

#[test]
fn the_bundled_controller_runs_on_quinn_without_a_fault() {
    let [server, _] = download([Stack::Quinn, Stack::Eddy], [&["newreno"], &[]], 2_000_000);
    assert!(!server.contains("WARN"), "{server}");
}
