//! A peer's answers to a node that is leaving.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use tokio::time::timeout;
use tracing::info;

use super::pull::Refusal;
use super::turn::copy_on;
use super::{Evacuation, Peering, is_leaving, pull};
use crate::auth::{PEER_ID, Secret};
use crate::connection::Failure;
use crate::engine::crash_point;
use crate::limits::PATH_BYTES_MAX;
use crate::limits::evacuation::{ADOPTIONS_MAX, PEER_PATIENCE};
use crate::limits::leases::LEASE_SECONDS_MAX;
use crate::retention::Scope;
use crate::retention::table::Part;
use crate::retention::verdict::End;
use crate::shuffle::adoptions::AdoptionRecord;
use crate::shuffle::copies::Room;
use crate::shuffle::layout::ADOPTED_DIR;
use crate::shuffle::placement::FileName;
use crate::shuffle::{DiskId, Executor, Shuffle};
use crate::state::{Change, ExecutorRecord, SecretRecord, StoreClosed};
use crate::wire::{MapVersion, Offer, PeerReply, PeerRequest};

pub(super) async fn answer(node: &Evacuation, request: PeerRequest) -> Result<PeerReply, Failure> {
    let is_step = !matches!(request, PeerRequest::Ping { .. });
    is_step.then(crash_point);
    let outcome = carry_out(node, request).await;
    is_step.then(crash_point);
    match outcome {
        Ok(reply) => Ok(reply),
        Err(Refusal::Decline(why)) => Ok(PeerReply::Declined(why)),
        Err(Refusal::Fail(failure)) => Err(failure),
    }
}

async fn carry_out(node: &Evacuation, request: PeerRequest) -> Result<PeerReply, Refusal> {
    let peering = node.peering.as_ref();
    let peering = peering.ok_or_else(|| Refusal::decline("evacuation is off there"))?;
    if !matches!(request, PeerRequest::Ping { .. } | PeerRequest::Abandon { .. }) {
        check_staying(node)?;
    }
    match request {
        PeerRequest::Ping { sender } if sender == peering.id => {
            return Err(Refusal::decline("it is this node itself"));
        }
        PeerRequest::Ping { .. } => {}
        PeerRequest::Begin(offer) => {
            return begin(node, peering, offer).await.map(PeerReply::Begun);
        }
        PeerRequest::Compare { copy, maps } => {
            return compare(node, &find(node, &copy)?.1, maps).await.map(PeerReply::Lacking);
        }
        PeerRequest::Reserve { copy, bytes } => reserve(node, peering, &copy, bytes).await?,
        PeerRequest::Pull { copy, source, maps } => {
            let bytes = maps.iter().map(|map| map.version.len).fold(0, u64::saturating_add);
            pull::run(node, peering, find(node, &copy)?.1, &source, maps).await?;
            node.shuffle.adoptions.use_reserve(&copy, bytes);
            node.metrics.evacuation.received_bytes.inc_by(bytes);
        }
        PeerRequest::Adopt { copy } => adopt(node, &copy).await?,
        PeerRequest::Abandon { copy } => abandon(node, &copy, false).await?,
    }
    Ok(PeerReply::Done)
}

fn check_staying(node: &Evacuation) -> Result<(), Refusal> {
    if is_leaving(node) { Err(Refusal::decline("it is being evacuated itself")) } else { Ok(()) }
}

fn find(node: &Evacuation, name: &str) -> Result<(AdoptionRecord, Arc<Executor>), Refusal> {
    let record = node.shuffle.adoptions.keep(name);
    let record = record.ok_or_else(|| Refusal::fail("the copy has been deleted"))?;
    let layout = node.shuffle.layout_of(&record).map_err(Refusal::decline)?;
    Ok((record, layout))
}

async fn abandon(node: &Evacuation, name: &str, even_if_served: bool) -> Result<(), StoreClosed> {
    let ending = || {
        let record = node.shuffle.adoptions.keep(name);
        let record = record.filter(|record| even_if_served || !node.shuffle.serves(record));
        let scope = Scope::Only(&[Part::Copy(name.into())]);
        record.map_or(Vec::new(), |r| node.retention.ending(&r.app, End::Abandoned, scope).changes)
    };
    node.store.save(ending).await
}

/// An executor's own files give way only to a copy that has come back from where they moved to.
fn check_id_is_free(node: &Evacuation, app_id: &str, exec_id: &str) -> Result<(), Refusal> {
    match node.shuffle.registry.get(app_id, exec_id) {
        Some(executor) if executor.copy_name().is_none() && !executor.is_released() => {
            Err(Refusal::decline("an executor with the same id is registered there"))
        }
        _ => Ok(()),
    }
}

