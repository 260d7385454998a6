//! Carries out an evacuation's steps, from the order to the end.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{MissedTickBehavior, interval};
use tracing::{info, warn};

use super::Evacuation;
use super::board::{Board, CANCELLED, Step};
use super::link::{Link, Setback, WRONG_SECRET};
use super::turn::copy_on;
use super::{Order, Peering};
use crate::clock;
use crate::shuffle::listing::Listing;
use crate::shuffle::{Executor, Shuffle};

const TICK: Duration = Duration::from_millis(50);

/// Returns at once if evacuation is off, and otherwise never.
pub(super) async fn run(node: &Evacuation) {
    let Some(peering) = &node.peering else { return };
    loop {
        node.ordered.notified().await;
        let board = || node.board.lock();
        let order = board().as_ref().filter(|b| !b.is_over()).map(|board| board.order.clone());
        let Some(order) = order else { continue };
        let Order { id, peers, dry_run, .. } = &order;
        info!(?peers, dry_run, seconds = order.millis_left / 1000, "evacuating");
        if are_all_strangers(node, peering, &order).await {
            let why = "no peer accepts this node, so nothing was changed";
            node.with_board(id, |board| board.stop(why, clock::now()));
        }
        if node.with_board(id, |board| board.announce(clock::now())).is_some() {
            node.engine.node().is_leaving.fetch_or(!dry_run, SeqCst);
            // Every driver that watches this node then asks again.
            node.engine.node().recalls.fetch_add(1, SeqCst);
            node.engine.wake_all();
            take_steps(node, peering, id).await;
        }
        let report = board().as_ref().filter(|b| b.order.id == *id).map(|b| b.report(clock::now()));
        let Some(report) = report.filter(|_| !dry_run) else { continue };
        let left = report.executors.iter().filter(|each| !each.state.lets_node_go()).count();
        let (bytes, stopped_by) = (report.copied_bytes, report.stopped_by);
        if report.can_go {
            node.metrics.evacuation.succeeded.inc();
            info!(bytes, "the node is evacuated, and can go");
        } else if stopped_by.as_deref() == Some(CANCELLED) {
            info!(bytes, "the evacuation was cancelled");
        } else {
            node.metrics.evacuation.failed.inc();
            warn!(bytes, executors_left = left, stopped_by, "the evacuation has failed");
        }
    }
}

/// Whether no peer accepts the secret, and one refuses it. Waiting would not mend that, and nobody has been
/// disturbed yet.
async fn are_all_strangers(node: &Evacuation, peering: &Peering, order: &Order) -> bool {
    let greet =
        async |(index, address)| (index, async { Link::new(peering, address)?.ping().await }.await);
    let mut greetings: FuturesUnordered<_> =
        order.peers.iter().copied().enumerate().map(greet).collect();
    let mut is_refused = false;
    while let Some((index, greeting)) = greetings.next().await {
        // One that only fails is being replaced.
        let Err(Setback::Down(why) | Setback::Declined(why)) = greeting else { return false };
        is_refused |= why == WRONG_SECRET;
        let note = |board: &mut Board| board.handle_peer_problem(index, why, clock::now());
        node.with_board(&order.id, note);
    }
    is_refused
}

async fn take_steps(node: &Evacuation, peering: &Peering, id: &str) {
    let (mut steps, mut ticks) = (FuturesUnordered::new(), interval(TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let is_tick = tokio::select! {
            _ = ticks.tick() => true,
            Some(()) = steps.next() => false,
        };
        let now = clock::now();
        let next = node.with_board(id, |board| {
            if is_tick {
                board.handle_executors(node.shuffle.registry.executors(), now);
                board.handle_time(now);
            }
            let goes_on = !board.is_late(now) && !board.is_over();
            goes_on.then(|| std::iter::from_fn(|| board.poll_step(now)).collect::<Vec<_>>())
        });
        match next {
            None => return,
            Some(None) => steps.clear(),
            Some(Some(next)) => steps.extend(next.into_iter().map(|s| take(node, peering, id, s))),
        }
    }
}

async fn take(node: &Evacuation, peering: &Peering, id: &str, step: Step) {
    match step {
        Step::List(executor, view) => {
            let listing = list(node, &executor).await;
            node.with_board(id, |board| {
                board.handle_listing(executor.key, view, listing, clock::now());
            });
        }
        Step::Ping(peer, address) => {
            let problem = match async { Link::new(peering, address)?.ping().await }.await {
                Err(Setback::Down(why)) => Some(why),
                _ => None,
            };
            node.with_board(id, |board| board.handle_ping(peer, problem, clock::now()));
        }
        Step::Transfer(peer, transfer) => {
            let outcome = transfer.run(node, peering).await;
            if let Err(setback) = &outcome {
                let (app, executor) = (&transfer.executor.app.id, &transfer.executor.id);
                info!(?app, ?executor, peer = %transfer.peer, ?setback, "an executor was not copied");
            }
            node.with_board(id, |board| {
                board.handle_transfer(transfer.executor.key, peer, outcome, clock::now());
            });
        }
    }
}

async fn list(node: &Evacuation, executor: &Arc<Executor>) -> Result<Listing, String> {
    let parts = executor.dirs().iter().enumerate().map(|(index, dir)| {
        let executor = executor.clone();
        copy_on(&node.engine, dir.disk, 0, move |shuffle: &Shuffle| shuffle.list(&executor, index))
    });
    let mut listing = Listing::default();
    for part in join_all(parts).await {
        listing.merge(part.map_err(|error| error.to_string())?);
    }
    Ok(listing)
}
