//! What the runner has no case for, between Eddy and quinn in one process.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use aws_lc_rs::hmac;
use eddy_quic::Side::{self, Client, Server};
use harness::credentials::{Credentials, SERVER_NAME};
use harness::data::{Hasher, seeded};
use harness::relay::{Link, Relay};
use harness::setup::{LOOPBACK, Purpose, Setup, TIME_LIMIT, udp_socket};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn_proto::HashedConnectionIdGenerator;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

/// Every endpoint here has it, as a server that is restarted would.
const SECRET: [u8; 32] = [7; 32];
const DELAY: Duration = Duration::from_millis(50);

/// The two ends of a connection.
struct Pair {
    eddy: eddy_quic::Connection,
    quinn: quinn::Connection,
    relay: Relay,
    setup: Setup,
    _folder: TempDir,
}

impl Pair {
    async fn connect(eddy_is: Side) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let credentials = Credentials::generate(folder.path())?;
        let setup = Setup { credentials, purpose: Purpose::Streams };
        let (eddy, quinn) = (eddy_endpoint(&setup)?, quinn_endpoint(&setup)?);
        let server = if eddy_is == Server { eddy.local_addr()? } else { quinn.local_addr()? };
        let relay = Relay::start(server, Link { delay: DELAY, ..Link::default() })?;
        let (eddy, quinn) = tokio::try_join!(
            async {
                anyhow::Ok(match eddy_is {
                    Client => eddy.connect(relay.address, SERVER_NAME)?.await?,
                    Server => eddy.accept().await.context("closed")?.await?,
                })
            },
            async {
                Ok(match eddy_is {
                    Client => quinn.accept().await.context("closed")?.await?,
                    Server => quinn.connect(relay.address, SERVER_NAME)?.await?,
                })
            },
        )?;
        Ok(Self { eddy, quinn, relay, setup, _folder: folder })
    }
}

fn eddy_endpoint(setup: &Setup) -> Result<eddy_quic::Endpoint> {
    let mut config = eddy_quic::EndpointConfig::default();
    (config.secrets, config.name) = (Some(SECRET.into()), "restarted".into());
    let builder = eddy_quic::Endpoint::builder().bind(LOOPBACK).config(config);
    let endpoint =
        builder.server_config(eddy_quic::ServerConfig::new(setup.rustls_server()?)).build()?;
    endpoint.set_default_client_config(eddy_quic::ClientConfig::new(setup.rustls_client()?));
    Ok(endpoint)
}

fn quinn_endpoint(setup: &Setup) -> Result<quinn::Endpoint> {
    let mut frequency = quinn::AckFrequencyConfig::default();
    frequency.ack_eliciting_threshold(50u32.into()).max_ack_delay(Some(2 * DELAY));
    let mut transport = quinn::TransportConfig::default();
    transport.ack_frequency_config(Some(frequency));
    let transport = Arc::new(transport);

    let tls = QuicServerConfig::try_from(setup.rustls_server()?)?;
    let mut server = quinn::ServerConfig::with_crypto(Arc::new(tls));
    server.transport_config(transport.clone());
    let tls = QuicClientConfig::try_from(setup.rustls_client()?)?;
    let mut client = quinn::ClientConfig::new(Arc::new(tls));
    client.transport_config(transport);

    let key = hmac::Key::new(hmac::HMAC_SHA256, &SECRET);
    let mut config = quinn::EndpointConfig::new(Arc::new(key));
    config.cid_generator(|| Box::new(HashedConnectionIdGenerator::from_key(7)));
    let runtime = Arc::new(quinn::TokioRuntime);
    let mut endpoint = quinn::Endpoint::new(config, Some(server), udp_socket()?, runtime)?;
    endpoint.set_default_client_config(client);
    Ok(endpoint)
}

