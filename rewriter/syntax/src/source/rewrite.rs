//! One file's way from its text to its new text: strip, find, insert.

use std::ops::Range;

use super::candidates::{Candidate, candidates};
use super::diagnostic::Diagnostic;
use super::earlier::{EarlierSite, Written};
use super::edits::Edits;
use super::insert::Inserter;
use super::items::{Items, Unit};
use super::job::{Emit, Job};
use super::models::Outline;
use super::outcome::{Finding, Outcome, Verdict};
use super::parsed::Parsed;
use super::scope::Scope;
use super::select::{Surveyed, survey_file};
use super::strip::{GeneratedSite, Stripper};
use crate::ast::CRATE;
use crate::find::{CandidateKind, Kind, Reason};
use crate::names::fits;
use crate::options::Options;
use crate::shape::Shaper;

type Result<T> = std::result::Result<T, Vec<Diagnostic>>;

pub(super) fn run(text: &str, job: &Job) -> Result<Outcome> {
    let given = Parsed::new(text)?;
    let items = Items::of(&given.file);
    let scope = Scope::new(&given, &items, job);

    let mut outcome = Outcome::default();
    outcome.modules.clone_from(&items.modules);
    let (removals, replaced) = strip(&given, &items, &scope, &mut outcome)?;
    let stripped = removals.apply(text);
    if job.emit == Emit::Nothing {
        outcome.text = stripped;
        return Ok(outcome);
    }

    let pass = Pass {
        scope,
        removals,
        replaced,
    };
    if pass.removals.is_empty() {
        pass.wrap(&given, &items, &mut outcome)?;
    } else {
        let wrapped = Parsed::new(&stripped)
            .and_then(|plain| pass.wrap(&plain, &Items::of(&plain.file), &mut outcome));
        wrapped.map_err(|diagnostics| pass.in_given_text(diagnostics))?;
    }
    Ok(outcome)
}

/// A site that an earlier run wrote, and that is taken out.
struct Replaced {
    /// The offset of its function in the text that was given.
    function: usize,
    start: usize,
    written: Written,
    is_attribute: bool,
}

/// The edits that take out what earlier runs wrote within `scope`, and the sites that were there.
fn strip(
    given: &Parsed<'_>,
    items: &Items<'_>,
    scope: &Scope<'_>,
    outcome: &mut Outcome,
) -> Result<(Edits, Vec<Replaced>)> {
    let job = scope.job;
    let may_hold_edits = given.text.contains(CRATE);
    let (mut removals, mut replaced) = (Vec::new(), Vec::new());
    let mut attributed = Vec::new();
    for unit in &items.units {
        // Test code gets no new edits, so it keeps those that it has.
        let is_test = unit.context.is_test || job.exclusion == Some(Reason::TestCode);
        if is_test && job.emit != Emit::Nothing {
            continue;
        }
        let names = [unit.name(), unit.full_name()];
        outcome.names.functions.extend(names);
        if may_hold_edits && scope.has_function(unit) {
            let signature = unit.signature_range(given);
            let is_chosen = |site: &GeneratedSite| {
                scope.has_site(&signature, site.range.start)
                    || (site.is_attribute() && scope.touches(&site.range))
            };
            let (edits, sites) = Stripper::of(given, unit).removals(is_chosen);
            removals.extend(edits);
            outcome.stripped += sites.len();
            for site in sites {
                match site.written {
                    Some(written) => replaced.push(Replaced {
                        function: signature.start,
                        start: site.range.start,
                        written,
                        is_attribute: false,
                    }),
                    None => attributed.push(signature.start),
                }
            }
        }
    }
    if !attributed.is_empty() {
        replaced.extend(sites_of_attributes(given, items, scope, &attributed));
    }
    Ok((Edits::new(removals)?, replaced))
}

/// The sites that the attributes of the functions at the offsets `functions` wrap.
fn sites_of_attributes(
    given: &Parsed<'_>,
    items: &Items<'_>,
    scope: &Scope<'_>,
    functions: &[usize],
) -> Vec<Replaced> {
    let survey = survey_file(given, items, scope.job, &|offset| scope.lines.line(offset));
    let mut replaced = Vec::new();
    for Surveyed { unit, found, .. } in survey.units {
        let function = unit.range(given).start;
        if functions.contains(&function) {
            replaced.extend(found.sites.iter().map(|site| Replaced {
                function,
                start: unit.site_range(given, site).start,
                written: Written::of_site(site),
                is_attribute: true,
            }));
        }
    }
    replaced
}

/// The wrapping of a text out of which `removals` took the earlier edits.
struct Pass<'j> {
    scope: Scope<'j>,
    removals: Edits,
    replaced: Vec<Replaced>,
}

