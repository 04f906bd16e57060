use tch::nn::{self, Linear, Module, ModuleT, Sequential};
use tch::{Kind, Reduction, TchError, Tensor};

#[tch_checkpoint::checkpoint(loss_only)]
pub fn loss(logits: &Tensor, labels: &Tensor) -> Tensor {
    logits
        .view([-1, 50_257])
        .to_kind(Kind::Float)
        .cross_entropy_for_logits(labels)
}

#[tch_checkpoint::checkpoint(loss_only)]
pub fn smoothed(logits: &Tensor, labels: &Tensor) -> Result<Tensor, TchError> {
    let loss =
        Tensor::f_cross_entropy_loss::<Tensor>(logits, labels, None, Reduction::Sum, -100, 0.1)?;
    loss.f_div_scalar(2)
}

#[tch_checkpoint::checkpoint]
pub fn of_each_head(heads: &[Linear], x: &Tensor, labels: &Tensor) -> Vec<Tensor> {
    let mut losses = Vec::new();
    for head in heads {
        losses.push(head.forward(x).log_softmax(-1, None).nll_loss(labels));
    }
    losses
}

#[tch_checkpoint::checkpoint]
pub fn stacked(body: &Sequential, head: &Sequential, x: &Tensor) -> Tensor {
    // tch-checkpoint: wrap
    #[tch_checkpoint::checkpoint]
    let y = x.apply(body).apply(head);
    y.relu()
}

#[tch_checkpoint::checkpoint(peak = "auto", whole)]
pub fn model(body: Sequential, head: Linear) -> impl ModuleT {
    nn::func_t(move |x, train| {
        let x = x.apply(&body).dropout(0.1, train);
        x.apply(&head)
    })
}

#[tch_checkpoint::checkpoint(peak = "auto", whole)]
pub fn short_model(body: Sequential, head: Linear) -> impl Module {
    nn::func(move |x| x.apply(&body).apply(&head))
}
