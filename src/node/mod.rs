//! One running faro: its settings, its listeners, and the components that they make.

pub mod access;
pub mod effective;
mod error;
pub mod listen;
mod memory;
mod options;
mod parts;
mod promise;
pub mod settings;
mod status;

pub use error::ServiceError;
pub use options::Options;
pub use parts::Node;
pub use promise::Promise;
pub use settings::DEFAULT_PORT;
pub use status::{Phase, Status};
