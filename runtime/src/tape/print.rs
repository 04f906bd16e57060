//! A tape as text, for a maintainer. It lists the values that are still needed, in forward's order.

use std::fmt;

use super::lasting::Tape;
use super::source::Source;
use crate::base::size::size;
use crate::graph::ValueId;

impl fmt::Display for Tape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut last_span = None;
        for (id, value) in self.graph.values.iter_enumerated() {
            if !self.graph.is_needed(id) {
                continue;
            }
            if last_span != Some(value.span) {
                last_span = Some(value.span);
                let place = &self.regions[&value.span].site().place;
                writeln!(f, "region {} at {place}", value.span.index())?;
            }
            write!(f, "  {id} ({})", facts(self, id).join(", "))?;
            if let Some(op) = value.producer
                && let Some(call) = &self.calls[op]
            {
                let operands = self.graph.operands_of(op).iter().map(ValueId::to_string);
                let operands = Vec::from_iter(operands).join(", ");
                write!(f, " = {}({operands})", call.operator.name)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

fn facts(tape: &Tape, id: ValueId) -> Vec<String> {
    let value = &tape.graph.values[id];
    let mut facts = vec![size(value.bytes)];
    match tape.sources[id] {
        Source::Held(_) => facts.push("held".into()),
        Source::Deposited(_) => facts.push("with an add-on".into()),
        Source::Mask(_) => facts.push("mask".into()),
        Source::Zeros(_) => facts.push("zeros".into()),
        Source::Blank(_) => facts.push("blank".into()),
        Source::Replay(_) | Source::Unneeded => {}
    }
    if value.saved_count > 0 {
        facts.push("saved".into());
    }
    if let Some(class) = tape.keepers.describe(id) {
        facts.push(format!("kept as {class}"));
    }
    facts
}
