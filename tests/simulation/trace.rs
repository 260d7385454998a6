//! One line for each event, for the replay of a single seed.

use faro::internals::fetch::{Done, Work};

use crate::world::{Event, Owner};

pub fn describe(event: &Event) -> String {
    match event {
        Event::Turn(socket) => format!("connection {socket}: turn"),
        Event::Timer(socket) => format!("connection {socket}: timer"),
        Event::Peer(socket) => format!("peer {socket}"),
        Event::Lane(Owner { socket, .. }, Work::Load(load), _) => {
            let blocks = load.chunks.iter().map(|c| (c.source().map(|(_, block)| block), c.sent()));
            let blocks: Vec<_> = blocks.collect();
            format!("connection {socket}: load {} on {:?} for {blocks:?}", load.id, load.lane)
        }
        Event::Lane(Owner { socket, .. }, ..) => format!("connection {socket}: sendfile"),
        Event::Ring(Owner { socket, .. }, ..) => format!("connection {socket}: the ring"),
        Event::Done(Owner { socket, .. }, Done::Load(loaded), _) => {
            let batch = loaded.batch.as_ref().map(|batch| (batch.path(), batch.held_bytes()));
            let (rest, moved) = (loaded.leftovers.rest.len(), loaded.leftovers.moved.len());
            let id = loaded.id;
            format!("connection {socket}: load {id} has {batch:?}, leaves {rest}, moves {moved}")
        }
        Event::Done(Owner { socket, .. }, Done::Sendfile(outcome), _) => {
            format!("connection {socket}: {outcome:?}")
        }
        Event::Done(Owner { socket, .. }, ..) => format!("connection {socket}: a call is done"),
        Event::Mishap(mishap) => format!("{mishap:?}"),
    }
}
