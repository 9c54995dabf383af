//! WebTransport against headless Chromium, and against the `wtransport` crate in both roles.

use std::process::Command;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::response::Html;
use axum::routing::{connect, get};
use eddy_http::tls::{self, Identity};
use eddy_http::webtransport::{Draft, Session, Upgrade};
use eddy_http::{ALPN, Connector, Server, TunnelEnd};
use eddy_quic::{ReadError, ServerConfig};
use harness::programs::Process;
use harness::setup::{LOOPBACK, Purpose, TIME_LIMIT};
use harness::stacks::webtransport::{wtransport_client, wtransport_server};
use harness::stacks::{Offer, Stack, Version, eddy};
use tokio::io::AsyncReadExt;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::browser::{chromium, trust};
use crate::fixture::{Fixture, Work, each_work, exchange};

const PURPOSE: Purpose = Purpose::WebTransport { benchmark: false };
const WTRANSPORT: Stack = Stack::Wtransport { ack_frequency: false };

each_work! {
    eddy_to_wtransport: |work| exchange(Stack::EddyWebTransport, WTRANSPORT, PURPOSE, Version::V1, work);
    wtransport_to_eddy: |work| exchange(WTRANSPORT, Stack::EddyWebTransport, PURPOSE, Version::V1, work);
}

/// A router whose route `/session` hands its sessions to the test.
fn lobby() -> (Router, mpsc::UnboundedReceiver<Session>) {
    let (sender, sessions) = mpsc::unbounded_channel();
    let accept = async move |upgrade: Upgrade| upgrade.on_upgrade(async move |it| sender.send(it));
    (Router::new().route("/session", connect(accept)), sessions)
}

fn within_limit(runtime: &Runtime, test: impl Future<Output = Result<()>>) -> Result<()> {
    runtime.block_on(async { timeout(TIME_LIMIT, test).await? })
}

/// What the streams of `each_work` leave out.
async fn talk(ours: Session, theirs: wtransport::Connection) -> Result<()> {
    assert_eq!(ours.draft(), Draft::Draft02);
    let mut text = String::new();
    ours.open_uni().await?.finish_with(&mut ["uni, ".into()]).await?;
    theirs.accept_uni().await?.read_to_string(&mut text).await?;
    let (mut send, mut answer) = ours.open_bi().await?;
    send.finish_with(&mut ["bidi".into()]).await?;
    let (mut send, mut recv) = theirs.accept_bi().await?;
    recv.read_to_string(&mut text).await?;
    let mut uni = theirs.open_uni().await?.await?;
    for stream in [&mut send, &mut uni] {
        stream.write_all(text.as_bytes()).await?;
        stream.finish().await?;
    }
    assert_eq!(answer.read_to_end(99).await?, b"uni, bidi");
    assert_eq!(ours.accept_uni().await?.read_to_end(99).await?, b"uni, bidi");

    ours.send_datagram("ping".into()).await?;
    theirs.send_datagram(theirs.receive_datagram().await?.payload())?;
    assert_eq!(ours.read_datagram().await?, "ping");

    ours.close(7, "done");
    let wtransport::error::ConnectionError::ApplicationClosed(close) =
        theirs.accept_uni().await.err().context("a stream")?
    else {
        bail!("wtransport did not see the close");
    };
    assert_eq!((close.code().into_inner(), close.reason()), (7, &b"done"[..]));
    Ok(())
}

#[test]
fn every_kind_of_stream_and_the_close_reach_a_wtransport_server() -> Result<()> {
    let fixture = Fixture::new(Work::Lossy)?;
    let setup = fixture.setup(PURPOSE);
    within_limit(&Runtime::new()?, async {
        let (server, connector) = (
            wtransport_server(&setup, false)?,
            Connector::new(eddy::client_config(&setup, Offer::Default)?),
        );
        let ours = Session::connect(&connector, format!("https://{}/", server.local_addr()?));
        let (ours, theirs) =
            tokio::join!(ours, async { server.accept().await.await?.accept().await });
        talk(ours?, theirs?).await
    })
}

