//! Choosing a backend. No other file names one.

use std::fmt;
use std::str::FromStr;

use neap_cpu::{CpuBackend, CpuOptions};
use neap_ir::Backend;

use crate::{Error, Result};

/// Where a model runs. It prints and parses as its name in lower case.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The best that this build and machine have.
    #[default]
    Auto,
    /// The processor.
    Cpu,
}

impl Device {
    /// Starts the device's backend, and says which device `Auto` came to.
    pub(crate) fn open(self, threads: Option<usize>) -> Result<(Self, Box<dyn Backend>)> {
        match self {
            Self::Auto | Self::Cpu => {
                let backend = CpuBackend::new(CpuOptions { threads, ..CpuOptions::default() });
                Ok((Self::Cpu, Box::new(backend.map_err(|error| Error::Device(error.to_string()))?)))
            }
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
        })
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            _ => Err(Error::Setting(format!("device is {name:?}, but must be auto or cpu"))),
        }
    }
}
