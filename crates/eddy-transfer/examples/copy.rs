//! Offers a folder under a link, and copies it from there twice. The second copy sends nothing.

use std::fs;

use eddy_http::quic::ClientConfig;
use eddy_http::tls::{self, Trust};
use eddy_http::{ALPN, BoxError, Connector, Server};
use eddy_transfer::copy::{Copier, Event, Location, Offer, Options, Progress};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let (here, there) = (tempfile::tempdir()?, tempfile::tempdir()?);
    fs::create_dir(there.path().join("photos"))?;
    fs::write(there.path().join("photos/cat.jpg"), vec![7; 1_000_000])?;

    let (offer, _receivers) =
        Offer::new(vec![there.path().join("photos")], &Options::default(), Progress::default())?;
    let server = Server::bind("127.0.0.1:0".parse()?, offer.identity())?;
    // `user@host:photos` and `https://host/photos` are locations too.
    let sources = [Location::parse(offer.link(server.local_addr()?))?];
    tokio::spawn(server.serve(offer));

    // A link says itself which certificate to trust.
    let tls = tls::client(Trust::Fingerprints(Vec::new()), ALPN)?;
    let copier = Copier::new(Connector::new(ClientConfig::new(tls)));
    for expected in [1_000_000, 0] {
        let progress = Progress::new(|event| match event {
            Event::Copied(path) => println!("{path}"),
            other => eprintln!("{other:?}"),
        });
        let counts = copier.copy(&sources, &Location::Local(here.path().into()), &progress).await?;
        assert_eq!((counts.bytes_sent, counts.failed), (expected, 0));
    }
    Ok(())
}
