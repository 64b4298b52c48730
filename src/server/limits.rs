//! The limits of the service. docs/service.md lists them.

use std::time::Duration;

/// Bytes in a request's body: a config of 100,000 properties, or a full batch.
pub(crate) const BODY_BYTES: usize = 16 << 20;
/// Bytes in a member's call to another: an ask as large as a body, among other messages.
pub(crate) const PEER_BODY_BYTES: usize = 64 << 20;
/// Bytes in the bodies of one token's unanswered calls.
pub(crate) const OPEN_BODY_BYTES: usize = 256 << 20;
/// Bytes in a request's line and headers.
pub(crate) const HEAD_BYTES: usize = 64 << 10;
/// Apps, asks, cancels and containers in one call. It bounds one pass of the allocator.
pub(crate) const BATCH: usize = 100_000;
/// Events in one reply. The rest come with the next.
pub(crate) const EVENTS: usize = 65_536;
/// Unread events past which an app's asks are refused, since they could cause yet more.
pub(crate) const UNREAD: usize = 1 << 18;
/// Rows of a list unless the call says otherwise, and the most that it may ask for.
pub(crate) const PAGE: u64 = 1000;
pub(crate) const LARGEST_PAGE: u64 = 100_000;
/// Waiting asks shown for one app, and problems for one config.
pub(crate) const DETAILS: usize = 100;
/// Enough for one each on the largest cluster.
pub(crate) const TOKENS: usize = 1 << 20;
/// Calls a second with one token. It may save up a second's worth.
pub(crate) const CALLS_PER_SECOND: u32 = 10_000;
/// Open connections. A new one then replaces one that has shown no token, or else is closed.
pub(crate) const CONNECTIONS: usize = 50_000;
/// How long a client may take over a handshake, a head or a body, stay idle, or leave a reply unread.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
/// The longest that a call waits for news.
pub(crate) const WAIT: Duration = Duration::from_secs(30);
/// How long a router waits for a member that still sends heartbeats, on top of any wait for news.
pub(crate) const FORWARD: Duration = Duration::from_secs(15);
/// How long calls in progress get when the service stops.
pub(crate) const GRACE: Duration = Duration::from_secs(10);
/// An app's lease, and a worker's timeout, unless the call says otherwise.
pub(crate) const LEASE: Duration = Duration::from_secs(600);
pub(crate) const NODE_TIMEOUT: Duration = Duration::from_secs(60);
/// Either is raised or lowered into this range: from a second to 30 days.
pub(crate) const SILENCES: (Duration, Duration) =
    (Duration::from_secs(1), Duration::from_secs(30 * 86_400));
