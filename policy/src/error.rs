//! Why an option was refused, and what to write instead.

use std::fmt;

use crate::option::PolicyOption;
use crate::values::without_total;

/// An option that is unknown, has a bad value, or contradicts another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PolicyError {
    /// No option has this name.
    UnknownOption(String),
    /// The option does not take this value.
    BadValue {
        /// The option's name.
        option: &'static str,
        /// The value as it was written.
        value: String,
        /// What the option takes.
        expected: &'static str,
    },
    /// A size is a number without a unit, and too small to have been meant as bytes.
    MissingUnit {
        /// The option's name.
        option: &'static str,
        /// The number as it was written.
        value: String,
    },
    /// Two options cannot hold together.
    Conflict {
        /// The two options' names.
        options: [&'static str; 2],
        /// Why they cannot.
        reason: &'static str,
    },
}

impl PolicyError {
    pub(crate) fn bad_value(option: PolicyOption, value: impl Into<String>) -> Self {
        Self::BadValue {
            option: option.name(),
            value: value.into(),
            expected: option.expected(),
        }
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownOption(name) if name == "preserve_rng_state" => f.write_str(
                "there is no `preserve_rng_state`: replay always draws the numbers that forward \
                 drew, since anything else only buys wrong gradients; remove the option",
            ),
            Self::UnknownOption(name) => {
                let names = PolicyOption::ALL.map(PolicyOption::name);
                write!(f, "unknown option `{name}`; ")?;
                match closest(name, names) {
                    Some(near) => write!(f, "did you mean `{near}`?"),
                    None => write!(f, "the policy options are `{}`", names.join("`, `")),
                }
            }
            Self::BadValue {
                option,
                value,
                expected,
            } => write!(f, "`{option}` cannot be `{value}`; write {expected}"),
            Self::MissingUnit { option, value } => {
                if let Some(number) = without_total(value) {
                    return write!(
                        f,
                        "`{option}` needs a unit; did you mean \"{number}GiB total\" or \
                         \"{number}MiB total\"?"
                    );
                }
                write!(
                    f,
                    "`{option}` needs a unit, since {value} alone counts bytes; "
                )?;
                write!(f, "did you mean \"{value}GiB\"")?;
                let is_share = value.parse().is_ok_and(|number: f64| number <= 100.0);
                if *option == PolicyOption::Budget.name() && is_share {
                    write!(f, ", \"{value}%\"")?;
                }
                write!(f, " or \"{value}MiB\"?")
            }
            Self::Conflict {
                options: [one, other],
                reason,
            } => write!(
                f,
                "`{one}` conflicts with `{other}`: {reason}; remove one of them"
            ),
        }
    }
}

impl std::error::Error for PolicyError {}

/// The candidate that `word` is most likely a misspelling of, if one is near enough.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let tolerance = word.chars().count().div_ceil(3);
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(word, candidate), candidate))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, candidate)| (*distance, candidate.len()))
        .map(|(_, candidate)| candidate)
}
