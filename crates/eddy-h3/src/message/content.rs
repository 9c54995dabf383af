//! Holds the DATA frames of a message to what its head announced (RFC 9114 §4.1.2).

use http::{HeaderMap, Method, StatusCode, header, request, response};

use crate::Error;

#[derive(Debug)]
pub(crate) enum Content {
    /// The message has none, whatever its `content-length` says.
    Forbidden,
    Unsized,
    Remaining(u64),
}

impl Content {
    pub(crate) fn of_request(head: &request::Parts) -> Result<Self, Error> {
        if head.method == Method::CONNECT { Ok(Self::Unsized) } else { announced(&head.headers) }
    }

    /// RFC 9110 §6.4.1.
    pub(crate) fn of_response(head: &response::Parts, method: &Method) -> Result<Self, Error> {
        if method == Method::CONNECT && head.status.is_success() {
            return Ok(Self::Unsized);
        }
        let announced = announced(&head.headers)?;
        Ok(if allows_content(method, head.status) { announced } else { Self::Forbidden })
    }

    pub(crate) fn remaining(&self) -> Option<u64> {
        match self {
            Self::Forbidden => Some(0),
            Self::Unsized => None,
            Self::Remaining(length) => Some(*length),
        }
    }

    pub(crate) fn add(&mut self, length: u64) -> Result<(), Error> {
        match self {
            Self::Forbidden if length > 0 => {
                return Err(Error::malformed("content in a message that cannot have any"));
            }
            Self::Remaining(remaining) => {
                *remaining = remaining
                    .checked_sub(length)
                    .ok_or(Error::malformed("the body is longer than its content-length"))?;
            }
            Self::Forbidden | Self::Unsized => {}
        }
        Ok(())
    }

    pub(crate) fn finish(&self) -> Result<(), Error> {
        match self {
            Self::Remaining(1..) => {
                Err(Error::malformed("the body is shorter than its content-length"))
            }
            _ => Ok(()),
        }
    }
}

/// Whether a final response with this `status` may have content. It may not after HEAD, or with a
/// 204 or a 304 (RFC 9110 §6.4.1).
pub fn allows_content(method: &Method, status: StatusCode) -> bool {
    (method == Method::CONNECT && status.is_success())
        || !(method == Method::HEAD || matches!(status.as_u16(), 204 | 304))
}

/// RFC 9110 §8.6: only digits, and the same number if the field is repeated.
fn announced(headers: &HeaderMap) -> Result<Content, Error> {
    let mut length = None;
    for value in headers.get_all(header::CONTENT_LENGTH) {
        let parsed = value
            .to_str()
            .ok()
            .filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()))
            .and_then(|text| text.parse().ok())
            .filter(|&parsed| length.is_none_or(|earlier| earlier == parsed));
        length = Some(parsed.ok_or(Error::malformed("content-length is not one number"))?);
    }
    Ok(length.map_or(Content::Unsized, Content::Remaining))
}
