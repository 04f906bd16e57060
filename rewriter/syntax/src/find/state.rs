//! What the walk through one function knows at each point.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use syn::{Block, Expr, Signature, Stmt};

use super::fact::{Fact, LoopId};
use super::findings::{Findings, Mark, Position, Region};
use super::flow::Flows;
use super::header::Header;
use super::scopes::Scopes;
use super::verdict::Reason;
use crate::ast::{address, mentions};
use crate::call::Call;
use crate::layer::calls_layer_inside;
use crate::options::Options;
use crate::vocabulary::is_forward;

/// Reads the mark in the comment above a statement.
pub(super) type Comments<'r> = &'r dyn Fn(&Stmt) -> Option<syn::Result<Mark<'static>>>;

pub(super) struct Walker<'a, 'r> {
    pub(super) options: &'r Options,
    pub(super) comment: Comments<'r>,
    pub(super) found: Findings<'a>,
    pub(super) scopes: Scopes,
    pub(super) loops: Vec<Loop<'a>>,
    /// The options of marked loops that the walk has yet to reach, by address.
    pub(super) marked_loops: HashMap<usize, Options>,
    /// The expressions that were searched for layer calls as part of a larger one.
    pub(super) examined: HashSet<usize>,
    /// The calls that were looked at as links of a longer chain.
    pub(super) linked: HashSet<usize>,
    /// The chains that may yet turn out to begin what a loop goes on building, with their origins.
    pub(super) early_chains: Vec<(usize, &'a Expr)>,
    /// The calls of backward, each with the outermost loop around it.
    pub(super) backwards: Vec<(&'a Expr, Option<&'a Expr>)>,
    /// The expressions that are regions of a loop.
    pub(super) claimed: HashSet<usize>,
    /// Whether one of those lies around this point, inside the innermost loop.
    pub(super) is_covered: bool,
    /// The code here may run after the rounds of the loops before this one have ended.
    pub(super) first_running_loop: LoopId,
    /// The address of the expression whose value the current statement throws away.
    pub(super) discarded: usize,
    /// The current statement, unless a closure or a loop has begun since.
    pub(super) position: Option<Position<'a>>,
    /// Why nothing is wrapped here.
    pub(super) muted: Option<Reason>,
    /// Whether a loss here is a site. It is one in some code where no layer is.
    pub(super) wraps_losses: bool,
    /// The turns of loops before this one are out of reach here.
    pub(super) first_visible_turn: LoopId,
    pub(super) is_conditional: bool,
    /// Whether this is code in which a value of unknown type is likely to be a tensor.
    pub(super) handles_tensors: bool,
    body: &'a Block,
    body_names_tch: OnceCell<bool>,
}

impl<'a, 'r> Walker<'a, 'r> {
    pub(super) fn new(
        signature: &Signature,
        body: &'a Block,
        options: &'r Options,
        comment: Comments<'r>,
    ) -> Self {
        Self {
            options,
            comment,
            found: Findings::default(),
            scopes: Scopes::default(),
            loops: Vec::new(),
            marked_loops: HashMap::new(),
            examined: HashSet::new(),
            linked: HashSet::new(),
            early_chains: Vec::new(),
            backwards: Vec::new(),
            claimed: HashSet::new(),
            is_covered: false,
            first_running_loop: 0,
            discarded: 0,
            position: None,
            muted: None,
            wraps_losses: true,
            first_visible_turn: 0,
            is_conditional: false,
            handles_tensors: is_forward(&signature.ident.to_string())
                || mentions(signature, &["Tensor"]),
            body,
            body_names_tch: OnceCell::new(),
        }
    }

    /// Like `handles_tensors`, but also true of a `main` that only makes its tensors itself.
    pub(super) fn is_about_tensors(&self) -> bool {
        let names_tch = || mentions(self.body, &["Tensor", "nn", "tch"]);
        self.handles_tensors || *self.body_names_tch.get_or_init(names_tch)
    }

    /// Whether the current statement does something with the value of `call`.
    pub(super) fn is_used(&self, call: &Call<'a>) -> bool {
        self.discarded != address(call.expr)
    }

    pub(super) fn fact_of_receiver(&self, call: &Call<'a>) -> Fact {
        let fact = call.receiver.map(|receiver| self.scopes.fact(receiver));
        fact.unwrap_or_default()
    }

    /// Keeps the calls among `nodes` from being claimed again when the walk reaches them.
    pub(super) fn note_examined(&mut self, nodes: &[&'a Expr]) {
        self.examined.extend(nodes.iter().copied().map(address));
    }
}

/// A loop that the walk has met.
pub(super) struct Loop<'a> {
    pub(super) header: Header<'a>,
    pub(super) position: Option<Position<'a>>,
    pub(super) parent: Option<LoopId>,
    pub(super) options: Options,
    pub(super) is_marked: bool,
    pub(super) regions: Vec<Claimed<'a>>,
    /// What [`Scopes::enter`] gave at each statement of its body that the walk has reached.
    pub(super) statements: Vec<usize>,
    /// The first of those that does tensor work outside the regions.
    pub(super) first_work: Option<usize>,
    /// Its statement in the loop around it, unless it is inside one of that loop's regions.
    pub(super) in_parent: Option<usize>,
    /// Something in its body must stay out of a region around the round.
    pub(super) wraps_only_calls: bool,
    pub(super) label: String,
    pub(super) conditional: bool,
    pub(super) reason: Reason,
    pub(super) flows: OnceCell<Flows<'a>>,
}

/// A region of a loop.
#[derive(Clone, Copy)]
pub(super) struct Claimed<'a> {
    pub(super) region: Region<'a>,
    /// The loop whose rounds are its turns.
    pub(super) round: LoopId,
    /// Its statement in that loop's body.
    pub(super) statement: usize,
    /// The first statement there at which its layer can be named.
    pub(super) layer_known_at: Option<usize>,
}

impl<'a> Loop<'a> {
    /// The statement of its body that the walk is in.
    pub(super) fn statement(&self) -> usize {
        self.statements.len().saturating_sub(1)
    }

    pub(super) fn note(&mut self, reason: Reason) {
        self.reason = self.reason.max(reason);
    }

    pub(super) fn flows(&self) -> &Flows<'a> {
        let accumulator = self.header.accumulator.map(|(pattern, _)| pattern);
        self.flows
            .get_or_init(|| Flows::of(self.header.repeated, accumulator))
    }

    /// Most closures over iterators have nothing to do with models.
    pub(super) fn is_worth_listing(&self) -> bool {
        self.header.block.is_some()
            || (Reason::OnlyBuilds..=Reason::HoldsSite).contains(&self.reason)
            || calls_layer_inside(self.header.expr)
    }

    pub(super) fn can_count(&self) -> bool {
        !self.header.is_wrapped() && (self.header.items.is_some() || self.can_hold_counter())
    }

    pub(super) fn can_hold_counter(&self) -> bool {
        self.header.block.is_some() && self.position.is_some()
    }
}
