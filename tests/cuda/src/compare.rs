//! Runs one case plain and under a scheme.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow, ensure};
use tch::nn::VarStore;
use tch::{Device, Kind, Tensor};
use tch_checkpoint::{Mode, Report, Shared, SiteReport, last_step, set_mode};
use tch_checkpoint_cuda_check::{Case, LENGTH, Likeness, PlainRuns, Scheme, WIDTH};
use tch_checkpoint_examples::step::{Cost, Step, mebibytes};

const DEPTH: usize = 6;

#[derive(Default)]
pub(crate) enum Verdict {
    #[default]
    Identical,
    /// The plain runs differ among themselves, and it is within their spread.
    WithinSpread,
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
    batch: i64,
    plain: PlainRuns,
    plain_cost: Cost,
    every_layer: Report,
    every_layers_peak: usize,
}

impl Baseline {
    pub(crate) fn run(case: &'static Case, device: Device, batch: i64) -> Result<Self> {
        without_panic(|| {
            set_mode(Mode::On);
            let step = |scheme: &Scheme| train(case, device, batch, scheme);
            let plain = PlainRuns::of(!case.races, || step(&Scheme::Plain).outcome);
            let plain_cost = plain.alike(|| step(&Scheme::Plain)).cost;
            let every_layers_peak = plain.alike(|| step(&Scheme::every_layer())).cost.peak;
            Ok(Self {
                case,
                device,
                batch,
                plain,
                plain_cost,
                every_layer: last_step(),
                every_layers_peak,
            })
        })
    }

    pub(crate) fn held(&self) -> usize {
        self.plain_cost.held
    }

    /// The input is made before the first region, so a `peak` does not count it.
    fn input_bytes(&self) -> usize {
        (self.batch * LENGTH * WIDTH) as usize * size_of::<f32>()
    }

    /// Memory in which the plain run does not fit, and every layer does.
    pub(crate) fn halfway_peak(&self) -> usize {
        self.plain_cost.peak.midpoint(self.every_layers_peak)
    }

    pub(crate) fn schemes(&self) -> Vec<(String, Scheme)> {
        let mut schemes = Scheme::all(self.device, &self.every_layer);
        let peaks = [self.plain_cost.peak, self.every_layers_peak];
        let [plain, every_layer] = peaks.map(|peak| peak - self.input_bytes());
        schemes.push(Scheme::peak_halfway(plain, every_layer));
        schemes
    }

    /// Compares a scheme with the plain run, and prints that as a row of the table.
    pub(crate) fn print_row(&self, case: &str, policy: &str, scheme: &Scheme) -> Verdict {
        let row = self.compare(scheme);
        let [held, plain, offloaded] = [row.held, self.held(), row.offloaded].map(mebibytes);
        let (replayed, verdict) = (row.replayed, row.verdict);
        println!(
            "| {case} | {policy} | {held:.2} | {plain:.2} | {offloaded:.2} | {replayed} | {verdict} |"
        );
        verdict
    }

    fn compare(&self, scheme: &Scheme) -> Row {
        let mut row = Row::default();
        let outcome = without_panic(|| {
            [Mode::Verify, Mode::On]
                .into_iter()
                .try_for_each(|mode| self.check(scheme, mode, &mut row))
        });
        match outcome {
            Err(error) => row.verdict = Verdict::Failed(error.to_string()),
            Ok(()) if tch_checkpoint_dry_cuda::is_present() => row.verdict = Verdict::NoValues,
            Ok(()) => {}
        }
        row
    }

    fn check(&self, scheme: &Scheme, mode: Mode, row: &mut Row) -> Result<()> {
        set_mode(mode);
        let step = self
            .plain
            .alike(|| train(self.case, self.device, self.batch, scheme));
        let report = last_step();
        let total = |figure: fn(&SiteReport) -> usize| report.sites.iter().map(figure).sum();
        row.held = step.cost.held;
        row.offloaded = total(|site| site.offloaded_bytes);
        row.replayed = total(|site| site.replayed_operators);

        match self.plain.judge(&step.outcome) {
            Likeness::Identical => {}
            Likeness::WithinSpread => row.verdict = Verdict::WithinSpread,
            Likeness::Different(value) => return Err(anyhow!("{value} differs")),
        }
        if let Some(bound) = scheme.peak() {
            // Where backward's workspaces make the peak, forward may keep all and still meet it.
            let peak = step.cost.peak - self.input_bytes();
            ensure!(peak <= bound, "it peaked at {peak} bytes of {bound}");
            ensure!(
                step.cost.peak < self.plain_cost.peak,
                "the peak did not fall"
            );
        } else {
            ensure!(row.held < self.held(), "no memory was freed");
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
fn train(case: &Case, device: Device, batch: i64, scheme: &Scheme) -> Step {
    tch::manual_seed(0);
    let variables = VarStore::new(device);
    let layers: Vec<_> = (0..DEPTH)
        .map(|index| Shared::new((case.layer)(&(variables.root() / index))))
        .collect();
    let loss = || {
        case.forward(device, || {
            let input = Tensor::randn([batch, LENGTH, WIDTH], (Kind::Float, device));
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

impl Verdict {
    /// Prints the row of a case that could not even be set up.
    pub(crate) fn print_failure(case: &str, error: &anyhow::Error) -> Self {
        let verdict = Self::Failed(error.to_string());
        println!("| {case} | plain or every layer | | | | | {verdict} |");
        verdict
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identical => write!(f, "identical"),
            Self::WithinSpread => write!(f, "within the spread of the plain runs"),
            Self::Accurate => write!(f, "accurate"),
            Self::NoValues => write!(f, "ran; no values"),
            Self::Failed(cause) => write!(f, "FAILED: {cause}"),
        }
    }
}
