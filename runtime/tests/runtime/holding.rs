//! A region does not hold what it can make again: constants, noise and buffers.

use tch::{Device, Kind, Tensor};
use tch_checkpoint::Policy;

use crate::support::*;

const SIDE: i64 = 128;
const SQUARE: [i64; 2] = [SIDE, SIDE];
const INDEX: (Kind, Device) = (Kind::Int64, Device::Cpu);

/// Makes a large tensor, given a square of the same size whose rows are the region's input.
type Maker<'a> = (&'a str, &'a dyn Fn(&Tensor) -> Tensor);

/// Each region reads one large tensor of its own making, and must hold nothing but the loss.
#[track_caller]
fn assert_none_is_held(makers: &[Maker<'_>]) {
    let mut holders = Vec::new();
    for (name, make) in makers {
        let site = fresh_site(Policy::new());
        let (plain, runs) = compare(|| {
            let x = leaf(&[SIDE]);
            model_is_built();
            let y = region(site, || {
                let large = make(&x.detach().expand(SQUARE, false));
                work(&(&x * large.mean_dim(0, false, Kind::Float)))
            });
            backward_from_sum(y, &[&x])
        });
        assert!(plain.held > LOSS_BYTES);
        let held = runs.map(|run| run.held - LOSS_BYTES);
        if held != [0; 3] {
            holders.push((name, held));
        }
    }
    assert!(holders.is_empty(), "bytes were held by {holders:?}");
}

#[test]
fn constants() {
    let ramp = |line: Tensor| line.view(SQUARE);
    assert_none_is_held(&[
        ("zeros", &|_| Tensor::zeros(SQUARE, FLOAT) + 0.5),
        ("ones", &|_| Tensor::ones(SQUARE, FLOAT)),
        ("full", &|_| Tensor::full(SQUARE, 0.5, FLOAT)),
        ("eye", &|_| Tensor::eye(SIDE, FLOAT)),
        ("arange", &|_| ramp(Tensor::arange(SIDE * SIDE, FLOAT))),
        ("linspace", &|_| {
            ramp(Tensor::linspace(0.0, 1.0, SIDE * SIDE, FLOAT))
        }),
        ("a causal mask", &|_| {
            Tensor::ones(SQUARE, (Kind::Bool, Device::Cpu)).tril(0)
        }),
    ]);
}

#[test]
fn noise() {
    assert_none_is_held(&[
        ("rand", &|_| Tensor::rand(SQUARE, FLOAT)),
        ("randn", &|_| Tensor::randn(SQUARE, FLOAT)),
        ("randint", &|_| Tensor::randint(5, SQUARE, INDEX)),
        ("randperm", &|_| {
            Tensor::randperm(SIDE * SIDE, INDEX).view(SQUARE)
        }),
    ]);
}

#[test]
fn tensors_shaped_like_another() {
    assert_none_is_held(&[
        ("zeros_like", &|rows| rows.zeros_like() + 0.5),
        ("ones_like", &Tensor::ones_like),
        ("full_like", &|rows| rows.full_like(0.5)),
        ("rand_like", &Tensor::rand_like),
        ("randn_like", &Tensor::randn_like),
        ("randint_like", &|rows| rows.randint_like(5)),
        ("new_zeros", &|rows| rows.new_zeros(SQUARE, FLOAT) + 0.5),
        ("new_ones", &|rows| rows.new_ones(SQUARE, FLOAT)),
        ("new_full", &|rows| rows.new_full(SQUARE, 0.5, FLOAT)),
    ]);
}

#[test]
fn operators_that_call_a_factory() {
    assert_none_is_held(&[
        ("one_hot", &|rows| {
            rows.get(0).argsort(0, false).one_hot(SIDE)
        }),
        ("circular padding", &|rows| {
            let padded = rows.unsqueeze(0).pad([2, 2], "circular", None);
            padded.get(0).narrow(1, 0, SIDE)
        }),
    ]);
}

#[test]
fn new_buffers_filled_by_slices() {
    let fill = |buffer: Tensor, rows: &Tensor, parts| {
        for part in 0..parts {
            let quarter = |tensor: &Tensor| tensor.narrow(0, part * SIDE / 4, SIDE / 4);
            quarter(&buffer).copy_(&quarter(rows).sin());
        }
        buffer
    };
    assert_none_is_held(&[
        ("empty", &|rows| fill(Tensor::empty(SQUARE, FLOAT), rows, 4)),
        ("empty_like", &|rows| fill(rows.empty_like(), rows, 4)),
        ("zeros, in part", &|rows| {
            fill(Tensor::zeros(SQUARE, FLOAT), rows, 3)
        }),
    ]);
}

#[test]
fn new_buffers_filled_by_index() {
    let zeros = || Tensor::zeros(SQUARE, FLOAT);
    let order = |rows: &Tensor| rows.get(0).argsort(0, false);
    assert_none_is_held(&[
        ("index_put_", &|rows| {
            zeros().index_put_(&[Some(order(rows))], rows, false)
        }),
        ("index_add_", &|rows| {
            zeros().index_add_(0, &order(rows), rows)
        }),
        ("scatter_add_", &|rows| {
            zeros().scatter_add_(0, &order(rows).expand(SQUARE, false), rows)
        }),
    ]);
}

/// Made while no other test reads the allocator.
fn frozen(make: impl FnOnce(Tensor) -> Tensor) -> Tensor {
    let _alone = alone();
    make(Tensor::rand(SQUARE, FLOAT))
}

/// Freed in the same way.
fn discard(weight: Tensor) {
    let _alone = alone();
    drop(weight);
}

#[test]
fn a_weight_unpacked_from_four_bits() {
    let packed = frozen(|weight| (weight.narrow(1, 0, SIDE / 2) * 255.0).to_kind(Kind::Uint8));
    assert_none_is_held(&[("unpacking", &|_| {
        let weight = Tensor::empty(SQUARE, FLOAT);
        weight.slice(1, 0, SIDE, 2).copy_(&packed.bitwise_and(15));
        weight
            .slice(1, 1, SIDE, 2)
            .copy_(&packed.bitwise_right_shift_tensor_scalar(4));
        weight * 0.1
    })]);
    discard(packed);
}

#[test]
fn a_quantized_weight() {
    let weight = frozen(|weight| weight.quantize_per_tensor(0.01, 0, Kind::QInt8));
    assert_none_is_held(&[("dequantize", &|_| weight.dequantize())]);
    discard(weight);
}

/// `from_slice` is `zeros` and then a raw copy, so a constant is replayed only while it is one.
#[test]
fn a_constant_that_was_changed_through_a_pointer_is_held() {
    let last_only = |mut numbers: Vec<f32>| {
        *numbers.last_mut().unwrap() = 0.5;
        Tensor::from_slice(&numbers)
    };
    let site = fresh_site(Policy::new());
    let run = assert_same(|| {
        let x = input();
        let y = region(site, || {
            let ones = Tensor::ones([WIDTH], FLOAT);
            write_through_pointer(&ones);
            work(&(&x * ones + last_only(vec![0.0; WIDTH as usize])))
        });
        backward_from_sum(y, &[&x])
    });
    assert_eq!(run.reported(), 2 * 4 * WIDTH as usize);
}
