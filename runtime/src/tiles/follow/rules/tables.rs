//! The operators that share a rule. A name stands for the operator's form that works in place too.

/// They work on each element alone, and some release of libtorch does not tag them for it.
pub(super) const POINTWISE: &[&str] = &[
    "_prelu_kernel",
    "_to_copy",
    "abs",
    "bernoulli",
    "cauchy",
    "celu",
    "clamp",
    "clone",
    "complex",
    "copy",
    "elu",
    "elu_backward",
    "eq",
    "exponential",
    "fill",
    "floor_divide",
    "ge",
    "gelu",
    "gelu_backward",
    "geometric",
    "gt",
    "hardshrink",
    "hardsigmoid",
    "hardsigmoid_backward",
    "hardswish",
    "hardswish_backward",
    "hardtanh",
    "hardtanh_backward",
    "le",
    "leaky_relu",
    "leaky_relu_backward",
    "log_normal",
    "log_sigmoid_forward",
    "lt",
    "masked_fill",
    "mish",
    "mish_backward",
    "native_dropout",
    "native_dropout_backward",
    "ne",
    "normal",
    "poisson",
    "polar",
    "random",
    "relu",
    "rrelu_with_noise",
    "rsub",
    "silu",
    "silu_backward",
    "softplus",
    "softplus_backward",
    "softshrink",
    "threshold",
    "threshold_backward",
    "uniform",
    "where",
    "zero",
];

/// They reduce their `dim`, or else everything.
pub(super) const REDUCING: &[&str] = &[
    "all",
    "amax",
    "amin",
    "aminmax",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "kthvalue",
    "linalg_vector_norm",
    "logsumexp",
    "max",
    "mean",
    "median",
    "min",
    "mode",
    "nanmedian",
    "nansum",
    "norm",
    "prod",
    "std",
    "std_mean",
    "sum",
    "var",
    "var_mean",
];

/// Those of them that add up.
pub(super) const SUMMING: &[&str] = &["count_nonzero", "nansum", "sum"];

/// They work along their `dim` or `dims`, and keep the rank.
pub(super) const ALONG_DIMENSIONS: &[&str] = &[
    "_fft_c2c",
    "_fft_c2r",
    "_fft_r2c",
    "_log_softmax",
    "_log_softmax_backward_data",
    "_safe_softmax",
    "_softmax",
    "_softmax_backward_data",
    "cat",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "flip",
    "glu",
    "glu_backward",
    "logcumsumexp",
    "narrow_copy",
    "roll",
    "slice_scatter",
    "sort",
    "topk",
];

/// Their operands are the queries, the keys, the values and any mask.
pub(super) const ATTENTION: &[&str] = &[
    "_scaled_dot_product_cudnn_attention",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_fused_attention_overrideable",
];

pub(crate) const BATCH_NORMS: &[&str] = &[
    "_batch_norm_no_update",
    "_batch_norm_with_update",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_no_training",
    "cudnn_batch_norm",
    "miopen_batch_norm",
    "native_batch_norm",
];

/// They compare each element with its target, and then apply a `reduction`.
pub(super) const ELEMENTWISE_LOSSES: &[&str] = &[
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "huber_loss",
    "mse_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
];

/// The sum of these operators' results for two tiles is their result for the sums of *all* operands.
pub(crate) const ADDING: &[&str] = &["add", "cat", "copy", "stack", "sub"];

/// The same holds for these with *one* operand, while the others stay as they are.
pub(crate) const MULTIPLYING: &[&str] = &["bmm", "dot", "mm", "mul", "mv"];

/// And for these with their *first* operand.
pub(crate) const LINEAR: &[&str] = &[
    "_to_copy",
    "clone",
    "cumsum",
    "div",
    "flip",
    "gather",
    "index",
    "index_select",
    "mean",
    "neg",
    "repeat",
    "sum",
    "trace",
];

/// Arguments that tell of a tensor's shape or type, which may differ between tiles.
pub(crate) const SHAPE_ARGUMENTS: &[&str] = &[
    "N",
    "dim",
    "dims",
    "dtype",
    "input_sizes",
    "layout",
    "memory_format",
    "output_size",
    "repeats",
    "size",
    "stride",
];

/// How many of its last dimensions an operator on images mixes. Its name ends with that number.
pub(super) fn spatial_dimensions(name: &str) -> Option<usize> {
    const FAMILIES: &[&str] = &[
        "_adaptive_avg_pool",
        "_upsample_",
        "adaptive_max_pool",
        "avg_pool",
        "max_pool",
        "reflection_pad",
        "replication_pad",
        "upsample_",
    ];
    if matches!(name, "pixel_shuffle" | "pixel_unshuffle") {
        return Some(3);
    }
    if !FAMILIES.iter().any(|family| name.starts_with(family)) {
        return None;
    }
    let name = name
        .trim_end_matches("_with_indices")
        .trim_end_matches("_aa");
    let digit = name.strip_suffix('d')?.chars().last()?.to_digit(10)?;
    Some(digit as usize)
}
