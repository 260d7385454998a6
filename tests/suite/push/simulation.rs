//! Real connections and real files, in an order that a seed chooses, with no socket or thread.
//!
//! Pushes are duplicated, cut, late and stale. Writes fail part of the way. Processes crash or are
//! taken over between any two steps, and the jobs of the old one may go on, as if they had been
//! stuck on a disk. After every step on a disk, all that was ever reported must still hold.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use faro::internals::auth::ServerAuth;
use faro::internals::conf::SparkConf;
use faro::internals::connection::{
    Action, Call, CallOutcome, Connection, MergeCall, Mode, Node, Pending, Push,
};
use faro::internals::metrics::{Metrics, PushOutcome};
use faro::internals::shuffle::merge::{
    AppMerger, Finalizing, IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION, Sealed,
};
use faro::internals::shuffle::{DiskId, Shuffle, ShuffleOptions};
use faro::internals::state::Change;
use faro::internals::wire::{Frame, Message, PushMessage};

use super::{App, CHUNK_SIZE_KEY, Report, report_of};

const SHUFFLES: i32 = 3;

enum Job {
    Append {
        disk: DiskId,
        pushes: VecDeque<Push>,
        outcomes: Vec<PushOutcome>,
    },
    /// `part` counts the files that each of `waiting` has.
    Finalize {
        finalizing: Finalizing,
        part: usize,
        waiting: Vec<Sealed>,
        done: Vec<Sealed>,
    },
    Mark {
        reply: CallOutcome,
    },
    Tidy {
        dir_index: usize,
    },
}

struct Task {
    node: Arc<Node>,
    shuffle_id: i32,
    job: Job,
    caller: Option<(u64, Pending)>,
}

struct Peer {
    connection: Connection,
    unsent: VecDeque<u8>,
}

struct World {
    random: RefCell<fastrand::Rng>,
    roots: Vec<PathBuf>,
    app: App,
    node: Arc<Node>,
    store: Vec<Change>,
    peers: BTreeMap<u64, Peer>,
    tasks: Vec<Task>,
    /// The driver's current merge id of each shuffle.
    merge_ids: [i32; SHUFFLES as usize],
    reports: BTreeMap<(i32, i32), Report>,
    /// Merges whose files may be gone although they are current.
    removed: BTreeSet<(i32, i32)>,
    /// Whether a process has gone on beside its successor, whose files it may then delete.
    has_overlapped: bool,
    /// One write in this many fails.
    write_odds: u32,
    partitions_checked: usize,
}

fn start_node(roots: &[PathBuf], metrics: Arc<Metrics>) -> Arc<Node> {
    let conf = [(IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION), (CHUNK_SIZE_KEY, "250")];
    let conf = SparkConf::from_iter(conf);
    let shuffle = Shuffle::new(ShuffleOptions { roots: roots.into(), index_cache_bytes: 1 << 20 });
    shuffle.merger.configure(&conf).unwrap();
    Arc::new(Node::new(shuffle, Arc::new(ServerAuth::from_conf(&conf).unwrap()), metrics))
}

fn merger(node: &Node) -> Arc<AppMerger> {
    node.shuffle.merger.app("app").unwrap()
}

impl World {
    fn new(seed: u64, roots: Vec<PathBuf>, metrics: Arc<Metrics>) -> Self {
        let (app, node) = (App::create("app", 1, &roots), start_node(&roots, metrics));
        let store = crate::support::register(&node.shuffle, app.registration()).unwrap();
        Self {
            random: fastrand::Rng::with_seed(seed).into(),
            store,
            write_odds: [u32::MAX, 60, 12][seed as usize % 3],
            roots,
            app,
            node,
            peers: BTreeMap::new(),
            tasks: Vec::new(),
            merge_ids: Default::default(),
            reports: BTreeMap::new(),
            removed: BTreeSet::new(),
            has_overlapped: false,
            partitions_checked: 0,
        }
    }

    fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().usize(..limit)
    }

    fn step(&mut self) {
        let id = self.peers.keys().nth(self.below(4)).copied();
        match (self.below(1000), id) {
            (..2, _) => self.replace_process(),
            (..800, _) if !self.tasks.is_empty() => self.advance_task(),
            (_, None) => {
                let connection = Connection::new(self.node.clone(), 0, Instant::now());
                let id = self.random.borrow_mut().u64(..);
                self.peers.insert(id, Peer { connection, unsent: VecDeque::new() });
            }
            (800..805, Some(id)) => drop(self.peers.remove(&id)),
            (_, Some(id)) => self.send(id),
        }
        self.peers.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.poll(id));
    }

    fn request(&mut self) -> Vec<u8> {
        let (shuffle_id, mut bytes) = (self.below(SHUFFLES as usize), Vec::new());
        let is_reported =
            self.reports.contains_key(&(shuffle_id as i32, self.merge_ids[shuffle_id]));
        self.merge_ids[shuffle_id] +=
            i32::from(self.below(if is_reported { 15 } else { 150 }) == 0);
        let merge_id = (self.merge_ids[shuffle_id] - i32::from(self.below(12) == 0)).max(0);
        let merge = self.app.merge(shuffle_id as i32, merge_id);
        match self.below(100) {
            ..5 => Frame::RpcRequest { request_id: 1, body: merge.finalization().encode() }
                .encode(&mut bytes),
            5 => {
                self.removed.insert((shuffle_id as i32, merge_id));
                merge.removal().encode(&mut bytes);
            }
            _ => {
                let (map, reduce) = (self.below(8) as i32, self.below(3) as i32);
                return merge.upload(map, reduce, &merge.block(map, reduce, self.below(3) as u8));
            }
        }
        bytes
    }

    /// Delivers any number of bytes, so that requests are cut at any place and arrive in bursts.
    fn send(&mut self, id: u64) {
        let len = 1 + self.below(600);
        while self.peers[&id].unsent.len() < len {
            let request = self.request();
            self.peers.get_mut(&id).unwrap().unsent.extend(request);
        }
        let peer = self.peers.get_mut(&id).unwrap();
        if peer.connection.wants_bytes() {
            peer.connection.handle_bytes(&peer.unsent.drain(..len).collect::<Vec<_>>());
        }
    }

    fn poll(&mut self, id: u64) {
        let connection = &mut self.peers.get_mut(&id).unwrap().connection;
        while let Some(action) = connection.poll_action(Instant::now()) {
            let Action::Call(Call::Merge(call), pending) = action else { panic!("not a merge") };
            let failed = |error| Job::Mark { reply: CallOutcome::Failed(From::from(error)) };
            let (shuffle_id, job) = match call {
                MergeCall::Append(disk, pushes) => {
                    (0, Job::Append { disk, pushes: pushes.into(), outcomes: Vec::new() })
                }
                MergeCall::Finalize { app, shuffle_id, merge_id } => {
                    let job = |finalizing: Finalizing| {
                        let waiting = finalizing.take_partitions();
                        Job::Finalize { finalizing, part: 0, waiting, done: Vec::new() }
                    };
                    (shuffle_id, app.finalize(shuffle_id, merge_id).map_or_else(failed, job))
                }
                MergeCall::Remove { app, shuffle_id, merge_id } => {
                    let job = |()| Job::Mark { reply: CallOutcome::Unanswered };
                    (shuffle_id, app.remove(shuffle_id, merge_id).map_or_else(failed, job))
                }
                MergeCall::Meta { .. } => panic!("no such request was sent"),
            };
            self.tasks.push(Task {
                node: self.node.clone(),
                shuffle_id,
                job,
                caller: Some((id, pending)),
            });
        }
        assert!(connection.close_reason().is_none(), "{:?}", connection.close_reason());
        connection.channel.commit_replies().unwrap();
        let mut replies = BytesMut::from(connection.channel.output());
        connection.channel.consume_output(replies.len());
        while let Some(frame) = Frame::decode(&mut replies, usize::MAX).unwrap() {
            if let Frame::RpcResponse { body, .. } = frame
                && let Ok(Message::Push(PushMessage::Statuses(statuses))) = Message::decode(&body)
            {
                let id = (statuses.shuffle_id, statuses.merge_id);
                let earlier = self.reports.insert(id, report_of(statuses.partitions));
                assert!(earlier.is_none(), "{id:?} was finalized twice");
            }
        }
    }

    /// One step of any task: a block, a file, a mark or a directory.
    fn advance_task(&mut self) {
        let at = self.below(self.tasks.len());
        let Task { node, shuffle_id, job, caller } = self.tasks.swap_remove(at);
        let (disks, app, is_writer) =
            (&node.shuffle.disks, merger(&node), Arc::ptr_eq(&node, &self.node));
        let write = |file: &File, bytes: &[u8], at: u64| {
            if self.random.borrow_mut().u32(..self.write_odds) > 0 {
                return file.write_all_at(bytes, at);
            }
            file.write_all_at(&bytes[..self.below(bytes.len() + 1)], at)?;
            Err(io::ErrorKind::StorageFull.into())
        };
        let next = match job {
            Job::Append { disk, mut pushes, mut outcomes } => match pushes.pop_front() {
                Some(push) => {
                    outcomes.push(push.append(disks, &write));
                    Ok(Job::Append { disk, pushes, outcomes })
                }
                None => Err(CallOutcome::Appended(disk, Some(outcomes))),
            },
            Job::Finalize { finalizing, part: 3, waiting, .. } => {
                let reply = match finalizing.finish(waiting, &node.metrics.push) {
                    Ok(all) => {
                        CallOutcome::Reply(Message::Push(PushMessage::Statuses(all)).encode())
                    }
                    Err(error) => CallOutcome::Failed(error.into()),
                };
                Ok(Job::Mark { reply })
            }
            Job::Finalize { finalizing, part, mut waiting, mut done } => Ok(match waiting.pop() {
                Some(partition) => {
                    done.extend(partition.write(Finalizing::PARTS[part], disks, &write));
                    Job::Finalize { finalizing, part, waiting, done }
                }
                None => Job::Finalize { finalizing, part: part + 1, waiting: done, done: waiting },
            }),
            Job::Mark { reply } => {
                let mark = app.finalized_record(shuffle_id).filter(|_| is_writer);
                self.store.extend(mark.as_ref().map(Change::put));
                Err(if is_writer { reply } else { CallOutcome::ForSuccessor })
            }
            Job::Tidy { dir_index } => {
                app.tidy(dir_index, &node.shuffle).unwrap();
                Err(CallOutcome::Unanswered)
            }
        };
        if is_writer && app.take_untidy() {
            self.tasks.extend((0..2).map(|dir_index| Task {
                node: node.clone(),
                shuffle_id,
                job: Job::Tidy { dir_index },
                caller: None,
            }));
        }
        match (next, caller) {
            (Ok(job), caller) => self.tasks.push(Task { node, shuffle_id, job, caller }),
            (Err(outcome), Some((id, pending))) if self.peers.contains_key(&id) => {
                self.peers.get_mut(&id).unwrap().connection.handle_outcome(pending, outcome);
            }
            _ => {}
        }
        self.check();
    }

    /// A crash, or a takeover in which quiet connections follow and jobs stay stuck.
    fn replace_process(&mut self) {
        let old = self.node.clone();
        self.node = start_node(&self.roots, old.metrics.clone());
        // The store keeps each shuffle's last mark, and gives its records in any order.
        let key = |change: &Change| match change {
            Change::Put { id, .. } => (id.kind.clone(), id.key.clone()),
            _ => unreachable!("nothing is removed"),
        };
        let rows: BTreeMap<_, _> = self.store.iter().map(|change| (key(change), change)).collect();
        let mut rows: Vec<_> = rows.into_values().collect();
        self.random.borrow_mut().shuffle(&mut rows);
        rows.iter().for_each(|change| self.node.shuffle.apply(change, true).unwrap());

        let is_takeover = self.below(2) == 0;
        self.tasks.retain(|task| Arc::ptr_eq(&task.node, &old) == is_takeover);
        self.has_overlapped |= !self.tasks.is_empty();
        for (id, Peer { mut connection, unsent }) in std::mem::take(&mut self.peers) {
            connection.set_mode(Mode::HandingOver);
            if is_takeover && connection.is_quiet() && connection.is_portable() {
                let (node, handover) = (self.node.clone(), connection.into_handover());
                let connection = Connection::resume(node, handover, 0, Instant::now());
                self.peers.insert(id, Peer { connection, unsent });
            }
        }
    }

    /// Files may be gone for a reason, which makes a reducer fall back. They may never be wrong.
    fn check(&mut self) {
        for (&(shuffle_id, merge_id), report) in &self.reports {
            let merge = self.app.merge(shuffle_id, merge_id);
            if merge_id + 1 < self.merge_ids[shuffle_id as usize] {
                continue;
            }
            let may_be_gone = merge_id < self.merge_ids[shuffle_id as usize]
                || self.removed.contains(&(shuffle_id, merge_id))
                || self.has_overlapped;
            for (reduce, status) in report {
                let Some(chunks) = merge.read(*reduce) else {
                    assert!(may_be_gone, "a reported partition has lost a file");
                    continue;
                };
                merge.assert_holds(*reduce, &chunks, status);
                self.partitions_checked += 1;
            }
        }
    }

    /// Removes every shuffle, after which no file and no memory may be left.
    fn end(mut self) {
        self.peers.clear();
        while !self.tasks.is_empty() {
            self.advance_task();
        }
        let (app, shuffle) = (merger(&self.node), &self.node.shuffle);
        (0..SHUFFLES).for_each(|shuffle_id| app.remove(shuffle_id, i32::MAX).unwrap());
        (0..2).for_each(|dir_index| app.tidy(dir_index, shuffle).unwrap());
        assert_eq!(self.app.files(), [] as [PathBuf; 0]);
        let metrics = &self.node.metrics.push;
        shuffle.merger.sample(metrics);
        assert_eq!((metrics.buffer_bytes.get(), metrics.open_partitions.get()), (0, 0));
    }
}

/// `FARO_PUSH_SEEDS` asks for more seeds.
#[test]
fn the_bitmaps_name_exactly_the_blocks_that_the_bytes_hold() {
    let seeds = std::env::var("FARO_PUSH_SEEDS").map_or(8, |count| count.parse().unwrap());
    let (metrics, mut partitions_checked) = (Metrics::new(), 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let scratch = tempfile::tempdir().unwrap();
        let roots = ["a", "b"].map(|name| scratch.path().join(name));
        let mut world = World::new(seed, roots.into(), metrics.clone());
        (0..1500).for_each(|_| world.step());
        partitions_checked += world.partitions_checked;
        world.end();
    }
    // A simulation that never got anywhere would pass too.
    let page = metrics.encode_with(|| ());
    let outcomes = page.lines().filter(|line| line.contains("{outcome="));
    for line in outcomes.filter(|line| !line.contains(r#""shed""#)) {
        println!("{line}");
        assert!(!line.ends_with(" 0"));
    }
    println!("{partitions_checked} partitions checked");
    assert!(partitions_checked > 100 * seeds as usize);
}
