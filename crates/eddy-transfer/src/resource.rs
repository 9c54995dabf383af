//! What is downloaded, and how it is asked for.

use eddy_http::{Client, ClientError, ResponseBody};
use http::{HeaderMap, Request, Response, Uri};

/// Sends the requests of one download. [`Get`] is the usual one.
pub trait Resource {
    /// Why a request has got no response.
    type Error;

    /// What tells it from other resources. Bytes from one URI never continue those of another.
    fn uri(&self) -> Uri;

    /// Sends the request with these further `headers`, which ask for a range.
    fn fetch(
        &self,
        headers: HeaderMap,
    ) -> impl Future<Output = Result<Response<ResponseBody>, Self::Error>>;

    /// Whether the request may be sent again for a range, as a GET without a range of its own may.
    fn is_resumable(&self) -> bool {
        true
    }
}

/// A GET request.
#[derive(Clone, Debug)]
pub struct Get {
    client: Client,
    uri: Uri,
    /// The request's header fields, such as `authorization`. Default: none.
    pub headers: HeaderMap,
}

impl Get {
    /// A request that `client` sends to `uri`.
    pub fn new(client: Client, uri: Uri) -> Self {
        Self { client, uri, headers: HeaderMap::new() }
    }
}

impl Resource for Get {
    type Error = ClientError;

    fn uri(&self) -> Uri {
        self.uri.clone()
    }

    async fn fetch(&self, headers: HeaderMap) -> Result<Response<ResponseBody>, ClientError> {
        let mut request = Request::new(String::new());
        (*request.uri_mut(), *request.headers_mut()) = (self.uri.clone(), self.headers.clone());
        request.headers_mut().extend(headers);
        self.client.send(request).await
    }
}
