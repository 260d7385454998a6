//! Each budget's shares, on connections without sockets, in a process planned for 512 MiB.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use faro::internals::auth::ServerAuth;
use faro::internals::conf::SparkConf;
use faro::internals::connection::{Action, CloseReason, Connection, Mode, Node};
use faro::internals::limits::{
    BACKLOG_STEP_CHUNKS, Budget, CROWDED_IDLE_PATIENCE, CROWDED_PATIENCE, FRAME_WAIT_MAX,
    HOARDING_PATIENCE,
};
use faro::internals::metrics::Metrics;
use faro::internals::shuffle::merge::{IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION};
use faro::internals::shuffle::{Settling, Shuffle, ShuffleOptions};
use faro::internals::wire::{
    FetchShuffleBlocks, Frame, MergeDir, MergeRef, Message, PushBlock, PushCode, PushMessage,
    RegisterExecutor,
};

use crate::support::register;

const MIB: usize = 1 << 20;

fn node() -> Arc<Node> {
    let options = ShuffleOptions { roots: vec!["/a".into(), "/b".into()], index_cache_bytes: 0 };
    let shuffle = Shuffle::within(512 << 20, options, Settling::default());
    let conf = SparkConf::from_iter([(IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION)]);
    shuffle.merger.configure(&conf).unwrap();
    Arc::new(Node::new(shuffle, ServerAuth::disabled().into(), Metrics::new()))
}

fn budget<'a>(node: &'a Node, name: &str) -> &'a Budget {
    node.budgets().into_iter().find(|(known, _)| *known == name).unwrap().1
}

#[track_caller]
fn assert_within_share(node: &Node, name: &str, app_id: &str) {
    let budget = budget(node, name);
    let (used, limit) = (budget.used(), budget.limit());
    assert!(used > limit / 4 && used <= limit / 4 * 3, "{used} of {limit}");
    assert_eq!(budget.shortage().app_id.as_deref(), Some(app_id));
}

/// A connection whose calls and chunks stay under way for ever.
struct Peer {
    connection: Connection,
    unsent: Bytes,
    actions: Vec<Action>,
}

impl Peer {
    fn new(node: &Arc<Node>) -> Self {
        let connection = Connection::new(node.clone(), 0, Instant::now());
        Self { connection, unsent: Bytes::new(), actions: Vec::new() }
    }

    fn sending(node: &Arc<Node>, bytes: &Bytes) -> Self {
        let mut peer = Self::new(node);
        peer.send(bytes);
        peer
    }

    fn send(&mut self, bytes: &Bytes) {
        assert!(self.unsent.is_empty());
        self.unsent = bytes.clone();
        while self.turn(Instant::now()) {}
    }

    /// Reads once if it may, and says whether it did.
    fn turn(&mut self, now: Instant) -> bool {
        let room = if self.connection.wants_bytes() { self.connection.read_bytes_max() } else { 0 };
        let bytes = self.unsent.split_to(room.min(self.unsent.len()));
        self.connection.handle_bytes(&bytes);
        self.actions.extend(std::iter::from_fn(|| self.connection.poll_action(now)));
        !bytes.is_empty()
    }

    fn replies(&mut self) -> Vec<Frame> {
        self.turn(Instant::now());
        let channel = &mut self.connection.channel;
        channel.commit_replies().unwrap();
        let mut sent = BytesMut::from(channel.output());
        channel.consume_output(sent.len());
        std::iter::from_fn(|| Frame::decode(&mut sent, usize::MAX).unwrap()).collect()
    }

    fn reply(&mut self) -> Option<Result<Message, String>> {
        self.replies().pop().map(|frame| match frame {
            Frame::RpcResponse { body, .. } => Ok(Message::decode(&body).unwrap()),
            Frame::RpcFailure { error, .. } => Err(error),
            other => panic!("got {other:?}"),
        })
    }

    fn has_stream(&mut self) -> bool {
        matches!(self.reply(), Some(Ok(Message::StreamHandle { .. })))
    }
}

fn encode(frame: Frame) -> Bytes {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    bytes.into()
}

fn rpc(message: Message) -> Bytes {
    encode(Frame::RpcRequest { request_id: 1, body: message.encode() })
}

fn fetch(app_id: &str, blocks: usize) -> Bytes {
    rpc(Message::FetchShuffleBlocks(FetchShuffleBlocks {
        app_id: app_id.into(),
        exec_id: "1".into(),
        shuffle_id: 0,
        map_ids: vec![0],
        reduce_ids: vec![vec![0; blocks]],
        batch: false,
    }))
}

