//! The finder's entry point, [`survey`]. It chooses between wrapping the sites inside a function
//! and making the whole function one region.

use syn::spanned::Spanned;
use syn::{Attribute, Block, Error, Expr, ExprClosure, FnArg, ReturnType, Signature, Stmt};

use super::findings::{Findings, Form, Site};
use super::kinds::{Kind, Reason};
use super::marks::value_of;
use super::state::ReadComment;
use super::walk::walk;
use crate::ast::{bindings, checkpoint_attribute, is_container, mentions, peel_groups, variable};
use crate::call::Call;
use crate::options::Options;
use crate::vocabulary::is_forward;

/// A function or method with a body.
#[derive(Clone, Copy)]
pub(crate) struct Function<'a> {
    pub(crate) attributes: &'a [Attribute],
    pub(crate) signature: &'a Signature,
    pub(crate) body: &'a Block,
}

/// What to look for in a group of functions.
#[derive(Clone, Copy)]
pub(crate) struct Request<'r> {
    pub(crate) options: &'r Options,
    /// Whether the forward methods are wrapped whole if the group has no region.
    pub(crate) may_wrap_whole: bool,
    /// Whether the user or the rewriter chose these functions by name. `whole` then applies to
    /// them even if they do not look like forward passes.
    pub(crate) is_named: bool,
    /// If this is set, no layer is wrapped, and it is given as the reason for each loop.
    pub(crate) exclusion: Option<Reason>,
    pub(crate) read_comment: ReadComment<'r>,
}

impl<'a> Function<'a> {
    pub(crate) fn of_method(method: &'a syn::ImplItemFn) -> Self {
        Self {
            attributes: &method.attrs,
            signature: &method.sig,
            body: &method.block,
        }
    }

    pub(crate) fn of_item(item: &'a syn::ItemFn) -> Self {
        Self {
            attributes: &item.attrs,
            signature: &item.sig,
            body: &item.block,
        }
    }

    /// The function's own `#[checkpoint]`.
    pub(crate) fn attribute(&self) -> Option<&'a Attribute> {
        checkpoint_attribute(self.attributes)
    }

    pub(crate) fn is_method(&self) -> bool {
        matches!(self.signature.inputs.first(), Some(FnArg::Receiver(_)))
    }

    /// Whether it is named as a forward pass, and could be one region.
    pub(crate) fn is_forward(&self) -> bool {
        self.is_named_forward() && self.can_be_region()
    }

    fn is_named_forward(&self) -> bool {
        is_forward(&self.signature.ident.to_string())
    }

    /// Whether it takes a tensor and returns something.
    fn maps_tensors(&self) -> bool {
        mentions(&self.signature.inputs, &["Tensor"])
            && !matches!(self.signature.output, ReturnType::Default)
    }

    /// The closures that it returns as its model, as in `nn::func_t(move |x, train| ...)`.
    pub(crate) fn returned_closures(&self) -> Vec<&'a ExprClosure> {
        let mut closures = Vec::new();
        for value in returned_values(self.body) {
            if let Some(call) = Call::of(value)
                && matches!(&*call.name, "func" | "func_t")
                && let Some(Expr::Closure(closure)) = call.arguments.first().map(peel_groups)
            {
                closures.push(closure);
            }
        }
        closures
    }

    /// An async function may change threads inside a region, and a const one cannot call the
    /// runtime.
    pub(crate) fn can_be_region(&self) -> bool {
        let signature = self.signature;
        signature.asyncness.is_none()
            && signature.constness.is_none()
            && !self.body.stmts.is_empty()
    }
}

/// Finds the sites of the functions of one `impl`, or of one function alone.
pub(crate) fn survey<'a>(functions: &[Function<'a>], request: Request<'_>) -> Vec<Findings<'a>> {
    let has_named_forward = functions.iter().any(Function::is_named_forward);
    let is_forward_code = |function: &Function<'_>| {
        // Where nothing is named `forward`, a function that maps tensors stands in for it.
        let may_stand_in = !has_named_forward && (function.is_method() || functions.len() == 1);
        function.can_be_region()
            && (request.is_named
                || function.is_named_forward()
                || (may_stand_in && function.maps_tensors()))
    };
    let mut surveyed = Vec::new();
    for function in functions {
        surveyed.push(survey_one(function, request, is_forward_code(function)));
    }

    let falls_back_to_whole = request.may_wrap_whole
        && request.exclusion.is_none()
        && request.options.falls_back_to_whole()
        && surveyed.iter().all(has_nothing_to_wrap);
    if falls_back_to_whole {
        for (function, found) in functions.iter().zip(&mut surveyed) {
            let has_own_choice = function.attribute().is_some() || !found.marks.is_empty();
            if !has_own_choice && is_forward_code(function) {
                wrap_whole(function, request.options, found);
            }
        }
    }
    surveyed
}

/// Whether a function has no region, no error, and no loop that is checkpointed already.
fn has_nothing_to_wrap(found: &Findings<'_>) -> bool {
    let is_wrapped = found
        .passed_over
        .iter()
        .any(|one| one.reason == Reason::AlreadyWrapped);
    !found.has_regions() && found.errors.is_empty() && !is_wrapped
}

