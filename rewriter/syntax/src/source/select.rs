//! Puts a job's questions to the finder, one group of functions at a time.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use syn::Stmt;
use syn::spanned::Spanned;

use super::items::{Items, Unit};
use super::parsed::Parsed;
use super::{Diagnostic, Job, Reason};
use crate::ast::{address, attribute_options};
use crate::find::{Findings, Kind, Mark, Request, survey};
use crate::options::Options;

/// What begins a comment that marks the statement below it.
const MARK: &str = "// tch-checkpoint:";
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
    /// Whether its type has an attribute.
    pub(super) inherits: bool,
}

pub(super) fn survey_file<'i, 'a>(
    parsed: &Parsed<'_>,
    items: &'i Items<'a>,
    job: &Job,
) -> Survey<'i, 'a> {
    let comments = Comments::new(parsed);
    let foreign = is_foreign(parsed.text, items).then_some(Reason::Foreign);
    let mut result = Survey::default();
    for group in groups(&items.units) {
        let context = &group[0].context;
        let functions: Vec<_> = group.iter().map(|unit| unit.function).collect();
        let owner = context.owner.clone().unwrap_or_default();
        let by_attribute = context.attribute.or(functions[0].attribute()).is_some();
        let inherits =
            items.attributed_types.contains(&owner) || job.attributed_types.contains(&owner);
        let muted = context
            .is_test
            .then_some(Reason::TestCode)
            .or(job.muted)
            .or(foreign);

        let whole = Options {
            policy: job.options.policy.clone(),
            scheme: job.options.scheme,
            whole: true,
            ..Options::default()
        };
        let mut request = Request {
            options: &job.options,
            or_whole: inherits,
            muted,
            comment: &|statement| comments.mark(statement),
        };
        if !job.types.is_empty() && context.owner.is_some() {
            let as_whole = survey(
                &functions,
                Request {
                    options: &whole,
                    ..request
                },
            );
            let is_whole =
                |found: &Findings<'_>| found.sites.iter().any(|site| site.kind == Kind::Whole);
            result
                .forward_types
                .extend(as_whole.iter().any(is_whole).then(|| owner.clone()));
        }
        let own_options = context
            .attribute
            .and_then(|attribute| attribute_options(attribute).ok());
        let own_options = own_options.unwrap_or_default();
        if by_attribute {
            request = Request {
                options: &own_options,
                or_whole: true,
                comment: &|_| None,
                ..request
            };
        } else if job.types.contains(&owner) {
            request.options = &whole;
        } else if !job.types.is_empty() && job.options.modules.is_empty() && !job.options.loops {
            request.muted = muted.or(Some(Reason::NotSelected));
        }

        for (unit, mut found) in group.into_iter().zip(survey(&functions, request)) {
            let stray = found
                .marks
                .iter()
                .filter(|(_, mark)| mark.attribute.is_some() && !by_attribute);
            found.errors.extend(stray.map(|(_, mark)| {
                let message = format!(
                    "this mark compiles only inside an item that has `#[checkpoint]`; for the \
                     rewriter, write a comment such as `{MARK} skip`"
                );
                syn::Error::new(mark.at, message)
            }));
            result.units.push(Surveyed {
                unit,
                found,
                by_attribute,
                inherits,
            });
        }
    }
    if job.functions.is_empty() && job.lines.is_empty() {
        result.diagnostics = comments.unread();
    }
    result
}

/// The functions that are surveyed together: those under one attribute, or else one type's methods.
fn groups<'i, 'a>(units: &'i [Unit<'a>]) -> Vec<Vec<&'i Unit<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let mut first_members = BTreeMap::new();
    for (index, unit) in units.iter().enumerate() {
        let context = &unit.context;
        let attribute = context.attribute.or(unit.function.attribute()).map(address);
        let key = (
            context.owner.as_ref().ok_or(index),
            attribute,
            context.is_test,
        );
        groups
            .entry(*first_members.entry(key).or_insert(index))
            .or_default()
            .push(unit);
    }
    groups.into_values().collect()
}

fn is_foreign(text: &str, items: &Items<'_>) -> bool {
    let has_any = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let is_tch = items.imports_tch_tensor || text.contains("tch::Tensor");
    !is_tch
        && (has_any(&OTHER_FRAMEWORKS) || !has_any(&["Tensor", "nn::", "tch::", "tch_checkpoint"]))
}

/// The comments that mark statements.
struct Comments<'p> {
    parsed: &'p Parsed<'p>,
    /// The offset of each, and whether a statement has read it.
    marks: RefCell<BTreeMap<usize, bool>>,
}

impl<'p> Comments<'p> {
    fn new(parsed: &'p Parsed<'p>) -> Self {
        let offsets = parsed.text.match_indices(MARK).map(|(offset, _)| offset);
        let on_own_line = offsets.filter(|offset| parsed.indentation(*offset).is_some());
        let marks = RefCell::new(on_own_line.map(|offset| (offset, false)).collect());
        Self { parsed, marks }
    }

    fn mark(&self, statement: &Stmt) -> Option<syn::Result<Mark<'static>>> {
        let mut marks = self.marks.borrow_mut();
        marks.first_key_value()?;
        let at = statement.span();
        let (offset, line) = self.parsed.line_above(self.parsed.bytes(at).start)?;
        *marks.get_mut(&offset)? = true;
        let options = match line.strip_prefix(MARK)?.trim() {
            "wrap" => Ok(Options::default()),
            options => super::limits::parse_bounded(options),
        };
        let attribute = None;
        Some(match options {
            Ok(options) => Ok(Mark {
                options,
                at,
                attribute,
            }),
            Err(error) => Err(syn::Error::new(at, format!("in the mark above: {error}"))),
        })
    }

    fn unread(self) -> Vec<Diagnostic> {
        let message = "this mark applies to nothing; put it on the line right above a statement, \
                       or write `#[checkpoint(...)]` where an attribute wraps the function";
        let unread = self
            .marks
            .into_inner()
            .into_iter()
            .filter(|(_, is_read)| !is_read);
        let diagnostic = |(offset, _)| Diagnostic {
            message: message.to_owned(),
            range: offset..offset + MARK.len(),
        };
        unread.map(diagnostic).collect()
    }
}