/// A request that is refused once it has been read, and so holds nothing afterwards.
fn long_request(app_id: &str, len: usize) -> Bytes {
    let block_ids = ["x".repeat(len)].iter().collect();
    rpc(Message::OpenBlocks { app_id: app_id.into(), exec_id: "1".into(), block_ids })
}

fn registration(app_id: &str, exec_id: usize, root: &str, dirs: usize) -> RegisterExecutor {
    RegisterExecutor {
        app_id: app_id.into(),
        exec_id: exec_id.to_string(),
        local_dirs: vec![format!("{root}/{}", "d".repeat(4000)); dirs],
        sub_dirs_per_local_dir: 1,
        shuffle_manager: "sort".into(),
    }
}

fn register_for_push(node: &Node, app_id: &str, root: &str) {
    let shuffle_manager = MergeDir { name: "merges".into(), attempt: 0 }.append_to("sort");
    let registration = RegisterExecutor { shuffle_manager, ..registration(app_id, 1, root, 1) };
    register(&node.shuffle, &registration).unwrap();
}

fn push(app_id: &str, shuffle_id: i32, len: usize) -> Bytes {
    let merge = MergeRef { app_id: app_id.into(), attempt: 0, shuffle_id, merge_id: 0 };
    let block = PushBlock { merge, map_index: 0, reduce_id: 0, index: 0 };
    let meta = Message::Push(PushMessage::Block(block)).encode();
    let head = encode(Frame::UploadStream { request_id: 1, meta, body_len: len as u64 });
    [&head[..], &vec![0; len]].concat().into()
}

fn is_shed(peer: &mut Peer) -> bool {
    let code = PushCode::Collision;
    let Some(Ok(Message::Push(reply))) = peer.reply() else { return false };
    matches!(reply, PushMessage::ReturnCode { code: got, .. } if got == code)
}

fn all_but_last(bytes: Bytes) -> Bytes {
    bytes.slice(..bytes.len() - 1)
}

#[test]
fn frames_that_stall_take_their_applications_share_and_wait_for_a_limited_time() {
    let node = node();
    let stalled = all_but_last(long_request("hog", 4 * MIB));
    let mut hogs: Vec<_> = (0..40).map(|_| Peer::sending(&node, &stalled)).collect();
    assert_within_share(&node, "requests", "hog");
    assert!(Peer::sending(&node, &long_request("app", 4 * MIB)).reply().is_some());
    assert!(Peer::sending(&node, &fetch("hog", 20_000)).has_stream());

    let waiting = hogs.last_mut().unwrap();
    assert!(waiting.connection.awaits_room() && waiting.connection.owes_reply());
    waiting.turn(Instant::now() + FRAME_WAIT_MAX);
    assert!(matches!(waiting.connection.close_reason(), Some(CloseReason::NoRoom)));
    drop(hogs);
    assert_eq!(node.request_bytes.used(), 0);
}

#[test]
fn large_frames_that_arrive_together_all_get_their_turn() {
    let node = node();
    let unsent = long_request("app", 4 * MIB);
    let mut peers: Vec<_> =
        (0..40).map(|_| Peer { unsent: unsent.clone(), ..Peer::new(&node) }).collect();
    while peers.iter_mut().filter_map(|peer| peer.turn(Instant::now()).then_some(())).count() > 0 {
        assert!(node.request_bytes.used() <= node.request_bytes.limit() / 4 * 3);
    }
    assert!(peers.iter_mut().all(|peer| peer.reply().is_some()));
}

#[test]
fn a_request_that_can_never_fit_is_refused_and_the_connection_serves_on() {
    let node = node();
    for request in [long_request("app", 20 * MIB), fetch("app", 700_000)] {
        let mut peer = Peer::sending(&node, &request);
        assert!(peer.reply().unwrap().unwrap_err().contains("give faro more memory"));
        peer.send(&fetch("app", 1));
        assert!(peer.has_stream());
    }
}

#[test]
fn a_fetch_past_the_share_of_streams_waits_until_there_is_room() {
    let node = node();
    let request = fetch("hog", 200_000);
    let mut hogs: Vec<_> = (0..4).map(|_| Peer::sending(&node, &request)).collect();
    let opened: Vec<_> = hogs.iter_mut().map(Peer::has_stream).collect();
    assert_eq!(opened, [true, true, true, false]);
    assert_within_share(&node, "streams", "hog");
    assert!(Peer::sending(&node, &fetch("app", 200_000)).has_stream());
    hogs.remove(0);
    assert!(hogs[2].has_stream());
}

