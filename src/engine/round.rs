//! A round of a loop: receive, load, send, and settle what each connection waits for next.
//!
//! Each step is taken for all the round's connections before the next, so that their calls share a
//! submission. The kernel has finished with every receive and send before an errand begins.

use std::num::NonZero;
use std::os::fd::AsFd;
use std::time::Instant;

use super::core::{Core, Stage};
use super::errand::{Errand, Finished};
use super::host::{Host, Token};
use crate::fetch::{CachedLoad, Done, Incoming, Kernel, Outgoing, Output, Path};
use crate::limits::{ROUND_BYTES, ROUND_CONNECTIONS_MAX, ROUND_RECEIVE_BYTES, TURN_COST_BYTES};

impl Core {
    /// Begins a round, or goes on with it. Run each errand that it returns, give the result to
    /// [`Self::finish`], and call this again. `None` ends the round.
    pub fn advance(&mut self, host: &dyn Host, now: Instant) -> Option<Errand> {
        let errand = self.next_errand(host, now);
        match &errand {
            Some(errand) => self.errand_disks = errand.disks(),
            None => self.settle(host, now),
        }
        errand
    }

    fn next_errand(&mut self, host: &dyn Host, now: Instant) -> Option<Errand> {
        if self.stage == Stage::Over {
            self.stage = Stage::Loading;
            self.handle_time(host, now);
            self.listen(host.kernel(), now);
            if let Some(loads) = self.plan_loads(host, now) {
                return Some(loads);
            }
        }
        if self.stage == Stage::Loading {
            self.stage = Stage::SendingFiles;
            self.send(host.kernel(), now);
        }
        while let Some(slot) = self.had_turn.pop() {
            let (bytes_max, peer) = (self.round_bytes(), &mut self.peers[slot]);
            if let Some(sendfile) = peer.guarded(|peer| Ok(peer.sender.lend_socket(now))).flatten()
            {
                let (token, socket) = (peer.token, peer.socket.clone());
                return Some(Errand::Sendfile { token, sendfile, bytes_max, socket });
            }
        }
        None
    }

    pub fn finish(&mut self, finished: Finished, now: Instant) {
        match finished {
            Finished::Loads(tokens, results) => {
                for (token, mut loaded) in tokens.into_iter().zip(results) {
                    self.uses.append(&mut loaded.uses);
                    self.hand(token, Done::Load(loaded), now);
                }
            }
            Finished::Sendfile(token, outcome) => self.hand(token, Done::Sendfile(outcome), now),
            Finished::Lost => self.divert_to_disks(),
        }
    }

    fn hand(&mut self, token: Token, done: Done, now: Instant) {
        self.peers[token.slot()].act(|peer| peer.sender.handle_done(done, now));
    }

    fn round_bytes(&self) -> u64 {
        if self.link.is_shared() { ROUND_BYTES.1 } else { ROUND_BYTES.0 }
    }

    fn join_round(&mut self, slot: usize, now: Instant) {
        let is_late = self.grace_end(None).is_some_and(|end| end <= now);
        let peer = &mut self.peers[slot];
        if !std::mem::replace(&mut peer.listed.in_round, true) {
            self.in_round.push(slot);
            peer.waits.before_turn(&peer.sender, now);
            peer.sender.connection.set_mode(self.mode);
            if is_late {
                peer.sender.connection.forget_early_fetches();
            }
        }
    }

    /// Has the connections that have news take it in.
    fn listen(&mut self, kernel: &dyn Kernel, now: Instant) {
        while self.in_round.len() < ROUND_CONNECTIONS_MAX
            && let Some(token) = self.ready.pop_front()
        {
            if let Some(peer) = self.peer(token) {
                peer.listed.ready = false;
                self.join_round(token.slot(), now);
                self.peers[token.slot()].guarded(|peer| peer.take_news(now));
            }
        }
        self.receive(kernel);
        for at in 0..self.in_round.len() {
            self.peers[self.in_round[at]].act(|peer| peer.think(now));
            self.line_up(self.in_round[at], now);
        }
    }

    fn receive(&mut self, kernel: &dyn Kernel) {
        let slots = self.in_round.iter().copied().filter(|slot| self.peers[*slot].may_receive());
        let slots: Vec<_> = slots.collect();
        let Some(share) = ROUND_RECEIVE_BYTES.checked_div(slots.len()) else { return };
        let (mut free, mut lens) = (&mut self.scratch[..], Vec::with_capacity(slots.len()));
        let receives = slots.iter().filter_map(|slot| {
            let peer = &self.peers[*slot];
            let len = peer.sender.connection.read_bytes_max().min(share);
            lens.push(len);
            Some(Incoming { socket: peer.socket.as_fd(), into: free.split_off_mut(..len)? })
        });
        let results = kernel.receive_all(&mut receives.collect::<Vec<_>>());
        let mut offered = &self.scratch[..];
        for ((slot, len), received) in slots.into_iter().zip(lens).zip(results) {
            let buffer = offered.split_off(..len).unwrap_or_default();
            self.peers[slot].guarded(|peer| peer.handle_received(received, buffer));
        }
    }

    fn line_up(&mut self, slot: usize, now: Instant) {
        let peer = &mut self.peers[slot];
        if !peer.listed.in_line && peer.loss.is_none() && peer.sender.wants_turn(now) {
            (peer.listed.in_line, peer.app) = (true, peer.sender.connection.app());
            self.turns.line_up(peer.token, peer.app.as_ref());
        }
    }

