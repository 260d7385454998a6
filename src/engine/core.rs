//! One loop: its connections, and the lists that say which of them need it.
//!
//! It owns no thread, no clock and no ring. So another thread can take it over from one that a disk
//! has blocked, and the simulation runs it as it is. `round` has what it does with the connections.

use std::collections::{BTreeSet, VecDeque};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use slab::Slab;
use tokio::sync::oneshot;

use super::errand::suspect;
use super::host::{Event, Host, Token};
use super::linger::Lingering;
use super::link::Link;
use super::mail::{Admission, Mail, PassedConnection, Succession};
use super::peer::Peer;
use super::turns::Turns;
use crate::connection::{CloseReason, Connection, Mode};
use crate::fetch::ahead::BlockRead;
use crate::fetch::{Done, Resources, Sender, StuckThread};
use crate::limits::{LOOP_TICK, ROUND_RECEIVE_BYTES, TABLE_ENTRIES};
use crate::shuffle::{BlockTable, DiskId};

/// How far a round has come.
#[derive(Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    Over,
    Loading,
    SendingFiles,
}

pub struct Core {
    pub(super) index: usize,
    pub(super) resources: Arc<Resources>,
    pub(super) link: Arc<Link>,
    pub(super) peers: Slab<Peer>,
    admitted: u32,
    /// The connections that have news.
    pub(super) ready: VecDeque<Token>,
    pub(super) turns: Turns,
    /// A connection's timer is only ever moved forward by firing, which spares a busy one the work.
    pub(super) timers: BTreeSet<(Instant, Token)>,
    lingering: Vec<Lingering>,

    pub(super) stage: Stage,
    /// The slots of the connections in this round, and of those among them that had a turn to load.
    pub(super) in_round: Vec<usize>,
    pub(super) had_turn: Vec<usize>,
    /// Those that the errand under way may block on.
    pub(super) errand_disks: Vec<DiskId>,
    /// Every connection receives into this, so that an idle one holds no buffer.
    pub(super) scratch: Box<[u8]>,
    pub(super) table: BlockTable,
    sheds: u64,
    /// Blocks that were sent from what was read ahead, of which read-ahead has not been told.
    pub(super) uses: Vec<BlockRead>,
    tick_at: Option<Instant>,
    look_at: Option<Instant>,
    review_at: Option<Instant>,

    pub(super) mode: Mode,
    succession: Option<Succession>,
    is_closing: bool,
    pub(super) busy_peers: usize,
    when_quiet: Vec<oneshot::Sender<()>>,
    when_empty: Vec<oneshot::Sender<()>>,
    pub is_stopped: bool,
}

impl Core {
    pub fn new(index: usize, resources: Arc<Resources>, link: Arc<Link>) -> Self {
        let entries_max = (TABLE_ENTRIES.0 / resources.options.loops).max(TABLE_ENTRIES.1);
        Self {
            index,
            resources,
            link,
            peers: Slab::new(),
            admitted: 0,
            ready: VecDeque::new(),
            turns: Turns::default(),
            timers: BTreeSet::new(),
            lingering: Vec::new(),
            stage: Stage::Over,
            in_round: Vec::new(),
            had_turn: Vec::new(),
            errand_disks: Vec::new(),
            scratch: vec![0; ROUND_RECEIVE_BYTES].into(),
            table: BlockTable::new(entries_max),
            sheds: 0,
            uses: Vec::new(),
            tick_at: None,
            look_at: None,
            review_at: None,
            mode: Mode::Serving,
            succession: None,
            is_closing: false,
            busy_peers: 0,
            when_quiet: Vec::new(),
            when_empty: Vec::new(),
            is_stopped: false,
        }
    }

    pub(super) fn peer(&mut self, token: Token) -> Option<&mut Peer> {
        self.peers.get_mut(token.slot()).filter(|peer| peer.token == token)
    }

    pub(super) fn wake(&mut self, token: Token) {
        if self.peer(token).is_some_and(|peer| !std::mem::replace(&mut peer.listed.ready, true)) {
            self.ready.push_back(token);
        }
    }

