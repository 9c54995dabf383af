//! Eddy as an endpoint of the QUIC Interop Runner. docs/interop.md lists the variables it reads.

mod client;
mod server;
mod settings;
mod tls;

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use eddy_quic::{Connection, Endpoint};

use settings::{Case, Settings};

/// How the runner is told that a case is not supported.
const UNSUPPORTED: u8 = 127;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let name = env::var("TESTCASE").unwrap_or_default();
    let Some(case) = Case::named(&name) else {
        eprintln!("TESTCASE {name:?} is not supported");
        return UNSUPPORTED.into();
    };
    match run(case).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(case: Case) -> Result<()> {
    let settings = Settings::from_env(case)?;
    match &*env::var("ROLE").context("ROLE")? {
        "client" => client::run(&settings).await,
        "server" => server::run(&settings).await,
        other => bail!("ROLE is {other:?}, not client or server"),
    }
}

/// Says which cipher a connection has, which its qlog does not.
fn report(connection: &Connection) {
    if let Some(cipher) = connection.cipher_suite() {
        println!("connection with {} uses {cipher:?}", connection.remote_address());
    }
}

/// Lets the last packets leave. The whole closing period would take seconds on a slow path.
async fn linger(endpoint: &Endpoint) {
    _ = tokio::time::timeout(Duration::from_millis(100), endpoint.wait_idle()).await;
}
