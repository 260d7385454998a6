//! What one check found.

use nix::unistd::{Uid, User};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// faro serves, at more cost or with less room.
    Warn,
    Fail,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
    pub found: String,
    pub fix: Option<String>,
}

impl Check {
    pub(super) fn ok(name: &'static str, found: impl ToString) -> Self {
        Self { name, verdict: Verdict::Ok, found: found.to_string(), fix: None }
    }

    pub(super) fn warn(name: &'static str, found: impl ToString, fix: impl ToString) -> Self {
        Self { verdict: Verdict::Warn, fix: Some(fix.to_string()), ..Self::ok(name, found) }
    }

    pub(super) fn fail(name: &'static str, found: impl ToString, fix: impl ToString) -> Self {
        Self { verdict: Verdict::Fail, ..Self::warn(name, found, fix) }
    }
}

/// Its name, or else its number.
pub fn user_name(uid: u32) -> String {
    User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or_else(|| uid.to_string(), |u| u.name)
}
