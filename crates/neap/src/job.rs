//! The caller's end of a scheduled request.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_channel::mpsc::UnboundedReceiver;
use futures_core::Stream as _;

use crate::{Answer, Error, Result, Stats, Stream, Update};

/// A step, and the cost so far.
#[derive(Debug)]
pub(crate) struct Progress {
    pub update: Update,
    pub stats: Stats,
}

/// A request that a [`Scheduler`](crate::Scheduler) is running. Its steps wait here until they are read, so a slow
/// reader holds up nobody. Dropping it cancels it.
///
/// Threads use [`updates`](Self::updates) or [`wait`](Self::wait). Async code, on any runtime, uses
/// [`update`](Self::update), [`answer`](Self::answer) or the [`futures_core::Stream`] that it is.
#[derive(Debug)]
#[must_use = "dropping a job cancels it"]
pub struct Job {
    progress: UnboundedReceiver<Result<Progress>>,
    /// As far as the updates have been read.
    answer: Answer,
    end_ids: Vec<u32>,
    state: State,
}

#[derive(Debug, PartialEq)]
enum State {
    Open,
    Finished,
    Failed,
}

impl Job {
    pub(crate) fn new(stream: &Stream, progress: UnboundedReceiver<Result<Progress>>) -> Self {
        Self { progress, answer: stream.answer.clone(), end_ids: stream.end_ids().to_vec(), state: State::Open }
    }

    /// The next step, or `None` once the answer has ended. An error is the last item.
    pub async fn update(&mut self) -> Option<Result<Update>> {
        poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }

    /// The whole answer, including the steps that were already read.
    pub async fn answer(mut self) -> Result<Answer> {
        while self.update().await.transpose()?.is_some() {}
        if self.state == State::Finished { Ok(self.answer) } else { Err(Error::Abandoned) }
    }

    /// The remaining steps, blocking for each.
    pub fn updates(&mut self) -> impl Iterator<Item = Result<Update>> {
        std::iter::from_fn(|| pollster::block_on(self.update()))
    }

    /// Blocks until the whole answer is there.
    pub fn wait(self) -> Result<Answer> {
        pollster::block_on(self.answer())
    }

    /// The cost of the steps that have been read.
    pub fn stats(&self) -> Stats {
        self.answer.stats
    }

    /// The tokens that end this answer.
    pub fn end_ids(&self) -> &[u32] {
        &self.end_ids
    }
}

impl futures_core::Stream for Job {
    type Item = Result<Update>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.state != State::Open {
            return Poll::Ready(None);
        }
        let progress = ready!(Pin::new(&mut self.progress).poll_next(context)).unwrap_or(Err(Error::Abandoned));
        self.state = match &progress {
            Ok(Progress { update, stats }) => {
                self.answer.extend(update, *stats);
                if update.finish_reason.is_some() { State::Finished } else { State::Open }
            }
            Err(_) => State::Failed,
        };
        Poll::Ready(Some(progress.map(|progress| progress.update)))
    }
}
