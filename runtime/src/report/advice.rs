//! Warnings about the options that did nothing in a step, or could not be met.

use tch_checkpoint_policy::{Keep, Peak, Policy, closest};

use super::figures::{Figures, PeakOutcome};
use super::lasting::LastingReport;
use super::peak::PeakReport;
use super::shortage::ADVICE_LEAD;
use super::warning::{Warning, WarningKind};
use crate::base::size::size;

/// A site that saves less than this is nobody's reason to run out of memory.
const NOTABLE_BYTES: usize = 1 << 20;
/// The plain run's peak is only an estimate, so a peak this near to it counts as the same.
const PLAIN_PERCENT: usize = 95;

/// What is known of the whole step, against which one site is judged.
struct Totals<'a> {
    saved_bytes: usize,
    held_bytes: usize,
    offloaded_bytes: usize,
    /// The size of the weights' gradients.
    gradient_bytes: usize,
    peak: Option<&'a PeakReport>,
}

pub(super) fn of_step(
    rows: &[Figures],
    peak: Option<&PeakReport>,
    lasting: Option<LastingReport>,
    peak_outcomes: &[PeakOutcome],
) -> Vec<Warning> {
    let totals = Totals {
        saved_bytes: rows.iter().map(|row| row.bytes.saved).sum(),
        held_bytes: rows.iter().map(|row| row.bytes.on_device).sum(),
        gradient_bytes: lasting.unwrap_or_default().gradient_bytes,
        offloaded_bytes: rows.iter().map(|row| row.bytes.offloaded).sum(),
        peak,
    };
    let mut warnings = Vec::new();
    for figures in rows {
        warnings.extend(of_site(figures, &totals));
    }
    warnings.extend(of_unused_tile(rows));
    for outcome in peak_outcomes {
        warnings.extend(of_unmet_peak(outcome, &totals));
    }
    warnings
}

fn at_site(figures: &Figures, kind: WarningKind, problem: &str) -> Warning {
    let site = figures.site;
    let message = format!("at `{}` ({}), {problem}", site.name, site.place);
    Warning::of_site(site, kind, message)
}

/// The first thing that is wrong with one site's options, if anything is.
fn of_site(figures: &Figures, totals: &Totals<'_>) -> Option<Warning> {
    let (policy, turns) = (figures.policy.as_deref()?, figures.turns);
    if turns.calls == 0 {
        return None;
    }
    // A tiled loss that is small runs as plain code.
    if turns.regions == 0 && !figures.is_tiled {
        let calls = turns.calls;
        let problem =
            format!("`every` and `first` picked none of its {calls} calls; lower `every`");
        return Some(at_site(figures, WarningKind::NoRegion, &problem));
    }
    if !turns.has_saved {
        return None;
    }
    if let Some(problem) = unused_keep(policy, figures) {
        return Some(at_site(figures, WarningKind::KeepUnused, &problem));
    }
    // Under a `peak`, nothing moves while everything fits.
    let always_offloads = policy.offloads() && policy.peak.is_none();
    if always_offloads && totals.offloaded_bytes == 0 && !figures.cannot_offload {
        let problem = "`offload` moved no byte, as all that it holds is under 16 KiB or still has \
                       another owner; drop the tensors that you no longer need, or remove the option";
        return Some(at_site(figures, WarningKind::NothingToOffload, problem));
    }
    let problem = frees_nothing(figures, totals)?;
    Some(at_site(figures, WarningKind::FreesNothing, &problem))
}

fn frees_nothing(figures: &Figures, totals: &Totals<'_>) -> Option<String> {
    let bytes = figures.bytes;
    if bytes.saved < NOTABLE_BYTES || figures.holds_by_choice {
        return None;
    }
    let holds_all = if figures.is_nested {
        totals.held_bytes >= totals.saved_bytes
    } else {
        bytes.on_device >= bytes.saved
    };
    if holds_all {
        let problem = "it holds as much as the plain run; put more operators into each region, or \
                       `keep` less";
        return Some(problem.to_owned());
    }
    let peak = totals.peak?;
    let peaks_like_plain = 100 * peak.bytes >= PLAIN_PERCENT * peak.plain_bytes;
    let is_most_of_the_step = 2 * bytes.saved > totals.saved_bytes;
    // A short batch peaks with its gradients, which no option lowers.
    let is_mostly_gradients = 2 * peak.gradient_bytes.max(totals.gradient_bytes) > peak.bytes;
    if peaks_like_plain && is_most_of_the_step && !is_mostly_gradients {
        let when = &peak.when;
        let remedy = if 2 * peak.outside_bytes > peak.bytes {
            "checkpoint that part too"
        } else {
            "set `peak`, or make the regions smaller"
        };
        return Some(format!(
            "the step peaks like the plain run, {when}; {remedy}"
        ));
    }
    None
}

