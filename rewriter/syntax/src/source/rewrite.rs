//! One file's way from its text to its new text: strip, find, insert.

use std::ops::Range;

use super::edits::Edits;
use super::insert::Inserter;
use super::items::{Items, Unit};
use super::parsed::{Lines, Parsed};
use super::select::{Surveyed, survey_file};
use super::strip::Stripper;
use super::{Diagnostic, Emit, Finding, Job, Outcome, Verdict};
use crate::ast::CRATE;
use crate::find::{Form, Kind, Site};
use crate::options::Options;
use crate::shape::Shaper;

type Result<T> = std::result::Result<T, Vec<Diagnostic>>;

pub(super) fn run(text: &str, job: &Job) -> Result<Outcome> {
    let given = Parsed::new(text)?;
    let items = Items::of(&given.file);
    let scope = Scope::new(&given, &items, job);

    let mut outcome = Outcome::default();
    let mut removals = Vec::new();
    let may_hold_edits = text.contains(CRATE);
    for unit in items
        .units
        .iter()
        .filter(|unit| !unit.context.is_test || job.emit == Emit::Nothing)
    {
        outcome
            .names
            .functions
            .extend([unit.name(), unit.full_name()]);
        if may_hold_edits && scope.has_function(unit) {
            let whole = scope.has_signature(unit.signature_range(&given));
            let (edits, count) = Stripper::of(&given, unit).removals(|site| {
                whole
                    || scope.has_site(site.range.start)
                    || (site.is_attribute && scope.touches(&site.range))
            });
            removals.extend(edits);
            outcome.stripped += count;
        }
    }
    outcome.modules.clone_from(&items.modules);
    let removals = Edits::new(removals)?;
    outcome.text = removals.apply(text);
    if job.emit == Emit::Nothing {
        return Ok(outcome);
    }

    let pass = Pass { scope, removals };
    if pass.removals.is_empty() {
        pass.wrap(&given, &items, &mut outcome)?;
    } else {
        let stripped = std::mem::take(&mut outcome.text);
        let wrapped = Parsed::new(&stripped)
            .and_then(|plain| pass.wrap(&plain, &Items::of(&plain.file), &mut outcome));
        wrapped.map_err(|diagnostics| pass.in_given_text(diagnostics))?;
    }
    Ok(outcome)
}

/// The part of a file that `--function` and `FILE:LINE` narrow a job to.
struct Scope<'j> {
    job: &'j Job,
    lines: Lines<'j>,
    /// For each line asked for, the first line of the innermost site around it.
    targets: Vec<usize>,
}

impl<'j> Scope<'j> {
    fn new(given: &Parsed<'j>, items: &Items<'_>, job: &'j Job) -> Self {
        let lines = Lines::new(given.text);
        let mut ranges = Vec::new();
        if !job.lines.is_empty() {
            for Surveyed { unit, found, .. } in survey_file(given, items, job).units {
                ranges.extend(found.sites.iter().map(|site| site_range(given, unit, site)));
                let earlier = Stripper::of(given, unit).sites.into_iter();
                ranges.extend(
                    earlier
                        .filter(|site| !site.is_attribute)
                        .map(|site| site.range),
                );
            }
        }
        let target = |line: &usize| {
            let spans = ranges
                .iter()
                .map(|range| lines.line(range.start)..=lines.line(range.end));
            let starts = spans
                .filter(|span| span.contains(line))
                .map(|span| *span.start());
            starts.max().unwrap_or(*line)
        };
        let targets = job.lines.iter().map(target).collect();
        Self {
            job,
            lines,
            targets,
        }
    }

    fn has_function(&self, unit: &Unit<'_>) -> bool {
        let names = &self.job.functions;
        names.is_empty() || names.contains(&unit.name()) || names.contains(&unit.full_name())
    }

    /// A line of a function's signature stands for all its sites.
    fn has_signature(&self, signature: Range<usize>) -> bool {
        self.targets.is_empty() || self.touches(&signature)
    }

    fn has_site(&self, start: usize) -> bool {
        self.targets.contains(&self.lines.line(start))
    }

