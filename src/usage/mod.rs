//! How full the disks are, and who fills them. It is measured only when somebody asks.

mod census;
mod roots;
mod scrape;
pub mod shuffles;

pub use scrape::Usage;
