//! The files of secrets that the servers of a fleet share.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use eddy_core::Secrets;
use zeroize::Zeroizing;

use super::files::{Error, problem, read_ascii};

const MAGIC: &str = "eddy-secrets";
const VERSION: &str = "1";
const ADVICE: &str = "# The first secret issues tickets and tokens. The others only open them.";
/// A rotation keeps this many, with the new one.
const KEPT: usize = 3;
/// Every token that does not open costs an attempt with each.
const MAX_SECRETS: usize = 8;

type List = Zeroizing<Vec<[u8; 32]>>;

/// Reads a file that [`rotate_secrets`] has written.
///
/// To follow a rotation, read it again and give the result to [`Secrets::replace`].
pub fn read_secrets(path: impl AsRef<Path>) -> Result<Secrets, Error> {
    let list = read(path.as_ref())?;
    Ok(Secrets::new(&list[0], &list[1..]))
}

/// Puts a new secret first in a file and keeps the two latest before it. Returns how many it holds.
///
/// A missing file is created, on Unix for its owner's eyes only. An existing one keeps its owner and
/// its permissions, and is replaced in one step. One that cannot be understood is left alone.
pub fn rotate_secrets(path: impl AsRef<Path>) -> Result<usize, Error> {
    let path = path.as_ref();
    let mut list = match read(path) {
        Err(Error::Read { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {
            List::default()
        }
        other => other?,
    };
    list.truncate(KEPT - 1);
    list.insert(0, [0; 32]);
    super::provider().secure_random.fill(&mut list[0]).map_err(rustls::Error::from)?;
    let mut text = Zeroizing::new(format!("{MAGIC} {VERSION}\n{ADVICE}\n"));
    for secret in list.iter() {
        text.extend([&Zeroizing::new(hex::encode(secret)), "\n"]);
    }
    replace(path, &text).map_err(|cause| Error::Write { path: path.into(), cause })?;
    Ok(list.len())
}

/// Reads the key for [`QuicLb::encrypted`](crate::QuicLb::encrypted): 32 hexadecimal digits.
pub fn read_balancer_key(path: impl AsRef<Path>) -> Result<[u8; 16], Error> {
    let text = Zeroizing::new(read_ascii(path.as_ref())?);
    let key = hex::FromHex::from_hex(text.trim());
    key.map_err(|_| problem(path.as_ref(), "must hold a key of 32 hexadecimal digits, and no more"))
}

/// Never empty.
fn read(path: &Path) -> Result<List, Error> {
    let text = Zeroizing::new(read_ascii(path)?);
    let text = Zeroizing::new(text.replace("\r\n", "\n"));
    let lines = text.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or("").trim());
    let mut lines = (1..).zip(lines).filter(|(_, line)| !line.is_empty());
    let fault = |line, problem| Error::Line { path: path.into(), line, problem };
    match lines.next().and_then(|(line, text)| Some((line, text.strip_prefix(MAGIC)?.trim()))) {
        Some((_, VERSION)) => {}
        Some((line, _)) => return Err(fault(line, "this program reads only version 1")),
        None => {
            return Err(problem(path, "is no secret file: those begin with \"eddy-secrets 1\""));
        }
    }
    let mut list = Zeroizing::new(Vec::with_capacity(MAX_SECRETS));
    for (line, digits) in lines {
        if list.len() == MAX_SECRETS {
            return Err(fault(line, "a file holds at most 8 secrets"));
        }
        let secret = hex::FromHex::from_hex(digits);
        list.push(secret.map_err(|_| fault(line, "a secret is 64 hexadecimal digits"))?);
    }
    if list.is_empty() { Err(problem(path, "holds no secret")) } else { Ok(list) }
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    // A link stays, and its target changes.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let mut draft = path.clone().into_os_string();
    draft.push(format!(".{}.new", std::process::id()));
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(&draft)?;
    let result = fs::metadata(&path)
        .map_or(Ok(()), |old| inherit_access(&file, &old))
        .and_then(|()| file.write_all(text.as_bytes()))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, &path));
    // The new name survives a power cut once the folder is synced, which not every system offers.
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    _ = File::open(folder).and_then(|folder| folder.sync_all());
    result.inspect_err(|_| _ = fs::remove_file(&draft))
}

/// The server must still be able to read a file that root has rotated.
fn inherit_access(file: &File, old: &fs::Metadata) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        fchown(file, Some(old.uid()), Some(old.gid()))?;
    }
    file.set_permissions(old.permissions())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_keeps_the_latest_secrets_in_a_private_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("secrets");
        let rotate = || (rotate_secrets(&path).unwrap(), read(&path).unwrap());
        let [first, _, third, fourth] = [(); 4].map(|()| rotate());
        assert_eq!((first.0, third.0, fourth.0), (1, 3, 3));
        assert_eq!((third.1[2], &fourth.1[1..]), (first.1[0], &third.1[..2]));
        assert!(!third.1.contains(&fourth.1[0]));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        #[cfg(unix)]
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o777, 0o600);
    }

    #[test]
    fn an_edited_file_reads_the_same_and_a_bad_one_is_explained_and_kept() {
        let (file, secret) = (tempfile::NamedTempFile::new().unwrap(), "aB".repeat(32));
        let edited = format!("\u{feff}# ours\r\n eddy-secrets\t1\r\n\r\n{secret} # May");
        fs::write(&file, edited).unwrap();
        assert_eq!(*read(file.path()).unwrap(), [[0xab; 32]]);
        for (text, explanation) in [
            (secret.clone(), "is no secret file"),
            (format!("eddy-secrets 2\n{secret}"), "line 1: this program reads only version 1"),
            (format!("eddy-secrets 1\r\n\r\n{secret}0"), "line 3: a secret is 64"),
            ("eddy-secrets 1".into(), "holds no secret"),
            (format!("eddy-secrets 1{}", format!("\n{secret}").repeat(9)), "line 10: a file"),
        ] {
            fs::write(&file, &text).unwrap();
            let error = rotate_secrets(&file).unwrap_err().to_string();
            assert!(error.contains(explanation) && !error.contains(&secret), "{error}");
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
    }
}
