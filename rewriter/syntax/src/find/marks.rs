//! Statements that the user marked or skipped where they stand.

use syn::spanned::Spanned;
use syn::{Error, Expr, Stmt};

use super::fact::Value;
use super::findings::{Form, Mark, Region, Site};
use super::flow::runs_backward;
use super::header::Header;
use super::state::Walker;
use super::verdict::Kind;
use crate::ast::{self, address, sole_operand};
use crate::call::{can_end_region, spine};
use crate::chain::Chain;
use crate::layer::{called_layer, container_name};
use crate::options::Options;

impl<'a> Walker<'a, '_> {
    pub(super) fn mark_of(&self, statement: &'a Stmt) -> Option<syn::Result<Mark<'a>>> {
        let attributes = ast::statement_attributes(statement);
        let Some(attribute) = ast::checkpoint_attribute(attributes) else {
            return (self.comment)(statement);
        };
        Some(Options::of_attribute(attribute).map(|options| Mark {
            options,
            at: attribute.path().span(),
            attribute: Some(attribute),
        }))
    }

    /// Makes a site of the loop or call that a marked statement holds.
    pub(super) fn obey(&mut self, mark: &Mark<'a>, statement: &'a Stmt) -> syn::Result<()> {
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
        let nothing = || {
            let message = "there is no loop or call to checkpoint in this statement; mark the \
                           loop, or a statement such as `x = layer.forward(&x);`";
            Error::new(mark.at, message)
        };
        let value = value_of(statement).ok_or_else(nothing)?;
        // A run that is narrowed to other lines leaves an earlier run's edit here.
        if matches!(value, Expr::Macro(call) if ast::generated_name(&call.mac.path).is_some()) {
            return Ok(());
        }
        let nodes = spine(value);
        let is_loop = |node: &&Expr| Header::of(node, &self.scopes).is_some();
        if let Some(each) = nodes.iter().copied().find(is_loop) {
            self.marked_loops.insert(address(each), options);
            return Ok(());
        }
        if options.steps.is_some() {
            return Err(misplaced_steps(mark.at));
        }
        if self.wrap_marked_chain(value, &options) {
            return Ok(());
        }
        let region = nodes.iter().find(|node| can_end_region(node));
        self.wrap_marked(region.ok_or_else(nothing)?, &options, mark);
        self.note_examined(&nodes);
        Ok(())
    }

    /// Says whether `value` adds to a `Sequential`. In a builder loop, it is that loop's already.
    fn wrap_marked_chain(&mut self, value: &'a Expr, options: &Options) -> bool {
        let Some(chain) = Chain::of(value).filter(|_| !options.is_reentrant()) else {
            return false;
        };
        let sequence = self.scopes.fact(chain.start);
        if sequence.value != Value::Sequential {
            return false;
        }
        let is_growing = sequence.depth < self.scopes.open_loops.len();
        if !(is_growing && options == self.options && options.wraps_loops()) {
            self.take_links(&chain);
            self.add_chain(value, sequence.name.unwrap_or_default(), options.clone());
        }
        true
    }

    /// A bare mark in a loop takes that loop's turns, unless they are a training's steps. Any other
    /// makes a site of its own.
    fn wrap_marked(&mut self, region: &'a Expr, options: &Options, mark: &Mark<'a>) {
        let label = called_layer(region).map(container_name).unwrap_or_default();
        let innermost = self.scopes.innermost_loop();
        let is_bare = mark.options == Options::default();
        let counting = innermost.filter(|id| !runs_backward(self.loops[*id].header.repeated));
        if let Some(id) = counting.filter(|id| is_bare && self.can_see_turn(*id)) {
            // A loop that is a site only through this mark gets no more than was asked for.
            let is_a_site = self.loops[id].is_marked || !self.loops[id].regions.is_empty();
            self.loops[id].wraps_only_calls |= !is_a_site;
            self.add_region(id, id, Region::Call(region), &label);
            return;
        }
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
