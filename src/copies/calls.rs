//! Taking up what connections and `faro evacuate` ask of this node.

use futures_util::StreamExt;
use futures_util::stream::poll_fn;

use super::{Evacuation, adoption, departure, watch};
use crate::connection::EvacuationCall;
use crate::rpc::Forwarded;

/// Never returns.
pub async fn run(node: &Evacuation) {
    let answering = async {
        let Some(mut calls) = node.engine.shared().mailbox.take_receiver() else { return };
        let calls = poll_fn(|context| calls.poll_recv(context));
        calls.for_each_concurrent(None, |call| answer(node, call)).await;
    };
    tokio::join!(answering, departure::run(node));
}

async fn answer(node: &Evacuation, (call, mut answer): Forwarded) {
    let reply = match call {
        EvacuationCall::Watch(watch) => watch::answer(node, watch).await,
        EvacuationCall::Peer(request) => tokio::select! {
            reply = adoption::answer(node, request) => reply.map(|reply| reply.encode()),
            () = answer.closed() => return,
        },
    };
    let _ = answer.send(reply);
}
