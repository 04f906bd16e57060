//! The macros of `tch-checkpoint`. Use them through that crate, which documents them.

#![forbid(unsafe_code)]

mod adding;
mod derive;
mod loss;
mod region;
mod rerun;
mod round;
mod site;
mod tile;
mod tokens;

use proc_macro::TokenStream;

/// Checkpoints the layers that a function, a method or the methods of an `impl` call.
///
/// On a struct it sets the policy that a bare `#[checkpoint]` on the struct's `impl` applies.
/// Inside an item that has it, it marks or skips one statement or method.
///
/// | Option | Meaning |
/// | --- | --- |
/// | `every`, `first`, `group`, `keep`, `offload`, `budget`, `peak`, `tile`, `distribute_saved_activations` | the sites' policy |
/// | `impl = "non_reentrant"` or `"reentrant"` | replay operators, or run the Rust code again |
/// | `modules = "attention, mlp"` | wrap the calls of these fields instead of the loops |
/// | `tile_modules = "mlp"` | also run the calls of these fields in tiles along the tokens |
/// | `steps = 16` | on a loop: make one region of each 16 rounds |
/// | `loops` | wrap the loops as well as `modules` |
/// | `whole` | make each forward method one region |
/// | `loss_only` | wrap the cross-entropies, and no layer |
/// | `skip` | leave this method or statement alone |
#[proc_macro_attribute]
pub fn checkpoint(arguments: TokenStream, item: TokenStream) -> TokenStream {
    tch_checkpoint_syntax::attribute::expand(arguments.into(), item.into()).into()
}

/// `layers!(iterable, options)` pairs each item with its turn, which says whether that layer is
/// checkpointed.
///
/// Here and in the other macros, the options are the policy options of `#[checkpoint]`, and:
///
/// | Option | Meaning |
/// | --- | --- |
/// | `name = "stack"` | the last part of the site's name, if not the container's or field's |
/// | `inherit = Self` | apply the `#[checkpoint]` of that struct, below the site's own options |
#[proc_macro]
pub fn layers(input: TokenStream) -> TokenStream {
    expand(input, site::layers)
}

/// `counter!(options)` hands out turns with `next_turn()`, for a loop that has no iterator.
#[proc_macro]
pub fn counter(input: TokenStream) -> TokenStream {
    expand(input, site::counter)
}

/// `recompute!(turn, call)` makes `call` a region if its turn says so, and has its value.
///
/// `recompute!(call, options)` is a site by itself. It is always a region, unless `every`, `first`
/// or `group` is among its options: these count its calls since the last backward. In
/// `recompute!(outer.forward(&inner.forward(&x)))` the region is the outer layer alone, unless
/// `with_inputs = true` is among the options.
#[proc_macro]
pub fn recompute(input: TokenStream) -> TokenStream {
    expand(input, region::recompute)
}

/// `round!(turn, layer);` makes the rest of a loop's body one region, if its turn says so.
///
/// `layer` is not evaluated: it gives the site the type that rules match, and may be left out.
/// `steps = 16` makes one region of each 16 rounds. A `recompute!(turn, call)` after it is a region
/// of its own only where a rule for its layer's type gives it another policy.
#[proc_macro]
pub fn round(input: TokenStream) -> TokenStream {
    expand(input, round::round)
}

/// `layers!(iterator).fold(x, each_round!(step))` makes each call of the function `step` a region.
#[proc_macro]
pub fn each_round(input: TokenStream) -> TokenStream {
    expand(input, round::each_round)
}

/// `add_layers!(turn, seq.add(layer).add_fn(f))` is that chain, with all that is added to a
/// `Sequential` or `SequentialT` in one turn as one region.
///
/// `add_layers!(chain, options)` is a site by itself. Each layer begins a region, and takes in the
/// norms and closures after it.
#[proc_macro]
pub fn add_layers(input: TokenStream) -> TokenStream {
    expand(input, adding::add_layers)
}

/// `let _region = whole!(Self, options);` makes the rest of a method one region. A function leaves
/// out `Self`.
#[proc_macro]
pub fn whole(input: TokenStream) -> TokenStream {
    expand(input, region::whole)
}

/// `tile!(self.mlp.forward(&x), options)` runs the call on runs of tokens, as `tiled` does.
///
/// The layer's first input is split along its last dimension but one. The other arguments are
/// evaluated once, and must be `Copy`.
#[proc_macro]
pub fn tile(input: TokenStream) -> TokenStream {
    expand(input, tile::tile)
}

/// `cross_entropy!(logits.cross_entropy_for_logits(&labels))` runs a loss in chunks of rows. The
/// loss and its gradients are bit for bit those of the call as it is written.
///
/// It takes `cross_entropy_for_logits`, `cross_entropy_loss`, and `nll_loss` on the result of
/// `log_softmax`, with the reshapes and `to_kind` calls before them. Its only option is `name`.
#[proc_macro]
pub fn cross_entropy(input: TokenStream) -> TokenStream {
    expand(input, loss::cross_entropy)
}

/// Like `recompute!`, for `impl = "reentrant"`: backward runs the call again.
///
/// The layer must be in a `Shared`, and the arguments and the result must be `Tensors`.
#[proc_macro]
pub fn rerun(input: TokenStream) -> TokenStream {
    expand(input, rerun::rerun)
}

/// Implements `Tensors` for a struct or an enum, field by field. A field that is marked
/// `#[tensors(clone)]` holds no tensor, and is cloned.
#[proc_macro_derive(Tensors, attributes(tensors))]
pub fn derive_tensors(input: TokenStream) -> TokenStream {
    expand(input, derive::tensors)
}

fn expand<T: syn::parse::Parse>(
    input: TokenStream,
    expansion: fn(&T) -> syn::Result<proc_macro2::TokenStream>,
) -> TokenStream {
    match syn::parse(input).and_then(|input| expansion(&input)) {
        Ok(expanded) => expanded.into(),
        Err(error) => error.into_compile_error().into(),
    }
}
