//! nghttp3, in ngtcp2's server, decodes what Eddy's QPACK encoder makes with the dynamic table.

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use eddy_http::{ClientConnection, Connector};
use eddy_quic::ClientConfig;
use harness::programs::{Process, peer};
use harness::setup::Purpose;
use http::Request;
use http_body_util::BodyExt;

use crate::fixture::{Fixture, Work};

/// A request as lines of a name, a tab and a value.
type List<'a> = Vec<&'a str>;

async fn send(connection: &ClientConnection, list: &List<'_>) -> Result<()> {
    let fields: Vec<_> = list.iter().filter_map(|line| line.split_once('\t')).collect();
    let pseudo = |name| fields.iter().find(|field| field.0 == name).map_or("", |field| field.1);
    let uri = format!("{}://{}{}", pseudo(":scheme"), pseudo(":authority"), pseudo(":path"));
    let regular = fields.iter().filter(|(name, _)| !name.starts_with(':'));
    let request =
        regular.fold(Request::get(uri), |request, &(name, value)| request.header(name, value));
    connection.send(request.body(String::new())?).await?.into_body().collect().await?;
    Ok(())
}

/// Checks that the server logs every field, and returns the stream bytes that the lists took.
fn transmit(lists: &[List<'_>]) -> Result<u64> {
    let fixture = Fixture::new(Work::Lossy)?;
    let mut command = Command::new(peer("gtlsserver")?);
    command.args(["--no-quic-dump", "--no-http-dump", "--htdocs"]).arg(fixture.site()?);
    command.args(["127.0.0.1", "0"]).arg(&fixture.credentials.key).arg(&fixture.credentials.cert);
    let mut server = Process::start(&mut command)?;
    let port = server.udp_address()?.port();

    let connector =
        Connector::new(ClientConfig::new(fixture.setup(Purpose::Http3).rustls_client()?));
    let sent =
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let connection = connector.connect("127.0.0.1", port).await?;
            for list in lists {
                send(&connection, list).await?;
            }
            let stats = connection.quic().stats();
            anyhow::Ok(stats.stream_bytes_sent - stats.stream_bytes_resent)
        })?;

    let log = server.log();
    for (index, list) in lists.iter().enumerate() {
        let prefix = format!("http: stream {:#x} [", 4 * index);
        let fields = log.lines().filter_map(|line| line.strip_prefix(&prefix)?.split(']').next());
        let mut decoded: Vec<_> = fields.map(|field| field.replacen(": ", "\t", 1)).collect();
        let mut expected = list.clone();
        decoded.sort();
        expected.sort();
        assert_eq!(decoded, expected);
    }
    Ok(sent)
}

#[test]
fn a_table_that_turns_over_many_times() -> Result<()> {
    let text = |n: usize| {
        let (steady, passing) = ("s".repeat(300), format!("{:0200}", n / 3));
        format!(
            ":method\tGET\n:scheme\thttps\n:authority\ta.test\n:path\t/{n}\nx-steady\t{steady}\nx-passing\t{passing}\nx-id\t{n}"
        )
    };
    let texts: Vec<_> = (0..300).map(text).collect();
    let sent = transmit(&texts.iter().map(|text| text.lines().collect()).collect::<Vec<_>>())?;
    assert!(sent < 300 * 130, "{sent} bytes, so the table was not used");
    Ok(())
}

#[test]
#[ignore = "needs the folder that EDDY_QPACK_CORPUS names"]
fn the_header_lists_of_the_corpus() -> Result<()> {
    let corpus = env::var("EDDY_QPACK_CORPUS").context("set EDDY_QPACK_CORPUS")?;
    // The corpus's other file has the same lists with a field that HTTP/3 forbids.
    let qif = fs::read_to_string(format!("{corpus}/netbsd-hq.qif"))?;
    let lines: Vec<_> = qif.lines().filter(|line| !line.starts_with('#')).collect();
    let lists = lines.split(|line| line.is_empty()).filter(|list| !list.is_empty());
    let sent = transmit(&lists.map(Vec::from).collect::<Vec<_>>())?;
    assert!(sent < 1300, "{sent} bytes, so the table was not used");
    Ok(())
}
