//! What operators do that their schemas do not say. Names are in the `aten` namespace.
//!
//! `tests/end_to_end/operator_tables` holds these against libtorch's list of operators.

/// They return an alias, or declare a write that they do not make.
pub(super) const NO_EFFECT: &[&str] = &[
    "_unsafe_view",
    "unsafe_split",
    "unsafe_split_with_sizes",
    "record_stream",
];

/// They change a storage's size or a tensor's shape and no value, with or without the tag for it.
pub(super) const RESHAPING: &[&str] = &["resize_", "resize_as_", "_resize_output_", "set_"];

/// Their result depends on state that is not among their operands, or shares memory in secret.
pub(super) const HIDDEN_STATE: &[&str] = &[
    "_cudnn_rnn",
    "miopen_rnn",
    "_lstm_mps",
    "_cudnn_init_dropout_state",
    "_lazy_clone",
    "_pin_memory",
    "from_file",
];

/// Their threads race to the same elements, so they may not repeat themselves.
pub(super) const RACY: &[&str] = &[
    "_index_put_impl_",
    "_unsafe_index_put",
    "_unsafe_masked_index_put_accumulate",
    "index_put",
    "index_put_",
    "put",
    "put_",
];

/// Their threads race only on accelerators. Of equal values, `median` and `kthvalue` may index any.
pub(super) const RACY_OFF_CPU: &[&str] = &[
    "bincount",
    "cudnn_convolution_transpose",
    "cumsum",
    "cumsum_",
    "histc",
    "index_add",
    "index_add_",
    "index_copy",
    "index_copy_",
    "index_reduce",
    "index_reduce_",
    "kthvalue",
    "max_unpool2d",
    "max_unpool3d",
    "median",
    "miopen_convolution_transpose",
    "nanmedian",
    "nll_loss2d_forward",
    "scatter",
    "scatter_",
    "scatter_add",
    "scatter_add_",
    "scatter_reduce",
    "scatter_reduce_",
];

/// The size of their result depends on data, so replay would make the host wait for an accelerator.
pub(super) const DATA_SIZED: &[&str] = &[
    "_unique",
    "_unique2",
    "masked_select",
    "nonzero",
    "repeat_interleave",
    "unique_consecutive",
    "unique_dim",
    "unique_dim_consecutive",
];

/// They make a tensor and set none of its elements.
pub(super) const EMPTY: &[&str] = &[
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
];

/// They make a tensor whose elements are all the same.
pub(super) const CONSTANT: &[&str] = &[
    "full",
    "full_like",
    "new_full",
    "new_ones",
    "new_zeros",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
];

/// They draw through other operators, which take a generator even where these do not.
pub(super) const DRAWING_THROUGH_OTHERS: &[&str] = &[
    "native_dropout",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
];

/// They set every element of `self` without reading any.
pub(super) const FILLING: &[&str] = &[
    "bernoulli_",
    "cauchy_",
    "copy_",
    "exponential_",
    "fill_",
    "geometric_",
    "log_normal_",
    "normal_",
    "random_",
    "uniform_",
    "zero_",
];

/// They are tagged as random, and never draw.
pub(super) const NEVER_DRAWING: &[&str] = &["_scaled_dot_product_flash_attention_for_cpu"];

/// Only their first result is sure to hold no uninitialised bytes.
pub(super) const PARTLY_UNINITIALISED: &[&str] = &[
    "_batch_norm_no_update",
    "_batch_norm_with_update",
    "_ctc_loss",
    "_cudnn_attention_forward",
    "_cudnn_ctc_loss",
    "_efficient_attention_forward",
    "_embedding_bag",
    "_embedding_bag_forward_only",
    "_flash_attention_forward",
    "_scaled_dot_product_cudnn_attention",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_fused_attention_overrideable",
    "cudnn_batch_norm",
    "mkldnn_rnn_layer",
    "rrelu_with_noise",
    "rrelu_with_noise_",
];

