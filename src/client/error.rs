//! What a request can fail with.

use std::fmt::Display;
use std::time::Duration;

use crate::limits::client::QUOTED_CHARS_MAX;

/// A request that failed. It prints as one line that names the cause.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or an argument is wrong. Nothing was sent.
    Invalid,
    /// No connection could be made.
    Unreachable,
    /// The connection closed before the reply was complete.
    Closed,
    /// The service was silent for longer than the timeout.
    TimedOut,
    /// The service answered with a failure.
    Refused,
    /// A secret or a certificate was not accepted, or a reply could not be decrypted.
    Authentication,
    /// The service sent something that the protocol does not allow.
    Protocol,
    /// A block that was cut off came back with other contents on the retry.
    BlockChanged,
}

impl Error {
    /// Which kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the connection is to blame, so that Spark would try again.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Unreachable | ErrorKind::Closed | ErrorKind::TimedOut)
    }

    pub(super) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(super) fn invalid(why: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, why)
    }

    pub(super) fn authentication(why: impl Display) -> Self {
        Self::new(ErrorKind::Authentication, why)
    }

    pub(super) fn closed(why: impl Display) -> Self {
        Self::new(ErrorKind::Closed, format_args!("the connection closed: {why}"))
    }

    pub(super) fn timed_out(after: Duration) -> Self {
        Self::new(ErrorKind::TimedOut, format_args!("no reply from the service in {after:?}"))
    }

    pub(super) fn protocol(why: impl Display) -> Self {
        Self::new(ErrorKind::Protocol, format_args!("not a valid shuffle service reply: {why}"))
    }

    pub(super) fn refused(what: impl Display, reply: &str) -> Self {
        Self::new(ErrorKind::Refused, format_args!("the service refused {what}: {}", quote(reply)))
    }
}

/// The first line of a peer's text, made safe for a terminal.
pub(super) fn quote(text: &str) -> String {
    let line = text.trim_start().lines().next().unwrap_or_default();
    let visible = |c: char| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c };
    line.chars().take(QUOTED_CHARS_MAX).map(visible).collect()
}
