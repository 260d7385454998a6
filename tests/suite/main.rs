//! Tests that drive faro from outside, as one binary so that they link once.

mod auth;
mod client;
mod service;
pub mod support;
mod wire;
mod yarn;
