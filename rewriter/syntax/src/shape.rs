//! Turns sites into insertions, which describe the generated code without making it. The attribute
//! makes the insertions in the syntax tree and the rewriter in the text, so the two cannot differ.
//!
//! The rewriter stores these shapes in users' sources, so `source::strip` must recognise each of
//! them for ever:
//!
//! ```text
//! for (turn, layer) in tch_checkpoint::layers!(ITERABLE, OPTIONS)
//! tch_checkpoint::layers!(ITERATOR, OPTIONS).fold(x, |x, (turn, layer)| ...)
//! let mut turns = tch_checkpoint::counter!(OPTIONS);   let turn = turns.next_turn();
//! tch_checkpoint::recompute!(turn, CALL)               tch_checkpoint::rerun!(turn, CALL)
//! tch_checkpoint::recompute!(CALL, OPTIONS)            tch_checkpoint::rerun!(CALL, OPTIONS)
//! use tch_checkpoint::SequentialExt as _;              seq.add_in_turn(turn, LAYER)
//! tch_checkpoint::round!(turn, LAYER, steps = N);      tch_checkpoint::each_round!(FUNCTION)
//! tch_checkpoint::add_layers!(turn, CHAIN)             tch_checkpoint::add_layers!(CHAIN, OPTIONS)
//! tch_checkpoint::tile!(CALL, OPTIONS)
//! tch_checkpoint::recompute!(EXPRESSION, with_inputs = true, OPTIONS)
//! tch_checkpoint::cross_entropy!(LOSS)
//! let _region = tch_checkpoint::whole!(Self, OPTIONS);
//! ```

use std::collections::HashSet;

use proc_macro2::Span;
use quote::ToTokens;
use syn::{Block, Expr, ExprMethodCall, Pat};

use crate::ast::{CRATE, words_in};
use crate::chain::Chain;
use crate::find::{Counting, Fold, Form, Function, IteratorUse, LoopSite, Position, Region, Site};
use crate::invocation::WITH_INPUTS;
use crate::layer::{container_name, evident_name, takes_input_from_layer};
use crate::options::Options;
use crate::vocabulary::LOSS_MACRO;

/// The trait that gives `Sequential` its checkpointing methods.
pub(crate) const EXTENSION: &str = "SequentialExt";
/// What is appended to the name of `add`, so that it becomes a method of that trait.
pub(crate) const ADD_SUFFIX: &str = "_in_turn";
/// The same for the reentrant scheme.
pub(crate) const REENTRANT_ADD_SUFFIX: &str = "_reentrant_in_turn";
/// The argument that makes a macro apply the options of the attribute on the struct.
const INHERIT: &str = "inherit = Self";

