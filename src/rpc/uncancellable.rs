//! Work that must go on to its end even if the connection that asked for it closes.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

/// Runs `work` in the caller's task, and in a task of its own only if the caller gives up. A busy
/// loop runs few other tasks, so there it would wait behind all that other connections have started.
/// `None` if it panicked.
pub async fn run<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Option<T> {
    let work = AssertUnwindSafe(work).catch_unwind().map(Result::ok).boxed();
    let mut guard = Unfinished { work: Some(work), runtime: Handle::current() };
    let output = poll_fn(|context| match &mut guard.work {
        Some(work) => work.poll_unpin(context),
        None => Poll::Ready(None),
    });
    let output = output.await;
    guard.work = None;
    output
}

struct Unfinished<T: Send + 'static> {
    work: Option<BoxFuture<'static, Option<T>>>,
    runtime: Handle,
}

impl<T: Send + 'static> Drop for Unfinished<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            self.runtime.spawn(work);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn it_waits_for_no_other_task_and_outlives_its_caller() {
        assert_eq!(run(async { 7 }).now_or_never(), Some(Some(7)));
        assert_eq!(run::<()>(async { panic!("on purpose") }).await, None);

        let ((resume, resumed), (finish, finished)) = (oneshot::channel(), oneshot::channel());
        let abandoned = run(async { finish.send(resumed.await.unwrap()).unwrap() });
        assert_eq!(abandoned.now_or_never(), None);
        resume.send(7).unwrap();
        assert_eq!(finished.await, Ok(7));
    }
}
