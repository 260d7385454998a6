//! Having a peer take one executor's map outputs.

use std::fs::File;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tracing::warn;

use super::link::{Link, Setback, misfit};
use super::order::{Goal, Transfer};
use super::turn::copy_on;
use super::{Evacuation, Peering};
use crate::limits::evacuation::{
    BATCH_BYTES, BATCH_INDEX_BYTES, BATCH_MAPS, BATCHES_IN_FLIGHT, COMPARED_MAPS_MAX,
    COPY_TURN_BYTES,
};
use crate::limits::{RETRIES_MAX, RETRY_DELAY};
use crate::shuffle::listing::MapOutput;
use crate::shuffle::placement::FileName;
use crate::shuffle::{Executor, ReadError, Shuffle};
use crate::wire::{MapDigest, MapVersion, Offer, PeerReply, PeerRequest};

impl Transfer {
    pub(super) async fn run(&self, node: &Evacuation, peering: &Peering) -> Result<Goal, Setback> {
        let link = Link::new(peering, self.peer)?;
        tokio::select! {
            biased;
            outcome = self.reach_goal(node, &link) => outcome.map(|()| self.goal),
            setback = link.lost() => Err(setback),
        }
    }

    async fn reach_goal(&self, node: &Evacuation, link: &Link) -> Result<(), Setback> {
        if let Goal::Room(bytes) = self.goal {
            // During a dry run this node would accept its own request.
            link.ping().await?;
            return link.have_done(PeerRequest::Reserve { copy: String::new(), bytes }, 0).await;
        }
        let PeerReply::Begun(copy) = link.ask(PeerRequest::Begin(self.offer(node)), 0).await?
        else {
            return Err(misfit());
        };
        let outcome = self.fill(node, link, &copy).await;
        if matches!(outcome, Err(Setback::Declined(_))) {
            self.bytes_on_peer.store(0, Relaxed);
            let _ = link.have_done(PeerRequest::Abandon { copy }, 0).await;
        }
        outcome
    }

    fn offer(&self, node: &Evacuation) -> Offer {
        let (registration, app_id) = (self.executor.registration(), &self.executor.app.id);
        // An application without a secret can connect to neither node, and the peer says so.
        let secret = || node.auth.secret_of(app_id).map_or_else(String::new, |s| s.expose().into());
        Offer {
            app_id: node.auth.name_of(app_id).into(),
            exec_id: self.executor.id.clone(),
            origin: registration.local_dirs.first().cloned().unwrap_or_default(),
            secret: node.auth.is_required().then(secret),
            stays_in_memory: node.store.keeps_in_memory(app_id),
            lease_seconds: self.lease_seconds,
        }
    }

    async fn fill(&self, node: &Evacuation, link: &Link, copy: &str) -> Result<(), Setback> {
        let lacking = self.compare(link, copy).await?;
        self.damaged_maps.store(0, Relaxed);
        self.bytes_on_peer.store(data_bytes(&self.maps) - data_bytes(&lacking), Relaxed);
        let index_bytes = lacking.iter().map(|map| map.index_len.saturating_mul(2));
        let bytes =
            index_bytes.fold(data_bytes(&lacking), u64::saturating_add).min(i64::MAX as u64);
        link.have_done(PeerRequest::Reserve { copy: copy.into(), bytes }, 0).await?;

        let source = self.source_for_peer().map_err(|error| Setback::Down(error.to_string()))?;
        // Large batches that were all read at once would then all be sent at once, and the disk and
        // the link would take turns to be idle.
        let reading = Semaphore::new(BATCH_BYTES as usize * self.executor.dirs().len());
        let pull = async |batch: &[MapOutput]| {
            let turn = reading.acquire_many(data_bytes(batch).min(BATCH_BYTES) as u32).await;
            let mut maps = Vec::new();
            for map in batch {
                maps.extend(self.digest(node, map).await?);
            }
            drop(turn);
            let bytes = maps.iter().map(|map| map.version.len).sum();
            let request = PeerRequest::Pull { copy: copy.into(), source: source.to_string(), maps };
            link.have_done(request, bytes).await?;
            self.bytes_on_peer.fetch_add(bytes, Relaxed);
            self.copied_bytes.fetch_add(bytes, Relaxed);
            node.metrics.evacuation.sent_bytes.inc_by(bytes);
            Ok::<_, Setback>(())
        };
        let pulls: Vec<_> = batches(&lacking).into_iter().map(&pull).collect();
        stream::iter(pulls).buffer_unordered(BATCHES_IN_FLIGHT).try_collect::<()>().await?;
        if self.goal == Goal::Adoption {
            link.have_done(PeerRequest::Adopt { copy: copy.into() }, 0).await?;
        }
        Ok(())
    }

    /// The outputs that the peer lacks.
    async fn compare(&self, link: &Link, copy: &str) -> Result<Vec<MapOutput>, Setback> {
        let mut lacking = Vec::new();
        for page in self.maps.chunks(COMPARED_MAPS_MAX) {
            let maps = page.iter().map(|map| map.version).collect();
            match link.ask(PeerRequest::Compare { copy: copy.into(), maps }, 0).await? {
                PeerReply::Lacking(flags) if flags.len() == page.len() => {
                    lacking.extend(page.iter().zip(flags).filter_map(|(map, f)| f.then_some(*map)));
                }
                _ => return Err(misfit()),
            }
        }
        Ok(lacking)
    }

