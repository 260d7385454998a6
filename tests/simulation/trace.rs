//! One line for each event, for the replay of a single seed.

use faro::internals::engine::{Errand, Finished};
use faro::internals::fetch::{Done, Loaded, Work};

use crate::lanes::Job;
use crate::world::Event;

fn describe_load(loaded: &Loaded) -> String {
    let batch = loaded.batch.as_ref().map(|batch| (batch.path(), batch.held_bytes()));
    let (rest, moved) = (loaded.leftovers.rest.len(), loaded.leftovers.moved.len());
    format!("load {} has {batch:?}, leaves {rest}, moves {moved}", loaded.id)
}

pub fn describe(event: &Event) -> String {
    match event {
        Event::Round(at) => format!("loop {at}: round"),
        Event::Look(at) => format!("loop {at}: the watchdog looks"),
        Event::Peer(socket) => format!("peer {socket}"),
        Event::Errand(thread, Errand::Loads(tokens, _)) => {
            format!("{thread:?}: loads for {tokens:?}")
        }
        Event::Errand(thread, Errand::Sendfile { token, .. }) => {
            format!("{thread:?}: sendfile for {token:?}")
        }
        Event::Finish(thread, Finished::Loads(_, loads)) => {
            format!("{thread:?}: {:?}", Vec::from_iter(loads.iter().map(describe_load)))
        }
        Event::Finish(thread, Finished::Sendfile(_, outcome)) => format!("{thread:?}: {outcome:?}"),
        Event::Finish(thread, Finished::Lost) => format!("{thread:?}: lost"),
        Event::Lane(Job { work: Work::Load { load, .. }, disk, .. }, _) => {
            let blocks = load.chunks.iter().map(|c| (c.source().map(|(_, block)| block), c.sent()));
            format!("{disk:?}: load {} for {:?}", load.id, Vec::from_iter(blocks))
        }
        Event::Lane(job, _) => format!("{:?}: sendfile", job.disk),
        Event::Done(_, Done::Load(loaded), _) => describe_load(loaded),
        Event::Done(_, Done::Sendfile(outcome), _) => format!("{outcome:?}"),
        Event::Done(..) => "a call is done".into(),
        Event::Mishap(mishap) => format!("{mishap:?}"),
    }
}
