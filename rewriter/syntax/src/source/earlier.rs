//! What earlier runs wrapped, and how much of it this run takes away.

use syn::Expr;
use tch_checkpoint_policy::PolicyOption;

use crate::ast::peel;
use crate::call::Call;
use crate::find::{Form, Kind, Site};
use crate::invocation::Invocation;
use crate::layer::evident_name;
use crate::options::Options;

/// A site that an earlier run wrote, and that this run replaces.
#[derive(Clone, Debug)]
pub struct EarlierSite {
    /// Where it starts in the text that was given, counted from 1.
    pub line: usize,
    /// `name` or `Type::name`.
    pub function: String,
    /// What it wraps.
    pub kind: Kind,
    /// The field that it calls, where it wraps one call.
    pub label: String,
    /// Whether it was written as an attribute.
    pub is_attribute: bool,
    /// Whether this run makes the site again.
    pub is_kept: bool,
    /// Its policy options that this run does not give, each with its value as it was written.
    pub lost_options: Vec<(PolicyOption, String)>,
    /// Whether it had `impl = "reentrant"`, which this run does not give.
    pub loses_scheme: bool,
}

/// What an earlier edit says about its site.
pub(super) struct Written {
    pub(super) kind: Kind,
    label: String,
    policy: Vec<(PolicyOption, String)>,
    pub(super) is_reentrant: bool,
}

impl Written {
    /// The values are not checked, since an earlier release may have accepted other ones.
    pub(super) fn of_macro(kind: Kind, invocation: &Invocation) -> Self {
        let call = invocation.operands.first();
        let label = invocation.text_of("name").or(call.map(evident_name));
        let is_module = kind == Kind::Call && call.is_some_and(calls_a_field);
        let given = |option: PolicyOption| Some((option, invocation.text_of(option.name())?));
        Self {
            kind: if is_module { Kind::Module } else { kind },
            label: label.unwrap_or_default(),
            policy: PolicyOption::ALL.into_iter().filter_map(given).collect(),
            is_reentrant: false,
        }
    }

    /// A site of an attribute that the rewriter wrote.
    pub(super) fn of_site(site: &Site<'_>) -> Self {
        Self {
            kind: site.kind,
            label: site.label.clone(),
            policy: site.options.policy.entries().collect(),
            is_reentrant: site.options.is_reentrant(),
        }
    }

    /// Compares it with the `sites` that its function gets under the run's `options`.
    pub(super) fn compared_with(&self, sites: &[Site<'_>], options: &Options) -> EarlierSite {
        let successors: Vec<_> = sites.iter().filter(|site| self.is_like(site)).collect();
        // A mark in the source may give a site options that the run does not.
        let mut given = vec![options];
        given.extend(successors.iter().map(|site| &site.options));
        let is_given = |option: PolicyOption| {
            let mut entries = given.iter().flat_map(|one| one.policy.entries());
            entries.any(|(set, _)| set == option)
        };
        let mut lost_options = self.policy.clone();
        lost_options.retain(|(option, _)| !is_given(*option));
        EarlierSite {
            line: 0,
            function: String::new(),
            kind: self.kind,
            label: self.label.clone(),
            is_attribute: false,
            is_kept: !successors.is_empty(),
            lost_options,
            loses_scheme: self.is_reentrant && given.iter().all(|one| one.scheme.is_none()),
        }
    }

    /// The text does not tell a builder's loop from another, nor a named field from a lone call.
    fn is_like(&self, site: &Site<'_>) -> bool {
        match self.kind {
            Kind::Loop | Kind::Builder => matches!(site.kind, Kind::Loop | Kind::Builder),
            // A model that is a closure of one expression is written as a lone call.
            Kind::Call | Kind::Module if site.kind == Kind::Whole => {
                matches!(site.form, Form::Expression(_))
            }
            Kind::Module | Kind::Tiles if site.label != self.label => false,
            Kind::Call | Kind::Module => matches!(site.kind, Kind::Call | Kind::Module),
            Kind::Whole | Kind::Tiles | Kind::Loss => site.kind == self.kind,
        }
    }
}

/// Whether `modules` could have chosen `expr`.
fn calls_a_field(expr: &Expr) -> bool {
    let layer = Call::of(expr).and_then(|call| call.named_layer().or(call.receiver));
    layer.is_some_and(|layer| matches!(peel(layer), Expr::Field(_)))
}
