//! What the server prints when it starts: where it is, and commands that fetch from it.

use std::collections::VecDeque;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use eddy_http::ServeFiles;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::listen::{self, Transports};
use super::site::Site;
use super::sites::Sites;
use crate::files::print;
use crate::shell::{program, quote};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'/');

/// How many directory entries the search for an example looks at.
const MAX_ENTRIES: usize = 1000;

pub(super) struct Banner<'a> {
    pub(super) sites: &'a Sites,
    /// The names that get their certificates from ACME.
    pub(super) obtained: &'a [String],
    /// Where plain HTTP is redirected.
    pub(super) plain: &'a [SocketAddr],
    pub(super) transports: Transports,
    /// The self-signed certificate, if that is in use.
    pub(super) cacert: Option<&'a Path>,
    /// The file with the upload token, if uploads take one.
    pub(super) token_file: Option<&'a Path>,
    pub(super) metrics: Option<SocketAddr>,
    /// The arms of the experiment with their shares.
    pub(super) arms: Option<String>,
}

impl Banner<'_> {
    pub(super) fn print(&self, bound: &[SocketAddr]) {
        let origins: Vec<_> = bound
            .iter()
            .flat_map(|bound| {
                listen::reachable(bound.ip()).into_iter().map(|ip| (ip, bound.port()))
            })
            .map(|address| format!("https://{}/", SocketAddr::from(address)))
            .collect();
        let what = match self.sites {
            Sites::One(site) => format!("{site} "),
            Sites::Named(_) => String::new(),
        };
        let versions = match self.transports {
            Transports { no_tcp: true, .. } => "HTTP/3",
            Transports { no_quic: true, .. } => "HTTP/2 and HTTP/1.1",
            _ => "HTTP/3, HTTP/2 and HTTP/1.1",
        };
        let mut text = format!("Serving {what}over {versions} at\n");
        origins.iter().for_each(|origin| text += &format!("  {origin}\n"));
        if let (Sites::Named(named), Some(first)) = (self.sites, bound.first()) {
            text += "The sites are\n";
            for (name, site) in named {
                text += &format!("  {}  {site}\n", url_of(name, first.port()));
            }
        }
        self.plain.iter().for_each(|at| text += &format!("http://{at}/ redirects to https\n"));
        text.extend(self.metrics.map(|at| format!("The metrics are at http://{at}/metrics\n")));
        text.extend(self.arms.as_ref().map(|shares| format!("The arms are {shares}\n")));
        if let (Some(cacert), Some(origin)) = (self.cacert, origins.first()) {
            text += &match self.sites {
                Sites::One(site) => self.commands(site, cacert, origin),
                Sites::Named(named) => {
                    let name = named.keys().find(|name| !self.obtained.contains(name));
                    name.map(|name| command_for(name, cacert, bound[0])).unwrap_or_default()
                }
            };
        }
        text.extend(
            self.token_file.zip(origins.first()).map(|(file, origin)| self.upload(file, origin)),
        );
        // The server is of use even if nobody reads this.
        _ = print(text);
    }

    fn upload(&self, token_file: &Path, origin: &str) -> String {
        let flag = |name, path: &Path| format!("--{name} {} ", quote(&path.to_string_lossy()));
        let flags = self.cacert.map(|it| flag("cacert", it)).unwrap_or_default()
            + &flag("token-file", token_file);
        format!(
            "\nAn upload needs a copy of the token's file:\n  {} cp -r {flags}FOLDER {}\n",
            quote(&program()),
            quote(origin)
        )
    }

    fn commands(&self, site: &Site, cacert: &Path, origin: &str) -> String {
        let (advice, target) = match &site.files {
            Some((folder, files)) => match example(folder, files.files()) {
                Some(file) => ("Try", fetch_arguments(origin, folder, &file)),
                None => ("Put an index.html into the folder, then try", quote(origin)),
            },
            None => ("Try", quote(origin)),
        };
        let arguments = format!("--cacert {} {target}", quote(&cacert.to_string_lossy()));
        let mut text = format!(
            "\nThe certificate is self-signed, so clients need its file. {advice}:\n  \
             {} get {arguments}\n",
            quote(&program()),
        );
        if !self.transports.no_quic {
            text += &format!("  curl --http3-only {arguments}\n");
        }
        if !self.transports.no_tcp {
            text += &format!("  curl {arguments}\n");
        }
        text
    }
}

fn url_of(name: &str, port: u16) -> String {
    let host = if name.contains(':') { format!("[{name}]") } else { name.into() };
    if port == 443 { format!("https://{host}/") } else { format!("https://{host}:{port}/") }
}

/// It works before the name leads to this machine.
fn command_for(name: &str, cacert: &Path, bound: SocketAddr) -> String {
    let own = SocketAddr::new(listen::reachable(bound.ip())[0], bound.port());
    let arguments = [&cacert.to_string_lossy(), &*format!("::{own}"), &url_of(name, own.port())];
    let [cacert, route, url] = arguments.map(quote);
    format!(
        "\nThe certificate for {name} is self-signed, so clients need its file. Try:\n  \
         curl --cacert {cacert} --connect-to {route} {url}\n"
    )
}

fn fetch_arguments(origin: &str, folder: &Path, file: &str) -> String {
    let path = if file == "index.html" { "" } else { file };
    let url = quote(&format!("{origin}{}", utf8_percent_encode(path, ESCAPED)));
    if suits_a_terminal(&folder.join(file)) {
        return url;
    }
    // Not the file's own name: the command may well be run in the served folder.
    let name = file.rsplit('/').next().unwrap_or_default();
    format!("{url} -o {}", quote(&format!("copy-of-{name}")))
}

/// A file that is served: `index.html`, or the smallest in the nearest folder that has any.
fn example(folder: &Path, served: &ServeFiles) -> Option<String> {
    let mut folders = VecDeque::from([String::new()]);
    let mut budget = MAX_ENTRIES;
    while let Some(prefix) = folders.pop_front() {
        let mut files = Vec::new();
        let entries = fs::read_dir(folder.join(&prefix)).into_iter().flatten().flatten();
        for entry in entries.take(budget) {
            budget -= 1;
            let name =
                entry.file_name().into_string().ok().filter(|n| !n.contains(char::is_control));
            let path = name.map(|name| format!("{prefix}{name}"));
            match (path, entry.path().metadata()) {
                (Some(path), Ok(metadata)) if metadata.is_dir() => {
                    folders.extend(served.serves(&path).then(|| path + "/"));
                }
                (Some(path), Ok(metadata)) => {
                    files.push((path != "index.html", metadata.len(), path))
                }
                _ => {}
            }
        }
        files.sort();
        if let Some((_, _, path)) = files.into_iter().find(|(_, _, path)| served.serves(path)) {
            return Some(path);
        }
    }
    None
}

fn suits_a_terminal(file: &Path) -> bool {
    let is_text = |text: String| !text.contains(|c: char| c.is_control() && !c.is_whitespace());
    file.metadata()
        .ok()
        .is_none_or(|m| m.len() <= 16 * 1024 && fs::read_to_string(file).is_ok_and(is_text))
}
