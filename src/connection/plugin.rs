//! What each request of `faro-spark.jar` leads to.

use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;

use super::requests::Next;
use super::{Call, Connection, Failure};
use crate::wire::PluginMessage;

impl Connection {
    pub(super) fn handle_plugin_message(&self, message: PluginMessage) -> Result<Next, Failure> {
        let leases = &self.node.shuffle.app_leases;
        let flags =
            |flags: &[bool]| Next::Reply(flags.iter().map(|&on| u8::from(on)).collect::<Bytes>());
        Ok(match message {
            PluginMessage::Hello => {
                let is_leaving = self.node.is_leaving.load(SeqCst);
                flags(&[leases.is_on(), self.node.auth.is_required(), is_leaving])
            }
            PluginMessage::Claim { .. } if !leases.is_on() => {
                return Err(Failure::new("claim_refused", "faro was started without --leases"));
            }
            PluginMessage::Claim { dir } => Next::Call(Call::Claim(dir)),
            PluginMessage::Renew { app_id } => flags(&[leases.renew(&app_id)]),
            PluginMessage::End { app_id } => Next::Call(Call::EndLease(app_id)),
        })
    }
}
