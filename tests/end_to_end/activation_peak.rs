//! The headline figure for memory.

use tch::nn::{ModuleT, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::checkpoint;
use tch_checkpoint_examples::step::{Step, mebibytes};
use tch_checkpoint_examples::transformer::Block;

use crate::support::lock_libtorch;

#[test]
fn twelve_layers_peak_at_15_percent_of_the_plain_run_or_less() {
    let _libtorch = lock_libtorch();
    let variables = VarStore::new(Device::Cpu);
    let block = |index| Block::new(&(variables.root() / index), 256, 4);
    let blocks: Vec<_> = (0..12).map(block).collect();
    let input = Tensor::randn([8, 256, 256], (Kind::Float, Device::Cpu));
    let step = |call: fn(Tensor, &Block) -> Tensor| {
        let output = || blocks.iter().fold(input.shallow_clone(), call);
        Step::run(&variables, 0, || output().square().mean(None))
    };

    let plain = step(|hidden, block| block.forward_t(&hidden, true));
    let checkpointed = step(|hidden, block| checkpoint(|| block.forward_t(&hidden, true)));

    assert_eq!(plain.outcome.difference(&checkpointed.outcome), None);
    let [before, after] = [plain, checkpointed].map(|step| mebibytes(step.cost.peak));
    println!("activation peak: {after:.1} of {before:.1} MiB");
    assert!(after <= 0.15 * before);
}