#[test]
fn fetches_that_are_held_in_a_drain_have_a_share() {
    let node = node();
    let hold = |request: &Bytes| {
        let mut peer = Peer::new(&node);
        peer.connection.set_mode(Mode::Draining);
        peer.send(request);
        peer
    };
    let request = long_request("hog", 3 * MIB);
    let hogs: Vec<_> = (0..50).map(|_| hold(&request)).collect();
    assert_within_share(&node, "held", "hog");
    assert!(matches!(hogs[49].connection.close_reason(), Some(CloseReason::Overloaded)));
    let mut other = hold(&fetch("app", 100_000));
    assert!(other.reply().is_none() && other.connection.close_reason().is_none());
}

#[test]
fn replies_that_are_not_read_have_a_share() {
    let node = node();
    let ask = |app_id: &str| {
        register(&node.shuffle, &registration(app_id, 1, "/a", 64)).unwrap();
        rpc(Message::GetLocalDirsForExecutors { app_id: app_id.into(), exec_ids: vec!["1".into()] })
    };
    let request = ask("hog");
    let mut hogs: Vec<_> = (0..100).map(|_| Peer::sending(&node, &request)).collect();
    assert_within_share(&node, "replies", "hog");
    assert!(Peer::sending(&node, &ask("app")).reply().unwrap().is_ok());
    assert!(hogs.iter_mut().all(|hog| hog.reply().unwrap().is_ok()));
}

#[test]
fn stream_requests_that_fail_count_as_replies() {
    let node = node();
    let request = encode(Frame::StreamRequest { stream_id: "x".repeat(1000) });
    let mut hog = Peer::sending(&node, &request.repeat(2000).into());
    assert!((32..=64).contains(&hog.actions.len()), "{} are queued", hog.actions.len());
    hog.actions.clear();
    assert_eq!(budget(&node, "replies").used(), 0);
    assert!(hog.turn(Instant::now()) && !hog.actions.is_empty());
}

#[test]
fn long_backlogs_take_only_the_memory_that_streams_can_spare() {
    let node = node();
    let fill = |peer: &mut Peer| {
        let is_full = |waiting: &usize| {
            peer.connection.fit_backlog(*waiting);
            *waiting >= peer.connection.backlog_max()
        };
        (0..).find(is_full).unwrap()
    };
    let [mut first, mut second] = [(); 2].map(|()| Peer::sending(&node, &fetch("hog", 1)));
    assert!(fill(&mut first) > 20_000);
    assert!((BACKLOG_STEP_CHUNKS..1000).contains(&fill(&mut second)));
    let streams = budget(&node, "streams");
    assert!(streams.used() <= streams.limit() / 4 && streams.shortage().seconds == 0);
    assert!(Peer::sending(&node, &fetch("hog", 100_000)).has_stream());
    first.connection.fit_backlog(0);
    assert!(fill(&mut second) > 20_000);
}

#[test]
fn calls_under_way_have_a_share() {
    let node = node();
    register(&node.shuffle, &registration("hog", 1, "/a", 1)).unwrap();
    let block_ids = ["rdd_0_0"].iter().collect();
    let removal =
        rpc(Message::RemoveBlocks { app_id: "hog".into(), exec_id: "1".into(), block_ids });
    let flood = removal.repeat(3000).into();
    let _hogs: Vec<_> = (0..40).map(|_| Peer::sending(&node, &flood)).collect();
    assert_within_share(&node, "requests", "hog");
    assert!(Peer::sending(&node, &fetch("app", 100_000)).has_stream());
}

#[test]
fn registrations_have_a_share_even_when_streams_keep_replaced_ones_alive() {
    let node = node();
    let register = |app_id, dirs| {
        register(&node.shuffle, &registration(app_id, 1, "/a", dirs)).err().map(|e| e.to_string())
    };
    let mut pins = Vec::new();
    let refusal = loop {
        if let Some(refusal) = register("hog", 64) {
            break refusal;
        }
        let mut pin = Peer::sending(&node, &fetch("hog", 2));
        let Some(Ok(Message::StreamHandle { stream_id, .. })) = pin.reply() else { panic!() };
        pin.send(&encode(Frame::ChunkFetchRequest { stream_id, chunk_index: 0 }));
        pins.push(pin);
        assert!(pins.len() < 100);
    };
    assert!(refusal.contains("its share"), "{refusal}");
    assert_within_share(&node, "registrations", "hog");
    assert_eq!(register("app", 1), None);
    drop(pins);
    assert_eq!(register("hog", 64), None);
}

