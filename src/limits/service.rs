//! Bounds on settings, the state store, the control socket and the stages of start and stop.

use std::time::Duration;

/// Real `spark-defaults.conf` files are a few KiB. This stops a wrong path, such as a device.
pub const PROPERTIES_FILE_BYTES_MAX: usize = 4 << 20;

/// References such as `${env:NAME}` that are replaced in one value. This also ends a circular one.
pub const REFERENCES_MAX: usize = 32;

/// How long a reply waits for its record to be durable. Spark gives a registration 5 s, and an
/// executor that is refused does not start, so after this faro answers from memory.
pub const STORE_WAIT_MAX: Duration = Duration::from_secs(1);

/// The pause between attempts to write to a store that fails.
pub const STORE_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// How often faro looks whether the store's files, the lock and the control socket are still there.
pub const STORE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How often it reads the whole store back, for damage that leaves no mark on the files' times.
pub const STORE_COMPARE_INTERVAL: Duration = Duration::from_secs(300);

/// Changes that wait for a full or hung disk: some 50,000 registrations. Past this they are dropped,
/// and the store is written anew from memory. As many may be made while a new process loads.
pub const STORE_BACKLOG_BYTES_MAX: usize = 32 << 20;

/// How often faro tries to resolve a root that is not there yet.
pub const ROOT_RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Damaged stores that are kept for inspection. The newest replaces the last.
pub const DAMAGED_STORES_MAX: u32 = 8;

/// Connections that may wait to be accepted, as during a restart. The kernel cuts it to
/// `net.core.somaxconn`.
pub const LISTEN_BACKLOG: i32 = 65_535;

/// Connections to the admin port, and as many to the control socket. More wait their turn.
pub const OPERATOR_CONNECTIONS_MAX: u32 = 64;

/// While all are in use, a new connection to the admin port displaces one that has sent nothing
/// for the first of these, or else one that has not finished within the second.
pub const ADMIN_SILENCE_PATIENCE: Duration = Duration::from_millis(20);
pub const ADMIN_REQUEST_PATIENCE: Duration = Duration::from_millis(250);

/// A request to the admin port is a line and a few headers.
pub const ADMIN_REQUEST_BYTES_MAX: usize = 32 << 10;

/// Admin pages that are made at once. Each takes a thread, and memory for every application.
pub const ADMIN_PAGES_MAX: usize = 2;

/// Control connections of one process of faro's own user or root, or of one other user. Further
/// ones are refused at once.
pub const CONTROL_CONNECTIONS_PER_PEER_MAX: usize = 16;

/// Control connections of all other users together, so that a takeover always finds room.
pub const CONTROL_CONNECTIONS_OF_GUESTS_MAX: usize = 32;

/// The pause after `accept` fails on the admin port or the control socket, as it does while
/// descriptors are short.
pub const OPERATOR_ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// For an admin request and its response, or for the next line on the control socket.
pub const OPERATOR_DEADLINE: Duration = Duration::from_secs(30);

/// One line on the control socket. YARN's report of every application on the node is the longest.
pub const CONTROL_LINE_BYTES_MAX: usize = 8 << 20;

/// One line of a hand-over: a connection's held requests and its largest frame, in Base64.
pub const TAKEOVER_LINE_BYTES_MAX: usize = 256 << 20;

/// Descriptors that one line of a hand-over may carry. Version 1 needs four.
pub const PASSED_DESCRIPTORS_MAX: usize = 16;

/// For a successor to load the state. The running faro serves as usual meanwhile.
pub const TAKEOVER_LOAD_DEADLINE: Duration = Duration::from_secs(60);

/// For the exchange during which registrations wait. It takes milliseconds; if the successor hangs,
/// this costs an executor at most one of its three attempts.
pub const TAKEOVER_OFFER_DEADLINE: Duration = Duration::from_secs(10);

/// How long beyond `--grace` blocks that still move may keep a process that has a successor.
pub const TAKEOVER_OVERTIME: Duration = Duration::from_secs(3600);

/// For a process that is dying to let go of the state directory's lock.
pub const LOCK_DEADLINE: Duration = Duration::from_secs(1);

/// For each component to stop once the drain is over. Only a stuck disk or peer needs it all.
pub const STOP_STAGE_DEADLINE: Duration = Duration::from_secs(3);

/// For the last write to the state store, which may have to write all of it anew.
pub const STORE_CLOSE_DEADLINE: Duration = Duration::from_secs(10);

/// For admin requests that were accepted just before a stop or a takeover.
pub const ADMIN_LINGER: Duration = Duration::from_secs(1);

/// For faro's answer to the relay or the health check. A NodeManager that is starting waits so long.
pub const YARN_CALL_DEADLINE: Duration = Duration::from_secs(5);

/// Between the health check's attempts.
pub const YARN_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// How long an application with no executors is kept after the NodeManager last listed it. One that
/// has restarted lists an application only when it has recovered its containers.
pub const YARN_UNLISTED_GRACE: Duration = Duration::from_secs(60);
