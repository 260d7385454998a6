//! Who may use the control socket. The kernel vouches for the peer's user.

use std::ffi::CString;

use nix::unistd::{Gid, Group, Uid, User, geteuid, getgrouplist};
use serde::{Deserialize, Serialize};
use tokio::net::unix::UCred;

use crate::node::ServiceError;

/// The user and group of a process that has connected.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Caller {
    pub uid: u32,
    gid: u32,
}

impl Caller {
    pub fn of(peer: &UCred) -> Self {
        Self { uid: peer.uid(), gid: peer.gid() }
    }

    /// Whether it could read faro's files anyway.
    pub fn is_owner(self) -> bool {
        self.uid == 0 || self.uid == geteuid().as_raw()
    }
}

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

    pub async fn admits(&self, caller: Caller) -> bool {
        let (uid, gid) = (Uid::from_raw(caller.uid), Gid::from_raw(caller.gid));
        if caller.is_owner() || self.users.contains(&uid) || self.groups.contains(&gid) {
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
