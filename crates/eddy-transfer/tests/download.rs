//! The library against a real server. `eddy-cli`'s tests cover the many ways in which resuming fails.

use std::fs;
use std::sync::Mutex;

use eddy_http::tls::{self, Identity, Trust};
use eddy_http::{ALPN, Client, ServeFiles, Server};
use eddy_transfer::{Download, Error, Event, Get};
use tokio::sync::Notify;

const LEN: u64 = 20 << 20;

#[tokio::test]
async fn a_cancelled_download_resumes_and_a_failed_one_keeps_the_file() {
    let (site, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (content, target): (Vec<_>, _) =
        ((0..LEN).map(|it| (it % 251) as u8).collect(), folder.path().join("copy"));
    fs::write(site.path().join("file"), &content).unwrap();
    fs::write(&target, "old").unwrap();
    let identity = Identity::self_signed(&["127.0.0.1"]).unwrap();
    let server = Server::bind(([127, 0, 0, 1], 0).into(), &identity).unwrap();
    let address = server.local_addr().unwrap();
    tokio::spawn(server.serve(ServeFiles::new(site.path()).unwrap()));
    let client = Client::new(
        tls::client(Trust::Certificates(identity.certificates().into()), ALPN).unwrap(),
    );
    let download = |name: &str| {
        Download::new(Get::new(
            client.clone(),
            format!("https://{address}/{name}").parse().unwrap(),
        ))
    };

    let has_data = Notify::new();
    let first = download("file").on_event(|event| {
        if let Event::Received(_) = event {
            has_data.notify_one();
        }
    });
    tokio::select! {
        biased;
        () = has_data.notified() => {}
        result = first.to_file(&target) => panic!("{result:?}"),
    }
    assert_eq!(fs::read(&target).unwrap(), b"old");

    let events = Mutex::new(Vec::new());
    let again = download("file").on_event(|event| events.lock().unwrap().push(event));
    again.to_file(&target).await.unwrap();
    let began = std::mem::take(&mut *events.lock().unwrap())
        .into_iter()
        .find(|it| matches!(it, Event::Began { .. }));
    assert!(matches!(began, Some(Event::Began { offset: 1.., total: Some(LEN) })), "{began:?}");

    let (missing, path) = (download("missing"), target.clone());
    let failure = tokio::spawn(async move { missing.to_file(path).await }).await.unwrap();
    assert!(matches!(failure, Err(Error::Status(head)) if head.status() == 404));
    assert!(fs::read(&target).unwrap() == content);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
