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
    /// The iterators that are run backwards.
    pub(super) reversed: HashSet<usize>,
    /// The address of the expression whose value the current statement throws away.
    pub(super) discarded: usize,
    /// The current statement, unless a closure or a loop has begun since.
    pub(super) position: Option<Position<'a>>,
    /// Why nothing is wrapped here.
    pub(super) muted: Option<Reason>,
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
            reversed: HashSet::new(),
            discarded: 0,
            position: None,
            muted: None,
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
    /// Each region, with the loop whose rounds are its turns.
    pub(super) regions: Vec<(Region<'a>, LoopId)>,
    pub(super) label: String,
    pub(super) conditional: bool,
    pub(super) reason: Reason,
    pub(super) flows: OnceCell<Flows<'a>>,
}

impl<'a> Loop<'a> {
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

    pub(super) fn can_hold_counter(&self) -> bool {
        self.header.block.is_some() && self.position.is_some()
    }
}
