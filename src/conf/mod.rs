//! Spark's settings: their values, their units, and where each was written.

mod file;
mod keys;
mod references;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

pub use file::read_bounded;

use crate::limits::service::PROPERTIES_FILE_BYTES_MAX;

/// Spark keys from a properties file and from `--conf`. A later value replaces an earlier one.
#[derive(Default)]
pub struct SparkConf {
    entries: BTreeMap<String, Entry>,
}

struct Entry {
    written: String,
    /// Where the operator wrote it: a file and line, or `--conf`.
    origin: String,
    /// With its references replaced. Set when the key is first read.
    value: OnceLock<String>,
}

/// A setting that cannot be used. The message says where it was written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfError(String);

impl ConfError {
    pub fn because(&self, why: impl Display) -> Self {
        Self(format!("{self}: {why}"))
    }
}

/// A key that faro passes over, and that was probably meant as one which it uses.
#[derive(Debug, thiserror::Error)]
#[error("{what} has no effect; did you mean {meant}?")]
pub struct NearMiss {
    what: String,
    pub meant: &'static str,
    /// Whether it would have turned on a protection that is off.
    pub leaves_unprotected: bool,
}

impl SparkConf {
    pub fn from_file(path: &Path) -> Result<Self, ConfError> {
        let name = path.display().to_string();
        let bytes = read_bounded(path, PROPERTIES_FILE_BYTES_MAX)
            .map_err(|error| ConfError(format!("cannot read {name}: {error}")))?;
        Self::from_properties(&bytes, &name)
    }

    fn from_properties(bytes: &[u8], name: &str) -> Result<Self, ConfError> {
        let settings = file::parse(bytes).map_err(|why| ConfError(format!("{name} {why}")))?;
        let mut conf = Self::default();
        for (key, value, line) in settings {
            conf.insert(&key, &value, format!("{name} line {line}"));
        }
        Ok(conf)
    }

    /// Sets a key as `--conf` does, which trims nothing from the value.
    pub fn set(&mut self, key: &str, value: &str) {
        self.insert(key, value, "--conf".into());
    }

