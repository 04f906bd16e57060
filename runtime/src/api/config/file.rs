//! Configurations in TOML.

use std::path::Path;

use tch_checkpoint_policy::{Policy, PolicyError, closest};
use toml::{Table, Value};

use super::{Config, ConfigError, Rule};

impl Config {
    /// Reads and checks a TOML file. See [`Config::from_toml`].
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let in_file = |problem: String| ConfigError::new(path.display(), problem);
        let text = std::fs::read_to_string(path)
            .map_err(|error| in_file(format!("cannot be read as UTF-8 text: {error}")))?;
        parse(&text).map_err(in_file)
    }

    /// Reads and checks TOML: policy options for the defaults, then a `[[rules]]` table for each
    /// rule, with a `name` or a `type` or both.
    ///
    /// ```
    /// let config = tch_checkpoint::Config::from_toml(
    ///     r#"
    ///     every = 2
    ///
    ///     [[rules]]
    ///     type = "Moe*"
    ///     keep = ["mm", "addmm"]
    ///     "#,
    /// )?;
    /// # Ok::<(), tch_checkpoint::ConfigError>(())
    /// ```
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        parse(text).map_err(|problem| ConfigError::new("the configuration", problem))
    }
}

fn parse(text: &str) -> Result<Config, String> {
    let mut table: Table = text.parse().map_err(|error| format!("{error}"))?;
    let rules = match table.remove("rules") {
        None => Vec::new(),
        Some(Value::Array(rules)) => rules,
        Some(_) => return Err("`rules` is a list; start each rule with `[[rules]]`".into()),
    };
    let mut config = Config::new(policy(&table, &["rules"])?);
    for (index, entry) in rules.into_iter().enumerate() {
        config =
            config.rule(rule(entry).map_err(|problem| format!("rule {}: {problem}", index + 1))?);
    }
    config.check().map_err(|error| error.to_string())?;
    Ok(config)
}

fn rule(entry: Value) -> Result<Rule, String> {
    let Value::Table(mut table) = entry else {
        return Err("it is not a table; start each rule with `[[rules]]`".into());
    };
    let mut glob = |key| match table.remove(key) {
        None => Ok(None),
        Some(Value::String(glob)) => Ok(Some(glob)),
        Some(_) => Err(format!("`{key}` is one glob in quotes, such as \"Moe*\"")),
    };
    let (name, layer_type) = (glob("name")?, glob("type")?);
    let policy = policy(&table, &["name", "type"])?;
    if name.is_none() && layer_type.is_none() {
        return Err("it needs a `name` or a `type` to match".into());
    }
    Ok(Rule {
        name,
        layer_type,
        policy,
    })
}

fn policy(table: &Table, other_keys: &[&str]) -> Result<Policy, String> {
    let entries = table
        .iter()
        .map(|(key, value)| (key.as_str(), as_text(value)));
    let entries: Vec<_> = entries.collect();
    Policy::parse(entries.iter().map(|(key, value)| (*key, value.as_str()))).map_err(|error| {
        let PolicyError::UnknownOption(key) = &error else {
            return error.to_string();
        };
        match (key.as_str(), closest(key, other_keys.iter().copied())) {
            ("impl" | "modules" | "whole", _) => format!(
                "`{key}` chooses which code is wrapped, which is fixed at compile time; give it to \
                 the attribute or to `cargo checkpoint-rewrite`"
            ),
            (_, Some(near)) => format!("unknown key `{key}`; did you mean `{near}`?"),
            (_, None) => error.to_string(),
        }
    })
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => format!("{number:?}"),
        Value::Boolean(flag) => flag.to_string(),
        Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join(", "),
        other => format!("a {}", other.type_str()),
    }
}
