//! Brings the wake-ups of other threads into a loop's own queue.
//!
//! A busy `LocalSet` takes a task that another thread has woken only once in 31 turns. A connection
//! whose lane has finished would wait that long for each one before it, behind peers that only send.
//! So other threads wake one task, which wakes all the connections.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, ThreadId};

use tokio::sync::mpsc;
use tokio::task::spawn_local;

/// Its queue holds a waker or two for each connection, since a `FuturesUnordered` wakes its task
/// only once between two polls.
pub struct LaneWakes(mpsc::UnboundedSender<Waker>);

impl LaneWakes {
    pub fn start() -> Self {
        let (sender, mut receiver) = mpsc::unbounded_channel::<Waker>();
        spawn_local(async move {
            while let Some(task) = receiver.recv().await {
                task.wake();
            }
        });
        Self(sender)
    }

    /// A waker for that task which other threads may use.
    pub fn waker_for(&self, task: &Waker) -> Waker {
        let (task, queue, home) = (task.clone(), self.0.clone(), thread::current().id());
        Arc::new(Forwarding { task, queue, home }).into()
    }
}

struct Forwarding {
    task: Waker,
    queue: mpsc::UnboundedSender<Waker>,
    home: ThreadId,
}

impl Wake for Forwarding {
    fn wake(self: Arc<Self>) {
        if thread::current().id() == self.home {
            self.task.wake_by_ref();
        } else {
            // A loop that has stopped has nobody left to wake.
            let _ = self.queue.send(self.task.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::poll_fn;
    use std::rc::Rc;
    use std::task::Poll;

    use tokio::task::{LocalSet, yield_now};

    use super::*;

    #[tokio::test]
    async fn a_hundred_woken_tasks_run_within_a_few_hundred_turns_of_a_busy_one() {
        let test = async {
            let (wakes, turns) = (Rc::new(LaneWakes::start()), Rc::new(Cell::new(0)));
            let (park, parked) = std::sync::mpsc::channel();
            let wait = |_| {
                let (wakes, mut park) = (wakes.clone(), Some(park.clone()));
                spawn_local(poll_fn(move |context| {
                    let Some(park) = park.take() else { return Poll::Ready(()) };
                    park.send(wakes.waker_for(context.waker())).unwrap();
                    Poll::Pending
                }))
            };
            let waiting: Vec<_> = (0..100).map(wait).collect();
            let mut wakers = Vec::new();
            while wakers.len() < waiting.len() {
                yield_now().await;
                wakers.extend(parked.try_iter());
            }
            thread::spawn(|| wakers.into_iter().for_each(Waker::wake)).join().unwrap();
            let counted = turns.clone();
            spawn_local(poll_fn(move |context| {
                counted.set(counted.get() + 1);
                context.waker().wake_by_ref();
                Poll::<()>::Pending
            }));
            futures_util::future::join_all(waiting).await;
            // Woken directly, they take 3,000.
            assert!(turns.get() < 300, "{}", turns.get());
        };
        LocalSet::new().run_until(test).await;
    }
}