    fn touches(&self, range: &Range<usize>) -> bool {
        let span = self.lines.line(range.start)..=self.lines.line(range.end);
        self.targets.iter().any(|target| span.contains(target))
    }
}

/// The wrapping of a text out of which `removals` took the earlier edits.
struct Pass<'j> {
    scope: Scope<'j>,
    removals: Edits,
}

impl Pass<'_> {
    fn wrap(&self, plain: &Parsed<'_>, items: &Items<'_>, outcome: &mut Outcome) -> Result<()> {
        let (scope, job) = (&self.scope, self.scope.job);
        let survey = survey_file(plain, items, job);
        let mut diagnostics = survey.diagnostics;
        let mut inserter = Inserter::new(plain);
        outcome.names.forward_types = survey.forward_types;
        for mut surveyed in survey
            .units
            .into_iter()
            .filter(|one| scope.has_function(one.unit))
        {
            let (unit, found) = (surveyed.unit, &mut surveyed.found);
            diagnostics.extend(
                found
                    .errors
                    .drain(..)
                    .flat_map(|error| plain.diagnostics(error)),
            );
            outcome
                .names
                .called_fields
                .extend(found.called_fields.iter().cloned());
            if found.sites.is_empty() && found.passed_over.is_empty() {
                continue;
            }

            let takes_all = scope.has_signature(self.given(unit.signature_range(plain)));
            let mut report = |range: Range<usize>, verdict| {
                let start = self.removals.offset_before(range.start);
                let is_chosen = takes_all || scope.has_site(start);
                outcome.findings.extend(is_chosen.then(|| Finding {
                    line: scope.lines.line(start),
                    column: scope.lines.column(start),
                    function: unit.full_name(),
                    verdict,
                }));
                is_chosen
            };
            for (each, reason) in &found.passed_over {
                report(plain.range(each), Verdict::PassedOver(*reason));
            }
            found.sites.retain(|site| {
                let verdict = Verdict::Site {
                    kind: site.kind,
                    label: site.label.clone(),
                    by_attribute: surveyed.by_attribute,
                };
                report(site_range(plain, unit, site), verdict)
            });
            if !surveyed.by_attribute && !found.sites.is_empty() {
                insert(&mut inserter, plain, &surveyed, job);
            }
        }
        if !diagnostics.is_empty() {
            return Err(diagnostics);
        }
        outcome
            .findings
            .sort_by_key(|finding| (finding.line, finding.column));
        outcome.text = Edits::new(inserter.finish())?.apply(plain.text);
        Ok(())
    }

    fn given(&self, range: Range<usize>) -> Range<usize> {
        self.removals.offset_before(range.start)..self.removals.offset_before(range.end)
    }

    fn in_given_text(&self, mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
        for diagnostic in &mut diagnostics {
            diagnostic.range = self.given(diagnostic.range.clone());
        }
        diagnostics
    }
}

fn insert(inserter: &mut Inserter<'_>, plain: &Parsed<'_>, surveyed: &Surveyed<'_, '_>, job: &Job) {
    let Surveyed {
        unit,
        found,
        inherits,
        ..
    } = surveyed;
    if job.emit == Emit::Calls {
        for (insertion, _) in Shaper::insertions(unit.function, &found.sites, *inherits) {
            inserter.insert(insertion);
        }
        return;
    }
    // The attribute refuses a name that its own function does not call.
    let mut options = job.options.clone();
    options
        .modules
        .retain(|name| found.called_fields.contains(name));
    options.loops &= !options.modules.is_empty();
    if found.sites.iter().any(|site| site.kind == Kind::Whole) {
        options = Options {
            policy: options.policy,
            whole: true,
            ..Options::default()
        };
    }
    inserter.attribute(plain.bytes(unit.start).start, &options);
    for (at, mark) in &found.marks {
        inserter.attribute(
            plain.outer_range(&at.block.stmts[at.index]).start,
            &mark.options,
        );
    }
}

fn site_range(parsed: &Parsed<'_>, unit: &Unit<'_>, site: &Site<'_>) -> Range<usize> {
    match &site.form {
        Form::Loop(each) => parsed.range(each.expr),
        Form::Call(call) => parsed.range(call),
        Form::Whole => unit.range(parsed),
    }
}
