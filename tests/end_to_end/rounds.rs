//! A loop whose round is more than its layer's call holds what one region a round holds.

use tch::nn::{self, Linear, Module, Sequential};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::{Config, Keep, Policy, Rule, SiteReport, checkpoint, last_step};
use tch_checkpoint_examples::step::Step;

use crate::support::{WIDTH, compare_with_plain, lock_libtorch};

const DEPTH: usize = 8;

fn linear(path: nn::Path) -> Linear {
    nn::linear(path, WIDTH, WIDTH, Default::default())
}

fn linears(path: &nn::Path) -> Vec<Linear> {
    (0..DEPTH).map(|index| linear(path / index)).collect()
}

/// A first and a later step of a new model.
fn steps<M>(new: impl Fn(&nn::Path) -> M, forward: impl Fn(&M, Tensor) -> Tensor) -> [Step; 2] {
    tch::manual_seed(0);
    let variables = nn::VarStore::new(Device::Cpu);
    let model = new(&variables.root());
    let input = variables.root().randn_standard("input", &[2, 128, WIDTH]);
    let loss = || forward(&model, input.shallow_clone()).sum(None);
    [0, 1].map(|seed| Step::run(&variables, seed, loss))
}

/// Takes the plain code, the same under the attribute, and with one region a round by hand.
#[track_caller]
fn assert_as_good_as_by_hand([plain, wrapped, by_hand]: [[Step; 2]; 3]) {
    for ((plain, wrapped), by_hand) in plain.iter().zip(&wrapped).zip(&by_hand) {
        assert_eq!(plain.outcome.difference(&wrapped.outcome), None);
        let [plain, wrapped, by_hand] = [plain, wrapped, by_hand].map(|step| step.cost);
        println!("{wrapped:?}, by hand {by_hand:?}, plain {plain:?}");
        assert!(10 * wrapped.held <= 11 * by_hand.held);
        assert!(10 * wrapped.held < 6 * plain.held && 10 * wrapped.peak < 8 * plain.peak);
    }
}

/// Defines `plain` and `wrapped` with one body.
macro_rules! twice {
    (fn $parameters:tt -> $result:ty $body:block) => {
        fn plain $parameters -> $result $body
        #[checkpoint]
        fn wrapped $parameters -> $result $body
    };
}

struct Attention {
    parts: Linear,
    output: Linear,
}

impl Attention {
    fn project(&self, x: &Tensor) -> Vec<Tensor> {
        let parts = self.parts.forward(x).view([2, -1, 4, 3 * WIDTH / 4]);
        parts.transpose(1, 2).chunk(3, -1)
    }

    fn merge(&self, x: &Tensor, heads: &Tensor) -> Tensor {
        x + heads.transpose(1, 2).reshape_as(x).apply(&self.output)
    }
}

#[test]
fn attention_between_two_calls_of_a_layer() {
    twice!(
        fn(blocks: &[Attention], mut x: Tensor) -> Tensor {
            for block in blocks {
                let parts = block.project(&x);
                let weights = parts[0].matmul(&parts[1].transpose(2, 3));
                let weights = weights.softmax(-1, Kind::Float);
                x = block.merge(&x, &weights.matmul(&parts[2]));
            }
            x
        }
    );
    let new = |path: &nn::Path| {
        Vec::from_iter((0..DEPTH).map(|index| Attention {
            parts: nn::linear(path / index / "parts", WIDTH, 3 * WIDTH, Default::default()),
            output: linear(path / index / "output"),
        }))
    };
    let _libtorch = lock_libtorch();
    assert_as_good_as_by_hand([
        steps(new, |blocks, x| plain(blocks, x)),
        steps(new, |blocks, x| wrapped(blocks, x)),
        steps(new, |blocks, x| {
            (blocks.chunks(1)).fold(x, |x, block| checkpoint(|| plain(block, x)))
        }),
    ]);
}

#[test]
fn an_activation_after_the_call() {
    twice!(
        fn(layers: &[Linear], mut x: Tensor) -> Tensor {
            for layer in layers {
                x = layer.forward(&x);
                x = x.gelu("none");
            }
            x
        }
    );
    let _libtorch = lock_libtorch();
    let plain_steps = steps(linears, |layers, x| plain(layers, x));
    let wrapped_steps = steps(linears, |layers, x| wrapped(layers, x));
    assert_eq!(rows(&last_step().sites), [(Some("Linear"), DEPTH, DEPTH)]);
    assert_eq!(last_step().sites[0].name, "wrapped.layers");
    let by_hand = steps(linears, |layers, x| {
        (layers.chunks(1)).fold(x, |x, layer| checkpoint(|| plain(layer, x)))
    });
    assert_as_good_as_by_hand([plain_steps, wrapped_steps, by_hand]);
}

mod built {
    use super::*;

    twice!(
        fn(path: &nn::Path) -> Sequential {
            let mut net = nn::seq();
            for index in 0..DEPTH {
                net = net.add(linear(path / index)).add_fn(|x| x.gelu("none"));
            }
            net
        }
    );

