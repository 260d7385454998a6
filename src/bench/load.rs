//! The load: a task for each open stream, on threads of their own, checking every byte.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use nix::sched::CpuSet;
use tokio::runtime::{self, Handle};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

use super::content::Content;
use super::data_set::DataSet;
use super::layout::{Chunk, Layout};
use super::{Histogram, Result, Workload, new_histogram, pin_thread};
use crate::client::{Client, Merge, Piece};
use crate::sync::Mutex;

pub struct Load {
    work: Arc<Work>,
    /// Each with one connection, and the thread that it lives on.
    clients: Vec<(Client, Handle)>,
    /// The threads end when these are dropped.
    _threads: Vec<oneshot::Sender<()>>,
}

struct Work {
    workload: Workload,
    layout: Arc<Layout>,
    content: Arc<Content>,
    exec_id: String,
    /// Runs on from round to round, so that the whole data set is used however short they are.
    next_fetch: AtomicU64,
    attempt: Option<i32>,
    /// Each round of pushes is a shuffle of its own.
    rounds: AtomicU64,
}

/// What was completed in a stretch of time.
pub struct Tally {
    pub elapsed: Duration,
    pub fetches: u64,
    pub blocks: u64,
    pub bytes: u64,
    /// Fetches that were due and were still waiting for a free stream when the time was up.
    pub unsent: u64,
    pub latency: Histogram,
}

/// A stretch of load that starts and ends with nothing in flight, so that the CPU time spent in it
/// belongs to exactly the blocks that it counts.
pub struct Round {
    schedule: Arc<Schedule>,
    streams: JoinSet<Result<()>>,
    tallied_until: Instant,
}

struct Schedule {
    start: Instant,
    duration: Duration,
    fetches_max: u64,
    rate: Option<u64>,
    /// With a rate, a permit for each fetch that has become due.
    due: Semaphore,
    begun: AtomicU64,
    tally: Mutex<Tally>,
}

impl Load {
    pub async fn connect(
        workload: &Workload,
        data_set: &DataSet,
        model: &Client,
        threads: usize,
        cpus: Option<CpuSet>,
    ) -> Result<Self> {
        let (mut handles, mut stops) = (Vec::new(), Vec::new());
        for _ in 0..threads {
            let (ready, handle) = oneshot::channel();
            let (stop, stopped) = oneshot::channel::<()>();
            thread::Builder::new().name("bench-client".into()).spawn(move || {
                let mut builder = runtime::Builder::new_current_thread();
                match pin_thread(cpus).and_then(|()| builder.enable_all().build()) {
                    Ok(runtime) => {
                        let _ = ready.send(Ok(runtime.handle().clone()));
                        let _ = runtime.block_on(stopped);
                    }
                    Err(error) => drop(ready.send(Err(error))),
                }
            })?;
            handles
                .push(handle.await?.map_err(|error| format!("cannot start the client: {error}"))?);
            stops.push(stop);
        }
        let mut clients = Vec::new();
        for thread in handles.iter().cycle().take(workload.connections as usize) {
            let client = model.with_own_pool();
            let connect = async move { client.connect().await.map(|()| client) };
            clients.push((thread.spawn(connect).await??, thread.clone()));
        }
        let work = Work {
            workload: workload.clone(),
            layout: data_set.layout.clone(),
            content: data_set.content.clone(),
            exec_id: data_set.exec_id.clone(),
            next_fetch: AtomicU64::new(0),
            attempt: data_set.attempt,
            rounds: AtomicU64::new(0),
        };
        Ok(Self { work: Arc::new(work), clients, _threads: stops })
    }

    /// What the latest round has pushed to.
    pub fn merge(&self) -> Option<Merge> {
        self.work.merge(&self.clients.first()?.0)
    }

    /// The number that the next fetch will have in the layout.
    pub fn next_fetch(&self) -> u64 {
        self.work.next_fetch.load(Relaxed)
    }

    /// Starts fetches for `duration`, or until `fetches_max` have been started.
    pub fn start(&self, duration: Duration, fetches_max: Option<u64>) -> Round {
        let Workload { rate, open_streams, .. } = self.work.workload;
        self.work.rounds.fetch_add(1, Relaxed);
        let due_in_time = rate.map(|rate| (duration.as_secs_f64() * rate as f64).ceil() as u64);
        let schedule = Arc::new(Schedule {
            start: Instant::now(),
            duration,
            fetches_max: fetches_max.into_iter().chain(due_in_time).min().unwrap_or(u64::MAX),
            rate,
            due: Semaphore::new(0),
            begun: AtomicU64::new(0),
            tally: Mutex::default(),
        });
        let mut round = Round {
            schedule: schedule.clone(),
            streams: JoinSet::new(),
            tallied_until: schedule.start,
        };
        for (client, thread) in (0..open_streams).flat_map(|_| &self.clients) {
            let stream = self.work.clone().run_stream(client.clone(), schedule.clone());
            round.streams.spawn_on(stream, thread);
        }
        if rate.is_some() {
            thread::spawn(move || schedule.pace());
        }
        round
    }
}

