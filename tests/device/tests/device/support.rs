//! Runs a program on the simulated device, plain and checkpointed, and compares the two.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tch::{Device, Kind, Tensor};
use tch_checkpoint::__private::Site;
use tch_checkpoint::{Config, Mode, Policy, Report, SiteReport, last_step, set_mode};
use tch_checkpoint_bridge::Stream;
use tch_checkpoint_simulated_device::{self as simulated, Log, device, send, take_log};

pub(crate) const ROWS: i64 = 256;
pub(crate) const WIDTH: i64 = 32;
pub(crate) const BOUNDARY: usize = (ROWS * WIDTH * 4) as usize;
pub(crate) const DEPTH: usize = 8;

/// The devices, the generators and the mode belong to the process.
pub(crate) fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    simulated::reset();
    set_mode(Mode::On);
    tch::set_num_threads(1);
    turn
}

/// Autograd's threads let go of the last step's gradients a moment after backward has returned.
pub(crate) fn wait_for_empty_devices() {
    for _ in 0..60_000 {
        if (0..2).all(|index| device(index).usage().unwrap().current == 0) {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    panic!("an earlier step leaked device memory");
}

pub(crate) fn random(sizes: [i64; 2]) -> Tensor {
    Tensor::randn(sizes, (Kind::Float, Device::Cpu)) * 0.3
}

/// Fused dropout takes no generator, and `randn_like` takes one.
pub(crate) fn layer(x: &Tensor, weight: &Tensor) -> Tensor {
    let hidden = x.matmul(weight).sin().dropout(0.2, true).gelu("none");
    x + (&hidden * hidden.randn_like()).tanh() * 0.5
}

/// A stream that is not the device's default one.
pub(crate) fn other_stream(index: i8) -> Stream {
    Stream {
        device: device(index),
        id: 1,
    }
}

/// A site that has yet to have its first step.
pub(crate) fn fresh_site(policy: &Policy) -> Site {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let number = COUNT.fetch_add(1, Ordering::Relaxed);
    let entries = policy.entries();
    let options = entries.map(|(option, value)| (option.name(), &*value.leak()));
    Site::new(
        format!("app{number}::forward::here").leak(),
        "",
        Vec::from_iter(options).leak(),
    )
}

/// A stack of layers, whose second half is on the last of its devices.
pub(crate) struct Model<'a> {
    pub(crate) site: Site,
    pub(crate) block: &'a dyn Fn(&Tensor, &Tensor) -> Tensor,
    pub(crate) last_device: i8,
    pub(crate) backward_passes: usize,
    /// Forward runs on it, and backward is called outside it.
    pub(crate) stream: Option<Stream>,
}

pub(crate) struct Run {
    /// The loss, the gradients and each device's next random numbers, as bits.
    pub(crate) results: Vec<Vec<i32>>,
    /// The devices' bytes after forward.
    pub(crate) held: usize,
    pub(crate) peak: usize,
    pub(crate) forward: Log,
    pub(crate) backward: Log,
    pub(crate) report: Report,
}

impl Model<'_> {
    pub(crate) fn with(policy: Policy) -> Self {
        Self {
            site: fresh_site(&policy),
            block: &layer,
            last_device: 0,
            backward_passes: 1,
            stream: None,
        }
    }

    fn forward(&self, input: &Tensor, weights: &[Tensor]) -> Tensor {
        let mut hidden = input * 1.0;
        for (index, weight) in weights.iter().enumerate() {
            let guard = self.site.whole().begin();
            hidden = guard.end((self.block)(&send(&hidden, self.device_of(index)), weight));
        }
        (&hidden * &hidden).sum(Kind::Float)
    }

    fn device_of(&self, layer: usize) -> i8 {
        if layer < DEPTH / 2 {
            0
        } else {
            self.last_device
        }
    }

    /// One seeded step. `prepare` runs once the weights are on their devices.
    pub(crate) fn step(&self, prepare: impl FnOnce()) -> Run {
        simulated::reset();
        wait_for_empty_devices();
        tch::manual_seed(7);
        let input = send(&random([ROWS, WIDTH]), 0);
        let weight = |index| send(&random([WIDTH, WIDTH]), self.device_of(index));
        let weights: Vec<_> = (0..DEPTH)
            .map(|index| weight(index).set_requires_grad(true))
            .collect();
        let usage = || [0, 1].map(|index| device(index).usage().unwrap());
        let current = || usage().iter().map(|usage| usage.current).sum::<usize>();
        let start = current();
        (0..2).for_each(|index| device(index).reset_peak().unwrap());
        take_log();
        prepare();

        let run_forward = || self.forward(&input, &weights);
        let loss = match self.stream {
            Some(stream) => {
                let default = stream.device.current_stream().unwrap().unwrap();
                let loss = stream.scope(run_forward).unwrap();
                default.wait_for(stream).unwrap();
                loss
            }
            None => run_forward(),
        };
        let (held, forward) = (current() - start, take_log());
        let passes = (1..=self.backward_passes).rev();
        let gradients = |left| Tensor::run_backward(&[&loss], &weights, left > 1, false);
        let mut results: Vec<_> = passes.flat_map(gradients).collect();
        let backward = take_log();
        let peak = usage().iter().map(|usage| usage.peak).sum::<usize>() - start;

        results.extend([
            loss,
            weights[0].randn_like(),
            weights[DEPTH - 1].randn_like(),
        ]);
        let results = results.iter().map(bits).collect();
        Run {
            results,
            held,
            peak,
            forward,
            backward,
            report: last_step(),
        }
    }

    pub(crate) fn plain_step(&self) -> Run {
        Config::off().scope(|| self.step(|| ())).unwrap()
    }

    /// Checks that first, verified and later steps equal the plain run, free memory and race
    /// nowhere. Returns the plain step and the last.
    #[track_caller]
    pub(crate) fn assert_same(&self) -> [Run; 2] {
        let _alone = alone();
        let plain = self.plain_step();
        let is_number = |bits: &i32| f32::from_bits(bits.cast_unsigned()).is_finite();
        assert!(plain.results.iter().flatten().all(is_number));
        let [.., last] = [Mode::On, Mode::Verify, Mode::On].map(|mode| {
            set_mode(mode);
            let run = self.step(|| ());
            assert_eq!((run.forward.races, run.backward.races), (0, 0));
            assert!(
                run.results == plain.results,
                "the results differ from the plain run's"
            );
            assert!(
                run.held < plain.held,
                "held {}, and plain {}",
                run.held,
                plain.held
            );
            assert_eq!(run.report.warnings, [] as [String; 0]);
            run
        });
        [plain, last]
    }
}

impl Run {
    pub(crate) fn total(&self, figure: impl Fn(&SiteReport) -> usize) -> usize {
        self.report.sites.iter().map(figure).sum()
    }

    pub(crate) fn host_waits(&self) -> usize {
        self.forward.host_waits + self.backward.host_waits
    }
}

pub(crate) fn bits(tensor: &Tensor) -> Vec<i32> {
    let on_host = tensor.detach().to_device(Device::Cpu).flatten(0, -1);
    on_host.view_dtype(Kind::Int).try_into().unwrap()
}

/// Adds to a float tensor's first element, as a kernel that libtorch does not see would.
pub(crate) fn add_through_pointer(tensor: &Tensor, amount: f32) {
    assert!(tensor.kind() == Kind::Float && tensor.numel() > 0);
    // SAFETY: the device's memory is the host's, and no copy to or from this tensor is queued.
    unsafe { *tensor.data_ptr().cast::<f32>() += amount };
}
