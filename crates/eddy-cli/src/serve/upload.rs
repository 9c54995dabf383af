//! Who may copy files into the served folder.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use eddy_transfer::copy::{Token, Uploaders};
use eddy_transfer::fs::durable;

use super::certificate::Store;
use super::config::{Keys, Value};
use crate::failure::{Exit, Failure};
use crate::{files, os};

/// A generated token begins with the version of its file.
const FORMAT: &str = "eddy1-";

#[derive(Debug, clap::Args)]
pub(super) struct UploadArgs {
    /// Let `eddy cp` write to the folder, with a token or with --client-ca's certificates
    #[arg(long, conflicts_with = "proxy")]
    upload: bool,
    /// The file with that token [default: a generated one, kept between runs]
    #[arg(long, value_name = "FILE")]
    upload_token_file: Option<PathBuf>,
}

impl Keys for UploadArgs {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "upload" => self.upload = value.flag()?,
            "upload-token-file" => self.upload_token_file = Some(value.path()?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl UploadArgs {
    pub(super) const KEYS: [&str; 2] = ["upload", "upload-token-file"];

    pub(super) fn given_token_file(&self) -> Option<&Path> {
        self.upload_token_file.as_deref()
    }

    /// The file of the token, unless uploads need none.
    pub(super) fn token_file(&self, has_client_ca: bool) -> Result<Option<PathBuf>, Failure> {
        if !self.upload || has_client_ca || self.upload_token_file.is_some() {
            return Ok(self.upload_token_file.clone());
        }
        let homeless = || {
            Exit::Local
                .with("there is no home folder to keep a token in")
                .advise("give --upload-token-file")
        };
        Ok(Some(
            Store::in_data_directory().ok_or_else(homeless)?.into_folder().join("upload-token"),
        ))
    }

    /// Generates the token, if that is needed and has not been done.
    pub(super) fn generate_token(&self, has_client_ca: bool) -> Result<(), Failure> {
        let path = self.token_file(has_client_ca)?;
        let Some(path) = path.filter(|path| self.upload_token_file.is_none() && !path.exists())
        else {
            return Ok(());
        };
        let generate = || {
            os::create_private_folder(durable::folder_of(&path))?;
            let mut file = tempfile::NamedTempFile::new_in(durable::folder_of(&path))?;
            std::io::Write::write_all(
                &mut file,
                format!("{FORMAT}{}\n", Token::random()?.as_str()).as_bytes(),
            )?;
            durable::sync_if_regular(file.as_file())?;
            // Another server may have made one meanwhile.
            match file.persist_noclobber(&path) {
                Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => {
                    Err(failure.error)
                }
                _ => durable::sync_folder(durable::folder_of(&path)),
            }
        };
        generate().map_err(|error| {
            Failure::file("keep a token in", &path, error).advise("give --upload-token-file")
        })
    }

    /// Nobody, until a token that is to be generated has been.
    pub(super) fn uploaders(&self, has_client_ca: bool) -> Result<Option<Uploaders>, Failure> {
        Ok(match self.token_file(has_client_ca)? {
            Some(path) if self.upload_token_file.is_none() && !path.exists() => None,
            Some(path) => Some(Uploaders::Token(files::read_token(&path)?)),
            None => self.upload.then_some(Uploaders::Certificate),
        })
    }
}
