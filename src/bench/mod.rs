//! The workload generator and its reports.
