//! Settings, start order, drain and takeover.