    fn wake_all(&mut self) {
        let tokens: Vec<_> = self.peers.iter().map(|(_, peer)| peer.token).collect();
        tokens.into_iter().for_each(|token| self.wake(token));
    }

    pub fn handle_event(&mut self, event: Event) {
        if let Some(peer) = self.peer(event.token) {
            peer.handle_event(event);
            self.wake(event.token);
        }
    }

    /// Call it between rounds, as the one before.
    pub fn handle_mail(&mut self, mail: Mail, host: &dyn Host, now: Instant) {
        match mail {
            Mail::Serve { socket, handover, seed, admission } => {
                let node = self.resources.node.clone();
                let connection = match handover {
                    Some(handover) => Connection::resume(node, *handover, seed, now),
                    None => Connection::new(node, seed, now),
                };
                return self.admit(socket, connection, admission, host, now);
            }
            Mail::Woken(token) => return self.wake(token),
            Mail::Sent(token, outcome) => {
                if let Some(peer) = self.peer(token) {
                    peer.act(|peer| peer.sender.handle_done(Done::Sendfile(outcome), now));
                }
                return self.wake(token);
            }
            Mail::Sweep => return self.sweep(host, now),
            Mail::Stop => return self.is_stopped = true,
            Mail::SetMode(mode) => self.mode = mode,
            Mail::HandOver(succession) => {
                (self.mode, self.succession) = (Mode::HandingOver, Some(succession))
            }
            Mail::WakeAll => {}
            Mail::TellWhenQuiet(tell) => self.when_quiet.push(tell),
            Mail::CloseAll(tell) => {
                self.is_closing = true;
                self.when_empty.push(tell);
            }
        }
        self.wake_all();
        self.tell_waiters();
    }

    fn admit(
        &mut self,
        socket: TcpStream,
        connection: Connection,
        admission: Admission,
        host: &dyn Host,
        now: Instant,
    ) {
        // The top bits of a token are the host's.
        self.admitted = (self.admitted + 1) % (1 << 28);
        let token = Token(u64::from(self.admitted) << 32 | self.peers.vacant_key() as u64);
        if let Err(error) = host.add(token, socket.as_fd()) {
            return tracing::warn!(%error, "cannot watch a connection");
        }
        let sender = Sender::new(connection, self.resources.clone(), self.index, now);
        self.peers.insert(Peer::new(token, socket, sender, admission, host.waker(token)));
        self.wake(token);
    }

    fn sweep(&mut self, host: &dyn Host, now: Instant) {
        self.table.release_idle();
        self.resources.node.shuffle.registry.forget_stale();
        self.link.review(now);
        host.close_unused_files();
    }

