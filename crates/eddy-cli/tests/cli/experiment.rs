//! Experiments, as their metrics show them.

use std::sync::Arc;

use eddy_quic::tls::{self, Trust};
use eddy_quic::{ClientConfig, Endpoint, VarInt, Version};

use crate::scrape::Scrape;
use crate::setup::{Home, Server, reload, succeeds};

const BASE: &str = "dir = 'www'\nlisten = '127.0.0.1:0'\nmetrics = 0\naccess-log = 'log'\n";

fn configure(home: &Home, arms: &str) {
    home.write("eddy.toml", format!("{BASE}{arms}"));
}

fn start(home: &Home) -> Server {
    Server::start(&mut home.eddy("serve --config eddy.toml"))
}

/// Makes and ends `count` connections, and returns how many were switched to VReverso.
async fn visit(server: &Server, count: usize) -> f64 {
    let endpoint = Endpoint::client("127.0.0.1:0".parse().unwrap()).unwrap();
    let tls = Arc::new(tls::client(Trust::Insecure, &["h3"]).unwrap());
    let mut reversed = 0.0;
    for _ in 0..count {
        let (config, to) = (ClientConfig::new(tls.clone()), server.address().parse().unwrap());
        let connection = endpoint.connect_with(config, to, "localhost").unwrap().await.unwrap();
        // The server opens its control stream once its own handshake is complete.
        let _control = connection.accept_uni().await.unwrap();
        reversed += f64::from(connection.version() == Version::Reverso);
        connection.close(VarInt::from_u32(0x100), b"");
    }
    reversed
}

#[tokio::test]
async fn two_arms_show_in_about_their_weights_and_only_one_after_a_reload() {
    let home = Home::new();
    let arms = |weight| {
        format!(
            "[arm.control]\nweight = 3\n[arm.trial]\nweight = {weight}\ncc = 'bbr'\nreverso = false"
        )
    };
    configure(&home, &arms(1));
    let mut server = start(&home);
    assert!(server.banner.contains("control 75.0%, trial 25.0%"), "{}", server.banner);

    let reversed = visit(&server, 400).await;
    let first = Scrape::when(&server, "quic_handshakes_total", 400.0);
    let trial = first.sum("quic_handshakes_total arm=trial");
    // 100 are expected, and this is 5.2 standard deviations to each side.
    assert!((55.0..=145.0).contains(&trial), "{trial}");
    assert_eq!(first.sum("quic_handshakes_total arm=trial version=v1"), trial);
    assert_eq!(first.sum("quic_handshakes_total arm=control version=reverso"), reversed);
    assert_eq!(trial + reversed, 400.0);

    configure(&home, &arms(0));
    assert!(reload(&mut server).ends_with("the arms are control 100.0%"));
    assert_eq!(visit(&server, 60).await, 60.0);
    let second = Scrape::when(&server, "quic_handshakes_total", 460.0);
    assert_eq!(second.sum("quic_started_total arm=trial"), trial);
    assert_eq!(second.sum("quic_handshakes_total arm=control"), reversed + 60.0);
}

#[test]
fn a_request_is_counted_and_logged_with_its_arm() {
    let home = Home::new();
    home.write("www/big", vec![0; 1 << 20]);
    configure(&home, "max-udp-payload = 1300\n[arm.small]\nweight = 1\nmax-udp-payload = 1200");
    let mut server = start(&home);
    let url = server.url.clone();
    let get = |flags: &str| succeeds(home.run(&format!("get -k {flags} {url}big")));
    get("--http3-only");
    get("--http2");
    // Without arms, a reload changes the server's own settings.
    configure(&home, "max-udp-payload = 9000");
    assert_eq!(reload(&mut server), "eddy: reloaded the configuration");
    get("--http3-only --max-udp-payload 9000");

    let scrape = Scrape::when(&server, "quic_closed_total", 2.0);
    let packet_size = |arm| {
        let total = |what| scrape.sum(&format!("quic_sent_{what}_total arm={arm}"));
        total("bytes") / total("packets")
    };
    assert!(packet_size("small") <= 1200.0 && packet_size("default") > 1300.0, "{}", scrape.0);
    let scrape = Scrape::when(&server, "http_requests_total", 3.0);
    for labels in ["arm=small protocol=h3", "arm=default protocol=h2", "arm=default protocol=h3"] {
        assert_eq!(scrape.sum(&format!("http_requests_total {labels}")), 1.0, "{labels}");
    }
    server.process.signal(rustix::process::Signal::TERM);
    server.process.0.wait().unwrap();
    let log = String::from_utf8(home.read("log")).unwrap();
    let in_arm: Vec<_> = log.lines().filter(|line| line.ends_with(" small")).collect();
    assert!(log.lines().count() == 3 && in_arm.len() == 1 && in_arm[0].contains("HTTP/3"), "{log}");
}

#[cfg(feature = "plugins")]
#[test]
fn an_arm_with_a_broken_plugin_shows_its_faults_and_can_be_turned_off() {
    let home = Home::new();
    home.write("bad.wasm", crate::plugin::assembler::assemble(&[("init", "(unreachable)")]));
    configure(&home, "[arm.risky]\nweight = 1\nplugin = 'bad.wasm'");
    let mut server = start(&home);
    let url = server.url.clone();
    let get = || home.run(&format!("get -k --http3-only {url}hello.txt"));
    assert!(!get().status.success());
    let scrape = Scrape::when(&server, "quic_plugin_faults_total arm=risky", 1.0);
    assert!(scrape.sum("quic_handshakes_failed_total arm=risky") >= 1.0);

    home.write("other.wasm", home.read("bad.wasm"));
    std::fs::remove_file(home.path("bad.wasm")).unwrap();
    assert!(reload(&mut server).contains("eddy.toml:7: bad.wasm is neither"));
    let arms = "[arm.risky]\nweight = 0\nplugin = 'bad.wasm'\n[arm.bare]\nweight = 1\nplugin = []";
    configure(&home, &format!("plugin = 'other.wasm'\n{arms}"));
    assert!(reload(&mut server).ends_with("bare 100.0%"));
    assert_eq!(succeeds(get()), b"hello");
}