impl Round {
    /// Waits for the last fetch, or the first error. Cancel safe.
    pub async fn finish(&mut self) -> Result<()> {
        while let Some(stream) = self.streams.join_next().await {
            stream??;
        }
        self.schedule.count_unsent();
        Ok(())
    }

    /// What was completed since the last call.
    pub fn take_tally(&mut self) -> Tally {
        let tally = std::mem::take(&mut *self.schedule.tally.lock());
        let since = std::mem::replace(&mut self.tallied_until, Instant::now());
        Tally { elapsed: self.tallied_until - since, ..tally }
    }
}

impl Schedule {
    fn due_at(&self, number: u64) -> Option<Instant> {
        self.rate.map(|rate| self.start + Duration::from_secs_f64(number as f64 / rate as f64))
    }

    /// Runs on a thread of its own: tokio's timers are a millisecond late, and that would count as
    /// latency.
    fn pace(&self) {
        let _ = nix::sys::prctl::set_timerslack(1);
        for due in (0..=self.fetches_max).filter_map(|number| self.due_at(number)) {
            thread::sleep(
                due.min(self.start + self.duration).saturating_duration_since(Instant::now()),
            );
            self.due.add_permits(1);
        }
    }

    /// Waits until the next fetch should start, and returns the time that its latency counts from.
    async fn next(&self) -> Option<Instant> {
        let permit = match self.rate {
            Some(_) => Some(self.due.acquire().await.ok()?),
            None => None,
        };
        let take = |begun| (begun < self.fetches_max).then_some(begun + 1);
        // A fetch that is due at the very end still gets its turn.
        let grace = if self.rate.is_some() { Duration::from_millis(100) } else { Duration::ZERO };
        if self.start.elapsed() > self.duration + grace && self.begun.load(Relaxed) > 0 {
            return None;
        }
        // A permit that is not used up goes back, and so tells the next stream to end as well.
        let number = self.begun.fetch_update(Relaxed, Relaxed, take).ok()?;
        if let Some(permit) = permit {
            permit.forget();
        }
        Some(self.due_at(number).unwrap_or_else(Instant::now))
    }

    /// Leaving these out would hide an overload. They count with the time that they have waited.
    fn count_unsent(&self) {
        let mut tally = self.tally.lock();
        let unsent = self.begun.load(Relaxed)..self.fetches_max;
        for due in unsent.map_while(|number| self.due_at(number)) {
            tally.unsent += 1;
            tally.record_since(due);
        }
    }
}

impl Work {
    async fn run_stream(self: Arc<Self>, client: Client, schedule: Arc<Schedule>) -> Result<()> {
        while let Some(due) = schedule.next().await {
            let number = self.next_fetch.fetch_add(1, Relaxed);
            let bytes = match self.merge(&client) {
                Some(merge) => self.push(&merge, number).await?,
                None => self.fetch(&client, number).await?,
            };
            let mut tally = schedule.tally.lock();
            tally.record_since(due);
            tally.fetches += 1;
            tally.blocks += self.workload.blocks_per_fetch;
            tally.bytes += bytes;
        }
        Ok(())
    }

    fn merge(&self, client: &Client) -> Option<Merge> {
        Some(client.merge(self.attempt?, self.rounds.load(Relaxed) as i32, 0))
    }

    /// A block that the server drops shows in the share that was merged.
    async fn push(&self, merge: &Merge, number: u64) -> Result<u64> {
        let pushes = self.layout.push(number).map(|(partition, Chunk { map, range, .. })| {
            let block = self.content.slices(map, range).collect::<Vec<_>>().concat();
            merge.push(map as i32, partition, block)
        });
        Ok(try_join_all(pushes).await?.len() as u64 * self.workload.block_bytes)
    }

    async fn fetch(&self, client: &Client, number: u64) -> Result<u64> {
        let chunks: Vec<_> = self.layout.fetch(number).collect();
        let ids = chunks.iter().map(|chunk| chunk.id);
        let mut fetch = client.fetch(&self.exec_id, ids).stream_mode(self.workload.stream_mode);
        let mut bytes = 0;
        while let Some(piece) = fetch.next().await? {
            self.check(&chunks[piece.index], &piece)?;
            bytes += piece.bytes.len() as u64;
        }
        Ok(bytes)
    }

    fn check(&self, Chunk { id, map, range }: &Chunk, piece: &Piece) -> Result<(), String> {
        let (received, written) = (piece.block_len, range.end - range.start);
        if received != written {
            return Err(format!("wrong data: {id} has {received} bytes instead of {written}"));
        }
        match self.content.first_wrong(*map, range.start + piece.offset, &piece.bytes) {
            Some(at) => {
                Err(format!("wrong data: {id} differs at byte {}", piece.offset + at as u64))
            }
            None => Ok(()),
        }
    }
}

impl Tally {
    fn record_since(&mut self, due: Instant) {
        let nanos = due.elapsed().as_nanos() as u64;
        self.latency.record(nanos).expect("the histogram grows to fit");
    }
}

impl Default for Tally {
    fn default() -> Self {
        let latency = new_histogram();
        Self { elapsed: Duration::ZERO, fetches: 0, blocks: 0, bytes: 0, unsent: 0, latency }
    }
}
