//! What the names of methods tell about code whose types are not known.

/// The macros that make regions of the code in them or after them.
pub(crate) const WRAPPERS: [&str; 5] = ["recompute", "rerun", "round", "each_round", "add_layers"];

/// The macro around a loss.
pub(crate) const LOSS_MACRO: &str = "cross_entropy";

/// The runtime's functions that make regions of the closure that they are given.
pub(crate) fn takes_region(name: &str) -> bool {
    const NAMES: &str = "checkpoint checkpoint_with reentrant tiled tiled_sum";
    lists(NAMES, name.trim_start_matches("f_"))
}

/// `forward`, `forward_t`, `forward_with_cache`, `f_forward` and the like.
pub(crate) fn is_forward(name: &str) -> bool {
    name.split('_').any(|word| word == "forward")
}

/// The methods of `Tensor` that call the module in their first argument.
pub(crate) fn is_apply(name: &str, arguments: usize) -> bool {
    matches!(
        (name, arguments),
        ("apply" | "apply_opt", 1) | ("apply_t" | "apply_opt_t", 2)
    )
}

/// Gives the same thing, seen another way.
pub(crate) fn is_accessor(name: &str) -> bool {
    const NAMES: &str = "as_ref as_mut as_deref as_deref_mut as_slice as_mut_slice borrow \
        borrow_mut deref deref_mut lock read write clone cloned copied take unwrap expect \
        unwrap_or unwrap_or_else ok ok_or ok_or_else map_err context with_context into split_at \
        split_at_mut";
    lists(NAMES, name)
}

/// Gives one element of a container.
pub(crate) fn is_picker(name: &str) -> bool {
    const NAMES: &str = "get get_mut get_unchecked first first_mut last last_mut front back \
        split_first split_first_mut split_last split_last_mut find peek";
    lists(NAMES, name) || is_advancing(name)
}

/// Gives another element each time.
pub(crate) fn is_advancing(name: &str) -> bool {
    lists("next next_back nth pop pop_front pop_back", name)
}

/// Gives an iterator, whatever it is called on.
pub(crate) fn makes_iterator(name: &str) -> bool {
    const NAMES: &str = "iter iter_mut into_iter values values_mut into_values drain enumerate \
        rev skip skip_while take_while step_by chain cycle peekable by_ref chunks chunks_exact \
        chunks_mut windows filter_map flat_map";
    lists(NAMES, name)
}

/// Gives an iterator when it is called on one.
pub(crate) fn adapts_iterator(name: &str) -> bool {
    lists("map zip filter flatten inspect scan map_while", name)
}

/// Takes a first value and a function that carries it through an iterator's items.
pub(crate) fn is_fold(name: &str) -> bool {
    lists("fold try_fold rfold try_rfold", name)
}

/// Keeps a closure for later instead of calling it now.
pub(crate) fn stores_closure(name: &str) -> bool {
    lists("push push_back insert new spawn Some", name) || makes_module(name)
}

/// Turns a closure over tensors into a module.
pub(crate) fn makes_module(name: &str) -> bool {
    lists("func func_t add_fn add_fn_t", name)
}

/// A common method of `Tensor`, which no layer is likely to have.
pub(crate) fn is_tensor_method(name: &str) -> bool {
    const NAMES: &str = "shallow_clone copy detach contiguous to to_kind to_device totype type_as \
        view view_as reshape reshape_as flat_view permute transpose squeeze squeeze_dim unsqueeze \
        expand expand_as narrow select slice i index index_select index_add index_put gather \
        scatter scatter_add masked_fill masked_select where_self matmul mm bmm mv dot outer addmm \
        linear conv1d conv2d add sub mul div pow lerp max_other min_other maximum minimum \
        logical_and logical_or eq_tensor allclose equal dist relu gelu silu tanh sigmoid softmax \
        log_softmax dropout mse_loss l1_loss nll_loss kl_div cross_entropy_for_logits \
        accuracy_for_logits cosine_similarity mean_dim sum_dim_intlist";
    name.starts_with("g_") || lists(NAMES, name.trim_start_matches("f_").trim_end_matches('_'))
}

/// A method of `Tensor` that applies a weight, as a layer does.
pub(crate) fn is_product(name: &str) -> bool {
    const NAMES: &str = "matmul mm bmm mv addmm linear conv1d conv2d conv3d conv_transpose1d \
        conv_transpose2d";
    lists(NAMES, name.trim_start_matches("f_"))
}

