//! Scenarios described in words: the settings that flags and scenario files share.
//!
//! ```
//! use eddy_sim::text::Description;
//!
//! let mut description = Description::from_toml(b"[link]\nrate = '20 Mbit/s'\nrtt = '80 ms'")?;
//! description.set("loss", "0.5%")?;
//! let scenario = description.scenario();
//! assert_eq!((scenario.down.queue, scenario.down.loss), (200_000, 0.005));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod clauses;
mod description;
mod draft;
mod file;
mod mahimahi;
mod presets;
mod settings;
mod units;
mod workloads;

pub use description::Description;
pub use draft::FlowPlugins;
pub use file::FileError;
pub use presets::{PRESETS, Preset};
pub use settings::{SETTINGS, Scope, Setting};
pub use units::BadSetting;
