//! `eddy serve` under a service manager, and when the system denies it things.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use rustix::process::Signal;

use crate::setup::{Home, Process, Server, fails, reload, succeeds, wait_for};

#[test]
fn systemd_is_told_when_the_server_is_ready_and_when_it_stops() {
    let home = Home::new();
    let manager = UnixDatagram::bind(home.path("notify")).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let next = || {
        let mut message = [0; 64];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    let mut command = home.eddy("serve www --listen 0");
    let mut server = Server::start(command.env("NOTIFY_SOCKET", home.path("notify")));
    assert_eq!(next(), "READY=1\n");
    assert!(reload(&mut server).contains("reloaded"));
    server.process.signal(Signal::TERM);
    assert_eq!(next(), "STOPPING=1\n");
}

#[test]
fn sighup_ends_no_server_that_has_a_file_even_while_it_starts() {
    let home = Home::new();
    home.identity("ca", "ca");
    assert!(reload(&mut home.serve("--client-ca ca.crt")).contains("reloaded"));

    // The server stays in its start for as long as the pipe is open.
    succeeds(home.command("mkfifo").arg("eddy.toml").output().unwrap());
    let mut server = Process(home.eddy("serve --config eddy.toml").spawn().unwrap());
    let mut pipe = std::fs::File::options().write(true).open(home.path("eddy.toml")).unwrap();
    server.signal(Signal::HUP);
    pipe.write_all(b"dir = 'www'\nlisten = 0").unwrap();
    drop(pipe);
    let notes = std::io::BufReader::new(server.0.stderr.take().unwrap());
    assert!(std::io::BufRead::lines(notes).next().unwrap().unwrap().contains(" configuration"));
}

#[test]
fn standard_error_that_nobody_reads_holds_nothing_up_and_repeats_are_left_out() {
    let home = Home::new();
    for verbosity in ["", "-v"] {
        let serve = format!("serve --listen 0 --proxy 127.0.0.1:1 {verbosity}");
        let mut server = Server::start(&mut home.eddy(&serve));
        home.run(&format!("bench -k -n 2000 {}", server.url));
        fails(home.run(&format!("get -k {}", server.url)), 5, &["502"]);
        server.process.signal(Signal::TERM);
        assert!(server.process.0.wait().unwrap().success());
        let notes = std::io::read_to_string(server.process.0.stderr.take().unwrap()).unwrap();
        assert_eq!(notes.contains("that warning keeps coming"), verbosity.is_empty());
        assert_eq!(notes.lines().count() < 100, verbosity.is_empty());
    }
}

fn with_few_descriptors(home: &Home, flags: &str) -> Server {
    let script = format!("ulimit -n 128; exec \"$0\" serve www --listen 0 --workers 2 {flags}");
    Server::start(home.command("sh").args(["-c", &script, env!("CARGO_BIN_EXE_eddy")]))
}

#[test]
fn idle_connections_leave_descriptors_for_a_renewal_a_listing_and_a_new_client() {
    let home = Home::new();
    home.identity("site", "127.0.0.1");
    let mut server = with_few_descriptors(&home, "--listing --cert site.crt --key site.key");
    let _idle: Vec<_> = (0..150).map(|_| TcpStream::connect(server.address()).unwrap()).collect();
    home.identity("site", "127.0.0.1");
    wait_for(&mut server, "reloaded the certificates");
    for version in ["--http3-only", "--http2"] {
        let page = succeeds(home.run(&format!("get --cacert site.crt {version} {}", server.url)));
        assert!(String::from_utf8(page).unwrap().contains("hello.txt"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn without_any_descriptor_a_file_gets_503_and_a_reload_waits() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let home = Home::new();
    home.write("eddy.toml", "listing = true");
    let mut server = with_few_descriptors(&home, "--config eddy.toml");
    let (pid, url) = (Some(Pid::from_child(&server.process.0)), server.url.clone());
    let allow =
        |count| prlimit(pid, Resource::Nofile, Rlimit { current: Some(count), maximum: Some(128) });
    allow(3).unwrap();
    for path in ["", "hello.txt"] {
        fails(home.run(&format!("get -k --http3-only {url}{path}")), 5, &["503"]);
    }
    server.process.signal(Signal::HUP);
    wait_for(&mut server, "the reload has to wait");
    allow(128).unwrap();
    wait_for(&mut server, "reloaded the configuration");
}

#[test]
fn the_servers_own_output_is_not_served() {
    let home = Home::new();
    let notes = std::fs::File::create(home.path("www/nohup.out")).unwrap();
    let server = Server::start(home.eddy("serve www --listen 0").stderr(notes));
    fails(home.run(&format!("get -k {}nohup.out", server.url)), 5, &["404"]);
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn one_address_whose_connections_are_all_in_use_does_not_keep_another_out() {
    use eddy_quic::tls::{self, Trust};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::{sleep, timeout};

    let home = Home::new();
    let server = with_few_descriptors(&home, "");
    let address: std::net::SocketAddr = server.address().parse().unwrap();
    let tls = tls::client(Trust::Insecure, &["http/1.1"]).unwrap();
    let tls = tokio_rustls::TlsConnector::from(std::sync::Arc::new(tls));
    let visit = move |source: [u8; 4], requests| {
        let tls = tls.clone();
        async move {
            let socket = tokio::net::TcpSocket::new_v4()?;
            socket.bind((source, 0).into())?;
            let mut stream =
                tls.connect(address.ip().into(), socket.connect(address).await?).await?;
            for _ in 0..requests {
                stream.write_all(b"HEAD /hello.txt HTTP/1.1\r\nhost: a\r\n\r\n").await?;
                _ = stream.read(&mut [0; 1000]).await?;
                sleep(Duration::from_millis(100)).await;
            }
            std::io::Result::Ok(())
        }
    };
    let mut crowd = tokio::task::JoinSet::new();
    for _ in 0..150 {
        crowd.spawn(visit([127, 0, 0, 1], usize::MAX));
    }
    sleep(Duration::from_secs(1)).await;
    timeout(Duration::from_secs(60), visit([127, 0, 0, 9], 1)).await.unwrap().unwrap();
}
