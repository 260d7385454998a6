//! The wire client and its commands, against services that follow a script.

mod commands;
mod matching;
mod mock;
mod retries;