    /// When the next round is due, if nothing happens first.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        if !self.ready.is_empty() {
            return Some(now);
        }
        let turn = self.turns.opens_at().map(|time| self.link.instant(time));
        let timer = self.timers.first().map(|(at, _)| *at);
        [turn, timer, self.tick_at, self.look_at, self.review_at].into_iter().flatten().min()
    }

    /// What is due before a round.
    pub(super) fn handle_time(&mut self, host: &dyn Host, now: Instant) {
        while let Some(&(_, token)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.pop_first();
            self.peer(token).into_iter().for_each(|peer| peer.listed.timer = None);
            self.wake(token);
        }
        if self.sheds != self.resources.sheds() {
            self.sheds = self.resources.sheds();
            self.table.clear();
            host.close_unused_files();
        }
        if self.tick_at.take_if(|at| *at <= now).is_some() {
            self.report_uses();
            self.lingering.retain(|socket| socket.goes_on(host.kernel(), &mut self.scratch, now));
        }
        if self.review_at.take_if(|at| *at <= now).is_some() {
            self.link.review(now);
        }
        if self.look_at.take_if(|at| *at <= now).is_some() {
            self.peers.iter_mut().for_each(|(_, peer)| peer.look_at_socket(host.kernel()));
            // By then the other loops have looked too.
            self.review_at = Some(now + LOOP_TICK);
            if !self.link.is_shared() {
                self.peers.iter_mut().for_each(|(_, peer)| peer.forget_looks());
            }
        }
    }

    /// What is left to note after a round.
    pub(super) fn set_deadlines(&mut self, now: Instant) {
        if !self.uses.is_empty() || !self.lingering.is_empty() {
            self.tick_at.get_or_insert(now + LOOP_TICK);
        }
        if self.look_at.is_none() && self.link.is_shared() && !self.peers.is_empty() {
            self.look_at = Some(self.link.next_look(now));
        }
        self.tell_waiters();
    }

    pub(super) fn report_uses(&mut self) {
        self.resources.prefetcher.record_uses(&mut self.uses, &self.resources.node.shuffle.disks);
    }

    fn tell_waiters(&mut self) {
        if self.busy_peers == 0 && self.ready.is_empty() {
            self.when_quiet.clear();
        }
        if self.peers.is_empty() && self.lingering.is_empty() {
            self.when_empty.clear();
            self.succession = None;
        }
    }

    /// Call it on taking the loop from a thread that is stuck in an errand, with the new thread's
    /// host. Keep the result for as long as the old thread is stuck.
    pub fn take_over(&mut self, host: &dyn Host) -> Option<StuckThread> {
        for (_, peer) in &mut self.peers {
            peer.assume_ready();
            peer.guarded(|peer| host.add(peer.token, peer.socket.as_fd()));
        }
        self.wake_all();
        self.divert_to_disks();
        self.resources.node.metrics.data_path.loop_rescues.inc();
        suspect(&self.errand_disks, &self.resources)
    }

    /// The last errand has waited for one of its disks, so their blocks go to their lanes for a while.
    pub(super) fn suspect_errand(&self) {
        suspect(&self.errand_disks, &self.resources);
    }

    pub(super) fn divert_to_disks(&mut self) {
        self.had_turn.iter().for_each(|slot| self.peers[*slot].sender.divert_to_disks());
    }

    /// In a hand-over, when the grace period ends that began with it, or at `since` if that is later.
    pub(super) fn grace_end(&self, since: Option<Instant>) -> Option<Instant> {
        let Succession { began, grace, .. } = self.succession.as_ref()?;
        since.max(Some(*began))?.checked_add(*grace)
    }

    /// Ends the connection or passes it on, if its time has come. Says whether it has gone.
    pub(super) fn end_if_over(&mut self, slot: usize, host: &dyn Host, now: Instant) -> bool {
        let is_overdue =
            self.grace_end(self.peers[slot].sender.block_sent_at()).is_some_and(|end| end <= now);
        let Peer { sender, loss, .. } = &mut self.peers[slot];
        let is_sound = loss.is_none() && sender.connection.close_reason().is_none();
        let moves = is_sound
            && self.mode == Mode::HandingOver
            && sender.is_quiet()
            && sender.connection.is_portable();
        if is_sound && !moves && is_overdue {
            sender.connection.close(CloseReason::Overdue);
        } else if is_sound && !moves && !self.is_closing {
            return false;
        }
        let mut peer = self.peers.remove(slot);
        self.busy_peers -= usize::from(peer.listed.busy);
        peer.listed.timer.inspect(|at| _ = self.timers.remove(&(*at, peer.token)));
        let (kernel, _in_span) = (host.kernel(), peer.span.clone().entered());
        peer.waits.report(&peer.sender, &self.resources.node, kernel, peer.socket.as_fd());
        host.remove(peer.token, peer.socket.as_fd(), peer.watched);
        let Peer { socket, sender, admission, loss, .. } = peer;
        if let Some(error) = loss {
            tracing::debug!(%error, "connection lost");
            // A thread that is stuck with the socket would otherwise keep it open.
            kernel.shut_down(socket.as_fd(), Shutdown::Both);
            sender.connection.note_loss();
        } else if moves {
            let socket = Arc::try_unwrap(socket).or_else(|shared| shared.try_clone());
            if let (Ok(socket), Some(succession)) = (socket, &self.succession) {
                let handover = sender.connection.into_handover();
                let _ = succession.successor.send(PassedConnection { socket, handover });
            }
        } else {
            sender.connection.note_close();
            sender.finish(kernel, socket.as_fd());
            let closing = Lingering::new(socket, admission, kernel, now);
            self.lingering
                .extend(closing.goes_on(kernel, &mut self.scratch, now).then_some(closing));
        }
        true
    }
}
