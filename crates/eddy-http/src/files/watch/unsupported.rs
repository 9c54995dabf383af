//! A system without inotify has no watches.

use std::fs::File;
use std::path::Path;

pub(crate) fn prepare() {}

#[derive(Debug)]
pub(crate) enum Watch {}

impl Watch {
    pub(crate) fn new(_: &File) -> Option<Self> {
        None
    }

    pub(crate) fn is_unwritten(&self) -> bool {
        match *self {}
    }
}

#[derive(Debug)]
pub(crate) enum PathWatch {}

impl PathWatch {
    pub(crate) fn new(_: &Path) -> Option<Self> {
        None
    }

    pub(crate) fn is_unchanged(&self) -> Option<bool> {
        match *self {}
    }
}