/// One piece of generated code, and its place in the user's code.
pub(crate) enum Insertion<'a> {
    /// The expression becomes the operand of a macro.
    Macro(&'a Expr, Wrapper),
    /// `pattern` becomes `(turn, pattern)`.
    Pair { pattern: &'a Pat, turn: String },
    /// `add(layer)` becomes `add<suffix>(turn, layer)`.
    Add {
        call: &'a ExprMethodCall,
        suffix: &'static str,
        turn: String,
    },
    /// `text` becomes a new statement.
    Statement { at: Position<'a>, text: String },
    /// The statement `tch_checkpoint::round!(<turn>, <layer><after>);`.
    Round {
        at: Position<'a>,
        turn: String,
        layer: Option<&'a Expr>,
        after: String,
    },
}

/// The macro call `tch_checkpoint::<name>!(<before>OPERAND<after>)`, less its operand.
pub(crate) struct Wrapper {
    pub(crate) name: &'static str,
    pub(crate) before: String,
    pub(crate) after: String,
    /// Whether the operand's own parentheses become the macro's, so that `(0..n).fold(..)` turns
    /// into `layers!(0..n).fold(..)`.
    pub(crate) shares_parentheses: bool,
}

impl Wrapper {
    /// The macro `name`, with `options` after its operand.
    fn new(name: &'static str, options: &[String]) -> Self {
        let mut after = String::new();
        for option in options {
            after.push_str(", ");
            after.push_str(option);
        }
        Self {
            name,
            before: String::new(),
            after,
            shares_parentheses: false,
        }
    }

    /// The macro that makes a region in the scheme of `site`.
    fn of_region(site: &Site<'_>, options: &[String]) -> Self {
        if site.options.is_reentrant() {
            Self::new("rerun", options)
        } else {
            Self::new("recompute", options)
        }
    }

    /// Passes the variable `turn` before the operand.
    fn with_turn(mut self, turn: &str) -> Self {
        self.before = format!("{turn}, ");
        self
    }
}

/// Writes the shapes of one function's sites.
pub(crate) struct Shaper<'a> {
    function: Function<'a>,
    /// Whether the sites ask `Self` for the options of its struct attribute.
    inherits: bool,
    /// The identifiers in the function, which a generated variable must not shadow.
    words_in_use: HashSet<String>,
    /// Each insertion, with the span that its tokens take.
    insertions: Vec<(Insertion<'a>, Span)>,
}

impl<'a> Shaper<'a> {
    /// The insertions that wrap `sites`. Of two around one expression, the inner comes first.
    pub(crate) fn insertions(
        function: Function<'a>,
        sites: &[Site<'a>],
        inherits: bool,
    ) -> Vec<(Insertion<'a>, Span)> {
        if sites.is_empty() {
            return Vec::new();
        }
        let mut tokens = function.signature.to_token_stream();
        function.body.to_tokens(&mut tokens);
        let mut shaper = Self {
            function,
            inherits,
            words_in_use: words_in(tokens),
            insertions: Vec::new(),
        };
        shaper.import_extension(sites);
        for site in sites {
            shaper.wrap_site(site);
        }
        let mut insertions = shaper.insertions;
        insertions.sort_by_key(|(insertion, _)| nesting_order(insertion));
        insertions
    }

    fn wrap_site(&mut self, site: &Site<'a>) {
        match &site.form {
            Form::Loop(loop_site) => self.wrap_loop(site, loop_site),
            Form::Fold(fold) => self.wrap_fold(site, fold),
            Form::Call(call) => self.wrap_call(site, call),
            Form::Chain(chain) => self.wrap_chain(site, chain),
            Form::Tiles(call) => self.wrap_tiles(site, call),
            Form::Expression(expr) => self.wrap_expression(site, expr),
            Form::Loss(loss) => self.insert_macro(site, loss, Wrapper::new(LOSS_MACRO, &[])),
            Form::Whole => self.wrap_whole(site, self.function.body),
            Form::Closure(body) => self.wrap_whole(site, body),
        }
    }

    /// Imports the extension trait at the top of the function, if a site calls its methods.
    fn import_extension(&mut self, sites: &[Site<'a>]) {
        // These words show that the user has imported the trait. A second import would make the
        // compiler warn that theirs is unused.
        let signs_of_import = [EXTENSION, "add_checkpointed", "add_in_turn"];
        if signs_of_import
            .iter()
            .any(|word| self.words_in_use.contains(*word))
        {
            return;
        }
        let mut first_builder = None;
        let mut may_be_unused = true;
        for site in sites {
            if let Form::Loop(loop_site) = &site.form
                && loop_site
                    .regions
                    .iter()
                    .any(|region| matches!(region, Region::Add(_)))
            {
                first_builder = first_builder.or(Some(site));
                may_be_unused &= loop_site.has_conditional_region;
            }
        }
        let Some(site) = first_builder else {
            return;
        };
        let mut text = format!("use {CRATE}::{EXTENSION} as _;");
        if may_be_unused {
            text.insert_str(0, "#[allow(unused_imports)] ");
        }
        self.insert_statement(site, Position::top_of(self.function.body), text);
    }

    fn wrap_loop(&mut self, site: &Site<'a>, loop_site: &LoopSite<'a>) {
        // An underscore keeps the compiler quiet if a `#[cfg]` removes every use of the turn.
        let prefix = if loop_site.has_conditional_region {
            "_"
        } else {
            ""
        };
        let turn = self.unused_name(&format!("{prefix}turn"), loop_site.depth);
        match &loop_site.counting {
            Counting::Items(iteration) => {
                self.wrap_iterable(site, iteration.iterable, iteration.iterator_use);
                let pair = Insertion::Pair {
                    pattern: iteration.pattern,
                    turn: turn.clone(),
                };
                self.insert(site, pair);
            }
            Counting::Counter { before, bodies } => {
                // A counter stays in scope after its loop, so no other one may take its name.
                let counter = self.unused_name(&format!("{prefix}turns"), 0);
                self.words_in_use.insert(counter.clone());
                let options = macro_options(site, "", self.inherits).join(", ");
                let text = format!("let mut {counter} = {CRATE}::counter!({options});");
                self.insert_statement(site, *before, text);
                for body in bodies {
                    let text = format!("let {turn} = {counter}.next_turn();");
                    self.insert_statement(site, Position::top_of(body), text);
                }
            }
        }
        for region in &loop_site.regions {
            self.wrap_loop_region(site, *region, turn.clone());
        }
    }

    fn wrap_loop_region(&mut self, site: &Site<'a>, region: Region<'a>, turn: String) {
        let is_reentrant = site.options.is_reentrant();
        match region {
            Region::Call(expr) => {
                // The turn carries the options. `rerun!` still gets `inherit`, so that it can
                // refuse an attribute on the struct that the reentrant scheme cannot follow.
                let mut options = Vec::new();
                if self.inherits && is_reentrant {
                    options.push(INHERIT.to_owned());
                }
                self.insert_macro(
                    site,
                    expr,
                    Wrapper::of_region(site, &options).with_turn(&turn),
                );
            }
            Region::Add(call) => {
                let suffix = if is_reentrant {
                    REENTRANT_ADD_SUFFIX
                } else {
                    ADD_SUFFIX
                };
                self.insert(site, Insertion::Add { call, suffix, turn });
            }
            Region::Chain(chain) => {
                self.insert_macro(
                    site,
                    chain,
                    Wrapper::new("add_layers", &[]).with_turn(&turn),
                );
            }
            Region::Round { at, layer } => {
                let after = match site.options.steps {
                    Some(steps) => format!(", steps = {steps}"),
                    None => String::new(),
                };
                let round = Insertion::Round {
                    at,
                    turn,
                    layer,
                    after,
                };
                self.insert(site, round);
            }
        }
    }

    fn wrap_fold(&mut self, site: &Site<'a>, fold: &Fold<'a>) {
        self.wrap_iterable(site, fold.iterable, fold.iterator_use);
        self.insert_macro(site, fold.step, Wrapper::new("each_round", &[]));
    }

    fn wrap_iterable(&mut self, site: &Site<'a>, iterable: &'a Expr, iterator_use: IteratorUse) {
        let options = macro_options(site, &container_name(iterable), self.inherits);
        let mut wrapper = Wrapper::new("layers", &options);
        match iterator_use {
            IteratorUse::ForLoop => {}
            IteratorUse::ByValue => {
                wrapper.shares_parentheses =
                    matches!(iterable, Expr::Paren(inner) if matches!(*inner.expr, Expr::Range(_)));
            }
            IteratorUse::ByMutableBorrow => wrapper.before = "&mut ".to_owned(),
        }
        self.insert_macro(site, iterable, wrapper);
    }

    fn wrap_chain(&mut self, site: &Site<'a>, expr: &'a Expr) {
        let sequence_name = Chain::of(expr).map(|chain| container_name(chain.start));
        let options = macro_options(site, &sequence_name.unwrap_or_default(), self.inherits);
        self.insert_macro(site, expr, Wrapper::new("add_layers", &options));
    }

    fn wrap_call(&mut self, site: &Site<'a>, call: &'a Expr) {
        let options = macro_options(site, &evident_name(call), self.inherits);
        self.insert_macro(site, call, Wrapper::of_region(site, &options));
    }

    fn wrap_expression(&mut self, site: &Site<'a>, expr: &'a Expr) {
        let mut options = macro_options(site, &evident_name(expr), self.inherits);
        if takes_input_from_layer(expr) {
            options.insert(0, format!("{WITH_INPUTS} = true"));
        }
        self.insert_macro(site, expr, Wrapper::of_region(site, &options));
    }

    fn wrap_tiles(&mut self, site: &Site<'a>, call: &'a Expr) {
        let options = macro_options(site, &evident_name(call), self.inherits);
        self.insert_macro(site, call, Wrapper::new("tile", &options));
    }

    fn wrap_whole(&mut self, site: &Site<'a>, body: &'a Block) {
        // `whole!(Self)` applies the struct's attribute by itself, so a method needs no `inherit`.
        let is_method = self.function.is_method();
        let mut arguments = macro_options(site, "", self.inherits && !is_method);
        if is_method {
            arguments.insert(0, "Self".to_owned());
        }
        let guard = self.unused_name("_region", 0);
        let text = format!("let {guard} = {CRATE}::whole!({});", arguments.join(", "));
        self.insert_statement(site, Position::top_of(body), text);
    }

    fn insert_macro(&mut self, site: &Site<'a>, operand: &'a Expr, wrapper: Wrapper) {
        self.insert(site, Insertion::Macro(operand, wrapper));
    }

    fn insert_statement(&mut self, site: &Site<'a>, at: Position<'a>, text: String) {
        self.insert(site, Insertion::Statement { at, text });
    }

    fn insert(&mut self, site: &Site<'a>, insertion: Insertion<'a>) {
        self.insertions.push((insertion, site.anchor));
    }

    /// Picks a name from `stem`, `stem2`, `stem3` and so on that the function does not use. It
    /// passes over the first `skipped` free ones, which belong to the loops around this one.
    fn unused_name(&self, stem: &str, skipped: usize) -> String {
        let numbered = (2..).map(|number: usize| format!("{stem}{number}"));
        let names = std::iter::once(stem.to_owned()).chain(numbered);
        let mut free = names.filter(|name| !self.words_in_use.contains(name));
        free.nth(skipped).expect("the names never run out")
    }
}

/// Orders the macros around one expression, innermost first. `tile!` and the loss's macro take
/// their operand apart, so they must get it bare. `layers!` must be what the loop runs over.
fn nesting_order(insertion: &Insertion<'_>) -> u8 {
    let Insertion::Macro(_, wrapper) = insertion else {
        return 1;
    };
    match wrapper.name {
        "tile" | LOSS_MACRO => 0,
        "layers" => 2,
        _ => 1,
    }
}

/// The options to write in the macro of `site`. The macro reads `evident_name` off its operand, so
/// `name` is written only if the site's label differs from that.
fn macro_options(site: &Site<'_>, evident_name: &str, inherits: bool) -> Vec<String> {
    let mut options = Vec::new();
    if !site.label.is_empty() && site.label != evident_name {
        options.push(format!("name = {:?}", site.label));
    }
    // The options that choose code have done their work, so only the policy is written.
    let policy_only = Options {
        policy: site.options.policy.clone(),
        spellings: site.options.spellings.clone(),
        ..Options::default()
    };
    let policy = policy_only.to_string();
    if !policy.is_empty() {
        options.push(policy);
    }
    if inherits {
        options.push(INHERIT.to_owned());
    }
    options
}
