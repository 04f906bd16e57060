//! Puts a job's questions to the finder, one group of functions at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::comments::{Comments, PREFIX};
use super::diagnostic::Diagnostic;
use super::items::{Items, Unit};
use super::job::Job;
use super::parsed::Parsed;
use crate::ast::address;
use crate::find::{Findings, Reason, Request, survey};
use crate::names::fits_any;
use crate::options::Options;

const OTHER_FRAMEWORKS: [&str; 5] = [
    "burn::",
    "candle::",
    "candle_core::",
    "candle_nn::",
    "dfdx::",
];

#[derive(Default)]
pub(super) struct Survey<'i, 'a> {
    pub(super) units: Vec<Surveyed<'i, 'a>>,
    pub(super) forward_types: BTreeSet<String>,
    pub(super) diagnostics: Vec<Diagnostic>,
}

pub(super) struct Surveyed<'i, 'a> {
    pub(super) unit: &'i Unit<'a>,
    pub(super) found: Findings<'a>,
    /// Whether an attribute of the user's own wraps its sites.
    pub(super) by_attribute: bool,
    /// Whether the options were free to wrap any of it.
    pub(super) is_open: bool,
    /// Whether it is neither test code nor written for another library.
    pub(super) is_for_tch: bool,
    /// Whether its type has an attribute.
    pub(super) inherits: bool,
}

/// `line_of` gives an offset's line as the job counts them.
pub(super) fn survey_file<'i, 'a>(
    parsed: &Parsed<'_>,
    items: &'i Items<'a>,
    job: &Job,
    line_of: &dyn Fn(usize) -> usize,
) -> Survey<'i, 'a> {
    let comments = Comments::new(parsed, job, line_of);
    let foreign = is_foreign(parsed.text, items).then_some(Reason::Foreign);
    let whole = job.options.as_whole();
    let mut result = Survey::default();
    for group in groups(&items.units) {
        let context = &group[0].context;
        let functions: Vec<_> = group.iter().map(|unit| unit.function).collect();
        let owner = context.owner.clone().unwrap_or_default();
        let by_attribute = context.attribute.or(functions[0].attribute()).is_some();
        let inherits =
            items.attributed_types.contains(&owner) || job.attributed_types.contains(&owner);
        let in_test = context.is_test.then_some(Reason::TestCode);
        let conditional = context.has_conditional_attribute;
        let wrapped = conditional.then_some(Reason::AlreadyWrapped);
        let exclusion = in_test.or(job.exclusion).or(foreign).or(wrapped);

        let mut request = Request {
            options: &job.options,
            may_wrap_whole: inherits,
            is_named: false,
            exclusion,
            read_comment: &|statement| comments.mark(statement),
        };
        if !job.types.is_empty() && context.owner.is_some() {
            let mut as_whole = request;
            as_whole.options = &whole;
            if survey(&functions, as_whole).iter().any(Findings::is_whole) {
                result.forward_types.insert(owner.clone());
            }
        }
        let own_options = context.attribute.map(Options::of_attribute);
        // The compiler reports what is wrong with the user's attribute.
        let own_options = own_options.and_then(Result::ok).unwrap_or_default();
        if by_attribute {
            request = Request {
                options: &own_options,
                may_wrap_whole: true,
                read_comment: &|_| None,
                ..request
            };
        } else if fits_any(&job.types, &owner) {
            request.options = &whole;
        } else if job.whole_functions.is_some()
            || (!job.types.is_empty() && !job.options.chooses_code())
        {
            request.exclusion = exclusion.or(Some(Reason::NotSelected));
        }

        for (unit, mut found) in group.into_iter().zip(survey(&functions, request)) {
            let mut names = job.whole_functions.iter().flatten();
            if !by_attribute && exclusion.is_none() && names.any(|name| *name == unit.full_name()) {
                let named = Request {
                    options: &whole,
                    is_named: true,
                    exclusion: None,
                    ..request
                };
                found = survey(&[unit.function], named).remove(0);
            }
            if !by_attribute {
                refuse_attribute_marks(&mut found);
            }
            result.units.push(Surveyed {
                unit,
                found,
                by_attribute,
                is_open: request.exclusion.is_none(),
                is_for_tch: in_test.or(job.exclusion).or(foreign).is_none(),
                inherits,
            });
        }
    }
    if job.functions.is_empty() && job.lines.is_empty() {
        result.diagnostics = comments.unread();
    }
    result
}

fn refuse_attribute_marks(found: &mut Findings<'_>) {
    for marked in &found.marks {
        let mark = &marked.mark;
        if mark.attribute.is_some() {
            let message = format!(
                "this mark compiles only inside an item that has `#[checkpoint]`; for the \
                 rewriter, write a comment such as `// {PREFIX} skip`"
            );
            found.errors.push(syn::Error::new(mark.at, message));
        }
    }
}

/// The functions that are surveyed together: those under one attribute, or else one type's methods.
fn groups<'i, 'a>(units: &'i [Unit<'a>]) -> Vec<Vec<&'i Unit<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let mut first_members = BTreeMap::new();
    for (index, unit) in units.iter().enumerate() {
        let context = &unit.context;
        let attribute = context.attribute.or(unit.function.attribute()).map(address);
        // A function that has no owner is a group by itself.
        let owner = context.owner.as_ref().ok_or(index);
        let circumstances = (context.is_test, context.has_conditional_attribute);
        let key = (owner, attribute, circumstances);
        let first = *first_members.entry(key).or_insert(index);
        groups.entry(first).or_default().push(unit);
    }
    groups.into_values().collect()
}

fn is_foreign(text: &str, items: &Items<'_>) -> bool {
    let has_any = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let is_tch = items.imports_tch_tensor || text.contains("tch::Tensor");
    !is_tch
        && (has_any(&OTHER_FRAMEWORKS) || !has_any(&["Tensor", "nn::", "tch::", "tch_checkpoint"]))
}
