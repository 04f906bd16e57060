//! A policy for the sites whose name or layer type matches a glob.

use std::fmt;

use tch_checkpoint_policy::Policy;
use wildmatch::WildMatch;

use crate::base::site::SiteInfo;

/// A policy for some sites. In a glob, `*` stands for any text and `?` for one character.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    pub(super) name: Option<String>,
    pub(super) layer_type: Option<String>,
    pub(super) policy: Policy,
}

impl Rule {
    /// Matches a site's full name (`Block::forward.mlp`), or its field's name alone (`mlp`).
    pub fn for_name(glob: impl Into<String>, policy: Policy) -> Self {
        Self {
            name: Some(glob.into()),
            layer_type: None,
            policy,
        }
    }

    /// Matches the name of the layer's type, without its path or its parameters.
    pub fn for_type(glob: impl Into<String>, policy: Policy) -> Self {
        Self {
            name: None,
            layer_type: Some(glob.into()),
            policy,
        }
    }

    /// Narrows a rule for a name to layers of a matching type.
    pub fn and_type(self, glob: impl Into<String>) -> Self {
        Self {
            layer_type: Some(glob.into()),
            ..self
        }
    }

    pub(super) fn matches(&self, site: &SiteInfo) -> bool {
        let fits = |glob: &str, text: &str| !text.is_empty() && WildMatch::new(glob).matches(text);
        if let Some(glob) = &self.name
            && !fits(glob, &site.name)
            && !fits(glob, site.label)
        {
            return false;
        }
        match &self.layer_type {
            Some(glob) => fits(glob, site.layer_type.unwrap_or("")),
            None => true,
        }
    }

    /// What to tell the user when the rule matched none of `sites`.
    pub(super) fn advice(&self, sites: &[&SiteInfo]) -> String {
        let describe = |site: &&SiteInfo| match site.layer_type {
            Some(layer_type) => format!("`{}` (type `{layer_type}`)", site.name),
            None => format!("`{}`", site.name),
        };
        let existing = match sites {
            [] => "there are no sites".to_owned(),
            _ => format!(
                "the sites are {}",
                sites.iter().map(describe).collect::<Vec<_>>().join(", ")
            ),
        };
        let (flag, glob, placeholder) = match (&self.name, &self.layer_type) {
            (Some(name), _) => (
                "--modules",
                name.rsplit('.').next().unwrap_or(name),
                "FIELD",
            ),
            (None, layer_type) => ("--types", layer_type.as_deref().unwrap_or("*"), "TYPE"),
        };
        // The rewriter takes whole names.
        let value = if glob.contains(['*', '?', ':']) {
            placeholder
        } else {
            glob
        };
        format!(
            "{self} matched no site in the first step; {existing}; to add one, run \
             `cargo checkpoint-rewrite --loops {flag} {value}` with the flags of your last run"
        )
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.iter().map(|glob| format!("name `{glob}`"));
        let layer_type = self.layer_type.iter().map(|glob| format!("type `{glob}`"));
        write!(
            f,
            "the rule for {}",
            name.chain(layer_type).collect::<Vec<_>>().join(" and ")
        )
    }
}
