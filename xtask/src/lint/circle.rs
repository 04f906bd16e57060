//! Finds a circle among imports.

use std::collections::{BTreeMap, VecDeque};

/// Who imports whom, with one place where that happens.
#[derive(Default)]
pub(super) struct Imports(BTreeMap<String, BTreeMap<String, String>>);

impl Imports {
    pub(super) fn add(&mut self, importer: &str, imported: &str, place: &str) {
        if importer != imported {
            let known = self.0.entry(importer.into()).or_default();
            known.entry(imported.into()).or_insert_with(|| place.into());
        }
    }

    /// A shortest circle, as `a -> b -> a`, and then a line for each of its imports.
    pub(super) fn circle(&self) -> Option<String> {
        let circles = self.0.keys().filter_map(|start| self.way_back(start));
        let names = circles.min_by_key(Vec::len)?;
        let lines = names.windows(2).map(|pair| {
            let place = &self.0[pair[0]][pair[1]];
            format!("\n    {} imports {}: {place}", pair[0], pair[1])
        });
        Some(names.join(" -> ") + &lines.collect::<String>())
    }

    fn way_back<'a>(&'a self, start: &'a str) -> Option<Vec<&'a str>> {
        let mut seen = Vec::new();
        let mut ways = VecDeque::from([vec![start]]);
        while let Some(way) = ways.pop_front() {
            let imported = self.0.get(*way.last()?).into_iter().flatten();
            for (next, _) in imported {
                let longer = [&way[..], &[next]].concat();
                if next == start {
                    return Some(longer);
                }
                if !seen.contains(&next) {
                    seen.push(next);
                    ways.push_back(longer);
                }
            }
        }
        None
    }
}
