//! A linear layer and the arguments of its loss, and what plain code would do with them.

use tch::{Kind, Reduction, TchError, Tensor};

use crate::tiles::tiling::shape;

pub(super) struct Head {
    pub(super) weight: Tensor,
    pub(super) bias: Option<Tensor>,
    pub(super) class_weights: Option<Tensor>,
    pub(super) ignore_index: i64,
    pub(super) label_smoothing: f64,
}

impl Head {
    #[track_caller]
    pub(super) fn check(
        &self,
        hidden: &Tensor,
        labels: &Tensor,
        reduction: Reduction,
    ) -> Result<(), TchError> {
        let place = std::panic::Location::caller();
        let at = |problem| {
            format!(
                "`linear_cross_entropy` at {}:{}: {problem}",
                place.file(),
                place.line()
            )
        };
        let (of_hidden, of_weight, of_labels) = (shape(hidden), shape(&self.weight), shape(labels));
        let of_bias = self.bias.as_ref().map(shape);
        let fits = match (&of_hidden[..], &of_weight[..]) {
            ([rows @ .., hidden_width], [classes @ (1..), width]) => {
                let bias_fits = of_bias.as_ref().is_none_or(|bias| bias == &[*classes]);
                hidden_width == width && rows == of_labels && bias_fits
            }
            _ => false,
        };
        if !fits {
            let bias = of_bias
                .map(|bias| format!(", bias {bias:?}"))
                .unwrap_or_default();
            return Err(TchError::Shape(at(format!(
                "it takes hidden [..., width], weight [classes, width], bias [classes] and labels \
                 [...], but got hidden {of_hidden:?}, weight {of_weight:?}{bias} and labels {of_labels:?}"
            ))));
        }
        let class_weights = self.class_weights.as_ref();
        if let Some(found) = class_weights.map(shape)
            && found != of_weight[..1]
        {
            let classes = of_weight[0];
            return Err(TchError::Shape(at(format!(
                "the class weights must have the shape [{classes}], not {found:?}"
            ))));
        }
        let (kind, smoothing) = (labels.f_kind()?, self.label_smoothing);
        let problem = if class_weights.is_some_and(Tensor::requires_grad) {
            "the class weights get no gradient, so they must not ask for one".to_owned()
        } else if kind != Kind::Int64 {
            format!("the labels must be class numbers of kind Int64, not {kind:?}")
        } else if !(0.0..=1.0).contains(&smoothing) {
            format!("`label_smoothing` must be from 0 to 1, not {smoothing}")
        } else if let Reduction::Other(number) = reduction {
            format!("the reduction must be `Mean`, `Sum` or `None`, not {number}")
        } else {
            return Ok(());
        };
        Err(TchError::Torch(at(problem)))
    }

    pub(super) fn logits(&self, hidden: &Tensor) -> Result<Tensor, TchError> {
        hidden.f_linear(&self.weight, self.bias.as_ref())
    }

    /// The same head, for a product of this type.
    pub(super) fn cast(&self, kind: Kind) -> Result<Self, TchError> {
        Ok(Self {
            weight: self.weight.f_to_kind(kind)?,
            bias: cast(&self.bias, kind)?,
            class_weights: cast(&self.class_weights, kind_of_loss(kind))?,
            ..*self
        })
    }

    /// The loss as plain code would compute it.
    pub(super) fn loss(
        &self,
        hidden: &Tensor,
        labels: &Tensor,
        reduction: Reduction,
    ) -> Result<Tensor, TchError> {
        let logits = self.logits(hidden)?;
        let wide = logits.f_to_kind(kind_of_loss(logits.f_kind()?))?;
        drop(logits);
        let class_weights = cast(&self.class_weights, wide.f_kind()?)?;
        wide.f_cross_entropy_loss(
            labels,
            class_weights,
            reduction,
            self.ignore_index,
            self.label_smoothing,
        )
    }
}

fn cast(tensor: &Option<Tensor>, kind: Kind) -> Result<Option<Tensor>, TchError> {
    tensor
        .as_ref()
        .map(|tensor| tensor.f_to_kind(kind))
        .transpose()
}

/// The type in which the loss of such logits is computed.
pub(super) fn kind_of_loss(logits: Kind) -> Kind {
    match logits {
        Kind::Double => Kind::Double,
        _ => Kind::Float,
    }
}