#[test]
fn every_kind_of_stream_and_the_close_reach_a_wtransport_client() -> Result<()> {
    let fixture = Fixture::new(Work::Lossy)?;
    let (setup, (app, mut sessions)) = (fixture.setup(PURPOSE), lobby());
    within_limit(&Runtime::new()?, async {
        let server = Server::builder(eddy::server_config(&setup)?).bind(LOOPBACK).build()?;
        let (client, url) =
            (wtransport_client(&setup)?, format!("https://{}/session", server.local_addr()?));
        tokio::spawn(server.webtransport(true).serve(app));
        let theirs = client.connect(url).await?;
        talk(sessions.recv().await.context("no session")?, theirs).await
    })
}

/// The other part of `webtransport.html`.
async fn answer_page(sessions: &mut mpsc::UnboundedReceiver<Session>) -> Result<()> {
    let session = sessions.recv().await.context("no session")?;
    let (mut send, mut recv) = session.accept_bi().await?;
    tokio::io::copy(&mut recv, &mut send).await?;
    send.finish()?;
    assert_eq!(session.accept_uni().await?.read_to_end(99).await?, b"uni from the page");
    session.open_uni().await?.finish_with(&mut ["uni".into()]).await?;
    let (mut send, mut recv) = session.open_bi().await?;
    send.finish_with(&mut ["bidi".into()]).await?;
    assert_eq!(recv.read_to_end(99).await?, b"answer from the page");

    assert_eq!(session.read_datagram().await?, "ping");
    session.send_datagram("pong".into()).await?;

    let (mut send, mut recv) = session.open_bi().await?;
    assert_eq!(recv.read_to_end(99).await, Err(ReadError::Reset(200u32.into())));
    send.reset(100u32.into());
    send.stopped().await?;
    session.close_gracefully(3_000_000_000, "adieu").await?;

    let end = sessions.recv().await.context("no second session")?.closed().await;
    assert_eq!(end, TunnelEnd::PeerClosed { code: 4_000_000_000, reason: "bye ✓".into() });
    Ok(())
}

#[test]
fn chromium_uses_a_session_on_the_port_of_its_page() -> Result<()> {
    let (folder, runtime, (app, mut sessions)) = (tempfile::tempdir()?, Runtime::new()?, lobby());
    let identity = Identity::short_lived(&["127.0.0.1"])?;
    let _context = runtime.enter();
    let server = Server::builder(ServerConfig::new(tls::server(&identity, ALPN)?));
    let server = server.bind(LOOPBACK).bind(LOOPBACK).build()?.webtransport(true);
    let [own, elsewhere] = [0, 1].map(|index| format!("https://{}", server.local_addrs()[index]));
    let page =
        include_str!("webtransport.html").replace("HASH", &identity.fingerprint().to_string());
    tokio::spawn(server.serve(app.route("/", get(Html(page.replace("ELSEWHERE", &elsewhere))))));

    let mut command = chromium(folder.path());
    trust(&mut command, &identity.key_pem())?;
    let mut browser = Process::start(command.arg(own))?;
    within_limit(&runtime, answer_page(&mut sessions)).with_context(|| browser.log())?;
    let line = browser.line(|line| line.contains("seen: "))?;
    let expected = "seen: echo, uni, bidi, pong, stream 100, closed 3000000000 adieu, refused.";
    assert!(line.contains(expected) && sessions.is_empty(), "{line}");
    browser.terminate()
}

#[test]
fn chromium_runs_the_example_as_it_is_printed() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut example = Command::new(env!("CARGO_BIN_EXE_webtransport"));
    let mut server =
        Process::start(example.arg(format!("127.0.0.1:{}", harness::programs::free_port()?)))?;
    let url = server.line(|line| line.starts_with("Open "))?.replace("Open ", "");
    let mut browser = Process::start(chromium(folder.path()).arg(url))?;
    browser.line_within(TIME_LIMIT, |line| line.contains("Hello in a datagram"))?;
    assert!(browser.log().contains("Hello on a stream"));
    browser.terminate()?;
    server.terminate()
}