async fn begin(node: &Evacuation, peering: &Peering, mut offer: Offer) -> Result<String, Refusal> {
    if offer.app_id == PEER_ID
        || offer.origin.len() > PATH_BYTES_MAX
        || !(1..=LEASE_SECONDS_MAX).contains(&offer.lease_seconds)
    {
        return Err(Refusal::decline("the offer is not valid"));
    }
    // This node may know the application under its tenant's name.
    let secret = offer.secret.as_ref().and_then(|secret| Secret::new(secret).ok());
    offer.app_id =
        secret.and_then(|s| node.auth.identify(&offer.app_id, &s)).unwrap_or(offer.app_id);
    let resumed = node.shuffle.adoptions.resume(&offer);
    let disks = if resumed.is_none() { usable_disks(node, peering).await? } else { Vec::new() };

    let mut name = String::new();
    let decide = || {
        check_id_is_free(node, &offer.app_id, &offer.exec_id)?;
        let secret = new_secret(node, &offer)?;
        let record = match node.shuffle.adoptions.resume(&offer) {
            Some(record) => record,
            None if disks.is_empty() => return Err(Refusal::fail("the copy has been deleted")),
            None => new_record(node, &offer, &disks, secret.is_some())?,
        };
        // An application that is known here has said so itself, and has records on the disk otherwise.
        let is_private = offer.stays_in_memory && secret.is_some();
        let private = is_private.then(|| Change::KeepInMemory { app: offer.app_id.clone() });
        let changes = [Some(Change::put(&record)), private, secret.as_ref().map(Change::put)];
        name = record.name;
        Ok(changes.into_iter().flatten().filter(|change| !node.store.holds(change)).collect())
    };
    node.store.commit(decide).await?;
    crash_point();

    // A directory that has been deleted since is made again, and the comparison finds it empty.
    let (record, layout) = find(node, &name)?;
    let making = layout.dirs().iter().map(|dir| {
        let (disk, name) = (dir.disk, record.name.clone());
        copy_on(&node.engine, disk, 0, move |shuffle: &Shuffle| shuffle.make_copy_dir(disk, &name))
    });
    try_join_all(making).await?;
    Ok(record.name)
}

fn new_record(
    node: &Evacuation,
    offer: &Offer,
    disks: &[(DiskId, Room)],
    brings_secret: bool,
) -> Result<AdoptionRecord, Refusal> {
    if node.shuffle.adoptions.count() >= ADOPTIONS_MAX {
        return Err(Refusal::decline(format_args!("it holds {ADOPTIONS_MAX} copies already")));
    }
    let name = format!("blockmgr-{:032x}", fastrand::u128(..));
    let dir = |(disk, _): &(DiskId, _)| {
        let path = node.shuffle.disks[*disk].path().join(ADOPTED_DIR).join(&name);
        path.to_str().map(String::from)
    };
    let earlier = node.shuffle.adoptions.of_app(&offer.app_id);
    let record = AdoptionRecord {
        dirs: disks.iter().filter_map(dir).collect(),
        name,
        app: offer.app_id.clone(),
        exec: offer.exec_id.clone(),
        origin: offer.origin.clone(),
        lease_seconds: offer.lease_seconds,
        brought_secret: brings_secret || earlier.iter().any(|copy| copy.record.brought_secret),
    };
    node.shuffle.registry.check_room(&record.registration(), false).map_err(Refusal::decline)?;
    Ok(record)
}

/// An application that this node knows in any way keeps the secret that it has.
fn new_secret(
    node: &Evacuation,
    Offer { app_id, secret, .. }: &Offer,
) -> Result<Option<SecretRecord>, Refusal> {
    if secret.is_some() != node.auth.is_required() {
        return Err(Refusal::decline("spark.authenticate is on in only one of the two nodes"));
    }
    let Some(secret) = secret else { return Ok(None) };
    if node.auth.opens(app_id, &Secret::new(secret).map_err(Refusal::decline)?) {
        return Ok(None);
    }
    if node.auth.has_app_secret(app_id)
        || node.shuffle.claims.has(app_id)
        || node.shuffle.registry.knows(app_id)
    {
        return Err(Refusal::decline("it has an application with this id and another secret"));
    }
    Ok(Some(SecretRecord { app: app_id.clone(), secret: secret.clone() }))
}

async fn room_on(node: &Evacuation, peering: &Peering, disk: DiskId) -> Result<Room, Refusal> {
    let percent = peering.free_percent_min;
    let asking = copy_on(&node.engine, disk, 0, move |shuffle| shuffle.room_on(disk, percent));
    let dir = node.shuffle.disks[disk].path();
    let late = |_| Refusal::decline(format_args!("{} does not answer", dir.display()));
    Ok(timeout(PEER_PATIENCE, asking).await.map_err(late)??)
}

