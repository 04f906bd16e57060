//! The macros of `tch-checkpoint`. Use them through that crate, whose documentation adds an example
//! to each.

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

/// `#[checkpoint]` wraps the *sites* of an item. A site is a place in the source whose calls become
/// checkpointed regions: a loop over layers, a call of one element of a list of layers, or a loop that
/// adds layers to a `Sequential`. A cross-entropy is a site too, and runs in chunks.
///
/// ## Where it goes
///
/// | On | Effect |
/// | --- | --- |
/// | A function or a method | Wraps its sites. If it has none but losses, and maps tensors to a result, it is one region. |
/// | An `impl` | Wraps the sites of all its methods. If there are none but losses, each forward method is one region. |
/// | A method in such an `impl` | Overrides the options of the `impl`, or leaves the method alone with `skip`. |
/// | A statement in such an item | Makes a site of the statement, or leaves it alone with `skip`. |
/// | A struct or an enum | Sets the policy that a `#[checkpoint]` on its `impl` applies. |
///
/// A forward method has the word `forward` in its name. In an `impl` with no such method, it is any
/// method that takes a tensor and returns something. An item with nothing to wrap is a compile error.
///
/// ## Options that set the policy
///
/// | Option | Meaning |
/// | --- | --- |
/// | `every = 2` | Checkpoint the second, fourth, ... layers. The default is 1. |
/// | `first = 8` | Checkpoint only among the first 8 layers. |
/// | `group = 4` or `"sqrt"` | Also free the layers' inputs inside each run of 4 layers. Most layers are then replayed twice. |
/// | `keep = "matmul"` | Keep these results instead of replaying them. It also takes `"none"`, `"alternate_matmul"`, `"all"` or a list of ATen operators. |
/// | `budget = "2GiB"` or `"25%"` | Hold at most this much until backward. The runtime chooses what to keep. |
/// | `peak = "auto"`, `"20GiB total"` or `"6GiB"` | Fit the device, fit this total, or add at most this much in a step. The runtime chooses what to keep. |
/// | `offload = "host"`, `"disk"` or `"none"` | Move what the regions hold off the device until backward. |
/// | `tile = 2048` | Give each tile this many rows, where the source asks for tiles. |
/// | `distribute_saved_activations` | Split each region's inputs over the ranks of a tensor-parallel group. |
///
/// `group` cannot go with `every`, nor `budget` with `every` or `first`, nor `peak` with `budget` or
/// `group`.
///
/// ## Options that choose the code
///
/// | Option | Meaning |
/// | --- | --- |
/// | `modules = "attention, mlp"` | Wrap the calls of these fields instead of the loops. `*` stands for any text. |
/// | `loops` | Wrap the loops as well as `modules`. |
/// | `tile_modules = "mlp"` | Also run the calls of these fields in tiles along the tokens. |
/// | `steps = 16` | On a loop, make one region of each 16 rounds. |
/// | `whole` | Make each forward method one region, and wrap no layer inside it. |
/// | `loss_only` | Wrap the cross-entropies, and no layer. |
/// | `impl = "reentrant"` | Run the layer's Rust code again in backward. The default, `"non_reentrant"`, replays its operators. |
/// | `skip` | Leave this method or statement alone. |
#[proc_macro_attribute]
pub fn checkpoint(arguments: TokenStream, item: TokenStream) -> TokenStream {
    tch_checkpoint_syntax::attribute::expand(arguments.into(), item.into()).into()
}

/// `layers!(iterable, options)` is an iterator of `(turn, item)`. Give each turn to [`recompute!`],
/// [`round!`], [`add_layers!`] or [`rerun!`], which checkpoints that layer if the policy picks it.
/// `every`, `first` and `group` count the items afresh each time the loop runs.
///
/// It takes the policy options of [`#[checkpoint]`](macro@checkpoint), and these two:
///
/// | Option | Meaning |
/// | --- | --- |
/// | `name = "stack"` | The last part of the site's name, which the report shows and rules match. The default is the name of the container or the field. |
/// | `inherit = Self` | Apply the `#[checkpoint]` of that struct. The site's own options override it. |
#[proc_macro]
pub fn layers(input: TokenStream) -> TokenStream {
    expand(input, site::layers)
}

/// `counter!(options)` makes a counter whose `next_turn()` gives the next layer's turn. Make it just
/// before the loop, so that `every`, `first` and `group` count from the first layer in each forward.
/// It takes the options of [`layers!`].
#[proc_macro]
pub fn counter(input: TokenStream) -> TokenStream {
    expand(input, site::counter)
}

