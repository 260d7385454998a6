//! Spark's references inside a value: `${env:NAME}` and `${another.key}`.

use std::env;

use crate::limits::service::REFERENCES_MAX;

/// Spark takes these as they are written, so its applications use that very secret and directory.
const LITERAL_KEYS: [&str; 2] = ["spark.authenticate.secret", "spark.local.dir"];

/// Gives another key's value as it was written.
type Lookup<'a, 'conf> = &'a dyn Fn(&str) -> Option<&'conf str>;

/// As in Spark, a reference to something that is not set stays as it is.
pub fn expand(key: &str, value: &str, lookup: Lookup) -> String {
    let mut references_left = if LITERAL_KEYS.contains(&key) { 0 } else { REFERENCES_MAX };
    let mut expanded = String::new();
    append(&mut expanded, value, lookup, &mut references_left);
    expanded
}

fn append(expanded: &mut String, mut text: &str, lookup: Lookup, references_left: &mut usize) {
    while *references_left > 0
        && let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        *references_left -= 1;
        expanded.push_str(before);
        let target = match name.strip_prefix("env:") {
            Some(variable) => env::var(variable).ok(),
            None => lookup(name).map(Into::into),
        };
        match target {
            Some(target) => append(expanded, &target, lookup, references_left),
            None => expanded.extend(["${", name, "}"]),
        }
        text = after;
    }
    expanded.push_str(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_replaced_where_spark_replaces_them() {
        let settings =
            [("dir", "/etc/${name}"), ("name", "spark"), ("circle", "${circle}${circle}")];
        let lookup = |key: &str| settings.iter().find(|(name, _)| *name == key).map(|pair| pair.1);
        let path = env::var("PATH").unwrap();
        assert_eq!(
            expand("k", "${dir}/${env:PATH}.pem", &lookup),
            format!("/etc/spark/{path}.pem")
        );
        let unknown = "${env:FARO_UNSET} ${system:user.name} ${env:} ${open";
        assert_eq!(expand("k", unknown, &lookup), unknown);
        assert!(expand("k", "${circle}", &lookup).starts_with("${circle}"));
        assert_eq!(expand("spark.authenticate.secret", "${name}", &lookup), "${name}");
    }
}
