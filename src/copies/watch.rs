//! Answers a driver, which says what has become of its executors here and hears what the node wants.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tracing::info;

use super::Evacuation;
use super::board::View;
use crate::clock;
use crate::connection::Failure;
use crate::engine::crash_point;
use crate::limits::leases::LEASE_SECONDS_MAX;
use crate::retention::Scope;
use crate::retention::verdict::End;
use crate::shuffle::Executor;
use crate::wire::{Notice, Watch};

pub(super) async fn answer(node: &Evacuation, watch: Watch) -> Result<Bytes, Failure> {
    let Watch { app_id, lease_seconds, has_ended, writing, settled, released, shuffles } = watch;
    if !(1..=LEASE_SECONDS_MAX).contains(&lease_seconds) {
        let text = format_args!("A lease must last between 1 and {LEASE_SECONDS_MAX} seconds");
        return Err(Failure::bad_request(text));
    }
    // Each once, so that a short request cannot ask for a long answer.
    let find = |ids: Vec<String>| -> Vec<_> {
        let ids = ids.into_iter().collect::<HashSet<_>>().into_iter();
        let executors = ids.filter_map(|id| node.shuffle.registry.get(&app_id, &id));
        executors.filter(|executor| !executor.is_released()).collect()
    };
    let released = find(released);
    release(node, &released).await?;
    if has_ended {
        // Anybody can say so where nobody authenticates. A lease has an end of its own, with a token.
        if node.auth.is_required() || !node.shuffle.claims.has(&app_id) {
            let ending = || node.retention.ending(&app_id, End::Driver, Scope::Copies).changes;
            node.store.save(ending).await.map_err(|_| Failure::restarting())?;
        }
    } else {
        // A driver stops renewing its lease on a node that was evacuated, and outputs can come back.
        node.shuffle.claims.renew(&app_id);
    }

    let now = clock::now();
    let mut board = node.board.lock();
    let mut board = board.as_mut().filter(|board| board.is_announced() && !board.is_over());
    let shuffles =
        shuffles.filter(|_| board.is_some()).map(|ids| Arc::new(HashSet::from_iter(ids)));
    let mut notice = Notice::default();
    if let Some(board) = &mut board {
        released.iter().for_each(|executor| board.handle_release(executor, now));
        notice.intent = board.intent(now);
    }
    for (executors, is_settled) in [(find(writing), false), (find(settled), true)] {
        for executor in executors {
            executor.is_watched.store(true, Relaxed);
            if let Some(name) = executor.copy_name() {
                node.shuffle.adoptions.renew(name);
            }
            let (Some(board), Some(shuffles)) = (&mut board, shuffles.clone()) else { continue };
            let view = View { is_settled, shuffles, lease_seconds };
            let Some(peer) = board.handle_view(&executor, view, now) else { continue };
            let exec_id = executor.id.clone();
            notice.moves.push((exec_id, peer.map(|address| address.to_string())));
        }
    }
    Ok(notice.encode())
}

/// The driver stops asking once it has its answer, so this is stored first.
async fn release(node: &Evacuation, executors: &[Arc<Executor>]) -> Result<(), Failure> {
    if executors.is_empty() {
        return Ok(());
    }
    let current = executors.iter().filter(|executor| node.shuffle.registry.is_current(executor));
    let changes = || current.map(|e| e.marked(|marks| marks.is_released = true)).collect();
    crash_point();
    node.store.save(changes).await.map_err(|_| Failure::restarting())?;
    crash_point();
    let app = &executors[0].app.id;
    info!(?app, executors = executors.len(), "Spark no longer looks for some executors here");
    Ok(())
}
