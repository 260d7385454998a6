//! Spark's settings: its keys, its units and its properties file syntax.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use java_properties::{LineContent, PropertiesIter};

use crate::limits::service::PROPERTIES_FILE_BYTES_MAX;

/// Spark keys from a properties file and from `--conf`. A later value replaces an earlier one.
#[derive(Default)]
pub struct SparkConf {
    entries: BTreeMap<String, Entry>,
}

struct Entry {
    value: String,
    /// Where the operator wrote it: a file and line, or `--conf`.
    origin: String,
    was_read: AtomicBool,
}

/// A setting that cannot be used. The message says where it was written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfError(String);

impl SparkConf {
    pub fn from_file(path: &Path) -> Result<Self, ConfError> {
        let name = path.display();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(PROPERTIES_FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
            .map_err(|error| ConfError(format!("cannot read {name}: {error}")))?;
        if bytes.len() as u64 > PROPERTIES_FILE_BYTES_MAX {
            return Err(ConfError(format!(
                "{name} is larger than the {PROPERTIES_FILE_BYTES_MAX} bytes that a properties \
                 file may have"
            )));
        }
        Self::from_properties(&bytes, &name.to_string())
    }

    fn from_properties(bytes: &[u8], name: &str) -> Result<Self, ConfError> {
        // Without a final line break the parser drops a last line that ends in a backslash.
        let text = encoding_rs::UTF_8.decode(bytes).0 + "\n";
        let mut conf = Self::default();
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            let line = line.map_err(|error| {
                let number = error.line_number().unwrap_or_default();
                ConfError(format!(
                    "{name} line {number}: malformed \\u escape; write a backslash as \\\\"
                ))
            })?;
            let origin = format!("{name} line {}", line.line_number());
            if let LineContent::KVPair(key, value) = line.consume_content() {
                conf.insert(&key, &value, origin);
            }
        }
        Ok(conf)
    }

    /// Sets a key as `--conf` does.
    pub fn set(&mut self, key: &str, value: &str) {
        self.insert(key, value, "--conf".into());
    }

    fn insert(&mut self, key: &str, value: &str, origin: String) {
        let entry = Entry { value: value.trim().into(), origin, was_read: false.into() };
        self.entries.insert(key.trim().into(), entry);
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let entry = self.entries.get(key)?;
        entry.was_read.store(true, Ordering::Relaxed);
        Some(&entry.value)
    }

    /// `true` or `false`, in any letter case.
    pub fn bool(&self, key: &str) -> Result<Option<bool>, ConfError> {
        self.typed(key, "true or false", |text| text.parse().ok())
    }

    /// A whole number that fits `T`.
    pub fn int<T: TryFrom<i64>>(&self, key: &str) -> Result<Option<T>, ConfError> {
        self.typed(key, "a whole number in this setting's range", |text| {
            text.parse::<i64>().ok()?.try_into().ok()
        })
    }

    /// A size such as `100m`. A bare number counts bytes.
    pub fn bytes(&self, key: &str) -> Result<Option<u64>, ConfError> {
        self.typed(key, "a size such as 4096, 64k, 100m or 2g", |text| {
            let (count, unit) = split_unit(text)?;
            let prefix = unit.strip_suffix('b').unwrap_or(unit);
            let power = ["", "k", "m", "g", "t", "p"].iter().position(|each| *each == prefix)?;
            count.checked_mul(1 << (10 * power))
        })
    }

    /// A time such as `120s`. A bare number counts seconds.
    pub fn duration(&self, key: &str) -> Result<Option<Duration>, ConfError> {
        self.typed(key, "a time such as 500ms, 120s, 10min or 1h", |text| {
            let (count, unit) = split_unit(text)?;
            let micros = match unit {
                "us" => 1,
                "ms" => 1_000,
                "" | "s" => 1_000_000,
                "m" | "min" => 60_000_000,
                "h" => 3_600_000_000,
                "d" => 86_400_000_000,
                _ => return None,
            };
            count.checked_mul(micros).map(Duration::from_micros)
        })
    }

