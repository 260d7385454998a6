//! The operator's list of live applications.
//!
//! An id that is misread costs a running job its files. So the file has no syntax to get wrong: an
//! application is live if its id stands as a word anywhere in it, whatever lies around it.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::owners::Retention;
use super::table::Testimony;
use super::verdict::Sign;
use crate::limits::retention::{LIVE_LIST_BYTES_MAX, LIVE_LIST_SKEW_MAX, LOOK_DEADLINE};
use crate::shuffle::layout::spark_name;

pub(super) async fn consult(retention: &Retention) {
    let Some(options) = retention.options.list.clone() else { return };
    // First, so that an application is judged only by a list that was read after it came.
    let ids = retention.ids();
    let reading = async {
        let turn = retention.reading_list.clone().lock_owned().await;
        spawn_blocking(move || (LiveList::read(&options.path, options.max_age), turn)).await.ok()
    };
    let list = timeout(LOOK_DEADLINE, reading).await.ok().flatten().map(|(list, _turn)| list);
    let answer =
        list.unwrap_or_else(|| Err("its list's disk does not answer".into())).map(|list| {
            let names =
                ids.iter().map(|id| spark_name(id).to_owned()).filter(|name| !name.is_empty());
            let (running, ended) = names.partition(|name| list.is_live(name));
            Testimony { running, ended, written: Some(list.written) }
        });
    retention.shared.metrics().sweeper_blocked.set(answer.is_err().into());
    retention
        .hear_answer(Sign::List, answer.map_err(|why| format!("the sweeper is held up: {why}")));
}

pub struct LiveList {
    words: HashSet<String>,
    written: SystemTime,
}

/// What Spark's ids are made of, and all that Kubernetes allows in the label that carries one.
fn is_id_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

fn normal(word: &str) -> String {
    word.trim_matches(['.', '-', '_']).to_ascii_lowercase()
}

impl LiveList {
    /// Blocks. An error says why the list cannot be trusted, and how to mend that.
    pub fn read(path: &Path, max_age: Duration) -> Result<Self, String> {
        let name = path.display();
        let unreadable = |error| format!("cannot read {name}: {error}; see --live-apps");
        // O_NONBLOCK keeps a FIFO from blocking the open.
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let file = opened.map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        if !metadata.is_file() || metadata.len() > LIVE_LIST_BYTES_MAX {
            let mib = LIVE_LIST_BYTES_MAX >> 20;
            return Err(format!("{name} is not a regular file of at most {mib} MiB"));
        }
        let (written, now) = (metadata.modified().map_err(unreadable)?, SystemTime::now());
        let age = now.duration_since(written).unwrap_or_default();
        if age > max_age {
            let max_age = humantime::format_duration(max_age);
            return Err(format!(
                "{name} is older than --live-apps-max-age, {max_age}; check what writes it"
            ));
        }
        if written > now + LIVE_LIST_SKEW_MAX {
            return Err(format!("{name} is dated in the future; check its writer's clock"));
        }
        let mut bytes = Vec::new();
        file.take(LIVE_LIST_BYTES_MAX).read_to_end(&mut bytes).map_err(unreadable)?;
        let words = words(&bytes).map_err(|why| format!("{name} {why}"))?;
        Ok(Self { words, written: written.min(now) })
    }

    /// An id that no list could name always counts as live.
    fn is_live(&self, id: &str) -> bool {
        let word = normal(id);
        word.is_empty() || !id.chars().all(is_id_character) || self.words.contains(&word)
    }
}

fn words(bytes: &[u8]) -> Result<HashSet<String>, &'static str> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains(|c: char| c.is_control() && !c.is_whitespace()) {
        return Err("is not plain text; save it as UTF-8, without colours");
    }
    let lines = text.split(['\n', '\r']).filter(|line| !line.trim_start().starts_with('#'));
    let says_none = lines.clone().any(|line| line.trim().eq_ignore_ascii_case("none"));
    let words = lines.flat_map(|line| line.split(|c| !is_id_character(c))).map(normal);
    let words: HashSet<_> = words.collect();
    // A command that fails leaves an empty file behind, or an error page.
    if !says_none && !words.iter().any(|word| is_sparks_id(word)) {
        return Err("names no Spark application; if none is live, write a line that says none");
    }
    Ok(words)
}

/// As Kubernetes, a standalone master and YARN make them: a prefix, and a time or a UUID.
fn is_sparks_id(word: &str) -> bool {
    ["spark-", "app-", "application_"].iter().any(|prefix| word.starts_with(prefix))
        && word.split(|c: char| !c.is_ascii_hexdigit()).any(|digits| digits.len() >= 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: [&str; 3] = [
        "spark-5f1c0e7a9b3d4c62a8e1f0b7d2c94e35",
        "app-20260101120000-0001",
        "app-20260101120000-0",
    ];

    fn list(bytes: &[u8]) -> LiveList {
        LiveList { words: words(bytes).unwrap(), written: SystemTime::now() }
    }

    #[test]
    fn finds_ids_however_the_list_was_made() {
        let forms = [
            "<1>\n<2>\n",
            "\u{feff}<1> \r\n\r\n\t<2>",
            "# <3>\r<1> # nightly\r<2>",
            "<1> <2>.",
            "'<1>';\"<2>\",",
            r#"{"activeapps":[{"id":"<1>"},{"id":"<2>"}]}"#,
            "NAME   ID\netl    <1>\nadhoc  <2>\n",
        ];
        for form in forms {
            let text = form.replace("<1>", IDS[0]).replace("<2>", IDS[1]).replace("<3>", IDS[2]);
            let marked = format!("\u{feff}{text}");
            let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for bytes in [text.to_uppercase().into_bytes(), text.into_bytes(), utf16] {
                assert_eq!(IDS.map(|id| list(&bytes).is_live(id)), [true, true, false], "{form}");
            }
        }
    }

    #[test]
    fn any_doubt_keeps_an_application() {
        let untrusted: [&[u8]; 8] = [
            b"",
            b" \n",
            b"# none\n",
            b"[]",
            b"s\0p\0",
            b"none\n\x1b[1mspark-5f1c0e7a",
            b"Error from server (Forbidden): cannot list pods in the namespace \"spark-jobs-1\"",
            b"<html><p style=\"display: none\">503 Service Unavailable</p></html>",
        ];
        assert!(untrusted.iter().all(|bytes| words(bytes).is_err()));
        assert!(["my app", "a\"b", "é", "", "-"].iter().all(|id| list(b"none").is_live(id)));
    }
}
