//! Spark's settings: keys, units and file syntax.
