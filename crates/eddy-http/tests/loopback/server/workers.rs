//! A server on several threads.

use std::collections::HashSet;
use std::convert::Infallible;

use eddy_http::{RequestBody, Server};
use eddy_quic::Workers;
use http::{Request, Response};
use tokio::sync::oneshot;

use super::visitor::{Target, VERSIONS, bind, config, text};
use crate::setup::{get, run};

#[test]
fn every_version_is_spread_over_the_workers_and_they_drain() {
    run(async {
        let builder = Server::builder(config()).workers(Workers::new(2).unwrap());
        let server = builder.bind(([127, 0, 0, 1], 0).into()).build().unwrap();
        let target = Target { address: server.local_addr().unwrap(), ..bind(config()).1 };
        let service = tower::service_fn(async |_: Request<RequestBody>| {
            Ok::<_, Infallible>(Response::new(std::thread::current().name().unwrap().to_owned()))
        });
        let (stop, stopped) = oneshot::channel::<()>();
        let server = tokio::spawn(server.serve_until(service, async { _ = stopped.await }));
        for version in VERSIONS {
            let mut threads = HashSet::new();
            while threads.len() < 2 {
                let thread = text(target.send(version, get()).await).await.unwrap();
                assert!(thread.starts_with("eddy-worker-"), "{thread}");
                threads.insert(thread);
            }
        }
        drop(stop);
        server.await.unwrap();
    });
}
