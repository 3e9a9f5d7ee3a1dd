//! Downloads models from Hugging Face into the cache that its Python tools use.
//!
//! ```
//! use neap_hub::{Error, Hub, Name};
//!
//! let name: Name = "someone/LLaDA2.1-mini-GGUF:Q4_K_M".parse()?;
//! # let folder = tempfile::tempdir().unwrap();
//! # let cache = folder.path();
//! // `Hub::from_env()` is the usual way. This one looks only in an empty cache.
//! let hub = Hub::new(cache).offline(true);
//! match hub.pull(&name, |event| eprintln!("{event:?}")) {
//!     Ok(path) => println!("open {}", path.display()),
//!     Err(error) => assert!(matches!(error, Error::Offline { .. })),
//! }
//! # Ok::<(), Error>(())
//! ```
//!
//! [`Hub::pull`] fetches only the files that running a model needs, checks the free space before and each checksum
//! after, and resumes where a download stopped. [`Hub::locate`] takes what a user typed: a path or a [`Name`].

mod cache;
mod client;
mod download;
mod error;
mod hub;
mod listing;
mod name;
mod select;
mod settings;

pub use error::{Error, Result};
pub use hub::Event;
pub use name::Name;
pub use settings::Hub;
