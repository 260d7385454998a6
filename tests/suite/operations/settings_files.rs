//! One `spark-defaults.conf`, saved in the ways that editors and people save it.

use super::page;
use crate::support::Launcher;

const PLAIN: &str = "spark.local.dir <DIR>/données,<DIR>/b\n\
                     # The cache\n\
                     spark.shuffle.service.index.cache.size 7m\n";

#[test]
fn every_form_gives_the_same_settings() {
    let mut launcher = Launcher::default();
    launcher.roots.clear();
    let dir = launcher.scratch().to_str().unwrap().to_owned();
    let plain = PLAIN.replace("<DIR>", &dir);
    let notepad = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let forms = [
        notepad.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        notepad.into_bytes(),
        plain.trim_end().replace('\n', "\r").replace(' ', "\t\t").into(),
        plain.replace(' ', " = ").replace('\n', " \t\n\n  ").replace("7m", "7MB").into(),
        plain.replace(',', ", \\\n    ").replace('é', "\\u00e9").into(),
        // A comment in Latin-1, and a value that a later line replaces.
        [b"# r\xe9glages\nspark.local.dir /old\n", plain.as_bytes()].concat(),
    ];
    for form in forms {
        let file = launcher.scratch().join("spark-defaults.conf");
        std::fs::write(&file, &form).unwrap();
        let faro = launcher.clone().args(["--properties-file"]).args([file]).start();
        let (status, form) = (page(&faro, "/status"), form.escape_ascii());
        assert_eq!(status["index_cache_max_bytes"], 7 << 20, "{form}");
        let disks = [0, 1].map(|at| status["disks"][at]["dir"].clone());
        assert_eq!(disks, [format!("{dir}/données"), format!("{dir}/b")], "{form}");
    }
}
