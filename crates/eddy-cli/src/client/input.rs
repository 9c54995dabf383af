//! Files that flags name, where `-` is standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::failure::Failure;
use crate::files::is_standard;

/// The most that `@FILE` reads into memory.
const MAX_WHOLE: u64 = 1 << 30;

pub(crate) fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(if is_standard(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// The contents of an `@FILE`.
pub(crate) fn read_whole(path: &Path) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    match open(path).and_then(|input| input.take(MAX_WHOLE + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 <= MAX_WHOLE => Ok(bytes),
        Ok(_) => Err(Failure::file("read", path, "it exceeds 1 GiB").advise("stream it with -T")),
        Err(error) => Err(Failure::file("read", path, error)),
    }
}
