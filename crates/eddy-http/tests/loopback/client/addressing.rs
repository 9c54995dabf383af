//! The application's resolver, and its choice of a local address.

use std::convert::Infallible;
use std::io;

use eddy_http::{Connector, Peer, ProxyRules, RequestBody, Resolver};
use http::{Request, Response};

use super::{EACH, Web, text};
use crate::setup::run;

#[test]
fn a_name_is_found_by_the_resolver_and_reached_from_the_local_address() {
    run(async {
        let web = Web::new();
        let server = web.serve(tower::service_fn(async |request: Request<RequestBody>| {
            let client = request.extensions().get::<Peer>().unwrap().address();
            Ok::<_, Infallible>(Response::new(client.ip().to_string()))
        }));
        let connect = |connector: &mut Connector| {
            connector.local_ip = Some([127, 0, 0, 7].into());
            connector.resolver = Resolver::new(move |name, port| async move {
                match (&*name, port) {
                    ("eddy.test" | "other.test", 443) => {
                        Ok(vec!["[::1]:1".parse().unwrap(), server])
                    }
                    _ => Err(io::Error::other("no such name")),
                }
            });
        };
        for (protocols, version) in EACH {
            let client = web.client_with(connect, |it| {
                (it.protocols, it.proxy) = (protocols, ProxyRules::default())
            });
            for url in ["https://eddy.test/".to_owned(), format!("https://{server}/")] {
                assert_eq!(text(client.get(url).await).await, (version, "127.0.0.7".into()));
            }
            for (url, reason) in
                [("https://other.test/", "certificate"), ("https://a.test/", "no such name")]
            {
                let error = client.get(url).await.unwrap_err().to_string();
                assert!(error.contains(reason), "{error}");
            }
        }
    });
}