/// The option `tile` only sizes the tiles that the source asks for.
fn of_unused_tile(rows: &[Figures]) -> Option<Warning> {
    if rows.iter().any(|figures| figures.is_tiled) {
        return None;
    }
    let has_option = |figures: &&Figures| {
        let policy = figures.policy.as_ref();
        policy.is_some_and(|policy| policy.tile.is_some())
    };
    let figures = rows.iter().find(has_option)?;
    let problem = "`tile` does nothing, as the step has no tiles; put the loss head into \
                   `tiled_sum`, or name the MLP in `tile_modules`";
    Some(at_site(figures, WarningKind::TileUnused, problem))
}

fn unused_keep(policy: &Policy, figures: &Figures) -> Option<String> {
    let (keep, matched) = (policy.keep.as_ref()?, &figures.kept_operators);
    let name = match keep {
        Keep::Operators(names) => {
            let unused = names.iter().find(|name| !matched.contains(name.as_str()));
            unused?.clone()
        }
        Keep::Matmul | Keep::AlternateMatmul if matched.is_empty() => keep.to_string(),
        _ => return None,
    };
    let advice = match closest(&name, figures.replayed.keys().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => "the report lists the operators that it replays".to_owned(),
    };
    Some(format!(
        "`keep` names `{name}`, which it never ran; {advice}"
    ))
}

fn of_unmet_peak(outcome: &PeakOutcome, totals: &Totals<'_>) -> Option<Warning> {
    let used = outcome.used;
    if used.highest_bytes <= used.allowed_bytes {
        return None;
    }
    let (option, place) = (outcome.option, &outcome.site.place);
    if !outcome.was_exhausted {
        let allowed = size(used.allowed_bytes.saturating_sub(used.taken_bytes));
        let excess = size(used.highest_bytes - used.allowed_bytes);
        let message = format!(
            "`peak = \"{option}\"` at {place} lets a step add {allowed}, and a kernel's workspace took \
             this one up to {excess} beyond that; later steps leave room for that workspace"
        );
        return Some(Warning::of_site(
            outcome.site,
            WarningKind::UnforeseenWorkspace,
            message,
        ));
    }
    let mut message = format!(
        "`peak = \"{option}\"` cannot be met at {place}. The step ran slowly, in as little memory as it \
         could: "
    );
    let highest = size(used.highest_bytes);
    if matches!(option, Peak::Bytes(_)) {
        message += &format!("{highest} ({} bytes)", used.highest_bytes);
    } else {
        let before = size(used.taken_bytes);
        // The warning is sent once, which is often before the optimiser has made its state.
        message += &format!(
            "{highest} in total, of which {before} was in use before it began. If this was the first \
             step, later ones also need room for the optimiser's state"
        );
    }
    if let Some(peak) = totals.peak {
        let remedy = if used.taken_bytes >= used.allowed_bytes {
            "raise the limit, since the step began above it"
        } else {
            remedy_for_largest_part(peak, totals)
        };
        message += &format!(". The most that its tensors took was {peak}. {ADVICE_LEAD} {remedy}");
    }
    Some(Warning::of_site(
        outcome.site,
        WarningKind::PeakUnmet,
        message,
    ))
}

/// What is left to try for a peak that the runtime has already made as low as it can.
fn remedy_for_largest_part(peak: &PeakReport, totals: &Totals<'_>) -> &'static str {
    let largest = peak
        .outside_bytes
        .max(peak.held_bytes)
        .max(peak.replay_bytes)
        .max(peak.gradient_bytes);
    if peak.outside_bytes == largest {
        "checkpoint the unwrapped code; for a loss, use `loss_only` or `linear_cross_entropy`"
    } else if peak.held_bytes == largest && totals.offloaded_bytes == 0 {
        "set `offload`, or use a smaller batch"
    } else if peak.gradient_bytes == largest && 2 * totals.gradient_bytes > largest {
        "raise the limit, which counts the weights' gradients in the step that makes them"
    } else {
        "use a smaller batch, or divide the largest operator with fused attention or tiles"
    }
}
