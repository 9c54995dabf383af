//! What is copied.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use crate::options::Options;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Work {
    /// 1 GB across the link
    Big,
    /// The same again, with 1 MB changed
    Changed,
    /// 20,000 files of 1 to 64 kB in 200 folders, across the link
    Files,
    /// The same again
    Unchanged,
    /// 2 GB on loopback
    Loopback,
    /// 20,000 files of up to 1 kB on loopback
    Tiny,
    /// 200,000 such files
    Many,
    /// A sparse file of 10 GB on loopback, with 1 MB of data in each GB
    Sparse,
    /// The same with 100 GB
    Huge,
}

impl Work {
    pub fn crosses_link(self) -> bool {
        matches!(self, Self::Big | Self::Changed | Self::Files | Self::Unchanged)
    }

    /// Whether the destination has a copy already.
    pub fn is_rerun(self) -> bool {
        matches!(self, Self::Changed | Self::Unchanged)
    }

    pub fn is_sparse(self) -> bool {
        matches!(self, Self::Sparse | Self::Huge)
    }

    /// Fills `folder`, and returns how many bytes its files have.
    pub fn make(self, folder: &Path, options: &Options) -> Result<u64> {
        fs::create_dir(folder)?;
        let file = folder.join("file");
        match self {
            Self::Big | Self::Changed => dense(&file, options.amount(1000)),
            Self::Loopback => dense(&file, options.amount(2000)),
            Self::Files | Self::Unchanged => files(folder, options.amount(200), 1000..=64_000),
            Self::Tiny => files(folder, options.amount(200), 0..=1000),
            Self::Many => files(folder, options.amount(2000), 0..=1000),
            Self::Sparse => sparse(&file, options.amount(10) as u64),
            Self::Huge => sparse(&file, options.amount(100) as u64),
        }
    }

    /// Changes the source before a rerun.
    pub fn change(self, folder: &Path) -> Result<()> {
        if self == Self::Changed {
            let file = File::options().write(true).open(folder.join("file"))?;
            file.write_all_at(&random(1_000_000), file.metadata()?.len() / 3)?;
        }
        Ok(())
    }
}

fn random(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    aws_lc_rs::rand::fill(&mut bytes).expect("no random numbers");
    bytes
}

fn dense(path: &Path, megabytes: usize) -> Result<u64> {
    let mut file = File::create(path)?;
    (0..megabytes).try_for_each(|_| file.write_all(&random(1_000_000)))?;
    Ok(file.metadata()?.len())
}

fn sparse(path: &Path, gigabytes: u64) -> Result<u64> {
    let file = File::create(path)?;
    (0..gigabytes)
        .try_for_each(|index| file.write_all_at(&random(1_000_000), index * 1_000_000_000))?;
    file.set_len(gigabytes * 1_000_000_000)?;
    Ok(file.metadata()?.len())
}

/// Each folder has 100 files.
fn files(root: &Path, folders: usize, sizes: std::ops::RangeInclusive<usize>) -> Result<u64> {
    let (mut rng, mut total) = (fastrand::Rng::with_seed(0), 0);
    for folder in (0..folders).map(|index| root.join(index.to_string())) {
        fs::create_dir(&folder)?;
        for index in 0..100 {
            let size = rng.usize(sizes.clone());
            fs::write(folder.join(index.to_string()), random(size))?;
            total += size as u64;
        }
    }
    Ok(total)
}