    fn insert(&mut self, key: &str, value: &str, origin: String) {
        let entry = Entry { written: value.into(), origin, value: OnceLock::new() };
        self.entries.insert(key.trim().into(), entry);
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let entry = self.entries.get(key)?;
        let written = |key: &str| self.entries.get(key).map(|entry| entry.written.as_str());
        Some(entry.value.get_or_init(|| references::expand(key, &entry.written, &written)))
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
            let power = match unit {
                "" | "b" => 0,
                "k" | "kb" | "ki" | "kib" => 1,
                "m" | "mb" | "mi" | "mib" => 2,
                "g" | "gb" | "gi" | "gib" => 3,
                "t" | "tb" | "ti" | "tib" => 4,
                "p" | "pb" | "pi" | "pib" => 5,
                _ => return None,
            };
            count.checked_mul(1 << (10 * power))
        })
    }

    /// A time such as `120s`. A bare number counts seconds. As in Spark, a negative time is zero.
    pub fn duration(&self, key: &str) -> Result<Option<Duration>, ConfError> {
        self.typed(key, "a time such as 500ms, 120s, 10min or 1h", |text| {
            let magnitude = text.strip_prefix('-');
            let (count, unit) = split_unit(magnitude.unwrap_or(text))?;
            let count = if magnitude.is_some() { 0 } else { count };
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
        // A reference may have brought in a secret, so the message quotes what was written.
        let written = &self.entries[key].written;
        parse(&value.trim().to_ascii_lowercase())
            .map(Some)
            .ok_or_else(|| self.invalid(key, format_args!("{written:?} is not {expected}")))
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
        let unread = self.entries.iter().filter(|(_, e)| e.value.get().is_none());
        unread.map(|(key, _)| key.as_str())
    }

    pub fn near_misses(&self) -> impl Iterator<Item = NearMiss> {
        self.unread_keys().filter(|key| !keys::is_used(key)).filter_map(|key| {
            let Entry { written, origin, .. } = &self.entries[key];
            // Where a line has lost its separator, its key holds the value, which may be a secret.
            let (meant, what) = match keys::misspelt_by(key) {
                Some(meant) => (meant, format!("{key:?} ({origin})")),
                None => (keys::buried_in(key, written)?, origin.clone()),
            };
            let leaves_unprotected = keys::PROTECTIONS.contains(&meant)
                && !written.trim().eq_ignore_ascii_case("false")
                && !self.entries.contains_key(meant);
            Some(NearMiss { what, meant, leaves_unprotected })
        })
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

/// The value of a flag. A bare number counts seconds, as it does in Spark.
pub fn time(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(value: &str) -> SparkConf {
        SparkConf::from_iter([("k", value)])
    }

    fn read(text: &str) -> Result<SparkConf, ConfError> {
        SparkConf::from_properties(text.as_bytes(), "spark.conf")
    }

    fn file(text: &str) -> SparkConf {
        read(text).unwrap()
    }

    #[test]
    fn reads_files_as_people_save_them() {
        let conf = file(
            "\u{feff}spark.a=1\r\n# note\r\n\r\n  b\t\t2 \t\r\nc : TRUE\rd /x,\\\n  /é\ne 5\\",
        );
        assert_eq!(conf.int("spark.a"), Ok(Some(1)));
        assert_eq!(conf.int("b"), Ok(Some(2)));
        assert_eq!(conf.bool("c"), Ok(Some(true)));
        assert_eq!(conf.get("d"), Some("/x,/é"));
        assert_eq!(conf.get("e"), Some("5"));
    }

    #[test]
    fn errors_name_the_line() {
        assert_eq!(
            file("# note\nspark.flag yes\n").bool("spark.flag").unwrap_err().to_string(),
            r#"spark.flag (spark.conf line 2): "yes" is not true or false"#
        );
        let error = read("a 1\r  spark.local.dir=C:\\users\n").unwrap_err();
        assert!(error.to_string().starts_with("spark.conf line 2: "), "{error}");
    }

    #[test]
    fn escapes_that_only_java_reads_cost_no_other_line() {
        let conf = file("# C:\\users\\\nspark.a 1\nspark.app.name \\ud83d\\\n\\ude80\nspark.b 2");
        assert_eq!([conf.get("spark.a"), conf.get("spark.b")], [Some("1"), Some("2")]);
        assert_eq!(conf.unread_keys().count(), 0);
    }

    #[test]
    fn other_formats_are_refused_and_stray_lines_are_not() {
        for text in [
            "<configuration>\n<name>\n  spark.authenticate\n</name>",
            "{\n  \"spark.authenticate\": true\n}",
            "spark:\n  authenticate: true",
            "export SPARK_DAEMON_JAVA_OPTS=-Dspark.authenticate=true",
            "s\0p\0a\0r\0k\0.\0a\0",
        ] {
            assert!(read(text).unwrap_err().0.contains("is not a file of Spark's"), "{text}");
        }
        for text in ["", "# only a comment", "[site]\nspark.a 1\n-XX:+UseG1GC"] {
            assert!(read(text).is_ok(), "{text}");
        }
    }

    #[test]
    fn values_keep_what_spark_keeps() {
        for (written, value) in [
            (r"s\n", "s\n"),
            (r"\rs\r\n \t\u0000", "\rs\r\n"),
            (r"\ s s\ ", "s s"),
            ("\u{a0}s\u{3000}\u{85}", "\u{a0}s\u{3000}\u{85}"),
            ("s\\\n  \u{a0}\\\u{a0}\\\\\u{a0}", "s\u{a0}\u{a0}\\\u{a0}"),
            (r"\uD83D\ude80 \\ud83d\\ude80", r"🚀 \ud83d\ude80"),
        ] {
            assert_eq!(file(&format!("spark.a {written}")).get("spark.a"), Some(value));
        }
        assert_eq!(one(" 1\n").get("k"), Some(" 1\n"));
        assert_eq!(one(" 1\n").int("k"), Ok(Some(1)));
    }

    #[test]
    fn units_are_sparks() {
        for (text, bytes) in
            [("7", 7), ("7b", 7), ("2K", 2048), ("3mb", 3 << 20), ("1PiB", 1 << 50)]
        {
            assert_eq!(one(text).bytes("k"), Ok(Some(bytes)));
        }
        for (text, millis) in
            [("2", 2000), ("5ms", 5), ("1M", 60_000), ("2min", 120_000), ("-1", 0), ("-5s", 0)]
        {
            assert_eq!(one(text).duration("k"), Ok(Some(Duration::from_millis(millis))));
        }
        for text in ["", "m", "1.5m", "--1", "1 m", "1x", "99999999999999999p", "99999999999999d"] {
            assert!(one(text).bytes("k").is_err(), "{text}");
            assert!(one(text).duration("k").is_err(), "{text}");
        }
        assert!(one("70000").int::<u16>("k").is_err());
    }

    #[test]
    fn remembers_which_keys_were_read() {
        let mut conf = SparkConf::from_iter([("a", "1"), ("b", "2")]);
        conf.set("a", "3");
        assert_eq!(conf.get("a"), Some("3"));
        assert_eq!(conf.unread_keys().collect::<Vec<_>>(), ["b"]);
    }

    #[test]
    fn a_near_miss_never_shows_a_value() {
        let conf = SparkConf::from_iter([
            ("--conf", "spark.authenticate.secret=hunter2"),
            ("-Dspark.authenticate.secret,hunter2", ""),
            ("spark.authenticate.secrte", "hunter2"),
            ("spark.driver.extraJavaOptions", "-Dspark.authenticate=true"),
        ]);
        let said: Vec<_> = conf.near_misses().map(|miss| miss.to_string()).collect();
        assert_eq!(said.len(), 3);
        for text in said {
            assert!(text.ends_with("spark.authenticate.secret?") && !text.contains("hunter2"));
        }
    }
}
