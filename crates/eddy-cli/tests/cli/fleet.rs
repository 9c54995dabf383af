//! Workers, limits and the secret file.

use eddy_quic::tls::{self, Trust};
use eddy_quic::{ClientConfig, Connection, ConnectionError, Endpoint};

use crate::setup::{Home, Server, fails, reload, succeeds};

async fn connect(config: &ClientConfig, server: &Server) -> Result<Connection, ConnectionError> {
    let endpoint = Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
    let address = server.address().parse().unwrap();
    let connection = endpoint.connect_with(config.clone(), address, "localhost").unwrap().await?;
    // The server's control stream follows its ticket and its token.
    std::mem::forget(connection.accept_uni().await?);
    Ok(connection)
}

fn client() -> ClientConfig {
    ClientConfig::new(tls::client(Trust::Insecure, eddy_http::ALPN).unwrap())
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux has 127.0.0.2 by default")]
async fn a_rotated_secret_is_taken_up_on_sighup_and_a_broken_file_is_not() {
    let home = Home::new();
    succeeds(home.run("secret secrets"));
    let mut a = home.serve("--secret-file secrets --retry --workers 3");
    // A client takes its token only to the port that gave it.
    let beside = a.address().replace("127.0.0.1", "127.0.0.2");
    let command = format!("serve www --listen {beside} --secret-file secrets --retry --workers 1");
    let mut b = Server::start(&mut home.eddy(&command));
    // Whether a new client of one server then resumes on the other, and whether it is retried.
    let moves = async |from: &Server, to: &Server| {
        let config = client();
        connect(&config, from).await.unwrap();
        let stats = connect(&config, to).await.unwrap().stats();
        (stats.resumed, stats.retried)
    };
    assert_eq!(moves(&a, &b).await, (true, false));

    succeeds(home.run("secret secrets"));
    assert!(reload(&mut a).contains("reloaded"));
    assert_eq!([moves(&b, &a).await, moves(&a, &b).await], [(true, false), (false, true)]);
    assert!(reload(&mut b).contains("reloaded"));
    home.write("secrets", "eddy-secrets 1\nabc");
    assert!(reload(&mut b).contains("line 2: a secret is 64"));
    assert_eq!(moves(&a, &b).await, (true, false));
}

#[tokio::test]
async fn without_a_secret_file_only_the_same_server_resumes() {
    let (home, config) = (Home::new(), client());
    let (a, b) = (home.serve("--workers 3"), home.serve("--workers 1"));
    for (server, resumed) in [(&a, false), (&a, true), (&a, true), (&b, false)] {
        assert_eq!(connect(&config, server).await.unwrap().stats().resumed, resumed);
    }
}

#[tokio::test]
async fn the_limit_on_connections_is_for_all_workers_together() {
    let (home, mut held) = (Home::new(), Vec::new());
    let server = home.serve("--workers 4 --max-connections 4 --max-connections-per-address 4");
    for place in 0..4 {
        held.push(connect(&client(), &server).await.unwrap());
        assert_eq!(held[place].stats().retried, place == 3);
    }
    let refusal = connect(&client(), &server).await.unwrap_err();
    assert!(matches!(refusal, ConnectionError::PeerTransport { .. }), "{refusal}");
}

#[test]
fn a_server_with_an_encrypted_id_serves_files_but_not_its_secrets() {
    let home = Home::new();
    succeeds(home.run("secret www/secrets"));
    home.write("key", "8f95f09245765f80256934e50c66207f\r\n");
    let server = home.serve("--secret-file www/secrets --server-id 0a:01 --lb-key-file key");
    let get = |name| home.run(&format!("get --insecure --http3-only {}{name}", server.url));
    assert_eq!(succeeds(get("hello.txt")), b"hello");
    home.write("www/secrets.bak", home.read("www/secrets"));
    assert_eq!(["secrets", "secrets.bak"].map(|name| get(name).status.code()), [Some(5); 2]);
}

#[test]
fn a_secret_that_anyone_can_read_is_pointed_out() {
    let home = Home::new();
    succeeds(home.run("secret secrets"));
    let warning = || String::from_utf8(home.run("serve www --check --secret-file secrets").stderr);
    assert_eq!(warning().unwrap(), "");
    succeeds(home.command("chmod").args(["644", "secrets"]).output().unwrap());
    assert!(warning().unwrap().contains("secrets is open to every user"));
}

#[test]
fn bad_settings_are_explained() {
    let home = Home::new();
    let check = |flags| home.run(&format!("serve www --check {flags}"));
    fails(check("--secret-file missing"), 1, &["missing", "`eddy secret FILE` creates one"]);
    fails(check("--server-id 01 --lb-nonce-length 19"), 2, &["at most 19 bytes"]);
    home.write("key", "short");
    fails(check("--server-id 01 --lb-key-file key"), 1, &["32 hexadecimal digits"]);
    fails(check("--server-id 01 --lb-key-file www/key"), 2, &["inside the folder"]);
    home.write("eddy.toml", "server-id = 0x1234");
    fails(check("--config eddy.toml"), 2, &["eddy.toml:1", "digits in quotes"]);
    fails(home.run("secret www/hello.txt"), 1, &["is no secret file"]);
    assert_eq!(home.read("www/hello.txt"), b"hello");
}
