//! The files that are served, and the check of what arrives.

use std::fmt::Display;

use bytes::Bytes;
use eddy_http::BoxError;
use fastrand::Rng;
use http::{Request, Response, header};
use http_body::Body;
use http_body_util::{BodyExt, Empty};

use crate::Result;
use crate::setup::{Home, pattern};

const SIZES: [usize; 8] = [0, 1, 900, 5_000, 20_000, 70_000, 150_000, 1_000_000];

pub(crate) struct Files(Vec<Bytes>);

impl Files {
    /// No two have the same bytes at the same offset, so data in the wrong stream shows.
    pub(crate) fn create(home: &Home) -> Self {
        let mut rest = Bytes::from(pattern(SIZES.iter().sum()));
        let files = SIZES.map(|size| rest.split_to(size));
        files.iter().for_each(|file| home.write(&format!("www/{}", file.len()), file));
        Self(files.into())
    }

    /// A request for a file or a part of one, and the content that it must get.
    pub(crate) fn choose(&self, port: u16, rng: &mut Rng) -> (Request<Empty<Bytes>>, Bytes) {
        let mut content = self.0[rng.usize(..self.0.len())].clone();
        let mut request = Request::get(format!("https://localhost:{port}/{}", content.len()));
        if !content.is_empty() && rng.bool() {
            let first = rng.usize(..content.len());
            let last = rng.usize(first..content.len());
            request = request.header(header::RANGE, format!("bytes={first}-{last}"));
            content = content.slice(first..=last);
        }
        (request.body(Empty::new()).expect("the request is valid"), content)
    }
}

/// Reads a response to its end, and compares it with the `expected` content.
pub(crate) async fn check<B>(response: Response<B>, expected: &[u8]) -> Result
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    if !response.status().is_success() {
        return wrong(response.status());
    }
    let (mut body, mut rest) = (response.into_body(), expected);
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(Into::into)?.into_data().unwrap_or_default();
        match rest.strip_prefix(&data[..]) {
            Some(after) => rest = after,
            None => return wrong(format!("a bad byte after {}", expected.len() - rest.len())),
        }
    }
    if rest.is_empty() { Ok(()) } else { wrong(format!("{} bytes are missing", rest.len())) }
}

fn wrong(what: impl Display) -> Result {
    Err(format!("a wrong response: {what}").into())
}
