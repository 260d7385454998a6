//! What befalls the node while its peers fetch.

use std::time::Duration;

use faro::internals::connection::Mode;
use faro::internals::engine::{Mail, Succession};
use tokio::sync::{mpsc, oneshot};

use crate::rig::FRESH_COMMITS;
use crate::run::Run;
use crate::world::{Event, Mishap};

impl Run {
    pub fn plan_mishaps(&mut self) {
        let disks: Vec<_> =
            self.resources.node.shuffle.disks.iter().map(|disk| disk.id()).collect();
        let world = &mut self.world;
        for _ in 0..world.rng.u8(..7) {
            let output = world.rng.usize(..world.files.outputs.len());
            let disk = *world.rng.choice(&disks).unwrap();
            let mishap = match world.rng.u8(..26) {
                0..8 => Mishap::ReplaceIndex(output),
                8 => Mishap::Delete(output),
                9..13 => Mishap::Hang(disk),
                13 | 14 => Mishap::Starve,
                15 | 16 => Mishap::Fence(disk, true),
                17 => Mishap::Housekeeping,
                18 => Mishap::Shed,
                19 | 20 => Mishap::Evict,
                21 => Mishap::Drain,
                22 => Mishap::Delete(output),
                23 => Mishap::Chmod(output),
                _ => Mishap::HandOver,
            };
            // Fetches take milliseconds, retries tens of them, and stalls seconds.
            let within = world.rng.choice([3, 3, 10, 10, 100, 2500]).unwrap();
            let delay = world.millis(0..within);
            world.schedule(delay, Event::Mishap(mishap));
        }
    }

    pub fn suffer(&mut self, mishap: Mishap) {
        let (world, shuffle) = (&mut self.world, self.resources.node.shuffle.clone());
        match mishap {
            Mishap::ReplaceIndex(at) => {
                let output = &world.files.outputs[at];
                if !output.is_deleted && output.committing.is_none() {
                    world.files.commit_index(at, &mut world.rng);
                    FRESH_COMMITS.set(FRESH_COMMITS.get() + 1);
                    let longest = world.rng.choice([3, 3, 3, 990]).unwrap();
                    let gap = world.millis(0..longest);
                    world.schedule(gap, Event::Mishap(Mishap::ReplaceData(at)));
                }
            }
            Mishap::ReplaceData(at) => {
                world.files.commit_data(at, world.now);
                let fresh_for = world.millis(0..40);
                world.schedule(fresh_for, Event::Mishap(Mishap::Settle));
            }
            Mishap::Settle => FRESH_COMMITS.set(FRESH_COMMITS.get() - 1),
            Mishap::Delete(at) => world.files.delete(at, world.now),
            Mishap::Chmod(at) => {
                world.files.chmod(at);
                world.stays_fresh = true;
                FRESH_COMMITS.set(FRESH_COMMITS.get() + 1);
            }
            Mishap::Hang(disk) => {
                let longest = world.rng.choice([20, 3000, 12_000]).unwrap();
                let until = world.now + world.millis(0..longest);
                world
                    .hung_until
                    .entry(disk)
                    .and_modify(|end| *end = until.max(*end))
                    .or_insert(until);
            }
            Mishap::Fence(disk, fenced) => {
                shuffle.disks[disk].set_fenced(fenced);
                world.fenced_until.insert(disk, if fenced { Duration::MAX } else { world.now });
                if fenced {
                    let lasts = world.millis(0..10_000);
                    world.schedule(lasts, Event::Mishap(Mishap::Fence(disk, false)));
                    if world.rng.bool() {
                        self.suffer(Mishap::Hang(disk));
                    }
                }
                self.loops.iter().for_each(|the_loop| the_loop.send(Mail::WakeAll));
            }
            Mishap::Starve => world.starved_until = world.now + world.millis(0..300),
            Mishap::Housekeeping => {
                self.resources.release_idle();
                shuffle
                    .disks
                    .iter()
                    .for_each(|disk| self.resources.health(disk.id()).review(false));
                self.loops.iter().for_each(|the_loop| the_loop.send(Mail::Sweep));
            }
            Mishap::Shed => self.resources.shed(),
            Mishap::Evict => shuffle.indexes.retain(|_| false),
            // One change of process at a time.
            Mishap::Drain | Mishap::HandOver if self.passed.is_some() || self.is_draining => {}
            Mishap::Drain => self.drain(),
            Mishap::HandOver => self.hand_over(),
        }
    }

    fn drain(&mut self) {
        self.is_draining = true;
        for at in self.serving() {
            let (tell, told) = oneshot::channel();
            self.loops[at].send(Mail::SetMode(Mode::Draining));
            self.loops[at].send(Mail::TellWhenQuiet(tell));
            self.awaiting_quiet.push((at, told));
        }
    }

    fn hand_over(&mut self) {
        let (successor, passed) = mpsc::unbounded_channel();
        let succession =
            Succession { successor, began: self.world.instant(), grace: Duration::MAX };
        self.serving().for_each(|at| self.loops[at].send(Mail::HandOver(succession.clone())));
        self.passed = Some(passed);
        self.start_loops();
    }
}