/// A method of `Tensor` that gives a number, a size or the like.
pub(crate) fn describes_tensor(name: &str) -> bool {
    const NAMES: &str = "size size1 size2 size3 size4 size5 size6 stride dim numel kind device \
        len double_value int64_value";
    lists(NAMES, name.trim_start_matches("f_"))
}

/// A call that may be given tensors, but for which autograd saves none.
pub(crate) fn saves_nothing(name: &str) -> bool {
    const NAMES: &str = "shallow_clone copy detach contiguous to totype type_as view view_as \
        reshape flat_view permute transpose tr squeeze squeeze_dim unsqueeze expand narrow select \
        slice i chunk split unbind defined requires_grad drop swap from try_from try_into new \
        default clear for_each";
    name.starts_with(char::is_uppercase)
        || (["is_", "as_", "to_", "get_", "set_"].iter()).any(|start| name.starts_with(start))
        || lists(NAMES, name.trim_start_matches("f_"))
        || describes_tensor(name)
        || is_plumbing(name)
}

/// `backward`, `backward_step_clip`, `run_backward` and the like.
pub(crate) fn is_backward(name: &str) -> bool {
    let name = name.trim_start_matches("f_");
    name == "backward" || name == "run_backward" || name.starts_with("backward_step")
}

/// A field's name that a transformer gives to its MLP.
pub(crate) fn suggests_mlp(name: &str) -> bool {
    lists("mlp ffn ff feed_forward feedforward", name)
}

/// A loss over classes.
pub(crate) fn is_cross_entropy(name: &str) -> bool {
    const NAMES: &str = "cross_entropy_for_logits cross_entropy_loss nll_loss";
    lists(
        NAMES,
        name.trim_start_matches("f_").trim_start_matches("g_"),
    )
}

/// A name such as `mse_loss`, `compute_loss` or `FocalLoss`.
pub(crate) fn suggests_loss(name: &str) -> bool {
    let name = name.to_lowercase();
    ["loss", "criterion", "cross_entropy", "crossentropy"]
        .iter()
        .any(|word| name.contains(word))
}

/// A function's name that says that its model is used, and not trained.
pub(crate) fn suggests_inference(name: &str) -> bool {
    const WORDS: &str = "act infer inference predict sample generate eval evaluate validate test";
    let is_named_so = name.split('_').any(|word| lists(WORDS, word)) || name.ends_with("_action");
    is_named_so && !suggests_loss(name)
}

/// A type's name such as `Dropout` or `DropPath`.
pub(crate) fn suggests_dropout(name: &str) -> bool {
    ["Dropout", "DropPath", "DropConnect", "StochasticDepth"]
        .iter()
        .any(|word| name.contains(word))
}

/// A field's name that a model gives to the layer that makes its logits.
pub(crate) fn suggests_head(name: &str) -> bool {
    const NAMES: &str =
        "output out out_proj output_proj proj fc linear classifier to_logits unembed";
    name.ends_with("head") || lists(NAMES, name)
}

/// A method of `Tensor` that picks a class.
pub(crate) fn is_sampling(name: &str) -> bool {
    lists("argmax multinomial", name.trim_start_matches("f_"))
}

/// A call whose result has no history.
pub(crate) fn ends_gradient(name: &str) -> bool {
    lists("detach f_detach no_grad", name) || is_sampling(name) || describes_tensor(name)
}

/// A method that moves values around and computes nothing.
pub(crate) fn is_plumbing(name: &str) -> bool {
    const NAMES: &str = "push push_back insert extend replace send contains collect and_then \
        map_or map_or_else or_else backward backward_step";
    lists(NAMES, name)
        || is_accessor(name)
        || is_picker(name)
        || makes_iterator(name)
        || adapts_iterator(name)
}

/// Breaks the tie where the shape of a call alone does not tell a layer from data.
pub(crate) fn suggests_layers(name: &str) -> bool {
    const WORDS: &str = "layer block expert head stage cell module encoder decoder branch";
    name.split('_')
        .next_back()
        .is_some_and(|word| lists(WORDS, word.trim_end_matches('s')))
}

fn lists(names: &str, name: &str) -> bool {
    // The first test is much the quicker, and nearly always settles it.
    names.contains(name) && names.split(' ').any(|listed| listed == name)
}
