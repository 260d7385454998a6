//! Why a request gets a failure reply.

use std::fmt::Display;

use crate::limits::FAILURE_BYTES_MAX;
use crate::shuffle::ReadError;

/// What a failure reply says, and the label that it is counted under.
#[derive(Debug, Clone)]
pub struct Failure {
    pub cause: &'static str,
    pub text: String,
}

impl Failure {
    pub fn new(cause: &'static str, text: impl Display) -> Self {
        let mut text = text.to_string();
        while text.len() > FAILURE_BYTES_MAX {
            text.pop();
        }
        Self { cause, text }
    }

    pub fn bad_request(text: impl Display) -> Self {
        Self::new("bad_request", text)
    }

    pub fn unregistered(app_id: &str, exec_id: &str) -> Self {
        let text = format_args!("Executor is not registered (appId={app_id}, execId={exec_id})");
        Self::new("executor_unknown", text)
    }
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        Self::new(error.cause(), error)
    }
}
