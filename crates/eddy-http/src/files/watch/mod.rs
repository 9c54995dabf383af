//! Learns from the system what has happened to a file, where its metadata cannot tell or costs too much.

#[cfg(target_os = "linux")]
mod inotify;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod unsupported;

#[cfg(target_os = "linux")]
pub(super) use linux::{PathWatch, Watch, prepare};
#[cfg(not(target_os = "linux"))]
pub(super) use unsupported::{PathWatch, Watch, prepare};
