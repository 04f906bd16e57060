//! Mixtures of experts, written in the usual ways. They are valid unless a capacity drops tokens.

use tch::{Kind, Tensor};
use tch_checkpoint::{f_tiled, tiled, tiled_sum};

use super::{assert_like_plain, assert_refused, gradients, leaves, with_rows};
use crate::support::alone;

pub(super) const EXPERTS: i64 = 4;
const CHOICES: i64 = 2;

#[derive(Clone, Copy, Debug)]
pub(super) enum Style {
    /// Each expert finds its tokens with `nonzero`, and adds its results to theirs.
    Masks,
    /// The tokens are sorted by expert, and the results are put back by the inverse order.
    Sorted,
    /// The same, but each expert writes into its part of a buffer, which is then scattered.
    Buffer,
    /// Rust code reads the choices, and lists each expert's tokens.
    InRust,
}

pub(super) const STYLES: [Style; 4] = [Style::Masks, Style::Sorted, Style::Buffer, Style::InRust];

pub(super) struct Experts<'a> {
    /// `[width, EXPERTS]`.
    pub(super) router: &'a Tensor,
    /// `[EXPERTS, width, width]`.
    pub(super) weights: &'a Tensor,
    pub(super) style: Style,
    /// Each expert takes at most a quarter of the tokens, which is half of its share.
    pub(super) has_capacity: bool,
}

impl Experts<'_> {
    pub(super) fn forward(&self, x: &Tensor) -> Tensor {
        let tokens = x.reshape([-1, *x.size().last().unwrap()]);
        let (gates, chosen) = tokens
            .matmul(self.router)
            .softmax(-1, None)
            .topk(CHOICES, -1, true, true);
        let capacity = if self.has_capacity {
            (tokens.size()[0] / 4).max(1)
        } else {
            i64::MAX
        };
        let result = match self.style {
            Style::Masks | Style::InRust => self.one_by_one(&tokens, &gates, &chosen, capacity),
            Style::Sorted | Style::Buffer => {
                let results =
                    self.sorted(&tokens, &chosen, capacity)
                        .view([tokens.size()[0], CHOICES, -1]);
                (results * gates.unsqueeze(-1)).sum_dim_intlist(1, false, None)
            }
        };
        result.view_as(x)
    }

    fn expert(&self, expert: i64, tokens: &Tensor) -> Tensor {
        tokens.matmul(&self.weights.get(expert)).tanh()
    }

    fn one_by_one(
        &self,
        tokens: &Tensor,
        gates: &Tensor,
        chosen: &Tensor,
        capacity: i64,
    ) -> Tensor {
        let mut result = tokens.zeros_like();
        for expert in 0..EXPERTS {
            let [rows, slots] = match self.style {
                Style::Masks => {
                    let found = chosen.eq(expert).nonzero().slice(0, 0, capacity, 1);
                    [found.select(1, 0), found.select(1, 1)]
                }
                _ => {
                    let chosen = Vec::<i64>::try_from(chosen.flatten(0, -1)).unwrap();
                    let found =
                        (0..chosen.len() as i64).filter(|index| chosen[*index as usize] == expert);
                    let (rows, slots): (Vec<_>, Vec<_>) = found
                        .take(capacity as usize)
                        .map(|index| (index / CHOICES, index % CHOICES))
                        .unzip();
                    [Tensor::from_slice(&rows), Tensor::from_slice(&slots)]
                }
            };
            let gate = gates.index(&[Some(&rows), Some(&slots)]).unsqueeze(1);
            let own = self.expert(expert, &tokens.index_select(0, &rows)) * gate;
            result = result.index_add(0, &rows, &own);
        }
        result
    }

    /// Each choice's result, in the order of the choices.
    fn sorted(&self, tokens: &Tensor, chosen: &Tensor, capacity: i64) -> Tensor {
        let chosen = chosen.flatten(0, -1);
        let (order, counts) = (
            chosen.argsort(0, false),
            chosen.bincount(None::<Tensor>, EXPERTS),
        );
        let sorted = tokens.index_select(0, &order.floor_divide_scalar(CHOICES));
        let (buffer, mut parts, mut start) = (sorted.zeros_like(), Vec::new(), 0);
        for expert in 0..EXPERTS {
            let count = counts.int64_value(&[expert]);
            let taken = count.min(capacity);
            let part = self.expert(expert, &sorted.narrow(0, start, taken));
            buffer.narrow(0, start, taken).copy_(&part);
            parts.push(if taken < count {
                part.constant_pad_nd([0, 0, 0, count - taken])
            } else {
                part
            });
            start += count;
        }
        match self.style {
            Style::Sorted => Tensor::cat(&parts, 0).index_select(0, &order.argsort(0, false)),
            _ => buffer.empty_like().index_copy_(0, &order, &buffer),
        }
    }
}

