//! The headline figures for memory.

use tch::nn::{ModuleT, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::{Config, Group, Policy, checkpoint};
use tch_checkpoint_bench::language_model::LanguageModel;
use tch_checkpoint_bench::transformer::Block;
use tch_checkpoint_examples::step::{Step, mebibytes};

use crate::support::lock_libtorch;

#[checkpoint]
fn forward(blocks: &[Block], input: Tensor) -> Tensor {
    blocks
        .iter()
        .fold(input, |hidden, block| block.forward_t(&hidden, true))
}

/// The activation peak under each configuration, in MiB. Each step must equal the plain one.
fn peaks<const N: usize>(depth: usize, configs: [Config; N]) -> (f64, [f64; N]) {
    let _libtorch = lock_libtorch();
    let variables = VarStore::new(Device::Cpu);
    let block = |index| Block::new(&(variables.root() / index), 256, 4);
    let blocks: Vec<_> = (0..depth).map(block).collect();
    let input = Tensor::randn([8, 256, 256], (Kind::Float, Device::Cpu));
    let step = |config: Config| {
        let loss = || forward(&blocks, input.shallow_clone()).square().mean(None);
        config.scope(|| Step::run(&variables, 0, loss)).unwrap()
    };

    let plain = step(Config::off());
    let peaks = configs.map(step).map(|step| {
        assert_eq!(plain.outcome.difference(&step.outcome), None);
        mebibytes(step.cost.peak)
    });
    let plain = mebibytes(plain.cost.peak);
    println!("{depth} layers: activation peaks of {peaks:.1?} MiB, and {plain:.1} plain");
    (plain, peaks)
}

#[test]
fn twelve_layers_peak_at_15_percent_of_the_plain_run_or_less() {
    let (plain, [checkpointed]) = peaks(12, [Config::default()]);
    assert!(checkpointed <= 0.15 * plain);
}

#[test]
fn sixty_four_layers_in_groups_peak_at_65_percent_of_single_layers_or_less() {
    let in_groups = Config::new(Policy::new().group(Group::Sqrt));
    let (_, [single, grouped]) = peaks(64, [Config::default(), in_groups]);
    assert!(grouped <= 0.65 * single);
}

#[test]
fn a_language_model_peaks_at_45_percent_of_the_plain_run_or_less() {
    let _libtorch = lock_libtorch();
    let (variables, model) = LanguageModel::new();
    let threads_before = tch::get_num_threads();
    for threads in [1, 2] {
        tch::set_num_threads(threads);
        let step = || Step::run(&variables, 0, || model.loss());
        let (plain, wrapped) = (Config::off().scope(step).unwrap(), step());
        assert_eq!(plain.outcome.difference(&wrapped.outcome), None);
        let [plain, wrapped] = [plain, wrapped].map(|step| mebibytes(step.cost.peak));
        println!("{threads} threads: {wrapped:.1} MiB, and {plain:.1} plain");
        assert!(wrapped <= 0.45 * plain);
    }
    tch::set_num_threads(threads_before);
}
