//! The code that a site turns into, as insertions.
//!
//! These shapes are stored in users' sources, so `source::strip` must recognise each for ever:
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
use crate::find::{Counting, Fold, Form, Function, LoopSite, Position, Region, Site, Taken};
use crate::invocation::WITH_INPUTS;
use crate::layer::{container_name, evident_name, takes_input_from_layer};
use crate::options::Options;
use crate::vocabulary::LOSS_MACRO;

/// The trait that gives `Sequential` its checkpointing methods.
pub(crate) const EXTENSION: &str = "SequentialExt";
/// What is put after `add`, for each scheme.
pub(crate) const ADD_SUFFIXES: [&str; 2] = ["_in_turn", "_reentrant_in_turn"];
const INHERIT: &str = "inherit = Self";

pub(crate) enum Insertion<'a> {
    /// The expression becomes the operand of a macro.
    Macro(&'a Expr, Wrapper),
    /// `pattern` becomes `(turn, pattern)`.
    Pair {
        pattern: &'a Pat,
        turn: String,
    },
    /// `add(layer)` becomes `add<suffix>(turn, layer)`.
    Add {
        call: &'a ExprMethodCall,
        suffix: &'static str,
        turn: String,
    },
    Statement {
        at: Position<'a>,
        text: String,
    },
    /// The statement `tch_checkpoint::round!(<turn>, <layer><after>);`.
    Round {
        at: Position<'a>,
        turn: String,
        layer: Option<&'a Expr>,
        after: String,
    },
}

/// `tch_checkpoint::name!(<before>OPERAND<after>)`.
pub(crate) struct Wrapper {
    pub(crate) name: &'static str,
    pub(crate) before: String,
    pub(crate) after: String,
    /// The operand is in parentheses, which become the macro's.
    pub(crate) shares_parentheses: bool,
}

