//! The thread that copies experts to the device.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use neap_ir::{Error, Mlp, Result, SlotLoader};

use crate::ExpertId;
use crate::file::FileTier;

/// The experts as the host has them.
pub(super) enum Host {
    Mapped(Vec<Arc<[Mlp]>>),
    File(FileTier),
}

#[derive(Clone, Copy)]
pub(super) struct Job {
    pub id: ExpertId,
    pub class: usize,
    /// The slot's number in its class, and among all.
    pub class_slot: usize,
    pub slot: usize,
}

pub(super) struct Landed {
    pub slot: usize,
    pub time: Result<Duration>,
}

impl Host {
    pub fn file(&self) -> Option<&FileTier> {
        match self {
            Self::Mapped(_) => None,
            Self::File(file) => Some(file),
        }
    }

    pub fn copy(&self, loader: &mut dyn SlotLoader, job: Job) -> Result<Duration> {
        let started = Instant::now();
        let mut load = |expert: &Mlp| loader.load(job.class, job.class_slot, expert);
        match self {
            Self::Mapped(layers) => load(&layers[job.id.layer][job.id.expert])?,
            Self::File(file) => file.with_expert(job.id, load)?,
        }
        Ok(started.elapsed())
    }
}

/// Makes copies one at a time, in the order asked.
pub(super) struct Mover {
    running: Option<(Sender<Job>, JoinHandle<()>)>,
    landings: Receiver<Landed>,
}

impl Mover {
    pub fn start(host: Arc<Host>, mut loader: Box<dyn SlotLoader>) -> Result<Self> {
        let ((jobs, queue), (landed, landings)) = (channel::<Job>(), channel());
        let work = move || {
            for job in queue {
                _ = landed.send(Landed { slot: job.slot, time: host.copy(loader.as_mut(), job) });
            }
        };
        let thread = thread::Builder::new().name("neap-promote".into()).spawn(work);
        let thread = thread.map_err(|error| Error::Device(format!("could not start threads: {error}")))?;
        Ok(Self { running: Some((jobs, thread)), landings })
    }

    pub fn send(&self, job: Job) -> Result<()> {
        self.running.iter().try_for_each(|(jobs, _)| jobs.send(job)).map_err(|_| stopped())
    }

    pub fn landed(&self) -> impl Iterator<Item = Landed> {
        self.landings.try_iter()
    }

    pub fn wait(&self) -> Result<Landed> {
        self.landings.recv().map_err(|_| stopped())
    }
}

fn stopped() -> Error {
    Error::Device("the thread that copies experts to the GPU has stopped".into())
}

impl Drop for Mover {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.running.take() {
            drop(jobs);
            _ = thread.join();
        }
    }
}
