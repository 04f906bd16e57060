//! Reads the mark on a statement, and makes the site that it asks for.

use syn::spanned::Spanned;
use syn::{Error, Expr, Stmt};

use super::fact::{LoopId, Value};
use super::findings::{Form, Mark, Region, Site};
use super::flow::runs_backward;
use super::header::Header;
use super::kinds::Kind;
use super::state::Walker;
use crate::ast::{self, address, sole_operand};
use crate::call::{can_end_region, spine};
use crate::chain::Chain;
use crate::layer::{called_layer, container_name};
use crate::options::Options;

impl<'a> Walker<'a, '_> {
    /// The mark of `statement`, from its attribute or else from the comment above it.
    pub(super) fn mark_of(&self, statement: &'a Stmt) -> Option<syn::Result<Mark<'a>>> {
        let attributes = ast::statement_attributes(statement);
        let Some(attribute) = ast::checkpoint_attribute(attributes) else {
            return (self.read_comment)(statement);
        };
        Some(Options::of_attribute(attribute).map(|options| Mark {
            options,
            at: attribute.path().span(),
            attribute: Some(attribute),
        }))
    }

    /// Makes a site of the loop or call that a marked statement holds.
    pub(super) fn apply_mark(&mut self, mark: &Mark<'a>, statement: &'a Stmt) -> syn::Result<()> {
        if mark.options.loss_only {
            let message = "`loss_only` chooses among a function's sites; move it to the attribute \
                           on the function";
            return Err(Error::new(mark.at, message));
        }
        if mark.options.chooses_code() || !mark.options.tile_modules.is_empty() {
            let message = "`whole`, `modules`, `tile_modules` and `loops` choose among a \
                           function's sites; move them to the attribute on the function";
            return Err(Error::new(mark.at, message));
        }
        let options = self.options.overridden_by(&mark.options, mark.at)?;
        let nothing_to_wrap = || {
            let message = "there is no loop or call to checkpoint in this statement; mark the \
                           loop, or a statement such as `x = layer.forward(&x);`";
            Error::new(mark.at, message)
        };
        let value = value_of(statement).ok_or_else(nothing_to_wrap)?;
        // The statement may be wrapped already, since a rewrite that is narrowed to other lines
        // does not strip the edits on this one.
        if matches!(value, Expr::Macro(call) if ast::generated_name(&call.mac.path).is_some()) {
            return Ok(());
        }
        let nodes = spine(value);
        let is_loop = |node: &&Expr| Header::of(node, &self.scopes).is_some();
        if let Some(marked_loop) = nodes.iter().copied().find(is_loop) {
            self.marked_loops.insert(address(marked_loop), options);
            return Ok(());
        }
        if options.steps.is_some() {
            return Err(misplaced_steps(mark.at));
        }
        if self.wrap_marked_chain(value, &options) {
            return Ok(());
        }
        let region = nodes.iter().find(|node| can_end_region(node));
        self.wrap_marked_call(region.ok_or_else(nothing_to_wrap)?, &options, mark);
        self.note_examined(&nodes);
        Ok(())
    }

    /// Wraps `value` if it adds to a `Sequential`, and returns whether it is such a chain.
    fn wrap_marked_chain(&mut self, value: &'a Expr, options: &Options) -> bool {
        if options.is_reentrant() {
            return false;
        }
        let Some(chain) = Chain::of(value) else {
            return false;
        };
        let sequence = self.scopes.fact(chain.start);
        if sequence.value != Value::Sequential {
            return false;
        }
        // A builder loop wraps the chain anyway, which is enough if the mark changes no option.
        let is_in_builder_loop = sequence.depth < self.scopes.open_loops.len();
        let is_left_to_loop =
            is_in_builder_loop && options == self.options && options.wraps_loops();
        if !is_left_to_loop {
            self.note_links(&chain);
            self.add_chain_site(value, sequence.name.unwrap_or_default(), options.clone());
        }
        true
    }

    /// The innermost loop, unless it is a training loop, whose rounds are steps and not layers.
    fn innermost_loop_over_layers(&self) -> Option<LoopId> {
        let id = self.scopes.innermost_loop()?;
        if runs_backward(self.loops[id].header.repeated) {
            return None;
        }
        Some(id)
    }

    /// Makes `region` a region of the loop around it if the mark has no options, and otherwise a
    /// site of its own.
    fn wrap_marked_call(&mut self, region: &'a Expr, options: &Options, mark: &Mark<'a>) {
        let label = called_layer(region).map(container_name).unwrap_or_default();
        if mark.options == Options::default()
            && let Some(id) = self.innermost_loop_over_layers()
            && self.try_use_turn(id)
        {
            // If only this mark makes the loop a site, the user did not ask for the whole round.
            let state = &mut self.loops[id];
            if !state.is_marked && state.regions.is_empty() {
                state.wraps_only_calls = true;
            }
            self.add_region(id, id, Region::Call(region), &label);
            return;
        }
        // The function's `every`, `first` and `group` are meant for its loops. They apply to a
        // lone call only if its own mark gives them.
        let mut options = options.without_counting();
        options.policy = options.policy.overridden_by(&mark.options.policy);
        self.found.sites.push(Site {
            kind: Kind::Call,
            label,
            anchor: mark.at,
            form: if options.is_reentrant() {
                Form::Call(region)
            } else {
                Form::Expression(region)
            },
            options,
        });
    }
}

pub(super) fn misplaced_steps(at: proc_macro2::Span) -> Error {
    let message = "`steps` counts the rounds of one loop; mark that loop with it";
    Error::new(at, message)
}

/// The expression whose value a statement binds, assigns, returns, pushes or trains on.
pub(crate) fn value_of(statement: &Stmt) -> Option<&Expr> {
    let mut value: &Expr = match statement {
        Stmt::Local(local) => &local.init.as_ref()?.expr,
        Stmt::Expr(expr, _) => expr,
        Stmt::Item(_) | Stmt::Macro(_) => return None,
    };
    loop {
        value = match value {
            Expr::Assign(assign) => &assign.right,
            Expr::Return(exit) => exit.expr.as_ref()?,
            Expr::MethodCall(call) if call.method == "push" => call.args.first()?,
            Expr::MethodCall(call) if call.method.to_string().starts_with("backward_step") => {
                call.args.first()?
            }
            Expr::Call(call) if matches!(&*ast::function_name(call), "Ok" | "Some") => {
                call.args.first()?
            }
            _ => match sole_operand(value) {
                Some(operand) => operand,
                None => return Some(value),
            },
        };
    }
}
