//! Who may use the control socket. The kernel vouches for the peer's user.

use std::ffi::CString;

use nix::unistd::{Gid, Group, Uid, User, geteuid, getgrouplist};
use tokio::net::unix::UCred;

use crate::service::ServiceError;

/// The users and groups that the operator named, besides faro's own user and root.
#[derive(Clone)]
pub struct Access {
    users: Vec<Uid>,
    groups: Vec<Gid>,
}

impl Access {
    /// Takes names or numbers.
    pub fn new(users: &[String], groups: &[String]) -> Result<Self, ServiceError> {
        Ok(Self {
            users: ids(users, "user", |name| Some(User::from_name(name).ok()??.uid))?,
            groups: ids(groups, "group", |name| Some(Group::from_name(name).ok()??.gid))?,
        })
    }

    pub fn names_anyone(&self) -> bool {
        !(self.users.is_empty() && self.groups.is_empty())
    }

    /// Whether the peer could read faro's files anyway.
    pub fn is_owner(peer: &UCred) -> bool {
        peer.uid() == 0 || peer.uid() == geteuid().as_raw()
    }

    pub async fn admits(&self, peer: &UCred) -> bool {
        let (uid, gid) = (Uid::from_raw(peer.uid()), Gid::from_raw(peer.gid()));
        if Self::is_owner(peer) || self.users.contains(&uid) || self.groups.contains(&gid) {
            return true;
        }
        if self.groups.is_empty() {
            return false;
        }
        // The user database may be on the network.
        let groups = tokio::task::spawn_blocking(move || {
            let user = User::from_uid(uid).ok()??;
            getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()
        });
        groups.await.into_iter().flatten().flatten().any(|gid| self.groups.contains(&gid))
    }
}

fn ids<Id: From<u32>>(
    names: &[String],
    kind: &str,
    look_up: impl Fn(&str) -> Option<Id>,
) -> Result<Vec<Id>, ServiceError> {
    let id = |name: &String| {
        name.parse::<u32>().ok().map(Id::from).or_else(|| look_up(name)).ok_or_else(|| {
            ServiceError::Setting(format!("--control-{kind}: there is no {kind} {name:?}"))
        })
    };
    names.iter().map(id).collect()
}
