//! Flags for a trainer's command line.

use std::path::PathBuf;

use tch_checkpoint_policy::{Keep, Offload, Policy, PolicyOption};

use super::rule::Rule;
use super::settings::Config;
use crate::base::error::ConfigError;

/// These are the usual names of a transformer layer's attention and of the norms on either side of it.
const SWAPPED_BY_DEFAULT: [&str; 3] = ["input_norm", "self_attention", "post_attention_norm"];

/// Flags that a trainer flattens into its own command line.
///
/// ```
/// use clap::Parser;
///
/// #[derive(Parser)]
/// struct Trainer {
///     #[command(flatten)]
///     checkpoint: tch_checkpoint::CheckpointArgs,
/// }
///
/// let trainer = Trainer::parse_from(["train", "--ac-mode", "selective", "--ac-option", "2"]);
/// trainer.checkpoint.config()?.install()?;
/// # Ok::<(), tch_checkpoint::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Activation checkpointing")]
pub struct CheckpointArgs {
    #[arg(long, value_name = PolicyOption::Every.value_name(), help = PolicyOption::Every.summary())]
    every: Option<String>,
    #[arg(long, value_name = PolicyOption::First.value_name(), help = PolicyOption::First.summary())]
    first: Option<String>,
    #[arg(long, value_name = PolicyOption::Group.value_name(), help = PolicyOption::Group.summary())]
    group: Option<String>,
    #[arg(long, value_name = PolicyOption::Keep.value_name(), help = PolicyOption::Keep.summary())]
    keep: Option<String>,
    #[arg(long, value_name = PolicyOption::Offload.value_name(), help = PolicyOption::Offload.summary())]
    offload: Option<String>,
    #[arg(long, value_name = PolicyOption::Budget.value_name(), help = PolicyOption::Budget.summary())]
    budget: Option<String>,
    #[arg(long, value_name = PolicyOption::Peak.value_name(), help = PolicyOption::Peak.summary())]
    peak: Option<String>,
    #[arg(long, value_name = PolicyOption::Tile.value_name(), help = PolicyOption::Tile.summary())]
    tile: Option<String>,
    #[arg(long, value_name = PolicyOption::Distribute.value_name(), help = PolicyOption::Distribute.summary())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    distribute_saved_activations: Option<String>,

    /// Read defaults and rules from a TOML file; the other flags override its defaults
    #[arg(long, value_name = "FILE")]
    checkpoint_config: Option<PathBuf>,

    /// torchtune's spelling: checkpoint no layer, every layer, or as --ac-option says
    #[arg(long, value_name = "MODE", ignore_case = true)]
    ac_mode: Option<AcMode>,
    /// With --ac-mode selective: N is --every N, and op is --keep alternate_matmul [default: 2]
    #[arg(long, value_name = "N|op")]
    ac_option: Option<String>,

    /// Move what attention saves off the device instead of replaying it
    #[arg(long)]
    swap_attention: bool,
    /// The fields that --swap-attention swaps [default: input_norm,self_attention,post_attention_norm]
    #[arg(
        long,
        value_name = "FIELDS",
        value_delimiter = ',',
        requires = "swap_attention"
    )]
    swap_modules: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum AcMode {
    None,
    Full,
    Selective,
}

impl CheckpointArgs {
    /// The configuration that the flags describe, checked.
    pub fn config(&self) -> Result<Config, ConfigError> {
        let config = self
            .build()
            .map_err(|problem| ConfigError::new("the command line", problem))?;
        config.check()?;
        Ok(config)
    }

    fn build(&self) -> Result<Config, String> {
        let entries = PolicyOption::ALL.into_iter().filter_map(|option| {
            let value = match option {
                PolicyOption::Every => &self.every,
                PolicyOption::First => &self.first,
                PolicyOption::Group => &self.group,
                PolicyOption::Keep => &self.keep,
                PolicyOption::Offload => &self.offload,
                PolicyOption::Budget => &self.budget,
                PolicyOption::Peak => &self.peak,
                PolicyOption::Tile => &self.tile,
                PolicyOption::Distribute => &self.distribute_saved_activations,
            };
            Some((option.name(), value.as_deref()?))
        });
        let mut entries: Vec<_> = entries.collect();

        let implied = match (self.ac_mode, self.ac_option.as_deref()) {
            (Some(AcMode::Selective), Some(option)) if option.eq_ignore_ascii_case("op") => {
                vec![("every", "1"), ("keep", "alternate_matmul")]
            }
            (Some(AcMode::Selective), layers) => vec![("every", layers.unwrap_or("2"))],
            (_, Some(_)) => return Err("`--ac-option` needs `--ac-mode selective`".into()),
            (Some(AcMode::Full), None) => vec![("every", "1"), ("keep", "none")],
            (Some(AcMode::None), None) => return self.off(entries.first().map(|(name, _)| *name)),
            (None, None) => Vec::new(),
        };
        let is_implied = |name: &str| implied.iter().any(|(implied, _)| *implied == name);
        if let Some((name, _)) = entries.iter().find(|(name, _)| is_implied(name)) {
            return Err(format!(
                "`--ac-mode` conflicts with `--{name}`, which it sets itself; remove one of them"
            ));
        }
        entries.extend(implied);
        let mut defaults = Policy::parse(entries).map_err(|error| match self.ac_mode {
            Some(_) => format!("{error} (`--ac-mode` and `--ac-option` set `every` and `keep`)"),
            None => error.to_string(),
        })?;

        let swap_rules = self.swap_rules(&mut defaults)?;
        let file = self.read_file()?;
        let mut config = Config::new(file.defaults.overridden_by(&defaults));
        for rule in file.rules.into_iter().chain(swap_rules) {
            config = config.rule(rule);
        }
        Ok(config)
    }

    fn off(&self, policy_flag: Option<&str>) -> Result<Config, String> {
        let swap = self.swap_attention.then_some("swap-attention");
        let file = self.checkpoint_config.as_ref().map(|_| "checkpoint-config");
        match policy_flag.or(swap).or(file) {
            Some(flag) => Err(format!(
                "`--ac-mode none` conflicts with `--{}`; remove one of them",
                flag.replace('_', "-")
            )),
            None => Ok(Config::off()),
        }
    }

    /// With swapping, `--offload` says where the swapped tensors go, and applies to nothing else.
    fn swap_rules(&self, defaults: &mut Policy) -> Result<Vec<Rule>, String> {
        if !self.swap_attention {
            return Ok(Vec::new());
        }
        let place = defaults.offload.take().unwrap_or(Offload::Host);
        if place == Offload::None {
            let conflict = "`--swap-attention` conflicts with `--offload none`; remove one of them";
            return Err(conflict.into());
        }
        let swap = |field: &str| {
            Rule::for_name(field.trim(), Policy::new().keep(Keep::All).offload(place))
        };
        Ok(match &self.swap_modules[..] {
            [] => SWAPPED_BY_DEFAULT.map(swap).into(),
            fields => fields.iter().map(|field| swap(field)).collect(),
        })
    }

    fn read_file(&self) -> Result<Config, String> {
        match &self.checkpoint_config {
            Some(path) => Config::from_file(path).map_err(|error| error.to_string()),
            None => Ok(Config::default()),
        }
    }
}
