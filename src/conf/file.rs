//! A properties file, such as `spark-defaults.conf`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use java_properties::{LineContent, PropertiesIter};
use regex::{Captures, Regex};

use super::keys;

pub fn read_bounded(path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(bytes_max as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > bytes_max {
        return Err(io::Error::other(format!("it is longer than {bytes_max} bytes")));
    }
    Ok(bytes)
}

/// Each key with its value and its line. An error follows on from the file's name.
pub fn parse(bytes: &[u8]) -> Result<Vec<(String, String, usize)>, String> {
    // Without a final line break the parser drops a last line that ends in a backslash.
    let text = respell(&encoding_rs::UTF_8.decode(bytes).0).replace("\r\n", "\n") + "\n";
    let lines: Vec<_> = text.split(['\r', '\n']).collect();
    let mut settings = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        match line.map(|line| (line.line_number(), line.consume_content())) {
            Ok((number, LineContent::KVPair(key, value))) => {
                // Spark keeps a line break that was written as an escape, and every other space.
                let value = value.trim_matches(|c| c <= ' ' && c != '\r' && c != '\n');
                settings.push((key.trim().to_owned(), value.into(), number));
            }
            Ok(_) => {}
            // Unlike Java, the parser looks for \u in comments. That must not stop faro.
            Err(error) => {
                let number = error.line_number().unwrap_or_default();
                let line = lines.get(number.saturating_sub(1)).unwrap_or(&"").trim_start();
                if line.split([' ', '\t', '=', ':']).next().is_some_and(keys::is_used) {
                    return Err(format!(
                        "line {number}: faro cannot read this \\u escape; write the character \
                         itself, or a backslash as \\\\"
                    ));
                }
            }
        }
    }
    // Any text is a valid properties file, so only its keys show that it is in another format.
    let is_sparks = settings.iter().any(|(key, ..)| key.to_ascii_lowercase().starts_with("spark."));
    if text.trim_start().starts_with(['<', '{']) || !(settings.is_empty() || is_sparks) {
        return Err("is not a file of Spark's settings. Write one setting on each line, as in \
                    spark-defaults.conf: spark.authenticate true"
            .into());
    }
    Ok(settings)
}

/// The parser refuses a surrogate pair, and drops a no-break space that begins a continued line.
/// This spells both in the other way. The pattern's last part steps over all other escapes.
fn respell(text: &str) -> String {
    let pattern = r"\\u((?i)d[89ab][0-9a-f]{2})\\u((?i)d[c-f][0-9a-f]{2})|([\s--[\t-\r ]])|\\.";
    let replace = |found: &Captures| {
        let unit = |at| u16::from_str_radix(found.get(at)?.as_str(), 16).ok();
        match (unit(1), unit(2), found.get(3)) {
            (Some(high), Some(low), _) => String::from_utf16_lossy(&[high, low]),
            (.., Some(space)) => format!("\\{}", space.as_str()),
            _ => found[0].to_owned(),
        }
    };
    Regex::new(pattern).expect("the pattern is valid").replace_all(text, replace).into()
}
