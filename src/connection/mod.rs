//! One peer's protocol state. Bytes in, actions out, time supplied by the caller.
