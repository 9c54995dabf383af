//! What the endpoint refuses.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::Result;
use harness::credentials::SERVER_NAME;
use harness::data::seeded;
use quinn::{ReadError, ReadToEndError};

use super::quinn::{client, request};
use super::scenario::{KB, Scenario};
use super::{Peer, endpoint};

#[test]
fn an_unknown_case_exits_with_127() -> Result<()> {
    let scenario = Scenario::new("no-such-case", &[])?;
    for role in ["client", "server"] {
        let output = endpoint::command(&scenario, role, Peer::Quinn).output()?;
        assert_eq!(output.status.code(), Some(127), "{role}");
    }
    Ok(())
}

#[test]
fn a_missing_file_fails_the_client() -> Result<()> {
    for peer in [Peer::Quinn, Peer::Ngtcp2] {
        let scenario = Scenario::new("transfer", &[])?;
        scenario.prepare()?;
        let (_server, address) = endpoint::serve(&scenario, peer)?;
        let mut client = endpoint::command(&scenario, "client", peer);
        let output = client.env("REQUESTS", format!("https://{address}/missing")).output()?;
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8(output.stderr)?.contains("cannot download"));
    }
    Ok(())
}

#[tokio::test]
async fn requests_stay_inside_the_folder() -> Result<()> {
    let scenario = Scenario::new("transfer", &[KB])?;
    scenario.prepare()?;
    let outside = scenario.path("outside");
    fs::write(&outside, "not served")?;
    symlink(&outside, scenario.path("www/link"))?;
    let (_server, address) = endpoint::serve(&scenario, Peer::Quinn)?;
    let connection = client(&scenario)?.connect(address, SERVER_NAME)?.await?;

    let absolute = format!("/{}", outside.display());
    for path in ["/../outside", "../outside", "/%2e%2e/outside", "/link", &absolute, "/", ""] {
        let error = request(&connection, &format!("GET {path}\r\n")).await.expect_err(path);
        let is_reset = matches!(error.downcast()?, ReadToEndError::Read(ReadError::Reset(_)));
        assert!(is_reset, "{path}");
    }
    assert_eq!(request(&connection, "GET /file-0\r\n").await?, seeded(0, KB));
    Ok(())
}
