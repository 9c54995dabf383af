//! Where files are: on this machine, on another by ssh, or at a URL.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;

use eddy_http::tls::Fingerprint;
use http::Uri;

use super::options::ParseError;
use super::path::os_text;

/// A source or a destination.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Location {
    /// A path on this machine.
    Local(PathBuf),
    /// A path on a machine that ssh reaches. A relative one starts in the user's home folder.
    Ssh(SshHost, Vec<u8>),
    /// A URL of an `eddy serve`, or the link of an `eddy send`.
    Https(Url),
}

/// A machine, as ssh knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SshHost {
    /// The user to log in as.
    pub user: Option<String>,
    /// A name, an alias or an address.
    pub host: String,
    /// The port of an `scp://` URL.
    pub port: Option<u16>,
}

/// An `https` URL. Its fragment may be the fingerprint of the server's certificate, which is then
/// all that is trusted. Such a URL is displayed without its path, where a link has its token.
#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    pub(super) uri: Uri,
    pub(super) fingerprint: Option<Fingerprint>,
    /// Whether it ends with `/.`, and so means a folder's content.
    pub(super) is_content: bool,
}

fn invalid<T>(reason: impl ToString) -> Result<T, ParseError> {
    Err(ParseError(reason.to_string()))
}

impl Location {
    /// Reads an argument as scp does: with a colon before any slash, it is `[USER@]HOST:PATH`.
    pub fn parse(text: impl AsRef<OsStr>) -> Result<Self, ParseError> {
        let (bytes, lossy) = (text.as_ref().as_encoded_bytes(), text.as_ref().to_string_lossy());
        match lossy.split_once("://").map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest)) {
            Some((scheme, _)) if scheme == "https" => return Url::parse(&lossy).map(Self::Https),
            Some((scheme, rest)) if scheme == "scp" => return parse_scp_url(rest),
            Some((scheme, _))
                if ["http", "ftp", "sftp", "ssh", "rsync", "s3"].contains(&&*scheme) =>
            {
                return invalid("a URL must begin with https:// or scp://");
            }
            _ => {}
        }
        match end_of_host(bytes) {
            _ if bytes.is_empty() => invalid("the path is empty"),
            Some(colon) if matches!(bytes[colon + 1..], [b'~', next, ..] if next != b'/') => {
                invalid("~USER is not expanded; write the whole path, or ./~NAME for such a name")
            }
            Some(colon) => {
                let host = SshHost::parse(&String::from_utf8_lossy(&bytes[..colon]), None)?;
                Ok(Self::Ssh(host, bytes[colon + 1..].into()))
            }
            None => Ok(Self::Local(OsString::from(text.as_ref()).into())),
        }
    }

    /// Whether it can only be a folder to copy into.
    pub(super) fn names_folder(&self) -> bool {
        let path = match self {
            Self::Local(path) => path.as_os_str().as_encoded_bytes(),
            Self::Ssh(_, path) => path,
            Self::Https(url) => url.uri.path().as_bytes(),
        };
        let is_separator = |&byte: &u8| std::path::is_separator(byte.into());
        matches!(path.rsplit(is_separator).next(), Some(b"" | b"."))
    }
}

/// The first colon outside brackets, unless a slash comes before it.
fn end_of_host(text: &[u8]) -> Option<usize> {
    let start = text.split(|&byte| byte == b'/').next()?;
    let has_brackets = start.starts_with(b"[") || start.windows(2).any(|pair| pair == b"@[");
    let colon = match has_brackets {
        true => start.windows(2).position(|pair| pair == b"]:")? + 1,
        false => start.iter().position(|&byte| byte == b':')?,
    };
    let is_drive = cfg!(windows) && colon == 1;
    (colon > 0 && !is_drive).then_some(colon)
}

fn parse_scp_url(rest: &str) -> Result<Location, ParseError> {
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let host = match authority.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
        Some((host, port)) => {
            SshHost::parse(host, Some(port.parse().or(invalid("the port is not a number"))?))
        }
        None => SshHost::parse(authority, None),
    };
    Ok(Location::Ssh(host?, percent_encoding::percent_decode_str(path).collect()))
}

impl SshHost {
    fn parse(text: &str, port: Option<u16>) -> Result<Self, ParseError> {
        let (user, host) =
            text.rsplit_once('@').map_or((None, text), |(user, host)| (Some(user), host));
        let host = host.trim_start_matches('[').trim_end_matches(']');
        // ssh would take it for an option.
        if [Some(host), user].into_iter().flatten().any(|it| it.is_empty() || it.starts_with('-')) {
            return invalid("that is no host or user; for a local name with a colon, write ./NAME");
        }
        Ok(Self { user: user.map(String::from), host: host.into(), port })
    }
}

/// The path on this machine that a client means. As in scp, `~` is the home folder.
pub(super) fn remote_path(path: &[u8]) -> std::io::Result<PathBuf> {
    let home = || std::env::home_dir().unwrap_or_default();
    Ok(match path {
        b"" => ".".into(),
        b"~" | b"~/" => home().join("."),
        [b'~', b'/', rest @ ..] => {
            [home().as_os_str(), os_text(rest)?].join(OsStr::new("/")).into()
        }
        path => os_text(path)?.into(),
    })
}

impl Url {
    fn parse(text: &str) -> Result<Self, ParseError> {
        let (text, fragment) =
            text.trim().split_once('#').map_or((text, None), |(url, it)| (url, Some(it)));
        let hint = "what follows # is not a whole fingerprint; in a file's name, write # as %23";
        let fingerprint = fragment.map(|it| it.parse().or(invalid(hint))).transpose()?;
        let uri = eddy_http::parse_url(text).or_else(invalid)?;
        if uri.authority().is_some_and(|it| it.as_str().contains('@')) {
            return invalid("a copy takes a token or a certificate, and no user in the URL");
        }
        Ok(Self { uri, fingerprint, is_content: text.ends_with("/.") })
    }

    /// Whether it has the fingerprint of the server's certificate, as the link of an `eddy send` has.
    pub fn is_pinned(&self) -> bool {
        self.fingerprint.is_some()
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = if self.is_pinned() { "/" } else { self.uri.path() };
        write!(f, "https://{}{path}", self.uri.authority().map_or("", |it| it.as_str()))
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_read_as_scp_reads_them() {
        let ssh = |user: Option<&str>, host: &str, port, path: &str| {
            Location::Ssh(
                SshHost { user: user.map(String::from), host: host.into(), port },
                path.into(),
            )
        };
        for (text, expected) in [
            ("h:", ssh(None, "h", None, "")),
            ("u@h:a:b/c", ssh(Some("u"), "h", None, "a:b/c")),
            ("u@corp@h:/x", ssh(Some("u@corp"), "h", None, "/x")),
            ("u@[::1]:x", ssh(Some("u"), "::1", None, "x")),
            ("scp://u@h:22/a%20b", ssh(Some("u"), "h", Some(22), "a b")),
            ("scp://[::1]//x", ssh(None, "::1", None, "/x")),
        ] {
            assert_eq!(Location::parse(text), Ok(expected));
        }
        for text in ["./a:b", "/a:b", ":a", "a", "[a]b:c"] {
            assert_eq!(Location::parse(text), Ok(Location::Local(text.into())));
        }
        for text in [
            "",
            "-oProxyCommand=x:a",
            "-l@h:a",
            "h:~user/",
            "http://h/a",
            "https://h/a#12",
            "scp://h:x/",
        ] {
            assert!(Location::parse(text).is_err(), "{text}");
        }
    }
}
