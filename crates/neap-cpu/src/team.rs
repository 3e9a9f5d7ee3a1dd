//! Parallel regions that cost a fraction of a microsecond. A pass has hundreds of them, so the pool's threads are
//! woken once per pass, and spin between regions.
#![allow(unsafe_code)]

use std::hint::spin_loop;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, RwLock};

use rayon::ThreadPool;

/// About 100 µs: longer than the gaps between regions, and short beside a time slice.
const SPINS: usize = 4096;
const FINISHED: usize = usize::MAX;

type Region<'a> = &'a (dyn Fn(usize) + Sync);

/// The calling thread and a pool's, each with working space `W` and a share of each region's jobs.
pub(crate) struct Team<W> {
    members: Vec<Member<W>>,
    /// Helpers hold the read lock while they work, so a region never waits for one that hasn't joined it.
    region: RwLock<Option<Region<'static>>>,
    regions_opened: AtomicUsize,
    sleepers: Mutex<usize>,
    wake: Condvar,
}

#[repr(align(128))]
struct Member<W> {
    next_job: AtomicUsize,
    /// The first job of this share that hasn't had its [`Turn`].
    turn: AtomicUsize,
    workspace: Mutex<W>,
}

impl<W: Default + Send> Team<W> {
    pub(crate) fn new(threads: usize) -> Self {
        let member = |_| Member { next_job: 0.into(), turn: 0.into(), workspace: Mutex::default() };
        Self {
            members: (0..threads).map(member).collect(),
            region: RwLock::new(None),
            regions_opened: AtomicUsize::new(0),
            sleepers: Mutex::new(0),
            wake: Condvar::new(),
        }
    }

    pub(crate) fn threads(&self) -> usize {
        self.members.len()
    }

    pub(crate) fn workspaces(&self) -> impl Iterator<Item = MutexGuard<'_, W>> {
        self.members.iter().map(|member| lock(&member.workspace))
    }

    /// Runs `pass` here, with `helpers`, one fewer than the team, standing by for its regions.
    pub(crate) fn assemble<R>(&mut self, helpers: Option<&ThreadPool>, pass: impl FnOnce(Crew<'_, W>) -> R) -> R {
        *self.regions_opened.get_mut() = 0;
        let (team, crew) = (&*self, Crew { team: &*self, only_the_leader: PhantomData });
        let Some(helpers) = helpers else { return pass(crew) };
        helpers.in_place_scope(|scope| {
            scope.spawn_broadcast(|_, helper| team.help(helper.index() + 1));
            let _dismiss = OnDrop(|| team.announce(FINISHED));
            pass(crew)
        })
    }

    fn announce(&self, regions_opened: usize) {
        self.regions_opened.store(regions_opened, Release);
        if *lock(&self.sleepers) > 0 {
            self.wake.notify_all();
        }
    }

    fn help(&self, member: usize) {
        let mut seen = 0;
        loop {
            let unchanged = || self.regions_opened.load(Acquire) == seen;
            if spin_for(|| (!unchanged()).then_some(())).is_none() {
                let mut sleepers = lock(&self.sleepers);
                *sleepers += 1;
                *self.wake.wait_while(sleepers, |_| unchanged()).unwrap_or_else(PoisonError::into_inner) -= 1;
            }
            seen = self.regions_opened.load(Acquire);
            if seen == FINISHED {
                return;
            }
            if let Ok(region) = self.region.try_read()
                && let Some(region) = *region
            {
                region(member);
            }
        }
    }

    fn set_region(&self, region: Option<Region<'static>>) {
        let guard = spin_for(|| self.region.try_write().ok());
        *guard.unwrap_or_else(|| self.region.write().unwrap_or_else(PoisonError::into_inner)) = region;
    }
}

/// An assembled team. It stays on the leading thread, so regions neither overlap nor nest.
pub(crate) struct Crew<'a, W> {
    team: &'a Team<W>,
    only_the_leader: PhantomData<*const ()>,
}

