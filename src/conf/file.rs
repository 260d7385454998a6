//! A properties file, such as `spark-defaults.conf`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use super::{ConfError, SparkConf, keys};
use crate::limits::service::PROPERTIES_FILE_BYTES_MAX;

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
        let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n") + "\n";
        let lines: Vec<_> = text.split(['\r', '\n']).collect();
        let mut conf = Self::default();
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            match line {
                Ok(line) => {
                    let origin = format!("{name} line {}", line.line_number());
                    if let LineContent::KVPair(key, value) = line.consume_content() {
                        conf.insert(&key, &value, origin);
                    }
                }
                // Unlike Java, the parser looks for \u in comments, and refuses surrogate pairs.
                // That must not stop faro over a line which it has no use for.
                Err(error) => {
                    let number = error.line_number().unwrap_or_default();
                    let line = lines.get(number.saturating_sub(1)).unwrap_or(&"").trim_start();
                    if line.split([' ', '\t', '=', ':']).next().is_some_and(keys::is_used) {
                        return Err(ConfError(format!(
                            "{name} line {number}: faro cannot read this \\u escape; write the \
                             character itself, or a backslash as \\\\"
                        )));
                    }
                }
            }
        }
        // Any text is a valid properties file, so only its keys show that it is in another format.
        let is_sparks = |key: &String| key.to_ascii_lowercase().starts_with("spark.");
        let is_markup = text.trim_start().starts_with(['<', '{']);
        if is_markup || !(conf.entries.is_empty() || conf.entries.keys().any(is_sparks)) {
            return Err(ConfError(format!(
                "{name} is not a file of Spark's settings. Write one setting on each line, as in \
                 spark-defaults.conf: spark.authenticate true"
            )));
        }
        Ok(conf)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
