//! Shows the heads of responses as curl does.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use eddy_http::Redirected;
use eddy_transfer::fs::durable;
use http::{HeaderMap, Response, StatusCode, Version};

use crate::failure::Failure;
use crate::{files, os};

/// The heads of any redirects, then the response's own. A field holds no control character but
/// the tab, so it cannot add a line.
pub(super) fn format<B>(response: &Response<B>) -> Vec<u8> {
    let mut text = Vec::new();
    for head in response.extensions().get::<Redirected>().iter().flat_map(|way| &way.redirects) {
        append(&mut text, head.version, head.status, &head.headers);
    }
    append(&mut text, response.version(), response.status(), response.headers());
    text
}

fn append(text: &mut Vec<u8>, version: Version, status: StatusCode, headers: &HeaderMap) {
    let reason = status.canonical_reason().filter(|_| version < Version::HTTP_2).unwrap_or("");
    text.extend(format!("HTTP/{} {} {reason}\r\n", number(version), status.as_u16()).bytes());
    for (name, value) in headers {
        text.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    text.extend(b"\r\n");
}

pub(super) fn number(version: Version) -> &'static str {
    match version {
        Version::HTTP_3 => "3",
        Version::HTTP_2 => "2",
        Version::HTTP_10 => "1.0",
        _ => "1.1",
    }
}

/// The file that `--dump-header` names.
#[derive(Debug)]
pub(super) struct HeadLog {
    path: PathBuf,
    file: File,
}

impl HeadLog {
    pub(super) fn create(path: &Path) -> Result<Self, Failure> {
        let file = if files::is_standard(path) { os::stdout() } else { File::create(path) };
        let file = file.map_err(|error| Failure::file("write the headers to", path, error))?;
        Ok(Self { path: path.into(), file })
    }

    pub(super) fn write<B>(&mut self, response: &Response<B>) -> Result<(), Failure> {
        let written = self.file.write_all(&format(response));
        written.map_err(|error| Failure::file("write the headers to", &self.path, error))
    }

    /// Puts a regular file and its name on the disk.
    pub(super) fn close(self) -> Result<(), Failure> {
        let sync = || {
            durable::sync_if_regular(&self.file)?;
            let file = durable::file_to_replace(&self.path)?;
            let file = file.filter(|_| !files::is_standard(&self.path));
            file.map_or(Ok(()), |file| durable::sync_folder(durable::folder_of(&file)))
        };
        sync().map_err(|error| Failure::file("write the headers to", &self.path, error))
    }
}
