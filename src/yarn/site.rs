//! Settings that Spark's service takes from the NodeManager's files, and faro from its own.

use std::collections::BTreeMap;

use crate::conf::SparkConf;
use crate::shuffle::merge::{IDLE_IMPLEMENTATION, IMPLEMENTATION_KEY};

/// Those that decide what an application gets, with their defaults. The service reports the same.
const COMPARED: [(&str, &str); 3] = [
    (IMPLEMENTATION_KEY, IDLE_IMPLEMENTATION),
    ("spark.network.crypto.cipher", "AES/CTR/NoPadding"),
    ("spark.network.crypto.authEngineVersion", "1"),
];

/// The compared settings that faro was not given. One that it was given is the operator's choice.
pub struct Defaults(Vec<(&'static str, &'static str)>);

impl Defaults {
    pub fn of(conf: &SparkConf) -> Self {
        Self(COMPARED.into_iter().filter(|(key, _)| conf.get(key).is_none()).collect())
    }

    /// A line for each of them to which the NodeManager gives another value.
    pub fn mismatches(&self, site: &BTreeMap<String, String>) -> Vec<String> {
        let describe = |(key, default): &(&str, &str)| {
            let value = site.get(*key).filter(|value| !value.eq_ignore_ascii_case(default))?;
            Some(format!(
                "the NodeManager has {key} set to {value:?}, and faro uses {default}; give faro \
                 the value that you want with --conf"
            ))
        };
        self.0.iter().filter_map(describe).collect()
    }
}
