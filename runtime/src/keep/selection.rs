//! The `keep` option, which names the operators whose results stay.
//!
//! These results never enter a cache, because they are never evicted. The recorder skips a call that
//! is selected here, so its results are held like a region's inputs. Users rely on that for more than
//! speed: it is how they stop the replay of an operator that does not repeat itself, and what is held
//! can be offloaded. The bytes still count against a `budget` or a `peak`.

use std::collections::BTreeSet;

use tch_checkpoint_policy::Keep;

use crate::op::{Expense, Operator};

/// Applies `keep` to the calls of one region, in order.
#[derive(Default)]
pub(crate) struct Selection {
    matmuls_seen: usize,
    /// The names of the operators that were selected, for the report.
    pub(crate) matched: BTreeSet<&'static str>,
}

impl Selection {
    pub(crate) fn selects(&mut self, keep: &Keep, operator: &Operator) -> bool {
        let is_selected = match (keep, operator.expense) {
            (Keep::All, _) => return true,
            (Keep::Matmul, Expense::Matmul) | (Keep::AlternateMatmul, Expense::Costly) => true,
            (Keep::AlternateMatmul, Expense::Matmul) => {
                self.matmuls_seen += 1;
                self.matmuls_seen % 2 == 1
            }
            (Keep::Operators(names), _) => names.iter().any(|name| name == operator.name),
            _ => false,
        };
        if is_selected {
            self.matched.insert(operator.name);
        }
        is_selected
    }
}
