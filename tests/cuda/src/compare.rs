//! Runs one case plain and under a policy.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow, ensure};
use tch::nn::VarStore;
use tch::{Device, Kind, Tensor};
use tch_checkpoint::{
    Config, Keep, Mode, Policy, SiteReport, checkpoint_with, last_step, set_mode,
};
use tch_checkpoint_examples::step::Step;

use crate::cases::{Case, INPUT};
use crate::switches::bfloat16_autocast;

const DEPTH: usize = 6;

#[derive(Default)]
pub(crate) enum Verdict {
    #[default]
    Identical,
    /// Two plain runs differ in this value, so only the check of replay against forward counts.
    Unrepeatable(String),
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
}

impl Baseline {
    pub(crate) fn run(case: &'static Case, device: Device) -> Result<Self> {
        let run = || Config::off().scope(|| train(case, device, &Policy::new()));
        let (first, plain) = (run()?, run()?);
        let unrepeatable = plain.outcome.difference(&first.outcome).map(str::to_owned);
        Ok(Self {
            case,
            device,
            plain,
            unrepeatable,
        })
    }

    pub(crate) fn held(&self) -> usize {
        self.plain.cost.held
    }

    pub(crate) fn compare(&self, policy: &Policy) -> Row {
        let mut row = Row::default();
        let check = || {
            [Mode::Verify, Mode::On]
                .into_iter()
                .try_for_each(|mode| self.check(policy, mode, &mut row))
        };
        // tch panics on libtorch's errors, and the other rows should still run.
        let outcome = catch_unwind(AssertUnwindSafe(check));
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("an error, which is in the log")));
        row.verdict = match (outcome, &self.unrepeatable) {
            (Err(error), _) => Verdict::Failed(error.to_string()),
            (Ok(()), Some(value)) => Verdict::Unrepeatable(value.clone()),
            (Ok(()), None) => Verdict::Identical,
        };
        row
    }

    fn check(&self, policy: &Policy, mode: Mode, row: &mut Row) -> Result<()> {
        set_mode(mode);
        let step = train(self.case, self.device, policy);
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
        ensure!(
            policy.offload.is_none() || row.offloaded > 0,
            "nothing was offloaded"
        );
        let is_swap = policy.keep == Some(Keep::All);
        ensure!(
            is_swap == (row.replayed == 0),
            "it replayed {} operators",
            row.replayed
        );
        if self.device.is_cuda() && *policy == Policy::new() {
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

/// Two steps from one seed, so that whatever the first leaves in a generator shows in the second.
fn train(case: &Case, device: Device, policy: &Policy) -> Step {
    tch::manual_seed(0);
    let variables = VarStore::new(device);
    let layers: Vec<_> = (0..DEPTH)
        .map(|index| (case.layer)(&(variables.root() / index)))
        .collect();
    let forward = || {
        let mut hidden = Tensor::randn(INPUT, (Kind::Float, device));
        for layer in &layers {
            hidden = checkpoint_with(policy, || layer(&hidden));
        }
        hidden.square().mean(Kind::Float)
    };
    let loss = || match case.autocast {
        true => bfloat16_autocast(device, forward),
        false => forward(),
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
            Self::Failed(cause) => write!(f, "FAILED: {cause}"),
        }
    }
}
