//! The flags that `eddy cp` and `eddy send` share.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use eddy_transfer::copy::{Exclude, Options};

use crate::failure::Failure;
use crate::units;

#[derive(Debug, clap::Args)]
pub(super) struct SharedArgs {
    /// Leave out what matches PATTERN, such as '*.tmp', '.git/' or '/data/cache'; can be repeated
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<Exclude>,
    /// Send at most so many bytes a second, such as 500kB or 10MB; 0 sets no limit
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    limit_rate: Option<u64>,
    /// Show neither progress nor a summary
    #[arg(short, long, short_alias = 's', alias = "silent")]
    pub(super) quiet: bool,
    /// Write the statistics as JSON to FILE, or with - to standard output
    #[arg(long, value_name = "FILE")]
    pub(super) stats_json: Option<PathBuf>,
}

impl SharedArgs {
    pub(super) fn options(&self) -> Options {
        let mut options = Options::default();
        (options.excludes, options.rate) =
            (self.exclude.clone(), self.limit_rate.and_then(NonZeroU64::new));
        options
    }
}

pub(super) fn check_exists(source: &Path) -> Result<(), Failure> {
    source.metadata().map(drop).map_err(|error| Failure::file("copy", source, error))
}