#[test]
fn experts_that_drop_no_tokens() {
    for style in STYLES {
        // Small tiles have experts with one token, and with none.
        for (batch, rows) in [(1, 1), (1, 2), (1, 3), (2, 2), (3, 16), (2, 100)] {
            assert_like_plain(rows, || {
                let [x, router, weights] =
                    leaves([&[batch, 41, 6], &[6, EXPERTS], &[EXPERTS, 6, 6]]);
                let experts = Experts {
                    router: &router,
                    weights: &weights,
                    style,
                    has_capacity: false,
                };
                let y = tiled(1, [&x], |[x]| experts.forward(&x) + x);
                gradients(y.sin().sum(None), &[&x, &router, &weights])
            });
        }
    }
}

#[test]
fn a_capacity_is_refused_at_a_site_whose_first_layer_is_dense_even_with_zero_weights() {
    let _alone = alone();
    let [x, router, weights] = leaves([&[2, 40, 6], &[6, EXPERTS], &[EXPERTS, 6, 6]]);
    let run =
        |layer: &dyn Fn(&Tensor) -> Tensor| with_rows(16, || f_tiled(1, [&x], |[x]| Ok(layer(&x))));
    assert!(run(&|x| x.matmul(&weights.get(0))).is_ok());
    for style in STYLES {
        let experts = Experts {
            router: &router,
            weights: &weights.zeros_like(),
            style,
            has_capacity: true,
        };
        assert_refused(run(&|x| experts.forward(x)), "experts with a capacity");
    }
}

#[test]
fn a_loss_over_the_rows_that_a_mask_selects() {
    assert_like_plain(4, || {
        let [x, head] = leaves([&[2, 41, 6], &[6, 5]]);
        let labels = x.detach().select(2, 0).gt(0.8).to_kind(Kind::Int64) - 1;
        let total = tiled_sum(1, [&x, &labels], |[x, labels]| {
            let counts = [Some(labels.ge(0))];
            let log_probabilities = x.index(&counts).matmul(&head).log_softmax(-1, None);
            let rows = Tensor::arange(log_probabilities.size()[0], (Kind::Int64, x.device()));
            log_probabilities
                .index(&[Some(rows), Some(labels.index(&counts))])
                .sum(None)
        });
        gradients(total, &[&x, &head])
    });
}

#[test]
fn rows_that_do_not_go_back_where_they_came_from() {
    let _alone = alone();
    let [x] = leaves([&[40, 6]]);
    let order = |x: &Tensor| x.argmax(1, false).argsort(0, false);
    let run =
        |layer: &dyn Fn(&Tensor) -> Tensor| with_rows(16, || f_tiled(0, [&x], |[x]| Ok(layer(&x))));
    assert_refused(run(&|x| x.index_select(0, &order(x))), "in their order");
    assert_refused(run(&|x| x.index_select(0, &order(x)) + x), "`add`");
    assert_refused(run(&|x| x * order(x).unsqueeze(1)), "`mul`");
    assert_refused(
        run(&|x| x.index_select(0, &x.argmax(1, false))),
        "`index_select`",
    );
    // Experts that choose their tokens compare them with each other.
    assert_refused(run(&|x| x.topk(2, 0, true, true).0.sum(None) + x), "`topk`");
}
