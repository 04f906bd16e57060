//! Why a closure cannot run in tiles, and what the user is told.

/// What becomes of the tiles' results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Join {
    Rows,
    Sum,
}

/// The operator at which the rows stopped being independent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cause {
    /// It is empty if the closure's own Rust code is the cause.
    pub(super) operator: &'static str,
    pub(super) reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Mixes,
    Position,
    SomeRows,
    Drops,
    NotLinear,
    ReadsSum,
    ChosenByRust,
    EarlierTile,
    ChangesState,
    ChangesInput,
    Varies,
    Draws,
    NoRule,
    Unfilled,
    /// The result is not made of rows.
    NotRows,
    /// The result is not a sum over the rows.
    NotSum,
}

const SUM_INSIDE: &str =
    "sum over the rows in the closure, and divide or add to the total outside it";

impl Cause {
    pub(crate) fn message(self, join: Join, dim: i64) -> String {
        let operator = match self.operator {
            "" => "the closure".to_owned(),
            name => format!("`{name}`"),
        };
        let only_a_part = match join {
            Join::Rows => "tile only the part before or after it, or along another dimension",
            Join::Sum => SUM_INSIDE,
        };
        let (problem, advice) = match self.reason {
            Reason::Mixes => ("works across the rows", only_a_part),
            Reason::Position => (
                "matches the rows with a tensor that is not split, such as a table of positions or a \
                 second argument",
                "pass that tensor to `tiled` as another input, or apply it outside the tiles",
            ),
            Reason::SomeRows => ("reads a view that picks out or regroups rows", only_a_part),
            Reason::Drops => (
                "leaves out some of the rows that were routed, as experts with a capacity do",
                "route outside the tiles, and tile each expert",
            ),
            Reason::NotLinear => (
                "takes a sum over one tile's rows for the sum over all",
                "return that sum from `tiled_sum`, and divide or add to the total outside it",
            ),
            Reason::ReadsSum => (
                "reads a sum over one tile's rows into Rust, where it could stand for the sum over all",
                "work that sum out before the tiles, or read the total after them",
            ),
            Reason::ChosenByRust => (
                "uses some rows more often than others, by indices from Rust code, as experts with a capacity do",
                "choose the rows outside the tiles",
            ),
            Reason::EarlierTile => ("reads what an earlier tile has made", only_a_part),
            Reason::ChangesState => (
                "changes a tensor from outside the closure, once for each tile",
                "update that tensor outside the tiles",
            ),
            Reason::ChangesInput => {
                return format!(
                    "{operator} writes to the tile's input, which cannot change the whole; use the \
                     operator's form that returns a new tensor"
                );
            }
            Reason::Varies => (
                "gets a number or a tensor that differs from tile to tile, such as the count of the rows, or runs in only some tiles",
                "work that out before the tiles, or divide the total outside them",
            ),
            Reason::Draws => (
                "applies one random draw to all of a tile's rows, as stochastic depth does",
                "draw before the tiles, and let the closure borrow the result",
            ),
            Reason::NoRule => (
                "is not known to treat each row alone",
                "call it outside the tiles",
            ),
            Reason::Unfilled => (
                "reads a tensor that no operator has filled, as a custom kernel's result is",
                "call that kernel outside the tiles",
            ),
            Reason::NotRows => {
                return format!(
                    "the result does not have the tile's rows in their order along dimension {dim}; \
                     keep the rows in that dimension, or add the results up with `tiled_sum`"
                );
            }
            Reason::NotSum => {
                return format!(
                    "the result is not a sum over the tile's rows; {SUM_INSIDE}, or join the results \
                     with `tiled`"
                );
            }
        };
        format!(
            "the rows along dimension {dim} may depend on each other, because {operator} {problem}; \
             {advice}. If you know that tiles give the same result, call \
             `tch_checkpoint::assume_independent_rows()` first in the closure or the layer"
        )
    }
}
