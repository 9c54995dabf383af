//! `eddy get` where QUIC does not get through.

use tokio::runtime::Runtime;

use crate::firewall::{Firewall, Passes};
use crate::setup::{Home, Server, fails, pattern, succeeds};

/// `eddy serve` on TCP, and on the same port of UDP a firewall before another `eddy serve`.
struct Guarded {
    home: Home,
    url: String,
    firewall: Firewall,
    _running: (Runtime, [Server; 2]),
}

impl Guarded {
    fn new(passes: Passes) -> Self {
        let (home, runtime) = (Home::new(), Runtime::new().unwrap());
        let quic = home.serve("--no-tcp");
        loop {
            let tcp = home.serve("--no-quic");
            let [front, back] = [&tcp, &quic].map(|server| server.address().parse().unwrap());
            if let Ok(firewall) = runtime.block_on(Firewall::start(front, back, passes)) {
                return Self {
                    home,
                    url: tcp.url.clone(),
                    firewall,
                    _running: (runtime, [quic, tcp]),
                };
            }
        }
    }

    fn get(&self, arguments: &str) -> std::process::Output {
        self.home.run(&format!("get -k --stats-json stats.json {}{arguments}", self.url))
    }
}

#[test]
fn with_udp_dropped_the_download_goes_over_tcp_and_that_is_remembered() {
    let site = Guarded::new(Passes::Nothing);
    for _ in 0..2 {
        assert_eq!(succeeds(site.get("hello.txt --alt-svc known")), b"hello");
        let stats = site.home.stats();
        assert_eq!((&stats["http_version"], stats["quic_version"].is_null()), (&"2".into(), true));
        assert!(site.url.contains(stats["paths"][0]["remote"].as_str().unwrap()));
        assert!(stats["paths"][0]["bytes_received"].as_u64() > Some(5));
    }
    assert!(site.firewall.attempts() <= 1);
}

#[test]
fn settings_for_quic_forbid_tcp_or_give_a_warning() {
    let site = Guarded::new(Passes::Nothing);
    for flag in ["--http3-only", "--quic-version v1"] {
        fails(site.get(&format!("hello.txt --timeout 0.5 {flag}")), 3, &["no answer", "UDP"]);
    }
    let warning = String::from_utf8(site.get("hello.txt --cc bbr").stderr).unwrap();
    assert!(warning.contains("no effect"), "{warning}");
}

#[test]
fn a_download_goes_on_over_tcp_when_quic_goes_dark() {
    let data = pattern(3 << 20);
    std::thread::scope(|scope| {
        for passed in [0, 1 << 20] {
            let data = &data;
            scope.spawn(move || {
                let site = Guarded::new(Passes::Bytes(passed));
                site.home.write("www/big", data);
                assert!(succeeds(site.get("big --alt-svc known")) == *data);
                assert_eq!(site.home.stats()["http_version"], "2");
                assert!(
                    String::from_utf8(site.home.read("known")).unwrap().contains("broken-quic")
                );
            });
        }
    });
}

#[test]
fn each_version_can_be_asked_for_and_tcp_teaches_alt_svc() {
    let (home, data) = (Home::new(), pattern(3 << 20));
    home.write("www/big", &data);
    let server = home.serve("");
    for (flag, version) in
        [("--http1.1", "1.1"), ("--http2", "2"), ("", "3"), ("--http3-only", "3")]
    {
        let get =
            format!("get -k {}big {flag} --alt-svc known --stats-json stats.json", server.url);
        assert!(succeeds(home.run(&get)) == data);
        assert_eq!(home.stats()["http_version"], version);
        let place = server.address().replace(':', " ");
        assert!(
            String::from_utf8(home.read("known"))
                .unwrap()
                .contains(&format!("{place} h3 {place} \""))
        );
    }
}

#[test]
fn a_file_of_another_kind_is_not_taken_for_alt_svc() {
    let home = Home::new();
    home.write("notes", "# On alt-svc\nread /docs/alt-svc.html\n");
    let server = home.serve("");
    fails(home.run(&format!("get -k {} --alt-svc notes", server.url)), 1, &["notes", "line 2"]);
    assert_eq!(home.read("notes"), b"# On alt-svc\nread /docs/alt-svc.html\n");
}

#[cfg(feature = "plugins")]
#[test]
fn a_protecting_plugin_is_not_bypassed_unless_the_user_allows_it() {
    let site = Guarded::new(Passes::Nothing);
    let marker = [("protects_traffic", "(i64.const 0)")];
    site.home.write("own.wasm", crate::plugin::assembler::assemble(&marker));
    for plugin in ["privacy-padding", "own.wasm"] {
        let output = site.get(&format!("hello.txt --timeout 1 --plugin {plugin}"));
        fails(output, 3, &["no answer", "--unprotected-fallback"]);
    }
    for flag in ["--unprotected-fallback", "--http2"] {
        let output = site.get(&format!("hello.txt --plugin own.wasm {flag}"));
        assert!(String::from_utf8_lossy(&output.stderr).contains("no plugin protects it"));
        assert_eq!(succeeds(output), b"hello");
    }
}

#[test]
fn an_alt_svc_file_of_the_first_release_is_used_and_kept() {
    let site = Guarded::new(Passes::Nothing);
    let place = site.url.split('/').nth(2).unwrap().replace(':', " ");
    let other = "h2 a.test 443 h3 a.test 8443 \"20990101 00:00:00\" 0 0\n";
    let broken = format!("# broken-quic {place} {place} \"20990101 00:00:00\" 0\n");
    site.home.write("known", format!("# Alternative services, in curl's format: https://curl.se/docs/alt-svc.html\n{other}{broken}"));
    assert_eq!(succeeds(site.get("hello.txt --alt-svc known")), b"hello");
    assert_eq!(site.firewall.attempts(), 0);
    let known = String::from_utf8(site.home.read("known")).unwrap();
    assert!(known.contains(other) && known.contains(&broken), "{known}");
}
