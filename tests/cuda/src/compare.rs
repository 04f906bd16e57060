//! Runs one case plain and under a scheme.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow, ensure};
use tch::nn::VarStore;
use tch::{Device, Kind, Tensor};
use tch_checkpoint::{Mode, Report, Shared, SiteReport, last_step, set_mode};
use tch_checkpoint_cuda_check::{Case, LENGTH, Scheme, WIDTH};
use tch_checkpoint_examples::step::Step;

const DEPTH: usize = 6;
const BATCH: i64 = 4;
/// The input is made before the first region, so a `peak` does not count it.
const INPUT_BYTES: usize = (BATCH * LENGTH * WIDTH) as usize * size_of::<f32>();

#[derive(Default)]
pub(crate) enum Verdict {
    #[default]
    Identical,
    /// Two plain runs differ in this value, so only the check of replay against forward counts.
    Unrepeatable(String),
    /// Tiles repeat themselves, and err at most twice as much as the plain run.
    Accurate,
    /// It ran on dry CUDA, where every comparison holds.
    NoValues,
    Failed(String),
}

#[derive(Default)]
pub(crate) struct Row {
    pub(crate) held: usize,
    pub(crate) offloaded: usize,
    pub(crate) replayed: usize,
    pub(crate) verdict: Verdict,
}

/// A case's plain run.
pub(crate) struct Baseline {
    case: &'static Case,
    device: Device,
    plain: Step,
    unrepeatable: Option<String>,
    every_layer: Report,
    every_layers_peak: usize,
}

impl Baseline {
    pub(crate) fn run(case: &'static Case, device: Device) -> Result<Self> {
        without_panic(|| {
            set_mode(Mode::On);
            let every_layers_peak = train(case, device, &Scheme::every_layer()).cost.peak;
            let every_layer = last_step();
            let [first, plain] = [(); 2].map(|()| train(case, device, &Scheme::Plain));
            let unrepeatable = plain.outcome.difference(&first.outcome).map(str::to_owned);
            Ok(Self {
                case,
                device,
                plain,
                unrepeatable,
                every_layer,
                every_layers_peak,
            })
        })
    }

    pub(crate) fn held(&self) -> usize {
        self.plain.cost.held
    }

    pub(crate) fn schemes(&self) -> Vec<(String, Scheme)> {
        let mut schemes = Scheme::all(self.device, &self.every_layer);
        let [plain, every_layer] =
            [self.plain.cost.peak, self.every_layers_peak].map(|peak| peak - INPUT_BYTES);
        schemes.push(Scheme::peak_halfway(plain, every_layer));
        schemes
    }

    pub(crate) fn compare(&self, scheme: &Scheme) -> Row {
        let mut row = Row::default();
        let outcome = without_panic(|| {
            [Mode::Verify, Mode::On]
                .into_iter()
                .try_for_each(|mode| self.check(scheme, mode, &mut row))
        });
        row.verdict = match (outcome, &self.unrepeatable) {
            (Err(error), _) => Verdict::Failed(error.to_string()),
            (Ok(()), _) if tch_checkpoint_dry_cuda::is_present() => Verdict::NoValues,
            (Ok(()), Some(value)) => Verdict::Unrepeatable(value.clone()),
            (Ok(()), None) => Verdict::Identical,
        };
        row
    }

    fn check(&self, scheme: &Scheme, mode: Mode, row: &mut Row) -> Result<()> {
        set_mode(mode);
        let step = train(self.case, self.device, scheme);
        let report = last_step();
        let total = |figure: fn(&SiteReport) -> usize| report.sites.iter().map(figure).sum();
        row.held = step.cost.held;
        row.offloaded = total(|site| site.offloaded_bytes);
        row.replayed = total(|site| site.replayed_operators);

        let difference = self.plain.outcome.difference(&step.outcome);
        if let (Some(value), None) = (difference, &self.unrepeatable) {
            return Err(anyhow!("{value} differs"));
        }
        ensure!(row.held < self.held(), "no memory was freed");
        if let Some(bound) = scheme.peak() {
            let peak = step.cost.peak - INPUT_BYTES;
            ensure!(peak <= bound, "it peaked at {peak} bytes of {bound}");
        }
        ensure!(
            scheme.offload().is_none() || row.offloaded > 0,
            "nothing was offloaded"
        );
        ensure!(
            *scheme == Scheme::Reentrant || scheme.is_swap() == (row.replayed == 0),
            "it replayed {} operators",
            row.replayed
        );
        if self.device.is_cuda() && *scheme == Scheme::every_layer() {
            let operator = self.case.cuda_operator;
            let has_it = |site: &SiteReport| site.replayed_by_name.contains_key(operator);
            ensure!(
                report.sites.iter().any(has_it),
                "`{operator}` was not replayed"
            );
        }
        Ok(())
    }
}

/// tch panics on libtorch's errors, and the other rows should still run.
pub(crate) fn without_panic<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(run));
    outcome.unwrap_or_else(|_| Err(anyhow!("an error, which is in the log")))
}

/// Two steps from one seed, so that whatever the first leaves in a generator shows in the second.
fn train(case: &Case, device: Device, scheme: &Scheme) -> Step {
    tch::manual_seed(0);
    let variables = VarStore::new(device);
    let layers: Vec<_> = (0..DEPTH)
        .map(|index| Shared::new((case.layer)(&(variables.root() / index))))
        .collect();
    let loss = || {
        case.forward(device, || {
            let input = Tensor::randn([BATCH, LENGTH, WIDTH], (Kind::Float, device));
            let output = layers
                .iter()
                .fold(input, |hidden, layer| scheme.forward(layer, hidden));
            output.square().mean(Kind::Float)
        })
    };
    Step::run(&variables, 1, || {
        loss().backward();
        loss()
    })
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identical => write!(f, "identical"),
            Self::Unrepeatable(value) => write!(f, "replay matches; plain runs differ in {value}"),
            Self::Accurate => write!(f, "accurate"),
            Self::NoValues => write!(f, "ran; no values"),
            Self::Failed(cause) => write!(f, "FAILED: {cause}"),
        }
    }
}