impl<W: Default + Send> Crew<'_, W> {
    pub(crate) fn threads(&self) -> usize {
        self.team.threads()
    }

    /// Runs `job` once for each index below `count`. A thread works through a consecutive share, so it can guess its
    /// next job, and then helps with the others' shares.
    pub(crate) fn run(&self, count: usize, job: impl Fn(&mut W, usize) + Sync) {
        self.run_shares(count, |workspace, index, _| job(workspace, index));
    }

    /// As [`run`](Self::run), but each job can wait for those before it in its share. The shares are equal if the
    /// threads divide `count`.
    pub(crate) fn run_in_turn(&self, count: usize, job: impl Fn(&mut W, usize, &Turn<'_>) + Sync) {
        self.run_shares(count, |workspace, index, next| job(workspace, index, &Turn { next, index }));
    }

    fn run_shares(&self, count: usize, job: impl Fn(&mut W, usize, &AtomicUsize) + Sync) {
        let (team, threads) = (self.team, self.threads());
        let share_start = |member: usize| count * member / threads;
        for (index, member) in team.members.iter().enumerate() {
            member.next_job.store(share_start(index), Relaxed);
            member.turn.store(share_start(index), Relaxed);
        }
        let work = |member: usize| {
            let mut workspace = lock(&team.members[member].workspace);
            for owner in (member..threads).chain(0..member) {
                let (Member { next_job, turn, .. }, end) = (&team.members[owner], share_start(owner + 1));
                while let Ok(index) = next_job.fetch_update(Relaxed, Relaxed, |next| (next < end).then(|| next + 1)) {
                    job(&mut workspace, index, turn);
                }
            }
        };
        if count < 2 || threads == 1 {
            return work(0);
        }
        let _close = OnDrop(|| team.set_region(None));
        // SAFETY: helpers use the reference only under the read lock, and `_close` removes it under the write lock
        // before `work` is dropped, in a panic too.
        team.set_region(Some(unsafe { std::mem::transmute::<Region<'_>, Region<'static>>(&work) }));
        team.announce(team.regions_opened.load(Relaxed) + 1);
        work(0);
    }

    /// Runs `job` on each `cols` of `values`, with their index.
    pub(crate) fn for_rows<T: Send>(
        &self,
        values: &mut [T],
        cols: usize,
        job: impl Fn(&mut W, usize, &mut [T]) + Sync,
    ) {
        let rows = values.len() / cols;
        let grid = Grid::new(values, cols);
        // SAFETY: each job has a row of its own.
        self.run(rows, |workspace, row| job(workspace, row, unsafe { grid.part(row, 0..cols) }));
    }
}

/// A job's place in its share. It passes to the next job when it is dropped, in a panic too.
pub(crate) struct Turn<'a> {
    next: &'a AtomicUsize,
    index: usize,
}

impl Turn<'_> {
    /// Returns once the share's earlier jobs have ended. They have all begun, since a share's jobs begin in order.
    pub(crate) fn wait(&self) {
        while spin_for(|| (self.next.load(Acquire) == self.index).then_some(())).is_none() {
            std::thread::yield_now();
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.wait();
        self.next.store(self.index + 1, Release);
    }
}

/// A matrix that jobs write different parts of.
pub(crate) struct Grid<'a, T> {
    start: *mut T,
    rows: usize,
    cols: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it hands out only exclusive slices, as `chunks_mut` would.
unsafe impl<T: Send> Sync for Grid<'_, T> {}

impl<'a, T> Grid<'a, T> {
    pub(crate) fn new(values: &'a mut [T], cols: usize) -> Self {
        let rows = values.len().checked_div(cols).unwrap_or(0);
        Self { start: values.as_mut_ptr(), rows, cols, borrow: PhantomData }
    }

    /// # Safety
    /// No two parts that are in use at once may overlap.
    #[expect(clippy::mut_from_ref)]
    pub(crate) unsafe fn part(&self, row: usize, cols: Range<usize>) -> &mut [T] {
        assert!(row < self.rows && cols.start <= cols.end && cols.end <= self.cols);
        // SAFETY: the part is in bounds, and the caller keeps it exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.cols + cols.start), cols.len()) }
    }
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn spin_for<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    (0..SPINS).find_map(|_| {
        attempt().or_else(|| {
            spin_loop();
            None
        })
    })
}

/// What these locks guard is working space, which a panic can't leave invalid.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(threads: usize) -> ThreadPool {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
    }

    #[test]
    fn every_job_of_every_region_runs_once() {
        let mut counts = [0; 97];
        Team::<()>::new(5).assemble(Some(&pool(4)), |crew| {
            for len in (0..=counts.len()).cycle().take(10 * (counts.len() + 1)) {
                crew.for_rows(&mut counts[..len], 1, |_, _, count| count[0] += 1);
            }
        });
        assert_eq!(counts, std::array::from_fn(|row| 10 * (97 - row)));
    }

    #[test]
    fn a_share_s_jobs_take_their_turns_in_order_whoever_runs_them() {
        let orders = [const { Mutex::new(Vec::new()) }; 4];
        Team::<()>::new(4).assemble(Some(&pool(3)), |crew| {
            crew.run_in_turn(4 * 30, |_, job, turn| {
                // The first share is slow enough to be helped, and its even jobs are overtaken.
                if job < 30 && job % 2 == 0 {
                    std::thread::sleep(std::time::Duration::from_millis(2));
                }
                turn.wait();
                lock(&orders[job / 30]).push(job);
            });
        });
        assert_eq!(orders.map(|order| order.into_inner().unwrap()).concat(), Vec::from_iter(0..120));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_team_goes_on() {
        let (mut team, pool) = (Team::<()>::new(3), pool(2));
        let failing = || team.assemble(Some(&pool), |crew| crew.run_in_turn(64, |_, job, _| assert_ne!(job, 30)));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(failing)).is_err());
        let mut rows = [0; 8];
        team.assemble(Some(&pool), |crew| crew.for_rows(&mut rows, 1, |_, row, value| value[0] = row));
        assert_eq!(rows, [0, 1, 2, 3, 4, 5, 6, 7]);
    }
}
