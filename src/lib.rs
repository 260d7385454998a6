//! faro replaces Apache Spark's External Shuffle Service.
//!
//! This crate offers the [`client`], which speaks to faro and to Spark's own service alike,
//! and a [`Server`] to run faro inside another program.

mod admin;
mod auth;
mod bench;
mod cli;
pub mod client;
mod conf;
mod connection;
mod engine;
mod fetch;
mod lanes;
mod limits;
mod metrics;
mod rpc;
mod server;
mod service;
mod shuffle;
mod wire;

#[doc(hidden)]
pub use cli::main;
pub use server::{Server, ServerBuilder, ServerError};

/// Private modules, opened to this repository's tests, benchmarks and fuzz targets. Not stable.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    macro_rules! open {
        ($($name:ident),*) => {$(
            #[allow(unused_imports)]
            pub mod $name {
                pub use crate::$name::*;
            }
        )*};
    }
    open!(
        auth, bench, conf, connection, engine, fetch, lanes, limits, metrics, service, shuffle,
        wire
    );
}