    /// Gives each application its turn. What is for a lane starts at once, and the rest is planned.
    fn plan_loads(&mut self, host: &dyn Host, now: Instant) -> Option<Errand> {
        let (bytes_max, mut tokens, mut loads) = (self.round_bytes(), Vec::new(), Vec::new());
        let pools = &self.resources.pools[self.index];
        let (mut pipes, mut buffer_bytes) = (
            NonZero::new(pools.pipes.free()).map_or(usize::MAX, NonZero::get),
            pools.buffers.free_bytes().max(2) as u64 / 2,
        );
        self.turns.begin_round(bytes_max);
        while let Some(token) = self.turns.next(self.link.clock(now)) {
            let Some(peer) = self.peer(token) else { continue };
            peer.listed.in_line = false;
            self.join_round(token.slot(), now);
            self.had_turn.push(token.slot());
            let (first, peer) = (loads.len(), &mut self.peers[token.slot()]);
            peer.act(|peer| {
                let own =
                    peer.sender.start_loads(host.kernel(), peer.socket.as_fd(), bytes_max, now);
                let plan = |load| CachedLoad::plan(load, &mut self.table, &self.resources);
                loads.extend(own.into_iter().map(plan));
            });
            tokens.resize(loads.len(), token);
            let planned: u64 = loads[first..].iter().map(CachedLoad::bytes).sum();
            let bytes =
                if peer.sender.wants_to_send_file() { bytes_max } else { planned.min(bytes_max) };
            self.turns.charge(bytes + TURN_COST_BYTES);
            // The others wait for the next round rather than go without a pipe or a full buffer.
            match loads.get(first).map(CachedLoad::path) {
                Some(Path::Splice) => pipes = pipes.saturating_sub(1),
                Some(Path::Gather) => buffer_bytes = buffer_bytes.saturating_sub(planned),
                Some(Path::Sendfile) | None => {}
            }
            if pipes == 0 || buffer_bytes == 0 || self.had_turn.len() == ROUND_CONNECTIONS_MAX {
                self.turns.end_line();
                break;
            }
        }
        self.start_work(host);
        (!loads.is_empty()).then_some(Errand::Loads(tokens, loads))
    }

    fn start_work(&mut self, host: &dyn Host) {
        for at in 0..self.in_round.len() {
            if !self.peers[self.in_round[at]].sender.work.is_empty() {
                // A lane must know what was sent before it decides what to read ahead.
                self.report_uses();
                self.peers[self.in_round[at]].act(|peer| peer.start_work(host));
            }
        }
    }

    /// Sends until each socket is full or has nothing ready.
    fn send(&mut self, kernel: &dyn Kernel, now: Instant) {
        let mut slots = self.in_round.clone();
        loop {
            slots.retain(|slot| {
                self.peers[*slot].guarded(|peer| peer.sender.prepare_output(now)) == Some(true)
            });
            if slots.is_empty() {
                return;
            }
            let (mut results, mut sends, mut senders) = (Vec::new(), Vec::new(), Vec::new());
            for slot in &slots {
                let socket = self.peers[*slot].socket.as_fd();
                match self.peers[*slot].sender.output() {
                    Some(Output::Bytes(bytes)) => {
                        sends.push(Outgoing { socket, bytes });
                        senders.push(*slot);
                    }
                    // The ring would hand a splice to a thread of the kernel's.
                    Some(Output::Pipe(pipe, len)) => {
                        results.push((*slot, kernel.splice_out(pipe, len, socket)))
                    }
                    None => {}
                }
            }
            results.extend(senders.into_iter().zip(kernel.send_all(&sends)));
            for (slot, sent) in results {
                self.peers[slot].guarded(|peer| peer.sender.handle_sent(sent, now));
            }
        }
    }

    /// Ends the round, and leaves each of its connections on the lists where it belongs.
    fn settle(&mut self, host: &dyn Host, now: Instant) {
        for at in 0..self.in_round.len() {
            let slot = self.in_round[at];
            let peer = &mut self.peers[slot];
            peer.listed.in_round = false;
            let has_more = peer.guarded(|peer| peer.end_round(host, now));
            peer.waits.after_turn(
                &peer.sender,
                &self.resources.node,
                host.kernel(),
                peer.socket.as_fd(),
                now,
            );
            if let (bytes @ 1.., Some(app)) = (peer.take_sent(), &peer.app) {
                self.link.join(app);
                app.pace.charge(bytes, self.link.clock(now));
            }
            if !self.end_if_over(slot, host, now) {
                self.keep(slot, has_more == Some(true), now);
            }
        }
        self.in_round.clear();
        self.stage = Stage::Over;
        self.set_deadlines(now);
    }

    fn keep(&mut self, slot: usize, has_more: bool, now: Instant) {
        self.line_up(slot, now);
        let grace_end = self.grace_end(self.peers[slot].sender.block_sent_at());
        let peer = &mut self.peers[slot];
        let (token, is_busy) = (peer.token, !peer.sender.is_quiet());
        self.busy_peers -= usize::from(std::mem::replace(&mut peer.listed.busy, is_busy));
        self.busy_peers += usize::from(is_busy);
        let deadline = peer.deadline(now).into_iter().chain(grace_end).min();
        if let Some(at) = deadline.filter(|at| peer.listed.timer.is_none_or(|set| *at < set)) {
            peer.listed.timer.replace(at).inspect(|set| _ = self.timers.remove(&(*set, token)));
            self.timers.insert((at, token));
        }
        if has_more {
            self.wake(token);
        }
    }
}
