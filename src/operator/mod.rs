//! What operators reach: the control socket, the admin port, the reports on both, and the doctor.

pub mod admin;
mod budgets;
pub mod channel;
pub mod checkup;
pub mod control;
pub mod reports;
pub mod waits;
