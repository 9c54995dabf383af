//! An axum application for browsers: a page with 80 pictures, which says how each one arrived.
//!
//! `cargo run --example gallery -- CERT KEY [ADDRESS]`
//!
//! A browser learns of HTTP/3 from the first response, so the page reloads itself until it uses it.

use axum::extract::Path;
use axum::response::{Html, IntoResponse};
use axum::{Extension, Router, routing::get};
use eddy_http::tls::Identity;
use eddy_http::{BoxError, Interim, Server, shutdown_signal};
use http::{HeaderMap, HeaderValue, StatusCode, header};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let mut arguments = std::env::args().skip(1);
    let (cert, key) = arguments.next().zip(arguments.next()).ok_or("give CERT KEY [ADDRESS]")?;
    let address = arguments.next().as_deref().unwrap_or("127.0.0.1:4433").parse()?;

    let app = Router::new().route("/", get(page)).route("/tiles/{number}", get(tile));
    let server = Server::bind(address, &Identity::from_files(cert, key)?)?;
    let shutdown = shutdown_signal();
    println!("https://{}/", server.local_addr()?);
    server.serve_until(app, shutdown).await;
    Ok(())
}

async fn page(Extension(interim): Extension<Interim>) -> Html<String> {
    let preload = HeaderValue::from_static("</tiles/0>; rel=preload; as=image");
    interim.send(StatusCode::EARLY_HINTS, HeaderMap::from_iter([(header::LINK, preload)]));
    let tiles: String = (0..80).map(|number| format!(r#"<img src="/tiles/{number}">"#)).collect();
    Html(format!("<!doctype html><title>Gallery</title><h1>…</h1>{tiles}<script>{REPORT}</script>"))
}

async fn tile(Path(number): Path<u8>) -> impl IntoResponse {
    let ring = |r: u32| {
        let hue = u32::from(number) * 9 + r / 4;
        format!(r#"<circle cx="500" cy="500" r="{r}" fill="hsl({hue} 70% 60%)"/>"#)
    };
    let rings: String = (1..=500).rev().map(ring).collect();
    let size = r#"width="96" height="96" viewBox="0 0 1000 1000""#;
    let picture = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size}>{rings}</svg>"#);
    ([(header::CONTENT_TYPE, "image/svg+xml"), (header::CACHE_CONTROL, "no-store")], picture)
}

const REPORT: &str = r#"
onload = () => {
  const protocol = name => performance.getEntriesByName(name)[0]?.nextHopProtocol;
  const shown = [...document.images].filter(image => image.naturalWidth > 0);
  const count = shown.filter(image => protocol(image.src) == "h3").length;
  const page = performance.getEntriesByType("navigation")[0].nextHopProtocol;
  const report = `page over ${page}, ${shown.length} pictures, ${count} over h3`;
  console.log(document.querySelector("h1").textContent = report);
  if (page != "h3" || count < shown.length) setTimeout(() => location.reload(), 500);
};
"#;
