//! Outputs that outlive a backward pass must not make the optimiser copy the weights.

use tch::nn::{self, OptimizerConfig, VarStore};
use tch::{Device, Tensor};
use tch_checkpoint::__private::Site;
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Budget, Config, Group, Peak, Policy};

use crate::support::{FLOAT, alone, bits, fresh_site, region, state, total, work};

const WIDTH: i64 = 128;
const LAYERS: usize = 6;
const WEIGHT_BYTES: usize = (WIDTH * WIDTH) as usize * size_of::<f32>();
const STEPS: usize = 5;

struct Model {
    store: VarStore,
    weights: Vec<Tensor>,
    pooler_bias: Tensor,
    site: Site,
}

impl Model {
    fn new(policy: &Policy) -> Self {
        tch::manual_seed(7);
        let store = VarStore::new(Device::Cpu);
        let root = store.root();
        let weight = |index: usize| root.randn(&index.to_string(), &[WIDTH, WIDTH], 0.0, 0.1);
        Self {
            weights: (0..LAYERS).map(weight).collect(),
            pooler_bias: Tensor::ones([WIDTH], FLOAT).set_requires_grad(true),
            site: fresh_site(policy.clone()),
            store,
        }
    }

    /// The hidden states, and a pooled output that the loss does not use.
    fn forward(&self, rows: i64, layers_in_a_region: usize) -> (Tensor, Tensor) {
        let (mut hidden, mut pooled) = (Tensor::randn([rows, WIDTH], FLOAT), Tensor::new());
        for weights in self.weights.chunks(layers_in_a_region) {
            region(self.site, || {
                for weight in weights {
                    hidden = work(&hidden.matmul(weight)).dropout(0.1, true);
                }
                pooled = work(&(hidden.get(0) + &self.pooler_bias));
            });
        }
        (hidden, pooled)
    }
}

/// What a run of several steps gives.
struct Outcome {
    results: Vec<Option<(Vec<i64>, Vec<u8>)>>,
    /// The most that one step added to the memory for good.
    growth: usize,
    /// The most that the optimiser's step took.
    optimisers_peak: usize,
}

fn train(model: &Model, mut optimiser: nn::Optimizer, layers_in_a_region: usize) -> Outcome {
    let (mut all_pooled, mut growth, mut optimisers_peak) = (Vec::new(), 0, 0);
    for step in 0..STEPS {
        let whole_step = Meter::start(Device::Cpu);
        let (hidden, pooled) = model.forward(8 + step as i64, layers_in_a_region);
        optimiser.zero_grad();
        total(&hidden).backward();
        drop(hidden);
        all_pooled.push(pooled);
        let optimisers_step = Meter::start(Device::Cpu);
        optimiser.step();
        // The first step allocates the gradients and the optimiser's state.
        if step > 0 {
            growth = growth.max(whole_step.held());
            optimisers_peak = optimisers_peak.max(optimisers_step.peak());
        }
    }
    // What those outputs saved is still there, from the weights that their own step had.
    let bias = [&model.pooler_bias];
    let mut results = state(&model.store);
    for pooled in &all_pooled {
        results.extend(Tensor::run_backward(&[total(pooled)], &bias, false, false));
    }
    Outcome {
        results: results.iter().map(bits).collect(),
        growth,
        optimisers_peak,
    }
}

#[test]
fn a_list_of_unused_outputs_takes_no_more_than_in_the_plain_run() {
    let _alone = alone();
    let optimisers: [fn(&VarStore) -> nn::Optimizer; 2] = [
        |store| nn::AdamW::default().build(store, 1e-3).unwrap(),
        |store| nn::Sgd::default().build(store, 1e-3).unwrap(),
    ];
    let cases = [
        (Policy::new(), LAYERS),
        (Policy::new(), 2),
        (Policy::new().group(Group::Layers(3)), 1),
        (Policy::new().budget(Budget::Bytes(32 << 10)), 1),
        (Policy::new().peak(Peak::Bytes(1 << 20)), LAYERS),
    ];
    for (policy, layers_in_a_region) in cases {
        for optimiser in optimisers {
            let run = || {
                let model = Model::new(&policy);
                train(&model, optimiser(&model.store), layers_in_a_region)
            };
            let (plain, wrapped) = (Config::off().scope(run).unwrap(), run());
            assert!(wrapped.results == plain.results, "{policy:?}");
            assert!(wrapped.growth <= plain.growth, "{policy:?}");
            // The replay itself takes a few activations for a moment, and no weight.
            assert!(wrapped.optimisers_peak < plain.optimisers_peak + WEIGHT_BYTES);
        }
    }
}

/// A forward that has no backward is the same case, unless its activations outweigh the weights.
#[test]
fn a_forward_that_waits_holds_the_lesser_of_its_weights_and_its_activations() {
    let _alone = alone();
    for (rows, is_lighter) in [(4, false), (512, true)] {
        let run = || {
            let model = Model::new(&Policy::new());
            let meter = Meter::start(Device::Cpu);
            let (_hidden, pooled) = model.forward(rows, 1);
            for weight in &model.weights {
                drop(weight.data().fill_(0.0));
            }
            let (held, bias) = (meter.held(), [&model.pooler_bias]);
            let gradient = Tensor::run_backward(&[total(&pooled)], &bias, false, false);
            (held, bits(&gradient[0]))
        };
        let (plain, wrapped) = (Config::off().scope(run).unwrap(), run());
        assert_eq!(wrapped.1, plain.1);
        assert!(wrapped.0 <= plain.0);
        assert_eq!(2 * wrapped.0 < plain.0, is_lighter);
    }
}

/// The copies were the lighter choice when they were made, and backward then frees the rest.
#[test]
fn copies_go_once_backward_has_left_little_to_replay() {
    let _alone = alone();
    let run = || {
        let model = Model::new(&Policy::new());
        total(&model.forward(4, LAYERS).0).backward();
        let meter = Meter::start(Device::Cpu);
        let (hidden, _pooled) = model.forward(512, LAYERS);
        for weight in &model.weights {
            drop(weight.data().g_mul_scalar_(0.5));
        }
        total(&hidden).backward();
        drop(hidden);
        (meter.held(), bits(&model.weights[0].grad()))
    };
    let (plain, wrapped) = (Config::off().scope(run).unwrap(), run());
    assert_eq!(wrapped.1, plain.1);
    assert!(wrapped.0 <= plain.0);
}