    #[test]
    fn a_closure_after_the_layer() {
        let _libtorch = lock_libtorch();
        let plain_steps = steps(plain, |net, x| x.apply(net));
        let wrapped_steps = steps(wrapped, |net, x| x.apply(net));
        let sites = last_step().sites;
        assert_eq!(rows(&sites), [(Some("Linear"), DEPTH, DEPTH)]);
        assert_eq!(sites[0].replayed_by_name["addmm"], DEPTH);
        let by_hand = steps(linears, |layers, x| {
            let round = |x: Tensor, layer| checkpoint(|| x.apply(layer).gelu("none"));
            layers.iter().fold(x, round)
        });
        assert_as_good_as_by_hand([plain_steps, wrapped_steps, by_hand]);
    }

    #[test]
    fn each_layer_stays_an_entry_and_a_round_may_be_left_half_way() {
        let forward = |net: &Sequential, x: Tensor| {
            assert_eq!(net.len(), 2 * DEPTH as i64);
            let [first, second] = [7, 11].map(|count| net.forward_all(&x, Some(count)));
            first[6].sin() + &first[2] + second[10].sin()
        };
        let _libtorch = lock_libtorch();
        for (plain, wrapped) in steps(plain, forward).iter().zip(steps(wrapped, forward)) {
            assert_eq!(plain.outcome.difference(&wrapped.outcome), None);
            assert!(wrapped.cost.held < plain.cost.held);
        }
        assert_eq!(rows(&last_step().sites), [(Some("Linear"), 10, 10)]);
    }

    #[test]
    fn a_round_of_several_statements_counts_once() {
        #[checkpoint(every = 2)]
        fn build(path: &nn::Path) -> Sequential {
            let mut net = nn::seq();
            for index in 0..DEPTH {
                net = net.add(linear(path / index));
                net = net.add(Gate(linear(path / index / "gate")));
                net = net.add_fn(|x| x.sin());
            }
            net
        }
        let sites = compare_with_plain(build, |net, x| x.apply(net));
        assert_eq!(rows(&sites), [(Some("Linear"), DEPTH, DEPTH / 2)]);
    }

    #[test]
    fn a_marked_chain_begins_a_region_at_each_layer_but_a_norm() {
        #[checkpoint]
        fn build(path: &nn::Path) -> Sequential {
            let norm = |name| nn::layer_norm(path / name, vec![WIDTH], Default::default());
            #[checkpoint]
            nn::seq()
                .add(linear(path / 0))
                .add(norm(1))
                .add_fn(|x| x.sin())
                .add(Gate(linear(path / 2)))
        }
        let sites = compare_with_plain(build, |net, x| x.apply(net));
        assert_eq!(rows(&sites), [(Some("Linear"), 1, 1), (Some("Gate"), 1, 1)]);
    }
}

#[derive(Debug)]
struct Gate(Linear);

impl Module for Gate {
    fn forward(&self, x: &Tensor) -> Tensor {
        x.apply(&self.0).sigmoid() * x
    }
}

/// The type, the calls and the regions of each site.
fn rows(sites: &[SiteReport]) -> Vec<(Option<&str>, usize, usize)> {
    let row = |site: &SiteReport| (site.layer_type, site.calls, site.regions);
    sites.iter().map(row).collect()
}

#[test]
fn a_rule_still_reaches_each_type_in_a_round_of_several_layers() {
    #[checkpoint]
    fn forward(layers: &[(Linear, Gate)], mut x: Tensor) -> Tensor {
        for (linear, gate) in layers {
            x = linear.forward(&x);
            x = gate.forward(&x);
            x = x.sin().sin().sin();
        }
        x
    }
    let new = |path: &nn::Path| {
        let gates = linears(&(path / "gates")).into_iter().map(Gate);
        Vec::from_iter(linears(path).into_iter().zip(gates))
    };
    let sites = compare_with_plain(new, |layers, x| forward(layers, x));
    assert_eq!(rows(&sites), [(None, DEPTH, DEPTH)]);

    let rule = Rule::for_type("Gate", Policy::new().keep(Keep::Matmul));
    let config = Config::new(Policy::new()).rule(rule);
    let sites = compare_with_plain(new, |layers, x| {
        config.scope(|| forward(layers, x)).unwrap()
    });
    assert_eq!(
        rows(&sites),
        [(None, DEPTH, DEPTH), (Some("Gate"), DEPTH, DEPTH)]
    );
    assert!(!sites[1].replayed_by_name.contains_key("addmm"));
}

#[test]
fn many_time_steps_share_a_region_and_are_replayed_once() {
    #[checkpoint]
    fn forward(cell: &Linear, x: &Tensor, last: usize) -> Tensor {
        let mut state = x.zeros_like();
        #[checkpoint(steps = 8)]
        for time in 0..30 {
            state = (state.matmul(&cell.ws) + x).sin();
            if time == last {
                break;
            }
        }
        state
    }
    for (last, regions) in [(29, 4), (19, 3)] {
        let new = |path: &nn::Path| {
            nn::linear(
                path,
                WIDTH,
                WIDTH,
                nn::LinearConfig {
                    bias: false,
                    ..Default::default()
                },
            )
        };
        let sites = compare_with_plain(new, |cell, x| forward(cell, &x, last));
        assert_eq!(rows(&sites), [(None, regions, regions)]);
        assert_eq!(sites[0].replayed_by_name["mm"], last + 1);
        let state_bytes = 64 * WIDTH as usize * size_of::<f32>();
        assert!(sites[0].held_bytes <= (regions + 1) * state_bytes);
    }
}
