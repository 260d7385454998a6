//! `spark-defaults.conf` as editors and people save it, slips included.

use super::{application, fetch, page};
use crate::support::Launcher;

const PLAIN: &str = "spark.local.dir <DIR>/données,<DIR>/b\n\
                     # The cache\n\
                     spark.shuffle.service.index.cache.size 7m\n";

#[test]
fn every_form_gives_the_same_settings() {
    let mut launcher = Launcher::default().env("CACHE_MIB", "7");
    launcher.roots.clear();
    let dir = launcher.scratch().to_str().unwrap().to_owned();
    let plain = PLAIN.replace("<DIR>", &dir);
    let notepad = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let forms = [
        notepad.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        notepad.into_bytes(),
        plain.trim_end().replace('\n', "\r").replace(' ', "\t\t").into(),
        plain.replace(' ', " = ").replace('\n', " \t\n\n  ").replace("7m", "7MB").into(),
        plain.replace(',', ",\\\n    ").replace('é', "\\u00e9").into(),
        format!("# from C:\\users\\spark\nspark.app.name \\ud83d\\ude80\n{plain}").into(),
        plain.replace("7m", "${env:CACHE_MIB}${unit}\nunit MiB").into(),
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

#[test]
fn a_space_around_a_local_directory_is_named() {
    let mut launcher = Launcher::default();
    let dir = launcher.roots.remove(0).display().to_string();
    let list = format!("{dir}, /b");
    for (launcher, source) in [
        (launcher.clone().conf("spark.local.dir", &list), "spark.local.dir (--conf)"),
        (launcher.clone().env("SPARK_LOCAL_DIRS", &list), "SPARK_LOCAL_DIRS"),
        (launcher.clone().args(["--local-dir", &list]), "--local-dir"),
    ] {
        let said = launcher.refusal();
        assert!(said.contains(&format!(r#"{source}: " /b" begins with a space"#)), "{said}");
    }
    // A list that is not in force does not matter.
    let launcher = launcher.conf("spark.local.dir", &list);
    let faro = launcher.env("SPARK_LOCAL_DIRS", format!("{dir} ,~/b")).start();
    assert!(faro.log().contains("ends with a space"));
    assert!(faro.log().contains(r#""~/b" is relative"#));
    assert_eq!(page(&faro, "/status")["disks"][0]["dir"], format!("{dir} "));
}

#[test]
fn a_near_miss_is_named_with_its_line_and_the_right_spelling() {
    let launcher = Launcher::default().conf("spark.authenticat", "true");
    let file = launcher.scratch().join("spark-defaults.conf");
    let text = "spark.app.name a\nspark.network.crypto.enable true\n-Dspark.ssl.rpc.enabled=true";
    std::fs::write(&file, text).unwrap();
    let log = launcher.args(["--properties-file"]).args([file]).start().log();
    for said in [
        r#""spark.authenticat" (--conf) has no effect; did you mean spark.authenticate?"#,
        "line 2) has no effect; did you mean spark.network.crypto.enabled?",
        "did you mean spark.ssl.rpc.enabled?",
    ] {
        assert!(log.contains(said), "no {said} in {log}");
    }
}

#[test]
fn a_file_in_another_format_is_refused() {
    let launcher = Launcher::default();
    let file = launcher.scratch().join("yarn-site.xml");
    let property = "<property>\n<name>spark.authenticate</name>\n<value>true</value>\n</property>";
    std::fs::write(&file, format!("<configuration>\n{property}\n</configuration>")).unwrap();
    let said = launcher.args(["--properties-file"]).args([file]).refusal();
    assert!(said.contains("yarn-site.xml is not a file of Spark's settings"), "{said}");
}

#[test]
fn with_a_timeout_of_zero_or_less_peers_are_served() {
    for timeout in ["0", "-1"] {
        let faro = Launcher::default().conf("spark.shuffle.io.connectionTimeout", timeout).start();
        fetch(&faro, &application(&faro, "app"));
    }
}
