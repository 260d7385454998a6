//! Which files are kept, and the deletion of the rest.
//!
//! The sources (`master`, `live_list`, `processes`, `strays`, and YARN, the node marker and the
//! leases from outside) only report evidence. The `table` keeps the clocks, `verdict` decides, and
//! `owners` turns an end into changes of state. The `reaper` alone deletes what has ended.

mod executors;
mod leftovers;
mod live_list;
mod master;
mod options;
mod owners;
mod processes;
mod reaper;
pub mod removal;
mod strays;
pub mod table;
pub mod verdict;

#[cfg(feature = "internals")]
pub use leftovers::EndRecord;
pub use leftovers::Leftovers;
pub use live_list::LiveList;
#[cfg(feature = "internals")]
pub use options::ListOptions;
pub use options::RetentionOptions;
pub use owners::{Retention, Scope};

/// Never returns.
pub async fn run(retention: &Retention) {
    let consult = async || tokio::join!(live_list::consult(retention), master::consult(retention));
    let asking = async {
        loop {
            tokio::time::sleep(retention.options.interval).await;
            consult().await;
        }
    };
    let reaping = async {
        // Every source is heard first. What an earlier process condemned may have come to life.
        tokio::join!(processes::look(retention), consult());
        tokio::join!(reaper::run(retention), asking);
    };
    tokio::join!(reaping, strays::run(retention), executors::run(retention));
}
