//! Functions, and the choice between wrapping their sites and wrapping them whole.

use syn::spanned::Spanned;
use syn::{Attribute, Block, Error, Expr, ExprClosure, FnArg, ReturnType, Signature, Stmt};

use super::findings::{Findings, Form, Site};
use super::marks::value_of;
use super::state::Comments;
use super::verdict::{Kind, Reason};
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
    /// Where the group has no site, its forward methods are wrapped whole.
    pub(crate) or_whole: bool,
    /// The user or the rewriter named these functions, so `whole` takes them whatever they are.
    pub(crate) is_named: bool,
    /// Finds no site, and gives this as the reason for each loop.
    pub(crate) muted: Option<Reason>,
    pub(crate) comment: Comments<'r>,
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

    fn maps_tensors(&self) -> bool {
        mentions(&self.signature.inputs, &["Tensor"])
            && !matches!(self.signature.output, ReturnType::Default)
    }

    /// The closures that it returns as its model, as in `nn::func_t(move |x, train| ...)`.
    pub(crate) fn returned_closures(&self) -> Vec<&'a ExprClosure> {
        let closure = |value: &'a Expr| {
            let call = Call::of(value).filter(|call| matches!(&*call.name, "func" | "func_t"))?;
            match peel_groups(call.arguments.first()?) {
                Expr::Closure(closure) => Some(closure),
                _ => None,
            }
        };
        results(self.body).into_iter().filter_map(closure).collect()
    }

    pub(crate) fn can_be_region(&self) -> bool {
        let signature = self.signature;
        signature.asyncness.is_none()
            && signature.constness.is_none()
            && !self.body.stmts.is_empty()
    }
}

/// Finds the sites of the functions of one `impl`, or of one function alone.
pub(crate) fn survey<'a>(functions: &[Function<'a>], request: Request<'_>) -> Vec<Findings<'a>> {
    let has_forward = functions.iter().any(Function::is_named_forward);
    let is_forward_code = |function: &Function<'_>| {
        let stands_in = !has_forward && (function.is_method() || functions.len() == 1);
        function.can_be_region()
            && (request.is_named
                || function.is_named_forward()
                || (stands_in && function.maps_tensors()))
    };
    let mut surveyed: Vec<_> = functions
        .iter()
        .map(|function| survey_one(function, request, is_forward_code(function)))
        .collect();

    let is_plain = |found: &Findings<'_>| {
        let is_wrapped = |(_, reason): &(_, Reason)| *reason == Reason::AlreadyWrapped;
        !found.has_regions() && found.errors.is_empty() && !found.passed_over.iter().any(is_wrapped)
    };
    if request.or_whole && request.options.falls_back_to_whole() && surveyed.iter().all(is_plain) {
        for (function, found) in functions.iter().zip(&mut surveyed) {
            let is_open = function.attribute().is_none() && found.marks.is_empty();
            if is_open && request.muted.is_none() && is_forward_code(function) {
                wrap_whole(function, request.options, found);
            }
        }
    }
    surveyed
}

fn survey_one<'a>(function: &Function<'a>, request: Request<'_>, is_forward: bool) -> Findings<'a> {
    let own = function.attribute();
    let merged = own.map(|attribute| {
        let (inner, at) = (Options::of_attribute(attribute)?, attribute.path().span());
        request.options.overridden_by(&inner, at)
    });
    let options = match &merged {
        None => request.options,
        Some(Ok(options)) => options,
        Some(Err(error)) => {
            let errors = vec![error.clone()];
            return Findings {
                errors,
                ..Findings::default()
            };
        }
    };
    let muted = request.muted.or(options.skip.then_some(Reason::Skipped));
    let has_other_choice = options.whole || options.loss_only;
    let in_walk = muted.or(has_other_choice.then_some(Reason::NotSelected));
    let mut found = walk(
        function.signature,
        function.body,
        options,
        in_walk,
        request.comment,
    );
    if muted.is_some() {
        return found;
    }

    // An attribute on the function itself asks for a region, one way or another.
    let must_wrap = own.is_some() && !found.has_regions() && options.falls_back_to_whole();
    let named_directly = own.is_some()
        && function.can_be_region()
        && (options.whole || function.is_named_forward() || function.maps_tensors());
    if (options.whole && is_forward) || (must_wrap && named_directly && found.marks.is_empty()) {
        wrap_whole(function, options, &mut found);
    } else if let Some(attribute) = own.filter(|_| {
        let has_use = found.sites.iter().any(|site| site.kind != Kind::Loss)
            || (!found.sites.is_empty() && !options.sets_policy());
        must_wrap && found.errors.is_empty() && !has_use && !found.has_lookalike
    }) {
        found.errors.push(no_forward_code(attribute.path().span()));
    }
    found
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
    // A function that builds a model has returned long before the model's forward runs.
    let mut forms = Vec::new();
    for closure in function.returned_closures() {
        forms.push(match &*closure.body {
            Expr::Block(body) => match &body.block.stmts[..] {
                [] => continue,
                // rustfmt puts braces around a long expression, which must not change its shape.
                [Stmt::Expr(value, None)] => Form::Expression(value),
                _ => Form::Closure(&body.block),
            },
            value => Form::Expression(value),
        });
    }
    if forms.is_empty() || !options.whole {
        forms = vec![Form::Whole];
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

/// The expressions that `block` may end with, less an `Ok` or a `Box` around them.
pub(crate) fn results(block: &Block) -> Vec<&Expr> {
    let last = |block| value_of(<[_]>::last(block)?);
    let mut waiting = Vec::from_iter(last(&block.stmts));
    let mut results = Vec::new();
    while let Some(value) = waiting.pop() {
        match value {
            Expr::Block(inner) => waiting.extend(last(&inner.block.stmts)),
            Expr::If(branches) => {
                waiting.extend(last(&branches.then_branch.stmts));
                waiting.extend(branches.else_branch.as_ref().map(|(_, other)| &**other));
            }
            Expr::Match(choice) => waiting.extend(choice.arms.iter().map(|arm| &*arm.body)),
            Expr::Call(call) if is_container(call) => {
                waiting.extend(call.args.first());
            }
            _ => results.push(definition(value, block).unwrap_or(value)),
        }
    }
    results
}

pub(crate) fn no_forward_code(at: proc_macro2::Span) -> Error {
    let message = "there is no forward code to checkpoint here; put `#[checkpoint]` on a function \
                   that loops over layers or maps tensors to tensors, on its `impl`, or on the \
                   layer's struct";
    Error::new(at, message)
}

/// What the last `let` of `block` that declares the variable `expr` gives it.
fn definition<'a>(expr: &Expr, block: &'a Block) -> Option<&'a Expr> {
    let name = variable(expr)?;
    let declares_it = |statement: &&Stmt| matches!(statement, Stmt::Local(local) if bindings(&local.pat) == [name]);
    value_of(block.stmts.iter().rfind(declares_it)?)
}
