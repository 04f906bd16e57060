//! The part of a file that `--function` and `FILE:LINE` narrow a job to.

use std::ops::Range;

use super::Job;
use super::items::{Items, Unit};
use super::lines::Lines;
use super::parsed::Parsed;
use super::select::{Surveyed, survey_file};
use super::strip::Stripper;

/// All offsets are into the text that was given.
pub(super) struct Scope<'j> {
    pub(super) job: &'j Job,
    pub(super) lines: Lines<'j>,
    /// For each of the job's lines, the first line of the innermost site around it.
    targets: Vec<usize>,
}

impl<'j> Scope<'j> {
    pub(super) fn new(given: &Parsed<'j>, items: &Items<'_>, job: &'j Job) -> Self {
        let lines = Lines::new(given.text);
        let mut sites = Vec::new();
        if !job.lines.is_empty() {
            for Surveyed { unit, found, .. } in
                survey_file(given, items, job, &|offset| lines.line(offset)).units
            {
                sites.extend(found.sites.iter().map(|site| unit.site_range(given, site)));
                let earlier = Stripper::of(given, unit).sites.into_iter();
                sites.extend(earlier.filter(|one| !one.is_attribute).map(|one| one.range));
            }
        }
        let target = |line: &usize| {
            let around = sites.iter().filter(|site| lines.of(site).contains(line));
            let starts = around.map(|site| lines.line(site.start));
            starts.max().unwrap_or(*line)
        };
        let targets = job.lines.iter().map(target).collect();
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
        let asked = self.job.lines.iter().zip(&self.targets);
        let choosing = asked.filter(|(_, target)| leads_here(target));
        choosing.map(|(line, _)| *line).collect()
    }

    pub(super) fn touches(&self, range: &Range<usize>) -> bool {
        let lines = self.lines.of(range);
        self.targets.iter().any(|target| lines.contains(target))
    }
}