fn survey_one<'a>(
    function: &Function<'a>,
    request: Request<'_>,
    is_forward_code: bool,
) -> Findings<'a> {
    let options = match options_of(function, request.options) {
        Ok(options) => options,
        Err(error) => {
            return Findings {
                errors: vec![error],
                ..Findings::default()
            };
        }
    };
    let walk_with = |exclusion| {
        walk(
            function.signature,
            function.body,
            &options,
            exclusion,
            request.read_comment,
        )
    };
    // An excluded function is still walked, so that each of its loops is listed with the reason.
    if request.exclusion.is_some() {
        return walk_with(request.exclusion);
    }
    if options.skip {
        return walk_with(Some(Reason::Skipped));
    }
    let mut found = if options.whole || options.loss_only {
        walk_with(Some(Reason::NotSelected))
    } else {
        walk_with(None)
    };

    if options.whole && is_forward_code {
        wrap_whole(function, &options, &mut found);
    } else if let Some(attribute) = function.attribute()
        && !found.has_regions()
        && options.falls_back_to_whole()
    {
        // An attribute on the function itself asks for a region, and the body has none. So the
        // function becomes one if it can, and otherwise the attribute must have some other use.
        let can_be_whole = function.can_be_region()
            && (options.whole || function.is_named_forward() || function.maps_tensors());
        if can_be_whole && found.marks.is_empty() {
            wrap_whole(function, &options, &mut found);
        } else if found.errors.is_empty() && !found.has_lookalike && !has_use(&options, &found) {
            found.errors.push(no_forward_code(attribute.path().span()));
        }
    }
    found
}

/// The `outer` options, overridden by the function's own attribute if it has one.
fn options_of(function: &Function<'_>, outer: &Options) -> syn::Result<Options> {
    let Some(attribute) = function.attribute() else {
        return Ok(outer.clone());
    };
    let own = Options::of_attribute(attribute)?;
    outer.overridden_by(&own, attribute.path().span())
}

/// Whether `options` have an effect on the sites. A policy has none on a loss.
fn has_use(options: &Options, found: &Findings<'_>) -> bool {
    if options.sets_policy() {
        found.sites.iter().any(|site| site.kind != Kind::Loss)
    } else {
        !found.sites.is_empty()
    }
}

fn wrap_whole<'a>(function: &Function<'a>, options: &Options, found: &mut Findings<'a>) {
    let anchor = function.signature.ident.span();
    if options.is_reentrant() {
        let message = "`impl = \"reentrant\"` cannot wrap a whole method, since backward would have \
                       to own `self`; hold this layer in a `tch_checkpoint::Shared`, and checkpoint \
                       the code that calls it";
        found.errors.push(Error::new(anchor, message));
        return;
    }
    // A function that builds a model has returned long before the model's forward runs. So under
    // the option `whole`, the regions are the closures that it returns.
    let mut forms = Vec::new();
    if options.whole {
        for closure in function.returned_closures() {
            forms.extend(form_of_closure(closure));
        }
    }
    if forms.is_empty() {
        forms.push(Form::Whole);
    }
    for form in forms {
        found.sites.push(Site {
            kind: Kind::Whole,
            label: String::new(),
            anchor,
            options: options.clone(),
            form,
        });
    }
}

/// The form that makes the body of `closure` one region, or `None` if the body is empty.
fn form_of_closure(closure: &ExprClosure) -> Option<Form<'_>> {
    let Expr::Block(body) = &*closure.body else {
        return Some(Form::Expression(&closure.body));
    };
    match &body.block.stmts[..] {
        [] => None,
        // rustfmt puts braces around a long expression, which must not change the generated code.
        [Stmt::Expr(value, None)] => Some(Form::Expression(value)),
        _ => Some(Form::Closure(&body.block)),
    }
}

/// The expressions that `block` may end with, one for each branch. An `Ok`, a `Box` or the like is
/// taken off, and a variable is replaced by the value that its `let` gives it.
pub(crate) fn returned_values(block: &Block) -> Vec<&Expr> {
    let mut pending = Vec::from_iter(last_value(block));
    let mut values = Vec::new();
    while let Some(value) = pending.pop() {
        match value {
            Expr::Block(inner) => pending.extend(last_value(&inner.block)),
            Expr::If(branches) => {
                pending.extend(last_value(&branches.then_branch));
                if let Some((_, else_branch)) = &branches.else_branch {
                    pending.push(else_branch);
                }
            }
            Expr::Match(choice) => pending.extend(choice.arms.iter().map(|arm| &*arm.body)),
            Expr::Call(call) if is_container(call) => pending.extend(call.args.first()),
            _ => values.push(definition(value, block).unwrap_or(value)),
        }
    }
    values
}

fn last_value(block: &Block) -> Option<&Expr> {
    value_of(block.stmts.last()?)
}

pub(crate) fn no_forward_code(at: proc_macro2::Span) -> Error {
    let message = "there is no forward code to checkpoint here; put `#[checkpoint]` on a function \
                   that loops over layers or maps tensors to tensors, on its `impl`, or on the \
                   layer's struct";
    Error::new(at, message)
}

/// If `expr` is a variable, returns the value of the last `let` in `block` that declares it.
fn definition<'a>(expr: &Expr, block: &'a Block) -> Option<&'a Expr> {
    let name = variable(expr)?;
    for statement in block.stmts.iter().rev() {
        if let Stmt::Local(local) = statement
            && bindings(&local.pat) == [name]
        {
            return value_of(statement);
        }
    }
    None
}