/// Each element of an operand changes many of the result's. This table and the next three only save
/// time: an operator in none of them has its allocations zeroed and its saved operands compared.
pub(super) const MIXING: &[&str] = &[
    "_addmm_activation",
    "_batch_norm_with_update",
    "_convolution",
    "_fused_rms_norm",
    "_log_softmax",
    "_safe_softmax",
    "_scaled_dot_product_cudnn_attention",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_flash_attention",
    "_softmax",
    "addmm",
    "baddbmm",
    "bmm",
    "convolution",
    "cudnn_batch_norm",
    "mm",
    "native_batch_norm",
    "native_group_norm",
    "native_layer_norm",
];

/// Each element of an operand changes one of the result's. So do their forms that work in place.
pub(super) const PASSING: &[&str] = &[
    "_to_copy",
    "add",
    "cat",
    "clone",
    "cos",
    "div",
    "erf",
    "exp",
    "gelu",
    "leaky_relu",
    "log",
    "mean",
    "mish",
    "mul",
    "neg",
    "pow",
    "rsqrt",
    "rsub",
    "sigmoid",
    "silu",
    "sin",
    "softplus",
    "sqrt",
    "stack",
    "sub",
    "sum",
    "tanh",
    "upsample_nearest2d",
];

/// Some elements of an operand each change one of the result's, and the others change nothing.
pub(super) const SATURATING: &[&str] = &[
    "clamp",
    "clamp_max",
    "clamp_min",
    "hardswish",
    "hardtanh",
    "masked_fill",
    "max_pool2d_with_indices",
    "native_dropout",
    "relu",
    "where",
];

/// Further common operators that write all of their results.
pub(super) const WRITING_ALL: &[&str] = &[
    "_adaptive_avg_pool2d",
    "_scaled_dot_product_flash_attention_for_cpu",
    "arange",
    "avg_pool2d",
    "constant_pad_nd",
    "embedding",
    "flip",
    "gather",
    "index",
    "index_select",
    "linalg_vector_norm",
    "repeat",
    "roll",
    "topk",
    "tril",
    "triu",
    "upsample_bilinear2d",
];

/// Common operators that are not pointwise, and whose kernels never ask whether an operand needs a
/// gradient. This table only saves time.
pub(super) const BLIND_TO_GRADIENTS: &[&str] = &[
    "_softmax",
    "addmm",
    "bmm",
    "cat",
    "gelu",
    "mm",
    "native_layer_norm",
];

/// Arguments that batch norm updates with no declaration and no version bump.
pub(super) const RUNNING_STATISTICS: &[&str] = &["running_mean", "running_var"];

/// Products with a weight matrix.
pub(super) const MATMULS: &[&str] = &[
    "_addmm_activation",
    "_grouped_mm",
    "_int_mm",
    "_scaled_addmm",
    "_scaled_grouped_mm",
    "_scaled_grouped_mm_v2",
    "_scaled_mm",
    "_scaled_mm_v2",
    "_weight_int4pack_mm",
    "_weight_int4pack_mm_for_cpu",
    "_weight_int8pack_mm",
    "addmm",
    "mm",
];

/// What `keep = "alternate_matmul"` always keeps.
pub(super) const COSTLY: &[&str] = &[
    "_convolution",
    "_cudnn_attention_forward",
    "_efficient_attention_forward",
    "_flash_attention_forward",
    "_scaled_dot_product_cudnn_attention",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_fused_attention_overrideable",
    "convolution",
    "topk",
];

/// They cost far more than the bytes that they touch.
pub(super) const TRANSCENDENTAL: &[&str] = &[
    "_log_softmax",
    "_softmax",
    "cos",
    "erf",
    "exp",
    "gelu",
    "log",
    "max_pool2d_with_indices",
    "mish",
    "native_batch_norm",
    "native_group_norm",
    "native_layer_norm",
    "sigmoid",
    "silu",
    "sin",
    "softplus",
    "tanh",
];