/// Writes the shapes of one function's sites.
pub(crate) struct Shaper<'a> {
    function: Function<'a>,
    /// Whether the sites ask `Self` for the options of its struct attribute.
    inherits: bool,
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
            match &site.form {
                Form::Loop(each) => shaper.wrap_loop(site, each),
                Form::Fold(fold) => shaper.wrap_fold(site, fold),
                Form::Call(call) => shaper.wrap_call(site, call),
                Form::Chain(chain) => shaper.wrap_chain(site, chain),
                Form::Tiles(call) => shaper.wrap_tiles(site, call),
                Form::Expression(expr) => shaper.wrap_expression(site, expr),
                Form::Loss(loss) => {
                    shaper.insert(site, call_macro(LOSS_MACRO, loss, String::new(), &[]));
                }
                Form::Whole => shaper.wrap_whole(site, function.body),
                Form::Closure(body) => shaper.wrap_whole(site, body),
            }
        }
        let mut insertions = shaper.insertions;
        insertions.sort_by_key(|(insertion, _)| match insertion {
            Insertion::Macro(
                _,
                Wrapper {
                    name: "tile" | LOSS_MACRO,
                    ..
                },
            ) => 0,
            Insertion::Macro(_, Wrapper { name: "layers", .. }) => 2,
            _ => 1,
        });
        insertions
    }

    fn import_extension(&mut self, sites: &[Site<'a>]) {
        let adds = |region: &Region<'_>| matches!(region, Region::Add(_));
        let builders: Vec<_> = sites
            .iter()
            .filter_map(|site| match &site.form {
                Form::Loop(each) if each.regions.iter().any(adds) => Some((site, each)),
                _ => None,
            })
            .collect();
        // A second import would leave the user's own unused.
        let signs = [EXTENSION, "add_checkpointed", "add_in_turn"];
        let is_in_scope = signs.iter().any(|word| self.words_in_use.contains(*word));
        if let Some((site, _)) = builders.first()
            && !is_in_scope
        {
            let may_be_unused = builders.iter().all(|(_, each)| each.conditional);
            let mut text = format!("use {CRATE}::{EXTENSION} as _;");
            if may_be_unused {
                text.insert_str(0, "#[allow(unused_imports)] ");
            }
            self.statement(site, Position::top_of(self.function.body), text);
        }
    }

    fn wrap_loop(&mut self, site: &Site<'a>, each: &LoopSite<'a>) {
        let prefix = if each.conditional { "_" } else { "" };
        let turn = self.unused_name(&format!("{prefix}turn"), each.depth);
        match &each.counting {
            Counting::Items(items) => {
                let (pattern, turn) = (items.pattern, turn.clone());
                self.wrap_iterable(site, items.iterable, items.taken);
                self.insert(site, Insertion::Pair { pattern, turn });
            }
            Counting::Counter { before, bodies } => {
                let turns = self.unused_name(&format!("{prefix}turns"), 0);
                self.words_in_use.insert(turns.clone());
                let options = self.options(site, "", self.inherits).join(", ");
                let text = format!("let mut {turns} = {CRATE}::counter!({options});");
                self.statement(site, *before, text);
                for body in bodies {
                    let text = format!("let {turn} = {turns}.next_turn();");
                    self.statement(site, Position::top_of(body), text);
                }
            }
        }
        // `rerun!` refuses a struct attribute that its scheme cannot follow.
        let checks_struct = self.inherits && site.options.is_reentrant();
        let inherit = Vec::from_iter(checks_struct.then(|| INHERIT.to_owned()));
        for region in &each.regions {
            let insertion = match *region {
                Region::Call(expr) => region_macro(site, expr, format!("{turn}, "), &inherit),
                Region::Add(call) => Insertion::Add {
                    call,
                    suffix: ADD_SUFFIXES[usize::from(site.options.is_reentrant())],
                    turn: turn.clone(),
                },
                Region::Chain(chain) => call_macro("add_layers", chain, format!("{turn}, "), &[]),
                Region::Round { at, layer } => Insertion::Round {
                    at,
                    turn: turn.clone(),
                    layer,
                    after: (site.options.steps)
                        .map_or_else(String::new, |steps| format!(", steps = {steps}")),
                },
            };
            self.insert(site, insertion);
        }
    }

    fn wrap_fold(&mut self, site: &Site<'a>, fold: &Fold<'a>) {
        self.wrap_iterable(site, fold.iterable, fold.taken);
        self.insert(
            site,
            call_macro("each_round", fold.step, String::new(), &[]),
        );
    }

    fn wrap_iterable(&mut self, site: &Site<'a>, iterable: &'a Expr, taken: Taken) {
        let is_range =
            matches!(iterable, Expr::Paren(inner) if matches!(*inner.expr, Expr::Range(_)));
        let is_lent = taken == Taken::ByMutableBorrow;
        let wrapper = Wrapper {
            name: "layers",
            before: String::from(if is_lent { "&mut " } else { "" }),
            after: trailing(&self.options(site, &container_name(iterable), self.inherits)),
            shares_parentheses: is_range && taken == Taken::AsReceiver,
        };
        self.insert(site, Insertion::Macro(iterable, wrapper));
    }

    fn wrap_chain(&mut self, site: &Site<'a>, chain: &'a Expr) {
        let evident = Chain::of(chain).map_or_else(String::new, |it| container_name(it.start));
        let options = self.options(site, &evident, self.inherits);
        self.insert(
            site,
            call_macro("add_layers", chain, String::new(), &options),
        );
    }

    fn wrap_call(&mut self, site: &Site<'a>, call: &'a Expr) {
        let options = self.options(site, &evident_name(call), self.inherits);
        self.insert(site, region_macro(site, call, String::new(), &options));
    }

    fn wrap_expression(&mut self, site: &Site<'a>, expr: &'a Expr) {
        let mut options = self.options(site, &evident_name(expr), self.inherits);
        if takes_input_from_layer(expr) {
            options.insert(0, format!("{WITH_INPUTS} = true"));
        }
        self.insert(site, region_macro(site, expr, String::new(), &options));
    }

    fn wrap_tiles(&mut self, site: &Site<'a>, call: &'a Expr) {
        let options = self.options(site, &evident_name(call), self.inherits);
        self.insert(site, call_macro("tile", call, String::new(), &options));
    }

    fn wrap_whole(&mut self, site: &Site<'a>, body: &'a Block) {
        let is_method = self.function.is_method();
        let mut arguments = self.options(site, "", self.inherits && !is_method);
        if is_method {
            arguments.insert(0, "Self".to_owned());
        }
        let guard = self.unused_name("_region", 0);
        let text = format!("let {guard} = {CRATE}::whole!({});", arguments.join(", "));
        self.statement(site, Position::top_of(body), text);
    }

    fn statement(&mut self, site: &Site<'a>, at: Position<'a>, text: String) {
        self.insert(site, Insertion::Statement { at, text });
    }

    fn insert(&mut self, site: &Site<'a>, insertion: Insertion<'a>) {
        self.insertions.push((insertion, site.anchor));
    }

    /// The site's options. Its name is left out where the macro reads it off its operand.
    fn options(&self, site: &Site<'a>, evident_name: &str, inherits: bool) -> Vec<String> {
        let policy = Options {
            policy: site.options.policy.clone(),
            spellings: site.options.spellings.clone(),
            ..Options::default()
        };
        let is_evident = site.label.is_empty() || site.label == evident_name;
        let name = (!is_evident).then(|| format!("name = {:?}", site.label));
        let policy = Some(policy.to_string()).filter(|text| !text.is_empty());
        let inherit = inherits.then(|| INHERIT.to_owned());
        [name, policy, inherit].into_iter().flatten().collect()
    }

    /// `stem`, `stem2`, `stem3` and so on, less those that the function uses and `skipped` more.
    fn unused_name(&self, stem: &str, skipped: usize) -> String {
        let numbered = (2..).map(|number: usize| format!("{stem}{number}"));
        let names = std::iter::once(stem.to_owned()).chain(numbered);
        let mut free = names.filter(|name| !self.words_in_use.contains(name));
        free.nth(skipped).expect("the names never run out")
    }
}

fn region_macro<'a>(
    site: &Site<'_>,
    expr: &'a Expr,
    before: String,
    options: &[String],
) -> Insertion<'a> {
    let is_reentrant = site.options.is_reentrant();
    let name = if is_reentrant { "rerun" } else { "recompute" };
    call_macro(name, expr, before, options)
}

fn call_macro<'a>(
    name: &'static str,
    expr: &'a Expr,
    before: String,
    options: &[String],
) -> Insertion<'a> {
    let wrapper = Wrapper {
        name,
        before,
        after: trailing(options),
        shares_parentheses: false,
    };
    Insertion::Macro(expr, wrapper)
}

fn trailing(arguments: &[String]) -> String {
    arguments.iter().flat_map(|one| [", ", one]).collect()
}
