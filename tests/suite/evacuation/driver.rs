//! A thread that does for one application what `faro-spark.jar` does in its driver.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use faro::internals::auth::ClientAuth;
use faro::internals::wire::{Frame, Intent, Message, Notice, Watch};
use parking_lot::{Mutex, MutexGuard};

use crate::support::{Faro, Outputs, RawConnection, wait_until};

pub const APP: &str = "app-1";

#[derive(Default)]
pub struct Knowledge {
    /// Where each executor's outputs are, unless they were given up.
    pub nodes: BTreeMap<String, Option<SocketAddr>>,
    /// Executors that run tasks until the node hurries.
    pub busy: BTreeSet<String>,
    pub lease_seconds: u32,
    pub intents: BTreeMap<SocketAddr, Intent>,
    released: BTreeMap<SocketAddr, Vec<String>>,
    has_ended: bool,
}

pub struct Driver {
    knowledge: Arc<Mutex<Knowledge>>,
    auth: Option<ClientAuth>,
}

impl Driver {
    pub fn start(auth: Option<ClientAuth>) -> Self {
        let knowledge =
            Arc::new(Mutex::new(Knowledge { lease_seconds: 600, ..Default::default() }));
        let (weak, its_auth) = (Arc::downgrade(&knowledge), auth.clone());
        std::thread::spawn(move || {
            while let Some(knowledge) = Weak::upgrade(&weak) {
                watch_all(&knowledge, its_auth.as_ref());
                std::thread::sleep(Duration::from_millis(40));
            }
        });
        Self { knowledge, auth }
    }

    pub fn knows(&self) -> MutexGuard<'_, Knowledge> {
        self.knowledge.lock()
    }

    pub fn connect(&self, faro: &Faro) -> RawConnection {
        match &self.auth {
            Some(auth) => faro.connect().secure(auth, APP).unwrap(),
            None => faro.connect(),
        }
    }

    /// An executor with a map output of shuffle 0 for each list of block lengths.
    pub fn executor(&self, faro: &Faro, id: &str, maps: &[&[usize]]) -> Outputs {
        let executor = faro.launcher.executor(APP, id);
        self.connect(faro).register(&executor.registration).unwrap();
        self.join(faro, id);
        Outputs::write(executor, maps.iter().map(|lens| lens.iter().copied()))
    }

    pub fn join(&self, faro: &Faro, id: &str) {
        self.knows().nodes.insert(id.into(), Some(faro.shuffle));
        self.knows().intents.remove(&faro.shuffle);
        wait_until("the driver to watch", || self.knows().intents.contains_key(&faro.shuffle));
    }

    pub fn node_of(&self, outputs: &Outputs) -> Option<SocketAddr> {
        self.knows().nodes[&outputs.executor.registration.exec_id]
    }

    #[track_caller]
    pub fn assert_reads_from(&self, faro: &Faro, outputs: &Outputs) {
        assert_eq!(self.node_of(outputs), Some(faro.shuffle));
        outputs.assert_served(&mut self.connect(faro));
    }

    pub fn end(&self) {
        self.knows().has_ended = true;
    }
}

fn watch_all(knowledge: &Mutex<Knowledge>, auth: Option<&ClientAuth>) {
    let known = knowledge.lock();
    let nodes = known.nodes.values().flatten().chain(known.released.keys());
    let nodes: BTreeSet<_> = nodes.copied().collect();
    drop(known);
    for node in nodes {
        let watch = knowledge.lock().account_for(node);
        let was_last = watch.has_ended;
        let Some(reply) = ask(node, auth, &Message::Watch(watch)) else { continue };
        knowledge.lock().follow(node, Notice::decode(&reply).unwrap(), was_last);
    }
}

impl Knowledge {
    fn account_for(&self, node: SocketAddr) -> Watch {
        let intent = self.intents.get(&node).copied().unwrap_or_default();
        let here = self.nodes.iter().filter(|(_, at)| **at == Some(node)).map(|(id, _)| id.clone());
        let is_settled = |id: &String| match intent {
            Intent::Staying | Intent::Surveying => false,
            Intent::Leaving => !self.busy.contains(id),
            Intent::Hurrying => true,
        };
        let (settled, writing) = here.partition(is_settled);
        Watch {
            app_id: APP.into(),
            lease_seconds: self.lease_seconds,
            has_ended: self.has_ended,
            writing,
            settled,
            released: self.released.get(&node).cloned().unwrap_or_default(),
            shuffles: (intent != Intent::Staying).then(|| vec![0]),
        }
    }

    fn follow(&mut self, node: SocketAddr, notice: Notice, was_last: bool) {
        self.intents.insert(node, notice.intent);
        self.released.remove(&node);
        if was_last {
            self.nodes.retain(|_, at| *at != Some(node));
        }
        for (id, peer) in notice.moves {
            self.nodes.insert(id.clone(), peer.map(|peer| peer.parse().unwrap()));
            self.released.entry(node).or_default().push(id);
        }
    }
}

/// Without authentication, the node may die at any moment.
fn ask(node: SocketAddr, auth: Option<&ClientAuth>, request: &Message) -> Option<Bytes> {
    let mut socket = TcpStream::connect(node).ok()?;
    if let Some(auth) = auth {
        return RawConnection::over(socket).secure(auth, APP).ok()?.rpc(request).ok();
    }
    let (mut bytes, mut input) = (Vec::new(), BytesMut::new());
    Frame::RpcRequest { request_id: 1, body: request.encode() }.encode(&mut bytes);
    socket.write_all(&bytes).ok()?;
    loop {
        let mut buffer = [0; 4096];
        let len = socket.read(&mut buffer).ok().filter(|len| *len > 0)?;
        input.extend_from_slice(&buffer[..len]);
        match Frame::decode(&mut input, usize::MAX).unwrap() {
            Some(Frame::RpcResponse { body, .. }) => return Some(body),
            Some(_) => return None,
            None => {}
        }
    }
}