#[test]
fn pushes_that_stall_have_a_share() {
    let node = node();
    register_for_push(&node, "hog", "/a");
    register_for_push(&node, "app", "/a");
    let stalled = all_but_last(push("hog", 0, MIB));
    let mut hogs: Vec<_> = (0..40).map(|_| Peer::sending(&node, &stalled)).collect();
    assert_within_share(&node, "pushes", "hog");
    assert!(is_shed(&mut hogs[39]));
    hogs[39].send(&[&[0], &fetch("hog", 1)[..]].concat().into());
    assert!(hogs[39].has_stream());
    assert_eq!(Peer::sending(&node, &push("app", 0, MIB)).actions.len(), 1);
}

#[test]
fn a_disk_that_takes_nothing_sheds_its_own_pushes_alone() {
    let node = node();
    register_for_push(&node, "on-a", "/a");
    register_for_push(&node, "on-b", "/b");
    let block = push("on-a", 0, MIB);
    let mut stuck: Vec<_> = (0..10).map(|_| Peer::sending(&node, &block)).collect();
    assert!(is_shed(&mut stuck[9]) && budget(&node, "pushes").shortage().seconds == 0);
    assert_eq!(Peer::sending(&node, &push("on-b", 0, MIB)).actions.len(), 1);
}

#[test]
fn the_mergers_state_has_a_share() {
    let node = node();
    register_for_push(&node, "hog", "/a");
    register_for_push(&node, "app", "/a");
    let merger = |app_id| node.shuffle.merger.app(app_id).unwrap();
    assert!((0..1_000_000).any(|shuffle_id| merger("hog").remove(shuffle_id, 0).is_err()));
    assert_within_share(&node, "merges", "hog");
    assert!(merger("app").open(0, 0).is_ok());
}

/// Holds a round, and returns how many connections have closed by then.
fn review(node: &Node, peers: &mut Vec<Peer>, is_crowded: bool, now: Instant) -> usize {
    assert!(node.review_shortages(is_crowded, now));
    let before = peers.len();
    peers.iter_mut().for_each(|peer| _ = peer.turn(now));
    peers.retain(|peer| peer.connection.close_reason().is_none());
    before - peers.len()
}

#[test]
fn a_peer_that_invents_applications_loses_what_it_sits_on() {
    let (node, start) = (node(), Instant::now());
    let mut peers = Vec::new();
    for blocks in [100_000, 10_000] {
        peers.extend((0..).map_while(|n| {
            let mut hog = Peer::sending(&node, &fetch(&format!("{blocks}-{n}"), blocks));
            hog.has_stream().then_some(hog)
        }));
    }
    let mut small = Peer::sending(&node, &fetch("app", 1000));
    assert!(small.has_stream());
    let mut waiting = Peer::sending(&node, &fetch("app", 10_000));
    assert!(!waiting.has_stream());

    peers.insert(0, small);
    assert_eq!(review(&node, &mut peers, false, start), 0);
    assert!(!waiting.has_stream());
    assert_eq!(review(&node, &mut peers, false, start + HOARDING_PATIENCE), 2);
    assert!(waiting.has_stream());
    assert!(!node.review_shortages(false, start + 2 * HOARDING_PATIENCE));
}

#[test]
fn at_the_limit_on_connections_the_application_with_most_gives_way_idle_ones_first() {
    let node = node();
    let idle = |app_id| {
        let mut peer = Peer::sending(&node, &long_request(app_id, 1));
        peer.replies();
        peer
    };
    let mut peers = vec![idle("app"), Peer::sending(&node, &fetch("app", 1)), idle("hog")];
    peers.extend((0..14).map(|_| Peer::sending(&node, &fetch("hog", 1))));
    let start = Instant::now();
    let mut review_after = |time| review(&node, &mut peers, true, start + time);
    assert_eq!(review_after(Duration::ZERO), 0);
    assert_eq!(review_after(CROWDED_IDLE_PATIENCE), 1);
    assert_eq!(review_after(CROWDED_PATIENCE), 2);
    assert!(peers[0].connection.is_quiet() && peers[1].has_stream());
}
