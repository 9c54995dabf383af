//! Programs in C, under AddressSanitizer, which also fails one that leaks.

use std::fs::{self, File};
use std::process::Command;

use anyhow::Result;
use harness::c_library::{CLibrary, Linking};
use harness::credentials::Credentials;
use harness::data::Hasher;
use harness::programs::{self, Process, free_port, peer};
use harness::setup::TIME_LIMIT;

use crate::fixture::{Fixture, Work};

const SANITIZED: &[&str] =
    &["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"];

#[test]
fn every_call_works_and_every_misuse_is_an_error() -> Result<()> {
    let (library, folder) = (CLibrary::install()?, tempfile::tempdir()?);
    let Credentials { cert, key } = Credentials::generate(folder.path())?;
    let program = library.build("api", Linking::Static, SANITIZED)?;
    Process::start(Command::new(program).arg(cert).arg(key))?.wait(TIME_LIMIT)
}

#[test]
fn the_example_client_fetches_from_nginx() -> Result<()> {
    let library = CLibrary::install()?;
    let client = library.build("client", Linking::Shared, SANITIZED)?;
    for work in [Work::Bulk, Work::Lossy] {
        let (fixture, port) = (Fixture::new(work)?, free_port()?);
        let server = format!("listen 127.0.0.1:{port} quic; root {:?};", fixture.site()?);
        let _nginx = programs::nginx(&fixture.path(""), &fixture.credentials, &server)?;
        let fetch = |port: u16, path: &str| {
            let mut command = Command::new(&client);
            command.args(["127.0.0.1", &port.to_string(), path]).arg(&fixture.credentials.cert);
            Process::start_with_output(&mut command, File::create(fixture.path("out"))?)?
                .wait(TIME_LIMIT)
        };
        let (path, contents) = &fixture.files[0];
        fixture.over_link(([127, 0, 0, 1], port).into(), |at| fetch(at.port(), path))?;
        assert_eq!(Hasher::of(&fs::read(fixture.path("out"))?), Hasher::of(contents));
        let missing = fetch(port, "/missing").unwrap_err().to_string();
        assert!(missing.contains("HTTP/3 404") && !missing.contains("Sanitizer"), "{missing}");
    }
    Ok(())
}

#[test]
fn the_example_server_answers_curl() -> Result<()> {
    let (library, fixture) = (CLibrary::install()?, Fixture::new(Work::Lossy)?);
    let Credentials { cert, key } = &fixture.credentials;
    let mut command = Command::new(library.build("server", Linking::Shared, SANITIZED)?);
    command.args(["127.0.0.1", "0"]).args([cert, key]).arg(fixture.site()?.join("file-0"));
    let mut server = Process::start(&mut command)?;
    let address = server.udp_address()?;
    let curl = |arguments: &[&str]| -> Result<String> {
        let mut command = Command::new(peer("curl")?);
        command.current_dir(fixture.path("")).args([
            "--disable",
            "--noproxy",
            "*",
            "--http3-only",
            "-sS",
        ]);
        command.args(["-w", "%{http_code} ", "--cacert"]).arg(cert).args(arguments);
        let mut process = Process::start(&mut command)?;
        process.wait(TIME_LIMIT).map(|()| process.log())
    };
    fixture.over_link(address, |at| curl(&["-o", "out", &format!("https://{at}/")]).map(drop))?;
    assert_eq!(Hasher::of(&fs::read(fixture.path("out"))?), Hasher::of(&fixture.files[0].1));
    let url = format!("https://{address}/");
    assert_eq!(curl(&["-I", "-o", "head", &url])?, "200 ");
    assert_eq!(curl(&["-T", "out", "--request-target", "/", &url])?, "405 ");
    // More than may be open at once, so each must have been freed.
    assert_eq!(curl(&[&format!("{url}[1-150]")])?, "404 ".repeat(150));
    server.terminate()
}