/// `recompute!(turn, call)` makes `call` a region if the policy picks its turn. The options then go to
/// the macro that gave the turn.
///
/// `recompute!(call, options)` is a site by itself, and takes the options of [`layers!`]. It is always
/// a region, unless `every`, `first` or `group` is among its options. Those count its calls since the
/// last backward. In `recompute!(outer.forward(&inner.forward(&x)))` the region is the outer layer
/// alone. With the option `with_inputs = true`, it is both layers.
///
/// The call runs once, and not in a closure, so `?`, `return` and borrows mean what they did before.
#[proc_macro]
pub fn recompute(input: TokenStream) -> TokenStream {
    expand(input, region::recompute)
}

/// `round!(turn, layer);` makes the rest of the block one region, if the policy picks the turn. Use it
/// where a round of the loop has several statements. `?`, `continue` and `break` end the region.
///
/// `layer` is not evaluated, and may be left out. It gives the site the type that rules match. The only
/// option is `steps`: with `steps = 16`, each 16 rounds make one region.
///
/// A `recompute!(turn, call)` later in the round is a region of its own only if a rule for its layer's
/// type gives it another policy.
#[proc_macro]
pub fn round(input: TokenStream) -> TokenStream {
    expand(input, round::round)
}

/// `each_round!(step)` takes a function of the carried value and a layer. It gives a closure that takes
/// the items of [`layers!`] instead, and makes a region of each call whose turn the policy picks. The
/// options go to `layers!`.
#[proc_macro]
pub fn each_round(input: TokenStream) -> TokenStream {
    expand(input, round::each_round)
}

/// `add_layers!(turn, chain)` has the value of the chain, and makes one region of all that the chain
/// adds. The chain may call `add`, `add_fn` and `add_fn_t`. The policy is asked at each forward, and
/// not when the model is built.
///
/// `add_layers!(chain, options)` is a site by itself, and takes the options of [`layers!`]. There each
/// layer begins a region, which takes in the norms and closures after it.
#[proc_macro]
pub fn add_layers(input: TokenStream) -> TokenStream {
    expand(input, adding::add_layers)
}

/// `let _region = whole!(Self, options);` makes the rest of a method one region. Give the guard a name,
/// because `let _ =` would drop it at once.
///
/// `Self` applies the `#[checkpoint]` of the struct, and gives the site the type that rules match. A
/// function leaves it out. The options are those of [`layers!`], and `every`, `first` and `group` count
/// the method's calls since the last backward.
#[proc_macro]
pub fn whole(input: TokenStream) -> TokenStream {
    expand(input, region::whole)
}

/// `tile!(layer.forward(&x), options)` splits the layer's first input along its last dimension but one,
/// calls the layer on each part, and joins the results. Only one part's activations exist at a time.
/// It takes the options of [`layers!`]. Without the option `tile`, the runtime chooses the parts' size.
///
/// The call must return a tensor or a `Result` of one. Its other arguments are evaluated once, and must
/// be `Copy`. The layer must treat each token alone, as an MLP does. If it mixes them, the call fails
/// with an error that names the operator.
///
/// Tiles change the order of sums, so the result can differ from the plain call's in the last bits.
#[proc_macro]
pub fn tile(input: TokenStream) -> TokenStream {
    expand(input, tile::tile)
}

/// `cross_entropy!(call)` has the value of the call. The loss and its gradients are bit for bit those of
/// the call as it is written. A small loss, which chunks would not help, runs in one piece.
///
/// The call is `cross_entropy_for_logits`, `cross_entropy_loss`, or `nll_loss` on the result of
/// `log_softmax`. Keep reshapes and `to_kind` inside the macro, so that a cast to fp32 is made in chunks
/// too. The `?` of an `f_` form goes after the macro. The only option is `name`.
#[proc_macro]
pub fn cross_entropy(input: TokenStream) -> TokenStream {
    expand(input, loss::cross_entropy)
}

/// `rerun!(turn, call)` and `rerun!(call, options)` are like the two forms of [`recompute!`], but backward
/// runs the call again instead of replaying its operators. Use them for a layer with a kernel that
/// writes through a raw pointer. The attribute writes them for `impl = "reentrant"`.
///
/// The call must be one method of one layer. The layer must be in a `Shared`, and the arguments and the
/// result must be `Tensors`. `group`, `keep`, `budget`, `peak`, `offload` and
/// `distribute_saved_activations` need recorded operators, so they are refused here.
#[proc_macro]
pub fn rerun(input: TokenStream) -> TokenStream {
    expand(input, rerun::rerun)
}

/// `#[derive(Tensors)]` works on a struct or an enum that has no lifetime parameter. Each field must be
/// `Tensors` itself, or be marked `#[tensors(clone)]`. Such a field must hold no tensor, and is cloned.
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
