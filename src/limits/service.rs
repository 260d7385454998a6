//! Bounds on settings, the state store, the control socket and the stages of start and stop.
