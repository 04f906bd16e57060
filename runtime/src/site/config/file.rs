//! Configurations in TOML.

use std::path::Path;

use tch_checkpoint_policy::{Policy, PolicyError, closest};
use toml_span::value::{Table, Value, ValueInner};

use super::rule::Rule;
use super::settings::Config;
use crate::base::error::ConfigError;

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
    let mut document = toml_span::parse(text).map_err(|error| syntax_error(text, &error))?;
    let ValueInner::Table(mut table) = document.take() else {
        return Err("it is not a table of options".into());
    };
    let rules = match remove(&mut table, "rules") {
        None => Vec::new(),
        Some(ValueInner::Array(rules)) => rules,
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

/// Says where the text is not TOML, and quotes that line.
fn syntax_error(text: &str, error: &toml_span::Error) -> String {
    let before = &text.as_bytes()[..error.span.start.min(text.len())];
    let index = before.iter().filter(|byte| **byte == b'\n').count();
    let line = text.lines().nth(index).unwrap_or_default().trim();
    format!("line {} is not TOML ({error}): {line}", index + 1)
}

fn remove<'a>(table: &mut Table<'a>, key: &str) -> Option<ValueInner<'a>> {
    table.remove(key).map(|mut value| value.take())
}

fn rule(mut entry: Value<'_>) -> Result<Rule, String> {
    let ValueInner::Table(mut table) = entry.take() else {
        return Err("it is not a table; start each rule with `[[rules]]`".into());
    };
    let mut glob = |key| match remove(&mut table, key) {
        None => Ok(None),
        Some(ValueInner::String(glob)) => Ok(Some(glob.into_owned())),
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

fn policy(table: &Table<'_>, other_keys: &[&str]) -> Result<Policy, String> {
    let entries = table
        .iter()
        .map(|(key, value)| (key.name.as_ref(), as_text(value)));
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

fn as_text(value: &Value<'_>) -> String {
    match value.as_ref() {
        ValueInner::String(text) => text.to_string(),
        ValueInner::Integer(number) => number.to_string(),
        ValueInner::Float(number) => format!("{number:?}"),
        ValueInner::Boolean(flag) => flag.to_string(),
        ValueInner::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join(", "),
        ValueInner::Table(_) => "a table".to_owned(),
    }
}
