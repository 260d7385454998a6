//! One running faro: its settings, its listeners, and the components that they make.

pub mod effective;
mod error;
pub mod listen;
mod parts;
pub mod settings;
mod status;

pub use error::ServiceError;
pub use parts::Node;
pub use settings::{DEFAULT_PORT, Options};
pub use status::{Phase, Status};