    /// If faro listens on every address, it is the one that the route to the peer starts from.
    fn source_for_peer(&self) -> io::Result<SocketAddr> {
        if !self.source.ip().is_unspecified() {
            return Ok(self.source);
        }
        // Connecting a datagram socket sends nothing.
        let socket = UdpSocket::bind(if self.peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
        socket.connect(self.peer)?;
        Ok(SocketAddr::new(socket.local_addr()?.ip(), self.source.port()))
    }

    /// `None` for an output that this node could not serve either.
    async fn digest(
        &self,
        node: &Evacuation,
        map: &MapOutput,
    ) -> Result<Option<MapDigest>, ReadError> {
        let mut retries = 0..RETRIES_MAX;
        loop {
            match self.try_digest(node, map).await {
                Err(ReadError::Scarce | ReadError::Unsettled) if retries.next().is_some() => {
                    sleep(RETRY_DELAY).await
                }
                Err(ReadError::Missing(_)) => return Ok(None),
                Err(error @ (ReadError::Damaged { .. } | ReadError::Irregular(_))) => {
                    warn!(error = ?error.to_string(), "not moving a map output");
                    self.damaged_maps.fetch_add(1, Relaxed);
                    return Ok(None);
                }
                digest => return digest.map(Some),
            }
        }
    }

    /// The data is read before the index, and the peer fetches it after. So if the checksums agree,
    /// the data was in place while the index was read, and the two are a pair.
    async fn try_digest(&self, node: &Evacuation, map: &MapOutput) -> Result<MapDigest, ReadError> {
        let MapVersion { shuffle_id, map_id, .. } = map.version;
        let name = FileName::Data { shuffle_id, map_id }.to_string();
        let (disk, mut crc) = (self.executor.disk_of(&name), crc32fast::Hasher::new());
        let data = self.on_file(node, name.clone(), 0, Shuffle::open_whole).await?;
        let stamp = data.as_ref().map(|(_, stamp)| *stamp);
        let len = stamp.map_or(0, |stamp| stamp.identity.len);
        if let Some((mut file, _)) = data {
            for start in (0..len).step_by(COPY_TURN_BYTES) {
                let (bytes, name) = ((len - start).min(COPY_TURN_BYTES as u64), name.clone());
                let read = move |_: &Shuffle| match add_to_crc(&mut crc, &file, start, bytes) {
                    Ok(()) => Ok((crc, file)),
                    Err(error) => Err(ReadError::of(name.as_ref(), error)),
                };
                (crc, file) = copy_on(&node.engine, disk, bytes, read).await?;
            }
            // Closing may wait for the disk too.
            let close = move |_: &Shuffle| {
                drop(file);
                Ok(())
            };
            copy_on(&node.engine, disk, 0, close).await?;
        }

        let name = FileName::Index { shuffle_id, map_id }.to_string();
        let read = move |shuffle: &Shuffle, executor: &Executor, name: &str| {
            shuffle.read_whole_index(executor, name, stamp.as_ref())
        };
        let index = self.on_file(node, name, map.index_len, read).await?;
        // Its batch was sized by the listing.
        if index.len() as u64 > map.index_len {
            let cause = "it has grown since it was listed".into();
            return Err(ReadError::Io {
                path: FileName::Index { shuffle_id, map_id }.to_string().into(),
                cause,
            });
        }
        let mut checksums = None;
        if let Some(algorithm) = map.algorithm {
            let name = algorithm.file_name(shuffle_id, map_id);
            let index_len = index.len() as u64;
            let read = move |shuffle: &Shuffle, executor: &Executor, name: &str| {
                shuffle.read_checksums(executor, name, index_len)
            };
            let bytes = self.on_file(node, name, index_len, read).await?;
            checksums = bytes.map(|bytes| (algorithm.name().into(), bytes));
        }
        let version = MapVersion { len, ..map.version };
        Ok(MapDigest { version, data_crc32: crc.finalize(), index, checksums })
    }

    /// Runs `work` on the disk that holds the executor's file of this name.
    async fn on_file<T: Send + 'static>(
        &self,
        node: &Evacuation,
        name: String,
        bytes: u64,
        work: impl FnOnce(&Shuffle, &Executor, &str) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, ReadError> {
        let (disk, executor) = (self.executor.disk_of(&name), self.executor.clone());
        copy_on(&node.engine, disk, bytes, move |shuffle| work(shuffle, &executor, &name)).await
    }
}

fn add_to_crc(crc: &mut crc32fast::Hasher, file: &File, start: u64, bytes: u64) -> io::Result<()> {
    // Small enough to stay in the CPU's cache.
    let mut buffer = vec![0; bytes.min(128 << 10) as usize];
    for offset in (0..bytes).step_by(buffer.len()) {
        let len = (bytes - offset).min(buffer.len() as u64) as usize;
        file.read_exact_at(&mut buffer[..len], start + offset)?;
        crc.update(&buffer[..len]);
    }
    Ok(())
}

fn data_bytes(maps: &[MapOutput]) -> u64 {
    maps.iter().map(|map| map.version.len).fold(0, u64::saturating_add)
}

fn batches(mut rest: &[MapOutput]) -> Vec<&[MapOutput]> {
    let mut batches = Vec::new();
    while !rest.is_empty() {
        let (mut bytes, mut index_bytes) = (0_u64, 0_u64);
        let fitting = rest.iter().take(BATCH_MAPS).take_while(|map| {
            bytes = bytes.saturating_add(map.version.len);
            index_bytes = index_bytes.saturating_add(map.index_len);
            bytes <= BATCH_BYTES && index_bytes <= BATCH_INDEX_BYTES
        });
        let (batch, after) = rest.split_at(fitting.count().max(1));
        batches.push(batch);
        rest = after;
    }
    batches
}