async fn datagrams(eddy_is: Side) -> Result<()> {
    let Pair { eddy, quinn, .. } = &Pair::connect(eddy_is).await?;
    let limits = [eddy.max_datagram_size(), quinn.max_datagram_size()];
    let largest = limits.into_iter().min().flatten().context("datagrams are off")?;
    assert!(largest > 1100, "{limits:?}");
    for size in [0, 1, 100, largest] {
        let data = seeded(size as u64, size);
        eddy.send_datagram(data.clone()).await?;
        quinn.send_datagram(quinn.read_datagram().await?)?;
        assert_eq!(Hasher::of(&eddy.read_datagram().await?), Hasher::of(&data));
    }
    let stats = quinn.stats();
    assert_eq!((stats.frame_rx.datagram, stats.frame_rx.stream), (4, 0));
    Ok(())
}

async fn ack_frequency(eddy_is: Side) -> Result<()> {
    let Pair { eddy, quinn, .. } = &Pair::connect(eddy_is).await?;

    // Eddy asks once its window is large.
    let data = seeded(1, 4 << 20);
    let send = async {
        let mut stream = eddy.open_uni().await?;
        stream.write_chunk(data.clone()).await?;
        anyhow::Ok(stream.finish()?)
    };
    let receive = async { Ok(quinn.accept_uni().await?.read_to_end(data.len()).await?) };
    let ((), received) = tokio::try_join!(send, receive)?;
    assert_eq!(Hasher::of(&received), Hasher::of(&data));
    let before = quinn.stats();
    assert!(before.frame_rx.ack_frequency > 0 && before.frame_tx.ack_frequency > 0, "{before:?}");

    // Had quinn not asked, every second packet would be acknowledged.
    const PACKETS: u64 = 100;
    for _ in 0..PACKETS {
        quinn.send_datagram(seeded(0, 10))?;
        sleep(Duration::from_millis(1)).await;
    }
    sleep(4 * DELAY).await;
    let acks = quinn.stats().frame_rx.acks - before.frame_rx.acks;
    assert!(acks < PACKETS / 4, "{acks} acknowledgements");
    Ok(())
}

/// The relay sends datagrams one by one. Without it they arrive in batches, with one mark for all.
#[tokio::test]
async fn ecn_marks_of_batches_are_counted() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let setup =
        Setup { credentials: Credentials::generate(folder.path())?, purpose: Purpose::Streams };
    let (server, client) = (eddy_endpoint(&setup)?, eddy_endpoint(&setup)?);
    let connecting = client.connect(server.local_addr()?, SERVER_NAME)?;
    let receiver = server.accept().await.context("closed")?.await?;
    let sender = connecting.await?;
    let data = seeded(1, 500_000);
    let mut stream = sender.open_uni().await?;
    stream.write_chunk(data.clone()).await?;
    stream.finish()?;
    assert_eq!(receiver.accept_uni().await?.read_to_end(data.len()).await?, data);
    stream.stopped().await?;
    assert!(sender.stats().paths[0].ecn);
    Ok(())
}

/// The client's packets reach a server that has the secret but not the connection.
async fn stateless_reset(eddy_is: Side) -> Result<()> {
    let Pair { eddy, quinn, relay, setup, .. } = &Pair::connect(eddy_is).await?;
    let (new_eddy, new_quinn) = (eddy_endpoint(setup)?, quinn_endpoint(setup)?);
    let restarted =
        if eddy_is == Server { new_eddy.local_addr()? } else { new_quinn.local_addr()? };
    relay.redirect(restarted);
    if eddy_is == Server {
        quinn.send_datagram(seeded(0, 500))?;
        assert_eq!(quinn.closed().await, quinn::ConnectionError::Reset);
    } else {
        eddy.send_datagram(seeded(0, 500)).await?;
        assert_eq!(eddy.closed().await, eddy_quic::ConnectionError::Reset);
    }
    Ok(())
}

macro_rules! both_roles {
    ($($name:ident),+) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn quinn_to_eddy() -> Result<()> {
                timeout(TIME_LIMIT, $name(Server)).await?
            }

            #[tokio::test]
            async fn eddy_to_quinn() -> Result<()> {
                timeout(TIME_LIMIT, $name(Client)).await?
            }
        }
    )+};
}

both_roles!(datagrams, ack_frequency, stateless_reset);
