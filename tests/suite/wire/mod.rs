//! The codec: Spark's own bytes, arbitrary splits of the input, and bad input.

mod framing;
mod vectors;
