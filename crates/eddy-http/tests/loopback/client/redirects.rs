//! Redirects.

use bytes::Bytes;
use eddy_http::{ClientError, Redirected};
use http::{HeaderValue, Request};
use http_body_util::Full;
use http_body_util::channel::Channel;

use super::{EACH, Web, describe, text};
use crate::setup::run;

#[test]
fn the_status_decides_what_becomes_of_the_method_and_the_body() {
    run(async {
        let web = Web::new();
        let address = web.serve(describe());
        for (protocols, _) in EACH {
            let client = web.client(|options| options.protocols = protocols);
            for (method, status, expected) in [
                ("POST", 301, "GET /to 0"),
                ("POST", 302, "GET /to 0"),
                ("PUT", 302, "PUT /to 3 content-type"),
                ("PUT", 303, "GET /to 0"),
                ("POST", 307, "POST /to 3 content-type"),
                ("POST", 308, "POST /to 3 content-type"),
            ] {
                let request = Request::builder().method(method).header("content-type", "a/b");
                let request = request.uri(format!("https://{address}/{status}?to"));
                let response = client.send(request.body("abc".to_owned()).unwrap()).await;
                let way = response.as_ref().unwrap().extensions().get::<Redirected>().unwrap();
                assert_eq!((way.uri.path(), way.redirects[0].status.as_u16()), ("/to", status));
                assert_eq!(text(response).await.1, expected);
            }
        }
    });
}

#[test]
fn credentials_stay_within_their_origin() {
    run(async {
        let web = Web::new();
        let (home, away, client) =
            (web.serve(describe()), web.serve(describe()), web.client(|_| {}));
        for (location, expected) in [
            ("/".into(), "GET / 0 authorization cookie x-plain x-secret"),
            (format!("//{away}/"), "GET / 0 x-plain"),
            (format!("https://{away}/302?https://{home}/"), "GET / 0 x-plain"),
        ] {
            let mut secret = HeaderValue::from(1);
            secret.set_sensitive(true);
            let request = Request::get(format!("https://{home}/302?{location}"));
            let request =
                request.header("authorization", 1).header("cookie", 1).header("x-plain", 1);
            let request = request.header("x-secret", secret).body(String::new()).unwrap();
            assert_eq!(text(client.send(request).await).await.1, expected);
        }
    });
}

#[test]
fn redirects_are_limited_and_never_leave_tls() {
    run(async {
        let web = Web::new();
        let address = web.serve(describe());
        let get = async |limit, path| {
            let client = web.client(|options| options.max_redirects = limit);
            let response = client.get(format!("https://{address}/{path}")).await;
            response
                .map_or_else(|error| error.to_string(), |response| response.status().to_string())
        };
        assert_eq!(get(None, "302?/").await, "302 Found");
        assert_eq!(get(Some(2), "302?/302?/").await, "200 OK");
        assert!(get(Some(1), "302?/302?/").await.contains("one too many"));
        assert!(get(Some(9), "302?http://127.0.0.1/").await.contains("https://"));
    });
}

#[test]
fn a_streamed_body_is_sent_again_only_if_it_was_kept_or_can_be_remade() {
    run(async {
        let web = Web::new();
        let (url, client) =
            (format!("https://{}/307?/", web.serve(describe())), web.client(|_| {}));
        let streamed = |chunks| {
            let (mut sender, body) = Channel::<Bytes>::new(chunks);
            for _ in 0..chunks {
                sender.try_send(http_body::Frame::data(vec![0; 100_000].into())).unwrap();
            }
            body
        };
        let kept = client.send(Request::put(&url).body(streamed(10)).unwrap());
        assert_eq!(text(kept.await).await.1, "PUT / 1000000");
        let whole =
            client.send(Request::put(&url).body(Full::<Bytes>::from(vec![0; 2_000_000])).unwrap());
        assert_eq!(text(whole.await).await.1, "PUT / 2000000");
        let lost = client.send(Request::put(&url).body(streamed(20)).unwrap()).await;
        assert!(matches!(lost, Err(ClientError::Redirect { .. })), "{lost:?}");
        let remade = client.send_repeatable(Request::put(&url).body(move || streamed(20)).unwrap());
        assert_eq!(text(remade.await).await.1, "PUT / 2000000");
    });
}
