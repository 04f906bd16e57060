//! What the outline keeps of the code around a model's logits, in the words of the source.

use syn::Expr;

use crate::ast::peel;
use crate::call::Call;
use crate::layer::container_name;
use crate::source::parsed::Parsed;
use crate::vocabulary::saves_nothing;

/// Where a tensor was computed, and what has been done to its shape since.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Logits {
    /// The index of the call in its function's body.
    pub(super) call: Option<usize>,
    /// Logits are flattened for their loss where there is a row of them for each token.
    pub(super) is_flattened: bool,
    pub(super) is_sliced: bool,
}

impl Logits {
    pub(super) fn of_call(call: Option<usize>) -> Self {
        Self {
            call,
            ..Self::default()
        }
    }

    pub(super) fn passes_through(name: &str) -> bool {
        matches!(
            name.trim_start_matches("f_"),
            "flatten" | "log_softmax" | "to_kind"
        ) || saves_nothing(name)
    }

    /// These logits after the method `name`.
    pub(super) fn after(mut self, name: &str) -> Self {
        let name = name.trim_start_matches("f_");
        self.is_flattened |= matches!(name, "view" | "reshape" | "flatten");
        self.is_sliced |= matches!(name, "narrow" | "slice" | "i" | "select");
        self
    }
}

/// A cross-entropy.
#[derive(Debug)]
pub(super) struct Loss {
    pub(super) line: usize,
    pub(super) logits: Logits,
    /// The labels, the reduction, the ignored label and the smoothing, with commas between, unless
    /// it has class weights.
    pub(super) arguments: Option<String>,
}

impl Loss {
    pub(super) fn of(
        parsed: &Parsed<'_>,
        call: &Call<'_>,
        line: usize,
        logits: Logits,
    ) -> Option<Self> {
        let operands = call.receiver.into_iter().chain(call.arguments);
        let given: Vec<_> = operands
            .skip(1)
            .map(|operand| text_of(parsed, operand))
            .collect();
        let arguments = match &given[..] {
            [labels] => Some(with_defaults(labels)),
            [_, weights, ..] if !weights.starts_with("None") => None,
            [labels, _, reduction, ignored] => {
                Some(format!("{labels}, {reduction}, {ignored}, 0.0"))
            }
            [labels, _, reduction, ignored, smoothing] => {
                Some(format!("{labels}, {reduction}, {ignored}, {smoothing}"))
            }
            _ => return None,
        };
        Some(Self {
            line,
            logits,
            arguments,
        })
    }
}

/// `labels`, and the other arguments with which `cross_entropy_for_logits` computes.
pub(super) fn with_defaults(labels: &str) -> String {
    format!("{labels}, tch::Reduction::Mean, -100, 0.0")
}

/// A call that applies a layer or a weight to an input.
#[derive(Debug)]
pub(super) struct Projection {
    pub(super) line: usize,
    pub(super) input: String,
    /// The layer, or the weight as `[classes, width]`.
    pub(super) operand: String,
    /// The field or variable that the operand is.
    pub(super) name: String,
    /// The bias, where the operand is a weight.
    pub(super) bias: Option<String>,
}

impl Projection {
    pub(super) fn of(
        parsed: &Parsed<'_>,
        call: &Call<'_>,
        line_of: &dyn Fn(usize) -> usize,
    ) -> Option<Self> {
        let name = call.name.trim_start_matches("f_");
        let text = |expr| text_of(parsed, peel(expr));
        let (operand, input, bias) = if call.named_layer().is_some() {
            let (layer, input) = call.layer_and_input()?;
            (layer, input, None)
        } else if name == "linear" && call.arguments.len() == 2 {
            let bias = text_of(parsed, &call.arguments[1]);
            (&call.arguments[0], call.receiver?, Some(bias))
        } else if name == "matmul" || name == "mm" {
            let transposed = Call::of(peel(call.arguments.first()?))?;
            let weight = transposed
                .receiver
                .filter(|_| matches!(&*transposed.name, "tr" | "transpose"))?;
            (weight, call.receiver?, Some("None".to_owned()))
        } else {
            return None;
        };
        let input = match peel(input) {
            Expr::Binary(_) => format!("({})", text(input)),
            _ => text(input),
        };
        Some(Self {
            line: line_of(parsed.bytes(call.anchor).start),
            input,
            operand: text(operand),
            name: container_name(operand),
            bias,
        })
    }
}

/// The variable or field whose method `call` is.
pub(super) fn receiver_of(parsed: &Parsed<'_>, call: &Call<'_>) -> Option<String> {
    let receiver = peel(call.receiver?);
    // The text of each receiver in a long chain of calls would take the square of its length.
    matches!(receiver, Expr::Path(_) | Expr::Field(_)).then(|| text_of(parsed, receiver))
}

/// The source of `expr`, on one line.
fn text_of(parsed: &Parsed<'_>, expr: &Expr) -> String {
    let mut text = String::new();
    for line in parsed.text[parsed.range(expr)].lines().map(str::trim) {
        if line.starts_with("//") {
            continue;
        }
        if !text.is_empty() && !line.starts_with('.') {
            text.push(' ');
        }
        text.push_str(line);
    }
    text
}
