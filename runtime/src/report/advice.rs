//! Warnings of the settings that did nothing in a step, or could not be met.

use tch_checkpoint_policy::{Keep, Peak, Policy, closest};

use super::report::PeakReport;
use crate::base::error::size;
use crate::base::site::{SiteInfo, Warning};
use crate::storage::bound::Bound;
use crate::storage::account::Figures;

/// A site that saves less than this is nobody's reason to run out of memory.
const NOTABLE_BYTES: usize = 1 << 20;
const PLAIN_PERCENT: usize = 95;

/// What is wrong with one site's settings, if anything.
pub(super) fn of_site(
    site: &SiteInfo,
    figures: &Figures,
    peak: Option<&PeakReport>,
    (all_saved, all_offloaded): (usize, usize),
) -> Option<(Warning, String)> {
    let policy = figures.policy.as_deref().filter(|_| figures.calls > 0)?;
    let is_notable = figures.saved_bytes >= NOTABLE_BYTES && !figures.is_chosen;
    let peaks_like_plain = peak.is_some_and(|it| 100 * it.bytes >= PLAIN_PERCENT * it.plain_bytes);
    let (kind, problem) = if figures.regions == 0 {
        let calls = figures.calls;
        let problem =
            format!("`every` and `first` picked none of its {calls} calls; lower `every`");
        (Warning::NoRegion, problem)
    } else if let Some(problem) = unused_keep(policy, figures) {
        (Warning::KeepUnused, problem)
    } else if policy.offloads()
        && all_offloaded == 0
        && figures.has_saved
        && !figures.cannot_offload
    {
        let problem = "`offload` moved no byte, as all that it holds is under 16 KiB or still has \
                       another owner; drop the tensors that you no longer need, or remove the option";
        (Warning::NothingToOffload, problem.to_owned())
    } else if is_notable && figures.held_bytes >= figures.saved_bytes {
        let problem = "it holds as much as the plain run; put more operators into each region, or \
                       `keep` less";
        (Warning::FreesNothing, problem.to_owned())
    } else if is_notable && peaks_like_plain && 2 * figures.saved_bytes > all_saved {
        let when = &peak?.when;
        let problem = format!(
            "the step peaks like the plain run, {when}; set `peak`, or checkpoint that part"
        );
        (Warning::FreesNothing, problem)
    } else {
        return None;
    };
    Some((
        kind,
        format!("at `{}` ({}), {problem}", site.name, site.place),
    ))
}

/// `tile` only sizes the tiles that the source asks for.
pub(super) fn of_unused_tile(
    rows: &[(&'static SiteInfo, Figures)],
) -> Option<(&'static SiteInfo, (Warning, String))> {
    let has_option =
        |figures: &Figures| figures.policy.as_ref().is_some_and(|it| it.tile.is_some());
    let (site, _) = rows.iter().find(|(_, figures)| has_option(figures))?;
    let warning = format!(
        "at `{}` ({}), `tile` does nothing, as the step has no tiles; put the loss head into \
         `tiled_sum`, or name the MLP in `tile_modules`",
        site.name, site.place
    );
    let is_unused = rows.iter().all(|(_, figures)| !figures.is_tiled);
    is_unused.then_some((*site, (Warning::TileUnused, warning)))
}

fn unused_keep(policy: &Policy, figures: &Figures) -> Option<String> {
    let keep = policy.keep.as_ref().filter(|_| figures.has_saved)?;
    let name = match keep {
        Keep::Operators(names) => names
            .iter()
            .find(|name| !figures.kept.contains(name.as_str()))?
            .clone(),
        Keep::Matmul | Keep::AlternateMatmul if figures.kept.is_empty() => keep.to_string(),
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

pub(super) fn of_bound(
    (peak, site, bound): (Peak, &SiteInfo, &Bound),
    report: Option<&PeakReport>,
) -> Option<String> {
    let least = Some(bound.highest()).filter(|least| *least > bound.limit)?;
    let parts = report
        .map(|peak| format!("; its peak was {peak}"))
        .unwrap_or_default();
    Some(format!(
        "`peak = \"{peak}\"` ({}) cannot be met at {}, so the step ran with the least: {} ({least} \
         bytes){parts}",
        size(bound.limit),
        site.place,
        size(least),
    ))
}
