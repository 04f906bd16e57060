//! Which dimensions of each operator are independent. Nothing here knows where a tile's rows are.
//!
//! A rule labels dimensions as `einsum` does. Dimensions with one label run side by side, so cutting the
//! operands along them gives that cut of the results. A dimension with no label is mixed. For example,
//! `mm` has `[i, k]` and `[k, j]`, and gives `[i, j]`. Its `k` is missing from the result, and is summed.
//!
//! `tests/end_to_end/operator_sweep/tile_rules.rs` holds these rules against PyTorch's samples of each operator.

mod arguments;
mod indexing;
mod layers;
pub(super) mod tables;

pub(super) use self::arguments::{Arguments, Pattern};
use self::arguments::{all, except, leading};
pub(super) use self::indexing::{Index, Lookup};

/// The rule for a call, if the operator has one.
pub(super) fn pattern(call: &Arguments) -> Option<Pattern> {
    let name = call.name;
    if call.operator.is_pointwise || tables::POINTWISE.contains(&name) {
        return Some(call.pointwise());
    }
    if tables::REDUCING.contains(&name) {
        return Some(reduction(call));
    }
    if tables::ALONG_DIMENSIONS.contains(&name) {
        return Some(along_dimensions(call));
    }
    if let Some(pattern) = product(call) {
        return Some(pattern);
    }
    rearrangement(call)
        .or_else(|| indexing::pattern(call))
        .or_else(|| layers::pattern(call))
}

fn reduction(call: &Arguments) -> Pattern {
    let rank = call.rank(0);
    let mut reduced = call.dims("dim", rank);
    if reduced.is_empty() {
        reduced = Vec::from_iter(0..rank);
    }
    let mut result = except(rank, &reduced);
    if !call.flag("keepdim") {
        result.retain(Option::is_some);
    }
    let mut pattern = call.pattern(vec![all(rank)], result);
    pattern.sums = tables::SUMMING.contains(&call.name);
    pattern
}

/// The operands and the results have one rank, and the operator works along its `dim` or `dims`.
fn along_dimensions(call: &Arguments) -> Pattern {
    let rank = call.highest_rank();
    let mut mixed = [call.dims("dim", rank), call.dims("dims", rank)].concat();
    // `roll` with no dimension flattens its operand.
    if mixed.is_empty() {
        mixed = Vec::from_iter(0..rank);
    }
    call.side_by_side(except(rank, &mixed))
}

fn product(call: &Arguments) -> Option<Pattern> {
    let [batch, i, j, k] = [0, 1, 2, 3].map(Some);
    let (left, right, result) = match call.name {
        "mm" | "addmm" | "_addmm_activation" | "_int_mm" => (vec![i, k], vec![k, j], vec![i, j]),
        "bmm" | "baddbmm" => (vec![batch, i, k], vec![batch, k, j], vec![batch, i, j]),
        "mv" | "addmv" => (vec![i, k], vec![k], vec![i]),
        "dot" | "vdot" => (vec![k], vec![k], vec![]),
        "addr" => (vec![i], vec![j], vec![i, j]),
        _ => return None,
    };
    let has_addend = call.name.contains("add");
    let mut operands = vec![left, right];
    if has_addend {
        operands.insert(0, result.clone());
    }
    let mut pattern = call.pattern(operands, result);
    pattern.sums = call.name != "_addmm_activation";
    pattern.addend = has_addend.then_some(0);
    Some(pattern)
}

/// The operators that move elements about, and compute nothing.
fn rearrangement(call: &Arguments) -> Option<Pattern> {
    let rank = call.rank(0);
    let with_new_dim = |rank: usize| {
        let mut labels = all(rank);
        labels.insert(call.dim("dim", rank + 1), None);
        labels
    };
    Some(match call.name {
        "stack" => call.pattern(vec![all(rank); call.operand_count()], with_new_dim(rank)),
        "select_backward" => call.pattern(vec![all(rank)], with_new_dim(rank)),
        "slice_backward" => {
            let (dim, sizes) = (call.dim("dim", rank), call.numbers("input_sizes"));
            if *sizes.get(dim)? == *call.shape(0).get(dim)? as f64 {
                call.pointwise()
            } else {
                along_dimensions(call)
            }
        }
        // A repeated dimension goes through the rows several times, as a flattened one does.
        "repeat" => {
            let added = call.numbers("repeats").len().saturating_sub(rank);
            call.pattern(vec![all(rank)], [vec![None; added], all(rank)].concat())
        }
        "constant_pad_nd" => {
            let mut labels = all(rank);
            for (label, pads) in labels.iter_mut().rev().zip(call.numbers("pad").chunks(2)) {
                if pads.iter().any(|pad| *pad != 0.0) {
                    *label = None;
                }
            }
            call.side_by_side(labels)
        }
        "tril" | "triu" => call.side_by_side(leading(rank, 2)),
        _ => return None,
    })
}
