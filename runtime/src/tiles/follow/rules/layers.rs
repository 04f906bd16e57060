//! The rules for the kernels of layers and losses.

use super::arguments::{Arguments, Pattern, all, except, leading};
use super::tables;

/// libtorch's numbers for a loss's `reduction`.
const NO_REDUCTION: f64 = 0.0;
const SUM: f64 = 2.0;

pub(super) fn pattern(call: &Arguments) -> Option<Pattern> {
    let (name, rank) = (call.name, call.rank(0));
    let first_only = |labels: Vec<_>| call.pattern(vec![labels.clone()], labels);
    if tables::ATTENTION.contains(&name) {
        return attention(call);
    }
    if tables::BATCH_NORMS.contains(&name) {
        return Some(batch_norm(call));
    }
    if tables::ELEMENTWISE_LOSSES.contains(&name) {
        return Some(reduced(call, call.pointwise()));
    }
    if let Some(spatial) = tables::spatial_dimensions(name) {
        return Some(call.side_by_side(leading(rank, spatial)));
    }
    Some(match name {
        "native_layer_norm" | "_fused_rms_norm" => {
            first_only(leading(rank, call.numbers("normalized_shape").len()))
        }
        "native_layer_norm_backward" => layer_norm_backward(call)?,
        "native_group_norm" => first_only(leading(rank, rank.checked_sub(1)?)),
        "convolution" | "_convolution" => convolution(call),
        "grid_sampler_2d" | "grid_sampler_3d" | "cudnn_grid_sampler" => {
            call.side_by_side(leading(rank, rank.checked_sub(1)?))
        }
        "im2col" => call.pattern(vec![leading(rank, 3)], leading(rank.checked_sub(1)?, 2)),
        "_cdist_forward" | "_euclidean_dist" => {
            let rank = call.highest_rank();
            let [mut left, mut right] = [leading(rank, 1), leading(rank, 1)];
            *right.get_mut(rank.checked_sub(2)?)? = Some(rank - 1);
            left[rank - 1] = None;
            call.pattern(vec![left, right], all(rank))
        }
        "nll_loss_forward" | "nll_loss2d_forward" => {
            let logits = except(rank, &[1.min(rank.checked_sub(1)?)]);
            let labels = Vec::from_iter(logits.iter().copied().filter(Option::is_some));
            reduced(call, call.pattern(vec![logits, labels.clone()], labels))
        }
        "bucketize" => first_only(all(rank)),
        // With no range given, the bins would depend on all the elements.
        "histc" if call.numbers("min") != call.numbers("max") => {
            let mut pattern = call.pattern(vec![all(rank)], vec![None]);
            pattern.sums = true;
            pattern
        }
        _ => return None,
    })
}

/// Applies a loss's `reduction` to the pattern that it has without one.
fn reduced(call: &Arguments, mut pattern: Pattern) -> Pattern {
    let reduction = call.numbers("reduction");
    if reduction != [NO_REDUCTION] {
        pattern.result.clear();
        pattern.sums = reduction == [SUM];
    }
    pattern
}

/// Each operand is `[batch, heads, tokens, width]`. The keys' tokens are mixed, and the queries' are not.
fn attention(call: &Arguments) -> Option<Pattern> {
    if call.rank(0) != 4 || call.rank(1) != 4 {
        return None;
    }
    let [batch, mut head, mut query] = [0, 1, 2].map(Some);
    if call.shape(0)[1] != call.shape(1)[1] {
        head = None;
    }
    if call.flag("is_causal") {
        query = None;
    }
    let (queries, keys) = (
        vec![batch, head, query, None],
        vec![batch, head, None, None],
    );
    let mask = queries.clone();
    Some(call.pattern(vec![queries.clone(), keys.clone(), keys, mask], queries))
}

fn batch_norm(call: &Arguments) -> Pattern {
    let (rank, channel) = (call.rank(0), Some(1));
    let mut labels = all(rank);
    if call.flag("training") || call.name == "_batch_norm_with_update" {
        labels = Vec::from_iter(
            labels
                .into_iter()
                .map(|label| label.filter(|_| label == channel)),
        );
    }
    let mut operands = vec![vec![channel]; call.operand_count()];
    operands[0] = labels.clone();
    call.pattern(operands, labels)
}

/// Only the input's gradient has rows, so the weights' gradients, which may come alone, are not followed.
fn layer_norm_backward(call: &Arguments) -> Option<Pattern> {
    if call.numbers("output_mask").first() != Some(&1.0) {
        return None;
    }
    let labels = leading(call.rank(0), call.numbers("normalized_shape").len());
    Some(call.pattern(vec![labels.clone(); 4], labels))
}

/// The samples are independent, and so is any dimension along which the kernel has one element.
fn convolution(call: &Arguments) -> Pattern {
    let rank = call.rank(0);
    let mut labels = except(rank, &[1]);
    for (dim, label) in labels.iter_mut().enumerate().skip(2) {
        // One number stands for all dimensions.
        let is = |name, wanted: f64| {
            let numbers = call.numbers(name);
            numbers.get(dim - 2).or(numbers.first()) == Some(&wanted)
        };
        let is_pointwise =
            call.shape(1).get(dim) == Some(&1) && is("stride", 1.0) && is("padding", 0.0);
        if !is_pointwise || call.flag("transposed") {
            *label = None;
        }
    }
    call.pattern(vec![labels.clone()], labels)
}
