//! The part of a file that `--function` and `FILE:LINE` narrow a job to.

use std::ops::Range;

use super::items::{Items, Unit};
use super::job::Job;
use super::lines::Lines;
use super::parsed::Parsed;
use super::select::{Surveyed, survey_file};
use super::strip::Stripper;
use crate::find::Kind;

/// All offsets are into the text that was given.
pub(super) struct Scope<'j> {
    pub(super) job: &'j Job,
    pub(super) lines: Lines<'j>,
    /// Each of the job's lines, with the first line of a site that it chooses.
    targets: Vec<(usize, usize)>,
}

impl<'j> Scope<'j> {
    pub(super) fn new(given: &Parsed<'j>, items: &Items<'_>, job: &'j Job) -> Self {
        let lines = Lines::new(given.text);
        let (mut sites, mut losses) = (Vec::new(), Vec::new());
        if !job.lines.is_empty() {
            for Surveyed { unit, found, .. } in
                survey_file(given, items, job, &|offset| lines.line(offset)).units
            {
                for site in &found.sites {
                    let range = unit.site_range(given, site);
                    losses.extend((site.kind == Kind::Loss).then_some(range.start));
                    sites.push(range);
                }
                for earlier in Stripper::of(given, unit).sites {
                    losses.extend(earlier.is_loss().then_some(earlier.range.start));
                    if !earlier.is_attribute() && !earlier.is_hidden {
                        sites.push(earlier.range);
                    }
                }
            }
        }
        let mut targets = Vec::new();
        for &line in &job.lines {
            let around = sites.iter().filter(|site| lines.of(site).contains(&line));
            let Some(innermost) = around.max_by_key(|site| lines.line(site.start)) else {
                targets.push((line, line));
                continue;
            };
            targets.push((line, lines.line(innermost.start)));
            // A site takes the losses in it along, since their macros may hide its layer's call.
            for loss in losses.iter().filter(|loss| innermost.contains(loss)) {
                targets.push((line, lines.line(*loss)));
            }
        }
        Self {
            job,
            lines,
            targets,
        }
    }

    pub(super) fn has_function(&self, unit: &Unit<'_>) -> bool {
        let names = &self.job.functions;
        names.is_empty() || names.contains(&unit.name()) || names.contains(&unit.full_name())
    }

    /// Whether it takes the site at `start`, in the function that has `signature`.
    pub(super) fn has_site(&self, signature: &Range<usize>, start: usize) -> bool {
        self.targets.is_empty() || !self.lines_choosing(signature, start).is_empty()
    }

    /// The job's lines that lead to that site. A line of the signature leads to all its sites.
    pub(super) fn lines_choosing(&self, signature: &Range<usize>, start: usize) -> Vec<usize> {
        let (signature, first_line) = (self.lines.of(signature), self.lines.line(start));
        let leads_here = |target: &usize| *target == first_line || signature.contains(target);
        let choosing = self.targets.iter().filter(|(_, target)| leads_here(target));
        choosing.map(|(line, _)| *line).collect()
    }

    pub(super) fn touches(&self, range: &Range<usize>) -> bool {
        let lines = self.lines.of(range);
        self.targets
            .iter()
            .any(|(_, target)| lines.contains(target))
    }
}