/// At least one. Files are spread evenly, so a disk that is far fuller than the rest is left out.
async fn usable_disks(
    node: &Evacuation,
    peering: &Peering,
) -> Result<Vec<(DiskId, Room)>, Refusal> {
    let asking = node.shuffle.disks.iter().map(|disk| async move {
        room_on(node, peering, disk.id()).await.map(|room| (disk.id(), room))
    });
    let (mut disks, mut refusal) = (Vec::new(), Refusal::decline("it has no local directory"));
    for answer in join_all(asking).await {
        match answer {
            Ok(disk) => disks.push(disk),
            Err(why) => refusal = why,
        }
    }
    let most = disks.iter().map(|(_, room)| room.bytes).max().ok_or(refusal)?;
    disks.retain(|(_, room)| room.bytes >= most / 4);
    Ok(disks)
}

async fn reserve(
    node: &Evacuation,
    peering: &Peering,
    copy: &str,
    bytes: u64,
) -> Result<(), Refusal> {
    let rooms = match copy {
        "" => usable_disks(node, peering).await?.into_iter().map(|(_, room)| room).collect(),
        _ => {
            let layout = find(node, copy)?.1;
            try_join_all(layout.dirs().iter().map(|dir| room_on(node, peering, dir.disk))).await?
        }
    };
    let mut sharers = HashMap::<_, u64>::new();
    rooms.iter().for_each(|room| *sharers.entry(room.device).or_default() += 1);
    let least = rooms.iter().map(|room| room.bytes / sharers[&room.device]).min().unwrap_or(0);
    let room = least.saturating_mul(rooms.len() as u64);
    node.shuffle.adoptions.reserve(copy, bytes, room).map_err(|room| {
        let percent = peering.free_percent_min;
        Refusal::decline(format_args!(
            "it is short of space: {bytes} bytes are needed, and it has room for {room} while it \
             keeps {percent}% of each disk free"
        ))
    })
}

/// The index is put in place last, and only beside data of the same version. Another version loses
/// its index here, since the leaving node may find that it cannot send the new one.
async fn compare(
    node: &Evacuation,
    copy: &Arc<Executor>,
    maps: Vec<MapVersion>,
) -> Result<Vec<bool>, Refusal> {
    let mut by_disk = BTreeMap::<_, Vec<_>>::new();
    for (at, &MapVersion { shuffle_id, map_id, len, modified_ns }) in maps.iter().enumerate() {
        let data = (FileName::Data { shuffle_id, map_id }, Some(len));
        for (name, len) in [data, (FileName::Index { shuffle_id, map_id }, None)] {
            by_disk.entry(copy.disk_of(&name)).or_default().push((at, name, modified_ns, len));
        }
    }
    let looking = by_disk.into_iter().map(|(disk, mut files)| {
        let copy = copy.clone();
        copy_on(&node.engine, disk, 0, move |shuffle: &Shuffle| {
            files.retain(|(_, name, at, len)| {
                !shuffle.copy_has(&copy, &name.to_string(), *at, *len)
            });
            Ok(files)
        })
    });
    let mut lacking = vec![false; maps.len()];
    try_join_all(looking).await?.into_iter().flatten().for_each(|(at, ..)| lacking[at] = true);

    let mut outdated = BTreeMap::<_, Vec<_>>::new();
    for (&MapVersion { shuffle_id, map_id, .. }, _) in maps.iter().zip(&lacking).filter(|m| *m.1) {
        let name = FileName::Index { shuffle_id, map_id };
        outdated.entry(copy.disk_of(&name)).or_default().push(name.to_string());
    }
    let removing = outdated.into_iter().map(|(disk, names)| {
        let copy = copy.clone();
        copy_on(&node.engine, disk, 0, move |shuffle: &Shuffle| {
            names.iter().try_for_each(|name| shuffle.remove_if_there(&copy, name))
        })
    });
    try_join_all(removing).await?;
    Ok(lacking)
}

async fn adopt(node: &Evacuation, name: &str) -> Result<(), Refusal> {
    let mut was_served = false;
    // Also for a repetition, since the first attempt may have been cut short before the store had it.
    let decide = || {
        let (record, _) = find(node, name)?;
        check_id_is_free(node, &record.app, &record.exec)?;
        was_served = node.shuffle.serves(&record);
        Ok::<_, Refusal>(vec![Change::put(&ExecutorRecord::from(&record.registration()))])
    };
    node.store.commit(decide).await?;
    let (record, _) = find(node, name)?;
    let _ = node.shuffle.adoptions.reserve(name, 0, 0);
    // This node's own evacuation may have ended meanwhile, without having seen the executor.
    if let Some(refusal) = node.store.degraded().map(Refusal::decline).or(check_staying(node).err())
    {
        if !was_served {
            abandon(node, name, true).await?;
        }
        return Err(refusal);
    }
    if !node.shuffle.serves(&record) {
        return Err(Refusal::fail("the copy has been deleted"));
    }
    info!(app = ?record.app, executor = ?record.exec, "adopted an executor of another node");
    Ok(())
}
