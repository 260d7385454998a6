//! What a sender has others do. Work may finish in any order, at any time.

use futures_util::future::AbortRegistration;

use super::disk_health::Whereabouts;
use super::load::{Load, Loaded};
use super::path::{Sendfile, SendfileOutcome};
use crate::connection::{Call, CallOutcome, Pending};
use crate::shuffle::DiskId;

pub enum Work {
    Call(Call, Pending),
    Load {
        load: Load,
        disk: DiskId,
        whereabouts: Whereabouts,
        /// Says that the sender has given the load up.
        withdrawn: AbortRegistration,
    },
    Sendfile(Sendfile, Whereabouts),
}

pub enum Done {
    Call(Pending, CallOutcome),
    Load(Loaded),
    Sendfile(SendfileOutcome),
}