    fn typed<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, ConfError> {
        let Some(value) = self.get(key) else { return Ok(None) };
        parse(&value.to_ascii_lowercase())
            .map(Some)
            .ok_or_else(|| self.invalid(key, format_args!("{value:?} is not {expected}")))
    }

    /// An error that names the key and where it was set. It leaves out the value, which may be a
    /// secret.
    pub fn invalid(&self, key: &str, why: impl Display) -> ConfError {
        ConfError(match self.entries.get(key) {
            Some(entry) => format!("{key} ({}): {why}", entry.origin),
            None => format!("{key}: {why}"),
        })
    }

    /// The keys that nothing has asked for so far.
    pub fn unread_keys(&self) -> impl Iterator<Item = &str> {
        let unread = self.entries.iter().filter(|(_, e)| !e.was_read.load(Ordering::Relaxed));
        unread.map(|(key, _)| key.as_str())
    }
}

fn split_unit(text: &str) -> Option<(u64, &str)> {
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    Some((digits.parse().ok()?, unit))
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for SparkConf {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut conf = Self::default();
        pairs.into_iter().for_each(|(key, value)| conf.set(key.as_ref(), value.as_ref()));
        conf
    }
}

/// Shows keys only, since values may be secrets.
impl fmt::Debug for SparkConf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.entries.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(text: &str) -> SparkConf {
        SparkConf::from_properties(text.as_bytes(), "spark.conf").unwrap()
    }

    fn one(value: &str) -> SparkConf {
        SparkConf::from_iter([("k", value)])
    }

    #[test]
    fn reads_files_as_people_save_them() {
        let conf =
            file("\u{feff}a=1\r\n# note\r\n\r\n  b\t\t2 \t\r\nc : TRUE\rd /x,\\\n  /é\ne 5\\");
        assert_eq!(conf.int("a"), Ok(Some(1)));
        assert_eq!(conf.int("b"), Ok(Some(2)));
        assert_eq!(conf.bool("c"), Ok(Some(true)));
        assert_eq!(conf.get("d"), Some("/x,/é"));
        assert_eq!(conf.get("e"), Some("5"));
    }

    #[test]
    fn errors_name_the_line() {
        assert_eq!(
            file("# note\nflag yes\n").bool("flag").unwrap_err().to_string(),
            r#"flag (spark.conf line 2): "yes" is not true or false"#
        );
        let error = SparkConf::from_properties(b"a 1\nb C:\\users\n", "spark.conf").unwrap_err();
        assert!(error.to_string().starts_with("spark.conf line 2: "), "{error}");
    }

    #[test]
    fn units_are_sparks() {
        for (text, bytes) in [("7", 7), ("7b", 7), ("2K", 2048), ("3mb", 3 << 20), ("1p", 1 << 50)]
        {
            assert_eq!(one(text).bytes("k"), Ok(Some(bytes)));
        }
        for (text, millis) in [("2", 2000), ("5ms", 5), ("1M", 60_000), ("2min", 120_000)] {
            assert_eq!(one(text).duration("k"), Ok(Some(Duration::from_millis(millis))));
        }
        for text in ["", "m", "1.5m", "-1", "1 m", "1x", "99999999999999999p", "99999999999999d"] {
            assert!(one(text).bytes("k").is_err(), "{text}");
            assert!(one(text).duration("k").is_err(), "{text}");
        }
        assert!(one("70000").int::<u16>("k").is_err());
    }

    #[test]
    fn remembers_which_keys_were_read() {
        let mut conf = file("a 1\nb 2\n");
        conf.set("a", "3");
        assert_eq!(conf.get("a"), Some("3"));
        assert_eq!(conf.unread_keys().collect::<Vec<_>>(), ["b"]);
    }
}
