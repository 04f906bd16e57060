//! Offload to the host: what the modelled clock says of its copies.

use tch::{Device, Kind, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Config, Offload, Policy, checkpoint_with};
use tch_checkpoint_bench::Figures;
use tch_checkpoint_bench::llama::Llama;

use crate::llama::llama;
use crate::pinning::moved;
use crate::stream::Stream;
use crate::support::{GPU, MIB, leaf, on_dry_cuda};

fn to_host() -> Policy {
    Policy::new().offload(Offload::Host)
}

fn offloaded(llama: &Llama) -> Figures {
    let config = Config::new(to_host());
    Figures::of_training(GPU, || config.scope(|| llama.loss()).unwrap())
}

#[test]
fn copies_are_hidden_behind_a_llamas_compute() {
    on_dry_cuda(|| {
        let log = offloaded(&llama(8192)).log;
        let copying = (log.to_host + log.to_device) as f64 / 50e9;
        let idle = log.modelled_seconds - log.modelled_kernel_seconds;
        // Each boundary but the last goes and comes back once.
        assert_eq!([moved() / MIB, log.to_device / MIB], [31 * 64; 2]);
        assert!((log.to_host - moved()) * 1000 < moved(), "{}", log.to_host);
        assert!(idle < 0.05 * copying, "idle for {idle} s of {copying}");
    });
}

#[test]
fn few_copies_are_in_flight_where_each_site_runs_once() {
    const BOUNDARY: usize = 256 * MIB;
    on_dry_cuda(|| {
        let (input, policy) = (leaf(&[BOUNDARY as i64 / 4], Kind::Float), to_host());
        let loss = || {
            let mut hidden = input.exp();
            // Each is a site of its own, and computes far faster than its input is copied.
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden = checkpoint_with(&policy, || hidden.sin().cos());
            hidden.sum(None)
        };
        let Figures { peak, log, .. } = Figures::of_training(GPU, loss);
        println!(
            "{} in flight, {peak} at the peak, {:?} reserved",
            log.peak_in_flight, log.reserved
        );
        assert!(log.to_host >= 14 * BOUNDARY);
        assert!(log.peak_in_flight <= 4 * BOUNDARY);
        // What is in flight is beyond the allocator's reach, and the meter must not hide it.
        assert!(log.peak_in_flight <= peak);
        assert!(log.reserved[0] <= 12 * BOUNDARY);
    });
}

#[test]
fn the_meter_counts_a_freed_tensor_until_its_copy_is_done() {
    on_dry_cuda(|| {
        let meter = Meter::start(GPU);
        let tensor = Tensor::empty([64 << 20], (Kind::Uint8, GPU));
        let side = Stream::new();
        side.enter();
        let _ = tensor.shallow_clone().fill_(1);
        side.note_use_of(&tensor);
        drop(tensor);
        assert_eq!(meter.held(), 64 * MIB);
    });
}

#[test]
fn offload_on_the_second_gpu_opens_no_context_on_the_first() {
    on_dry_cuda(|| {
        let device = Device::Cuda(1);
        let input = Tensor::empty([1 << 20], (Kind::Float, device)).set_requires_grad(true);
        for policy in [
            Policy::new(),
            to_host(),
            Policy::new().offload(Offload::Disk),
        ] {
            let layer = |hidden: Tensor, _| checkpoint_with(&policy, || hidden.sin().cos());
            let log =
                Figures::of_training(device, || (0..4).fold(input.exp(), layer).sum(None)).log;
            assert_eq!(moved() > 0, policy.offload.is_some());
            assert_eq!(log.has_context, [false, true], "{policy:?}");
        }
    });
}
