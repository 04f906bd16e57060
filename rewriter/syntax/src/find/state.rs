//! The state of the walk through one function. The other files add their methods to [`Walker`].
//!
//! Syntax nodes have no ids, so the sets and maps here know a node by its [`address`].

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use syn::{Block, Expr, Signature, Stmt};

use super::fact::{Fact, LoopId};
use super::findings::{Findings, Mark, Position, Region};
use super::flow::Flows;
use super::header::Header;
use super::kinds::Reason;
use super::scopes::Scopes;
use crate::ast::{address, mentions};
use crate::call::Call;
use crate::layer::calls_layer_inside;
use crate::options::Options;
use crate::vocabulary::is_forward;

/// Reads the mark in the comment above a statement. The caller supplies this function, because a
/// syntax tree has no comments.
pub(super) type ReadComment<'r> = &'r dyn Fn(&Stmt) -> Option<syn::Result<Mark<'static>>>;

pub(super) struct Walker<'a, 'r> {
    // These fields are the input.
    pub(super) options: &'r Options,
    pub(super) read_comment: ReadComment<'r>,
    body: &'a Block,
    body_names_tch: OnceCell<bool>,

    // These fields collect what the walk has found so far.
    pub(super) found: Findings<'a>,
    /// Every loop so far, indexed by [`LoopId`].
    pub(super) loops: Vec<Loop<'a>>,
    /// The options of the marked loops that the walk has yet to enter.
    pub(super) marked_loops: HashMap<usize, Options>,
    /// The expressions that were already searched for layer calls, as parts of a larger one.
    pub(super) examined: HashSet<usize>,
    /// The calls that were already seen as links of a chain that adds to a `Sequential`.
    pub(super) seen_links: HashSet<usize>,
    /// The expressions that are regions of a loop.
    pub(super) region_exprs: HashSet<usize>,
    pub(super) early_chains: Vec<EarlyChain<'a>>,
    pub(super) backward_calls: Vec<BackwardCall<'a>>,

    // These fields describe the point that the walk is at.
    pub(super) scopes: Scopes,
    /// The current statement. It is `None` where a closure or a loop has begun since, because a
    /// counter that was declared before the statement would not start afresh there.
    pub(super) position: Option<Position<'a>>,
    /// The expression whose value the latest statement with a semicolon throws away.
    pub(super) discarded: Option<usize>,
    /// Why no layer is wrapped here, or `None` if layers are wrapped.
    pub(super) exclusion: Option<Reason>,
    /// Whether a loss here is a site. That can be so where layers are excluded, as in async code.
    pub(super) wraps_losses: bool,
    /// Whether this point is inside a region of the innermost loop.
    pub(super) is_in_region: bool,
    /// Whether a `#[cfg]` may remove the code here.
    pub(super) is_conditional: bool,
    /// Whether a value of unknown type is likely to be a tensor here.
    pub(super) handles_tensors: bool,
    /// The loops with lower ids may have ended their round before the code here runs, because it
    /// is in a closure that may be stored.
    pub(super) first_running_loop: LoopId,
    /// The code here cannot use the turn of a loop with a lower id.
    pub(super) first_loop_in_reach: LoopId,
}

/// A chain that adds layers outside a loop. It becomes a site if a loop later adds to the same
/// `Sequential`.
pub(super) struct EarlyChain<'a> {
    /// The [`Fact::origin`] of that `Sequential`.
    pub(super) origin: usize,
    pub(super) expr: &'a Expr,
}

/// A call that starts a backward pass.
pub(super) struct BackwardCall<'a> {
    pub(super) expr: &'a Expr,
    /// The outermost loop around the call.
    pub(super) training_loop: Option<&'a Expr>,
}

impl<'a, 'r> Walker<'a, 'r> {
    pub(super) fn new(
        signature: &Signature,
        body: &'a Block,
        options: &'r Options,
        read_comment: ReadComment<'r>,
    ) -> Self {
        Self {
            options,
            read_comment,
            body,
            body_names_tch: OnceCell::new(),
            found: Findings::default(),
            loops: Vec::new(),
            marked_loops: HashMap::new(),
            examined: HashSet::new(),
            seen_links: HashSet::new(),
            region_exprs: HashSet::new(),
            early_chains: Vec::new(),
            backward_calls: Vec::new(),
            scopes: Scopes::default(),
            position: None,
            discarded: None,
            exclusion: None,
            wraps_losses: true,
            is_in_region: false,
            is_conditional: false,
            handles_tensors: is_forward(&signature.ident.to_string())
                || mentions(signature, &["Tensor"]),
            first_running_loop: 0,
            first_loop_in_reach: 0,
        }
    }

