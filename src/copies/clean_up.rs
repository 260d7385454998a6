//! Deletes the copies whose application has ended, or that nobody has asked for in time.

use std::path::Path;

use tokio::time::sleep;
use tracing::{info, warn};

use super::adoption::is_served;
use crate::limits::leases::{LEASE_REMOVAL_RETRY, LEASE_TICK};
use crate::node::Node;
use crate::retention::removal::delete_on;
use crate::shuffle::adoptions::{AdoptionRecord, is_adopted_dir};
use crate::shuffle::tree::WalkError;
use crate::state::{Change, ExecutorRecord};

/// Never returns. It also runs with evacuation off, for the copies from before.
pub(super) async fn run(node: &Node) {
    let running_down = async {
        loop {
            // No driver can renew while faro is frozen, so a long step counts as a short one.
            sleep(LEASE_TICK).await;
            node.shuffle.adoptions.run_down(LEASE_TICK);
        }
    };
    let removing = async {
        loop {
            let mut pause = LEASE_TICK;
            for record in node.shuffle.adoptions.ended() {
                if let Err(error) = remove(node, &record).await {
                    warn!(app = ?record.app, ?error, "cannot delete a copy for now");
                    pause = LEASE_REMOVAL_RETRY;
                }
            }
            sleep(pause).await;
        }
    };
    tokio::join!(running_down, removing);
}

/// Stops serving it, deletes it and only then forgets it, so that a crash leaves nothing behind.
async fn remove(node: &Node, record: &AdoptionRecord) -> Result<(), String> {
    let shuffle = &node.shuffle;
    let turn = node.evacuation.adopting.lock().await;
    if is_served(node, record) {
        let removal = Change::remove(&ExecutorRecord::from(&record.registration()));
        node.commit(vec![removal]).await.map_err(|error| error.to_string())?;
    }
    drop(turn);

    let places = record.dirs.iter().filter_map(|dir| shuffle.disks.containing(Path::new(dir)));
    for (disk, dir) in places.filter(|(_, dir)| is_adopted_dir(dir)) {
        while !shuffle.disks[disk].is_fenced() {
            match delete_on(node, disk, vec![(0, dir.into())]).await.pop() {
                Some((_, _, Err(WalkError::OutOfTime))) => {}
                Some((_, _, Err(error))) => return Err(error.to_string()),
                _ => break,
            }
        }
    }

    let (_turn, app) = (node.evacuation.adopting.lock().await, &record.app);
    let is_last = shuffle.adoptions.of_app(app).len() == 1
        && !shuffle.registry.has_executors(app)
        && !shuffle.app_leases.has(app);
    let forgetting =
        (record.brought_secret && is_last).then(|| Change::RemoveApp { app: app.clone() });
    let changes = forgetting.into_iter().chain([Change::remove(record)]).collect();
    node.commit(changes).await.map_err(|error| error.to_string())?;
    info!(?app, executor = ?record.exec, "deleted the copy of another node's executor");
    Ok(())
}
