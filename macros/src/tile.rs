//! The macro that runs a layer's call in tiles.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident};
use tch_checkpoint_syntax::invocation::Invocation;
use tch_checkpoint_syntax::layer::{evident_name, layer_and_input, layer_place};

use crate::region::typed;
use crate::site::declare;
use crate::tokens::{hidden, usage};

pub(crate) fn tile(invocation: &Invocation) -> syn::Result<TokenStream> {
    let [call] = &invocation.operands[..] else {
        return Err(usage("tile!(self.mlp.forward(&x))"));
    };
    let Some((layer, input)) = layer_and_input(call) else {
        let message = "tiles run one call of one layer; write it as `layer.forward(&x)`, or use \
                       `tch_checkpoint::tiled`";
        return Err(Error::new_spanned(call, message));
    };
    let site = declare(&invocation.site_options()?, &evident_name(call));
    let turn = typed(quote!(#site.lone()), layer_place(layer));

    let mut operands = Operands::default();
    let mut pass = |operand: &Expr, is_receiver| match std::ptr::eq(operand, input) {
        true => operands.split(operand, is_receiver),
        false => operands.repeat(operand, is_receiver),
    };
    let again = match call {
        Expr::MethodCall(call) => {
            let (receiver, method, turbofish) =
                (pass(&call.receiver, true), &call.method, &call.turbofish);
            let arguments = call.args.iter().map(|argument| pass(argument, false));
            quote!(#receiver.#method #turbofish(#(#arguments),*))
        }
        Expr::Call(call) => {
            let (function, arguments) = (&call.func, call.args.iter());
            let arguments = arguments.map(|argument| pass(argument, false));
            quote!(#function(#(#arguments),*))
        }
        _ => return Err(usage("tile!(self.mlp.forward(&x))")),
    };
    let Operands { values, names } = operands;
    let [turn_name, tile] = ["turn", "tile"].map(hidden);
    let whole = whole_input(input);
    let whole =
        quote_spanned!(input.span()=> ::tch_checkpoint::__private::TileInput::whole(&#whole));
    let in_tiles = quote_spanned!(call.span()=> ::tch_checkpoint::__private::call_in_tiles);
    // A `match` keeps the operands' temporaries alive, and parentheses keep it an expression.
    Ok(quote! {
        (match (#turn, #(#values,)*) {
            (#turn_name, #(#names,)*) => #in_tiles(#turn_name, #whole, |#tile| #again),
        })
    })
}

/// A variable that the user's code cannot name, but whose errors point at `operand`.
fn standing_for(operand: &Expr, name: &str) -> Ident {
    Ident::new(name, Span::mixed_site().located_at(operand.span()))
}

fn whole_input(input: &Expr) -> Ident {
    standing_for(input, "input")
}

/// A call's operands, each evaluated once and in its order.
#[derive(Default)]
struct Operands {
    values: Vec<TokenStream>,
    names: Vec<Ident>,
}

impl Operands {
    /// Returns what each tile's call has in the place of `input`.
    fn split(&mut self, input: &Expr, is_receiver: bool) -> TokenStream {
        let (whole, tile) = (whole_input(input), hidden("tile"));
        self.names.push(whole.clone());
        if is_receiver {
            self.values.push(quote!(&#input));
            return quote!(#tile);
        }
        self.values.push(quote!(#input));
        quote_spanned!(input.span()=> ::tch_checkpoint::__private::TileInput::pass(&#whole, #tile))
    }

    fn repeat(&mut self, operand: &Expr, is_receiver: bool) -> TokenStream {
        let (name, value) = match operand {
            // The compiler's message about a method that changes its layer has only this name.
            _ if is_receiver => (
                "layer_that_is_called_for_each_tile".to_owned(),
                quote!(&#operand),
            ),
            // These take their type from the method's signature.
            Expr::Lit(_) | Expr::Closure(_) => return quote!(#operand),
            Expr::Path(none) if none.path.is_ident("None") => return quote!(#operand),
            _ => (
                format!("argument{}", self.names.len()),
                quote_spanned!(operand.span()=> ::tch_checkpoint::__private::same_for_each_tile(#operand)),
            ),
        };
        let name = standing_for(operand, &name);
        self.values.push(value);
        self.names.push(name.clone());
        quote!(#name)
    }
}