    /// Like `handles_tensors`, but also true where only the body names tch, as in a `main`.
    pub(super) fn is_about_tensors(&self) -> bool {
        let names_tch = || mentions(self.body, &["Tensor", "nn", "tch"]);
        self.handles_tensors || *self.body_names_tch.get_or_init(names_tch)
    }

    /// Whether the current statement does something with the value of `expr`.
    pub(super) fn is_used(&self, expr: &Expr) -> bool {
        self.discarded != Some(address(expr))
    }

    pub(super) fn fact_of_receiver(&self, call: &Call<'a>) -> Fact {
        match call.receiver {
            Some(receiver) => self.scopes.fact(receiver),
            None => Fact::default(),
        }
    }

    /// Keeps the calls among `nodes` from being wrapped again when the walk reaches them.
    pub(super) fn note_examined(&mut self, nodes: &[&'a Expr]) {
        self.examined.extend(nodes.iter().copied().map(address));
    }
}

/// Whether marks, tiles and losses apply under `exclusion`. They do where the options merely
/// choose other layers, since they come on top of that choice.
pub(super) fn allows_extra_sites(exclusion: Option<Reason>) -> bool {
    matches!(exclusion, None | Some(Reason::NotSelected))
}

/// A loop that the walk has met. A statement of its body is known by its index.
pub(super) struct Loop<'a> {
    pub(super) header: Header<'a>,
    /// The statement that holds the loop, before which a counter could be declared.
    pub(super) position: Option<Position<'a>>,
    pub(super) parent: Option<LoopId>,
    /// The statement of the parent's body that holds this loop, unless a region of the parent
    /// already covers it.
    pub(super) statement_in_parent: Option<usize>,
    pub(super) options: Options,
    pub(super) is_marked: bool,
    pub(super) regions: Vec<LoopRegion<'a>>,
    /// What [`Scopes::enter`] returned before each statement that the walk has reached.
    pub(super) statement_scopes: Vec<usize>,
    /// The first statement that does tensor work outside the regions.
    pub(super) first_unwrapped_work: Option<usize>,
    /// Whether something in the body forbids a region around the whole round.
    pub(super) wraps_only_calls: bool,
    /// The label for the loop's site.
    pub(super) label: String,
    /// Whether a `#[cfg]` may remove one of the regions.
    pub(super) has_conditional_region: bool,
    /// The reason to give if the loop turns out to be no site.
    pub(super) reason: Reason,
    /// The flows are worked out on demand, since most loops never need them.
    pub(super) flows: OnceCell<Flows<'a>>,
}

/// A region of a loop, with its place in that loop.
#[derive(Clone, Copy)]
pub(super) struct LoopRegion<'a> {
    pub(super) region: Region<'a>,
    /// The loop in each round of which the region gets a new turn.
    pub(super) round: LoopId,
    /// The statement of that loop's body that holds the region.
    pub(super) statement: usize,
    /// The first statement of that body before which the region's layer can be named.
    pub(super) layer_known_at: Option<usize>,
}

impl<'a> Loop<'a> {
    /// The statement of the body that the walk is in.
    pub(super) fn current_statement(&self) -> usize {
        self.statement_scopes.len().saturating_sub(1)
    }

    /// Keeps `reason` if it outranks the loop's current one.
    pub(super) fn note_reason(&mut self, reason: Reason) {
        self.reason = self.reason.max(reason);
    }

    pub(super) fn flows(&self) -> &Flows<'a> {
        let accumulator = self.header.accumulator.map(|one| one.pattern);
        self.flows
            .get_or_init(|| Flows::of_loop(self.header.repeated, accumulator))
    }

    /// Whether the user should be told why this loop is no site. Most closures over iterators have
    /// nothing to do with models, so one is listed only if it shows a sign of layers.
    pub(super) fn is_worth_listing(&self) -> bool {
        self.header.block.is_some()
            || (Reason::OnlyBuilds..=Reason::HoldsSite).contains(&self.reason)
            || calls_layer_inside(self.header.expr)
    }

    /// Whether generated code can give each round a turn, from the iterator or from a counter.
    pub(super) fn can_count_turns(&self) -> bool {
        !self.header.is_wrapped() && (self.header.iteration.is_some() || self.can_hold_counter())
    }

    /// Whether there is a place to declare a counter, and a body in which to advance it.
    pub(super) fn can_hold_counter(&self) -> bool {
        self.header.block.is_some() && self.position.is_some()
    }
}
