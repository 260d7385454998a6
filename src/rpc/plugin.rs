//! The requests of `faro-spark.jar` that need a disk or the state store: claims, and a lease's end.

use std::collections::HashSet;
use std::fmt::Display;

use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::sync::MutexGuard;
use tracing::info;

use super::Shared;
use super::calls::on_disk;
use crate::auth::{Secret, ServerAuth};
use crate::connection::{CallOutcome, Failure};
use crate::lanes::Class;
use crate::limits::leases::{CLAIMED_SECRET_BYTES_MAX, LEASE_SECONDS_MAX};
use crate::limits::{DISKS_MAX, ID_BYTES_MAX, PATH_BYTES_MAX};
use crate::shuffle::app_leases::{ClaimError, Place};
use crate::shuffle::{ReadError, Shuffle};
use crate::state::{Change, SecretRecord};
use crate::wire::Proof;

fn refused(why: impl Display) -> Failure {
    Failure::new("claim_refused", why)
}

/// The request only says where to look. All that counts comes from the disk, so it does not matter
/// who sent it.
pub(super) async fn claim(shared: &Shared, dir: String) -> Result<CallOutcome, Failure> {
    let (shuffle, auth) = (shared.shuffle(), &shared.resources.node.auth);
    let (_, proof) = read_proof(shared, &dir).await?;
    check_bounds(&proof, &dir).map_err(refused)?;
    let mut places = HashSet::new();
    for (place, copy) in try_join_all(proof.dirs.iter().map(|dir| read_proof(shared, dir))).await? {
        if copy != proof {
            return Err(refused("the executor's directories hold different proofs"));
        }
        places.insert(place);
    }

    let turn = shuffle.app_leases.turn.lock().await;
    let secret = new_secret(shuffle, auth, &proof)?;
    if is_registered_by_another(shuffle, &proof.app_id, &places) {
        return Err(refused(ClaimError::Taken(dir)));
    }
    let mut changes = shuffle.app_leases.claim(&proof).map_err(refused)?;
    changes.extend(secret.as_ref().map(Change::put));
    if !shuffle.app_leases.has(&proof.app_id) {
        info!(app = ?proof.app_id, seconds = proof.lease_seconds, "an application took a lease");
    }
    Ok(commit(shared, changes, turn).await)
}

pub(super) async fn end(shared: &Shared, app_id: String) -> CallOutcome {
    let leases = &shared.shuffle().app_leases;
    let turn = leases.turn.lock().await;
    let change = leases.end(&app_id).inspect(|_| info!(app = ?app_id, "an application ended"));
    commit(shared, change.into_iter().collect(), turn).await
}

async fn read_proof(shared: &Shared, dir: &str) -> Result<(Place, Proof), Failure> {
    if dir.len() > PATH_BYTES_MAX {
        return Err(refused(format_args!(
            "a directory's path is over {PATH_BYTES_MAX} bytes long"
        )));
    }
    let place = shared.shuffle().registry.place_of(dir).map_err(refused)?;
    if !place.1.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"blockmgr-")) {
        return Err(refused(format_args!("{dir:?} is not one of Spark's blockmgr-* directories")));
    }
    let at = place.clone();
    match on_disk(shared, place.0, Class::Control, move |shuffle| shuffle.read_proof(&at)).await {
        Ok(proof) => Ok((place, proof)),
        Err(ReadError::Missing(_)) => Err(refused(format_args!(
            "there is no proof in {dir:?}. faro and the executor must both have the node's \
             directory at this path"
        ))),
        Err(error) => Err(refused(error)),
    }
}

fn check_bounds(proof: &Proof, dir: &str) -> Result<(), String> {
    if !(1..=ID_BYTES_MAX).contains(&proof.app_id.len()) {
        Err(format!("an application's id must have between 1 and {ID_BYTES_MAX} bytes"))
    } else if proof.secret.len() > CLAIMED_SECRET_BYTES_MAX {
        Err(format!("the secret is longer than the limit of {CLAIMED_SECRET_BYTES_MAX} bytes"))
    } else if !(1..=LEASE_SECONDS_MAX).contains(&proof.lease_seconds) {
        Err(format!("a lease must last between 1 and {LEASE_SECONDS_MAX} seconds"))
    } else if proof.dirs.len() > DISKS_MAX || !proof.dirs.iter().any(|each| each == dir) {
        Err(format!("a proof must list its own directory, and at most {DISKS_MAX} in all"))
    } else {
        Ok(())
    }
}

/// An application that faro knows in any way keeps the secret that it has.
fn new_secret(
    shuffle: &Shuffle,
    auth: &ServerAuth,
    Proof { app_id, secret, .. }: &Proof,
) -> Result<Option<SecretRecord>, Failure> {
    if !auth.is_required() || auth.opens(app_id, &Secret::new(secret).map_err(refused)?) {
        return Ok(None);
    }
    if auth.has_app_secret(app_id)
        || shuffle.app_leases.has(app_id)
        || shuffle.registry.has_executors(app_id)
        || !shuffle.adoptions.of_app(app_id).is_empty()
    {
        return Err(refused("an application with this id is on the node, with another secret"));
    }
    Ok(Some(SecretRecord { app: app_id.clone(), secret: secret.clone() }))
}

/// Applications without the plug-in register their directories and do not claim them.
fn is_registered_by_another(shuffle: &Shuffle, app_id: &str, places: &HashSet<Place>) -> bool {
    let is_wanted = |disk, dir| places.iter().any(|place| (place.0, &place.1) == (disk, dir));
    let apps = shuffle.registry.apps();
    let others = apps.iter().filter(|app| app.id != app_id && !shuffle.app_leases.has(&app.id));
    let executors: Vec<_> = others.flat_map(|app| shuffle.registry.executors_of(&app.id)).collect();
    executors.iter().flat_map(|e| e.dirs()).any(|dir| is_wanted(dir.disk, &dir.relative))
}

async fn commit(shared: &Shared, changes: Vec<Change>, turn: MutexGuard<'_, ()>) -> CallOutcome {
    let Ok(ticket) = shared.store.submit(changes.clone()).await else {
        return CallOutcome::ForSuccessor;
    };
    // The secret comes last, so that its holder is confined from its first request.
    for change in &changes {
        shared.shuffle().app_leases.apply(change);
        if let Some(SecretRecord { app, secret }) = change.puts()
            && let Ok(secret) = Secret::new(&secret)
        {
            shared.resources.node.auth.set_app_secret(&app, secret);
        }
    }
    drop(turn);
    shared.store.settle(ticket).await;
    CallOutcome::Reply(Bytes::new())
}
