//! One running faro: its settings, its listeners, and the components that they make.

pub mod access;
pub mod effective;
mod error;
pub mod listen;
mod memory;
mod parts;
mod promise;
pub mod settings;
mod status;

pub use error::ServiceError;
pub use parts::Node;
pub use promise::Promise;
pub use settings::{DEFAULT_PORT, Options};
pub use status::{Phase, Status};