impl Pass<'_> {
    fn wrap(&self, plain: &Parsed<'_>, items: &Items<'_>, outcome: &mut Outcome) -> Result<()> {
        let job = self.scope.job;
        let line_of = |offset| self.scope.lines.line(self.removals.offset_before(offset));
        let survey = survey_file(plain, items, job, &line_of);
        outcome.outline = Outline::of(plain, items, &survey.units, &line_of);
        let mut diagnostics = survey.diagnostics;
        let mut inserter = Inserter::new(plain);
        outcome.names.forward_types = survey.forward_types;
        outcome.lines_without_site.clone_from(&job.lines);
        for mut surveyed in survey.units {
            if !self.scope.has_function(surveyed.unit) {
                continue;
            }
            for error in surveyed.found.errors.drain(..) {
                diagnostics.extend(plain.diagnostics(error));
            }
            let called_fields = surveyed.found.called_fields.clone();
            outcome.names.called_fields.extend(called_fields);
            if !surveyed.by_attribute {
                let found = candidates(plain, &surveyed).into_iter();
                (outcome.candidates).extend(found.map(|one| self.candidate(surveyed.unit, one)));
            }
            self.narrow_and_report(plain, &mut surveyed, outcome);
            outcome.earlier.extend(self.earlier_sites(plain, &surveyed));
            if !surveyed.by_attribute && !surveyed.found.sites.is_empty() {
                match job.emit {
                    Emit::Attribute => insert_attributes(&mut inserter, plain, &surveyed, job),
                    _ => insert_calls(&mut inserter, &surveyed),
                }
            }
        }
        if !diagnostics.is_empty() {
            return Err(diagnostics);
        }
        outcome.findings.sort_by_key(|one| (one.line, one.column));
        outcome.candidates.sort_by_key(|one| (one.line, one.column));
        outcome.text = Edits::new(inserter.finish())?.apply(plain.text);
        Ok(())
    }

    /// Drops a function's sites that are out of scope, and reports what is in it.
    fn narrow_and_report(
        &self,
        plain: &Parsed<'_>,
        surveyed: &mut Surveyed<'_, '_>,
        outcome: &mut Outcome,
    ) {
        let (scope, unit, found) = (&self.scope, surveyed.unit, &mut surveyed.found);
        let signature = self.given(unit.signature_range(plain));
        for passed_over in &found.passed_over {
            let start = self.given(plain.range(passed_over.expr)).start;
            if scope.has_site(&signature, start) {
                let verdict = Verdict::PassedOver(passed_over.reason);
                outcome.findings.push(self.finding(unit, start, verdict));
            }
        }
        for site in std::mem::take(&mut found.sites) {
            let start = self.given(unit.site_range(plain, &site)).start;
            if !scope.has_site(&signature, start) {
                continue;
            }
            let lines = scope.lines_choosing(&signature, start);
            outcome
                .lines_without_site
                .retain(|one| !lines.contains(one));
            let verdict = Verdict::Site {
                kind: site.kind,
                label: site.label.clone(),
                by_attribute: surveyed.by_attribute,
            };
            outcome.findings.push(self.finding(unit, start, verdict));
            found.sites.push(site);
        }
    }

    /// What becomes of the sites that earlier runs wrote in a function.
    fn earlier_sites(&self, plain: &Parsed<'_>, surveyed: &Surveyed<'_, '_>) -> Vec<EarlierSite> {
        let Surveyed { unit, found, .. } = surveyed;
        let function = self.given(unit.range(plain)).start;
        let compare = |old: &Replaced| EarlierSite {
            line: self.scope.lines.line(old.start),
            function: unit.full_name(),
            is_attribute: old.is_attribute,
            ..old
                .written
                .compared_with(&found.sites, &self.scope.job.options)
        };
        let own = self.replaced.iter().filter(|old| old.function == function);
        own.map(compare).collect()
    }

    fn finding(&self, unit: &Unit<'_>, start: usize, verdict: Verdict) -> Finding {
        Finding {
            line: self.scope.lines.line(start),
            column: self.scope.lines.column(start),
            function: unit.full_name(),
            verdict,
        }
    }

    fn candidate(&self, unit: &Unit<'_>, found: (usize, CandidateKind, String)) -> Candidate {
        let (start, kind, names) = found;
        let start = self.removals.offset_before(start);
        Candidate {
            line: self.scope.lines.line(start),
            column: self.scope.lines.column(start),
            function: unit.full_name(),
            kind,
            names,
        }
    }

    /// Where `range` of the stripped text was in the text that was given.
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

fn insert_calls(inserter: &mut Inserter<'_>, surveyed: &Surveyed<'_, '_>) {
    let (function, sites) = (surveyed.unit.function, &surveyed.found.sites);
    for (insertion, _) in Shaper::insertions(function, sites, surveyed.inherits) {
        inserter.insert(insertion);
    }
}

/// Puts the attribute on a function, and one on each statement that a comment marks.
fn insert_attributes(
    inserter: &mut Inserter<'_>,
    plain: &Parsed<'_>,
    surveyed: &Surveyed<'_, '_>,
    job: &Job,
) {
    let Surveyed { unit, found, .. } = surveyed;
    let mut options = job.options.clone();
    if found.is_whole() {
        options = options.as_whole();
    }
    // The attribute refuses a name that its own function does not call.
    let is_called = |name: &String| found.called_fields.iter().any(|field| fits(name, field));
    options.modules.retain(is_called);
    options.tile_modules.retain(is_called);
    // With only tiles, `loops` keeps the function from becoming one region.
    options.loops = (options.loops && !options.modules.is_empty()) || !found.has_regions();
    if found.sites.iter().all(|site| site.kind == Kind::Loss) {
        options = Options {
            loss_only: true,
            ..Options::default()
        };
    }
    inserter.attribute(plain.bytes(unit.start).start, &options);
    for marked in &found.marks {
        let statement = plain.outer_range(marked.position.statement());
        inserter.attribute(statement.start, &marked.mark.options);
    }
}
