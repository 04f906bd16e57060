//! Follows rows that are sorted, selected and put back, as a mixture of experts does with its tokens.
//!
//! A selection is a *list*, each entry of which belongs to a row. The indices are read to know which, so
//! on an accelerator the host waits for them. Lists may meet only where their entries belong to the same
//! rows, and that includes putting one back. So no row gets another's data.
//!
//! It must also not depend on the other rows *which* entries a list has, as it does when an expert has a
//! capacity. These lists are safe:
//!
//! | The list | May be cut |
//! | --- | --- |
//! | The true elements of a mask that has the rows | Where an index before the rows' own changes |
//! | All entries, sorted by whole numbers such as their experts' | Where that number changes |
//! | Indices from Rust code | Anywhere, but the tile must use all its rows equally often |

use tch::{Device, Kind, TchError, Tensor};
use tch_checkpoint_bridge::unobserved;

use super::place::{List, Order, Owner, Place, common_owner};
use super::refusal::Reason;
use super::rules::{Index, Lookup};
use super::shared::Shared;
use super::step::{Operand, Step};

pub(super) struct Routed {
    /// One for each result.
    pub(super) results: Vec<RoutedResult>,
    /// The rows that Rust code has chosen in this call.
    pub(super) chosen_by_rust: Vec<Owner>,
}

pub(super) struct RoutedResult {
    pub(super) place: Place<Shared>,
    pub(super) has_positions: bool,
}

type Outcome<T> = Result<T, Reason>;

/// What a call that has run does to the rows, if it routes them.
pub(super) fn route(step: &Step, results: &[Tensor]) -> Option<Outcome<Routed>> {
    match step.call.name {
        "sort" => sort(step, results),
        "nonzero" => Some(nonzero(step, results.first()?)),
        "cat" => join(step),
        "_grouped_mm" => Some(grouped_product(step)),
        _ => look_up(step, &Lookup::of(&step.call)?),
    }
}

impl Routed {
    fn one(place: Place<Shared>, has_positions: bool) -> Self {
        Self {
            results: vec![RoutedResult {
                place,
                has_positions,
            }],
            chosen_by_rust: Vec::new(),
        }
    }
}

/// The whole numbers that `pick` takes from a tensor.
fn read(
    tensor: &Tensor,
    pick: impl FnOnce(Tensor) -> Result<Tensor, TchError>,
) -> Outcome<Vec<i64>> {
    let numbers = unobserved(|| {
        let on_the_host = pick(tensor.f_to_device(Device::Cpu)?)?;
        Vec::try_from(on_the_host.f_to_kind(Kind::Int64)?.f_flatten(0, -1)?)
    });
    numbers.map_err(|_| Reason::NoRule)
}

/// For each element, whether it differs from the one before.
fn changes<T: PartialEq>(keys: &[T]) -> Vec<bool> {
    Vec::from_iter((0..keys.len()).map(|index| index > 0 && keys[index] != keys[index - 1]))
}

fn sort(step: &Step, results: &[Tensor]) -> Option<Outcome<Routed>> {
    let (keys, [sorted, indices]) = (step.operand(0)?, results) else {
        return None;
    };
    let layout = keys.layout.as_ref()?;
    if layout.sizes().len() != 1 || !layout.is_integral() {
        return None;
    }
    let place = || match &keys.place {
        Place::OneRow(owner) => Ok(Place::OneRow(*owner)),
        Place::Along(_, order) => {
            let owners = read(indices, Ok)?
                .into_iter()
                .map(|index| order.owner(index));
            let mut list = List::undivided(owners.collect());
            if !keys.has_positions {
                list.group_starts = Some(changes(&read(sorted, Ok)?));
            }
            Ok(Place::Along(0, Order::listed(list)))
        }
        _ => Err(Reason::NotLinear),
    };
    Some(place().map(|place| {
        let mut routed = Routed::one(place.clone(), keys.has_positions);
        routed.results.push(RoutedResult {
            place,
            has_positions: true,
        });
        routed
    }))
}

fn nonzero(step: &Step, result: &Tensor) -> Outcome<Routed> {
    let mask = step
        .operand(0)
        .filter(|mask| !mask.has_positions)
        .ok_or(Reason::Position)?;
    let list = true_elements(mask, &read(result, Ok)?)?;
    Ok(Routed::one(Place::Along(0, Order::listed(list)), true))
}

/// The list of a mask's true elements, given their `coordinates` one after another.
fn true_elements(mask: &Operand, coordinates: &[i64]) -> Outcome<List> {
    let elements = coordinates.chunks(mask.tensor.dim().max(1));
    match &mask.place {
        Place::OneRow(owner) => Ok(List::undivided(vec![*owner; elements.len()])),
        Place::Along(dim, order) => {
            let groups = Vec::from_iter(elements.clone().map(|element| &element[..*dim]));
            Ok(List {
                owners: Vec::from_iter(elements.map(|element| order.owner(element[*dim]))),
                group_starts: Some(changes(&groups)),
            })
        }
        _ => Err(Reason::NotLinear),
    }
}

/// Joins lists end to end, each as a group.
fn join(step: &Step) -> Option<Outcome<Routed>> {
    let parts = Vec::from_iter(step.read().filter(|(_, part)| part.tensor.numel() > 0));
    let dim = step.call.dim("dim", step.call.rank(parts.first()?.0));
    let mut only_owner = Some(None);
    for (_, part) in &parts {
        only_owner = match part.place {
            Place::Along(own, _) if own == dim => None,
            Place::OneRow(owner) => only_owner.and_then(|only| common_owner(only, owner)),
            Place::Shared(_) => only_owner,
            _ => return None,
        };
    }
    if only_owner.is_some() {
        return None;
    }
    let (mut owners, mut starts) = (Vec::new(), Some(Vec::new()));
    for (index, part) in &parts {
        let size = step.call.shape(*index)[dim];
        let order = match &part.place {
            Place::Along(_, order) => order.clone(),
            Place::OneRow(owner) => Order::listed(List::undivided(vec![*owner; size as usize])),
            _ => return Some(Err(Reason::Mixes)),
        };
        owners.extend(order.owners(size));
        starts = starts
            .zip(order.group_starts(size))
            .map(|(mut all, mut own)| {
                own[0] = true;
                all.extend(own);
                all
            });
    }
    let list = Order::listed(List {
        owners,
        group_starts: starts,
    });
    let has_positions = parts.iter().any(|(_, part)| part.has_positions);
    Some(Ok(Routed::one(Place::Along(dim, list), has_positions)))
}

/// Multiplies each group of a list by its own matrix. The offsets say where the groups end.
fn grouped_product(step: &Step) -> Outcome<Routed> {
    let offsets = step
        .call
        .operand("offs")
        .and_then(|index| step.operand(index));
    let (Some(entries), Some(matrices), Some(offsets)) =
        (step.operand(0), step.operand(1), offsets)
    else {
        return Err(Reason::NoRule);
    };
    if matrices.shared().is_none() || step.call.rank(1) != 3 || step.read().count() > 3 {
        return Err(Reason::NoRule);
    }
    match &entries.place {
        Place::OneRow(_) => {}
        Place::Along(0, Order::Listed(list)) => {
            let ends = read(&offsets.tensor, Ok)?;
            if !ends.into_iter().all(|end| list.may_cut_at(end as usize)) {
                return Err(Reason::Drops);
            }
        }
        _ => return Err(Reason::Position),
    }
    Ok(Routed::one(entries.place.clone(), false))
}

/// The entries that a lookup takes from one dimension of its first operand, or puts there.
struct Selection {
    dim: usize,
    positions: Vec<i64>,
    /// The rows to which the indices themselves belong.
    list: List,
    is_chosen_by_rust: bool,
}

fn look_up(step: &Step, lookup: &Lookup) -> Option<Outcome<Routed>> {
    let subject = step.operand(0)?;
    let is_a_list = |index: &Index| {
        index.is_mask
            || step.call.rank(index.operand) <= 1
            || step.call.name == "gather"
            || step.call.name.starts_with("scatter")
    };
    if !lookup.indices.iter().all(is_a_list) {
        return None;
    }
    let (index, dim) = match &subject.place {
        Place::Along(dim, _) => (
            lookup
                .indices
                .iter()
                .find(|index| index.dims.contains(dim))?,
            *dim,
        ),
        Place::Shared(shared) if shared.is_uniform && lookup.puts => {
            let index = index_into_buffer(step, lookup)?;
            let mask_dim = match step.operand(index.operand)?.place {
                Place::Along(dim, _) if index.is_mask => dim,
                _ => 0,
            };
            (index, index.dims.start + mask_dim)
        }
        _ => return None,
    };
    Some(select(step, lookup, index, dim).and_then(|selection| {
        if lookup.puts {
            put(step, lookup, selection)
        } else {
            take(subject, lookup, &selection)
        }
    }))
}

/// The index that says to which entry of a new buffer each value goes, if the values are a list.
fn index_into_buffer<'a>(step: &Step, lookup: &'a Lookup) -> Option<&'a Index> {
    let is_listed =
        |operand: usize, list_dim: Option<usize>| match step.operand(operand).map(|it| &it.place) {
            Some(Place::Along(dim, _)) => Some(*dim) == list_dim,
            _ => false,
        };
    let has_a_list = lookup
        .indices
        .iter()
        .any(|index| is_listed(index.operand, Some(index.list_dim)))
        || lookup
            .values
            .is_some_and(|values| is_listed(values, list_dim_of_values(step, lookup)));
    lookup.indices.iter().find(|index| {
        let Some(operand) = step.operand(index.operand) else {
            return false;
        };
        match &operand.place {
            Place::Shared(shared) if shared.is_from_rust && operand.tensor.numel() <= 1 => {
                !has_a_list
            }
            Place::Shared(_) => has_a_list && operand.tensor.numel() > 1,
            Place::Along(dim, _) => {
                index.is_mask || (operand.has_positions && *dim == index.list_dim)
            }
            _ => operand.has_positions,
        }
    })
}

/// There is none if the values are broadcast along the list.
fn list_dim_of_values(step: &Step, lookup: &Lookup) -> Option<usize> {
    let missing = lookup
        .list_rank
        .checked_sub(step.call.rank(lookup.values?))?;
    lookup.list_dim.checked_sub(missing)
}

fn select(step: &Step, lookup: &Lookup, index: &Index, dim: usize) -> Outcome<Selection> {
    let operand = step.operand(index.operand).ok_or(Reason::NoRule)?;
    let size = step.call.shape(0)[dim];
    let mut coordinates = Vec::new();
    let positions = if index.is_mask {
        coordinates = read(&operand.tensor, |mask| mask.f_nonzero())?;
        let column = coordinates
            .iter()
            .skip(dim - index.dims.start)
            .step_by(index.dims.len());
        Vec::from_iter(column.copied())
    } else {
        let line = line_along(&operand.tensor, index.list_dim)?;
        Vec::from_iter(
            line.into_iter()
                .map(|position| position.rem_euclid(size.max(1))),
        )
    };
    let count = positions.len();
    let is_chosen_by_rust = operand.shared().is_some_and(|shared| shared.is_from_rust);
    let mut list = match &operand.place {
        _ if is_chosen_by_rust => List {
            owners: vec![None; count],
            group_starts: None,
        },
        Place::Shared(_) if count == 0 || takes_each_in_turn(&positions, size) => {
            List::undivided(vec![None; count])
        }
        Place::Shared(_) => return Err(Reason::Position),
        _ if index.is_mask => true_elements(operand, &coordinates)?,
        Place::OneRow(owner) if operand.has_positions || count == 0 => {
            List::undivided(vec![*owner; count])
        }
        Place::Along(own, order) if operand.has_positions && *own == index.list_dim => List {
            owners: order.owners(count as i64),
            group_starts: order.group_starts(count as i64),
        },
        _ => return Err(Reason::Mixes),
    };
    for other in lookup
        .indices
        .iter()
        .filter(|other| other.operand != index.operand)
    {
        let operand = step.operand(other.operand).filter(|_| !other.is_mask);
        join_owners(&mut list.owners, operand.ok_or(Reason::NoRule)?, Some(0))?;
    }
    Ok(Selection {
        dim,
        positions,
        list,
        is_chosen_by_rust,
    })
}

/// An index along `dim`, which must be the same in all its other dimensions.
fn line_along(index: &Tensor, dim: usize) -> Outcome<Vec<i64>> {
    let mut is_a_line = true;
    let line = read(index, |index| {
        let mut line = index.shallow_clone();
        for (other, size) in index
            .size()
            .into_iter()
            .enumerate()
            .filter(|(other, _)| *other != dim)
        {
            line = line.f_narrow(other as i64, 0, size.min(1))?;
        }
        is_a_line = line.f_expand_as(&index)?.f_equal(&index)?;
        Ok(line)
    })?;
    if is_a_line {
        Ok(line)
    } else {
        Err(Reason::Mixes)
    }
}

/// Whether the positions are those of `arange`, with each one or the whole of it repeated.
fn takes_each_in_turn(positions: &[i64], size: i64) -> bool {
    let list = List::undivided(Vec::from_iter(positions.iter().copied().map(Some)));
    size > 0
        && Order::listed(list)
            .as_rows(positions.len() as i64, size)
            .next()
            .is_some()
}

/// Makes `owners` those of a list that `operand` goes with, along its `dim`.
fn join_owners(owners: &mut [Owner], operand: &Operand, dim: Option<usize>) -> Outcome<()> {
    for (index, owner) in owners.iter_mut().enumerate() {
        let own = match &operand.place {
            Place::Along(own, order) if Some(*own) == dim => order.owner(index as i64),
            Place::OneRow(own) => *own,
            Place::Shared(shared) if shared.is_from_rust || is_alike(operand, dim) => return Ok(()),
            Place::Shared(_) => return Err(Reason::Position),
            _ => return Err(Reason::Mixes),
        };
        *owner = common_owner(*owner, own).ok_or(Reason::Mixes)?;
    }
    Ok(())
}

fn is_alike(operand: &Operand, dim: Option<usize>) -> bool {
    let (Some(shared), Some(layout)) = (operand.shared(), &operand.layout) else {
        return false;
    };
    let dim = dim.filter(|dim| *dim < layout.sizes().len());
    dim.is_none_or(|dim| shared.alike_along(layout, dim, None).is_some())
}

fn take(subject: &Operand, lookup: &Lookup, selection: &Selection) -> Outcome<Routed> {
    let Place::Along(_, order) = &subject.place else {
        return Err(Reason::NoRule);
    };
    let mut owners = Vec::new();
    for (position, owner) in selection.positions.iter().zip(&selection.list.owners) {
        owners.push(common_owner(order.owner(*position), *owner).ok_or(Reason::Mixes)?);
    }
    let chosen_by_rust = if selection.is_chosen_by_rust {
        owners.clone()
    } else {
        Vec::new()
    };
    // An index with no dimension leaves none for the list.
    let place = match owners[..] {
        [only] => Place::OneRow(only),
        _ => {
            let group_starts = selection.list.group_starts.clone();
            Place::Along(
                lookup.list_dim,
                Order::listed(List {
                    owners,
                    group_starts,
                }),
            )
        }
    };
    Ok(Routed {
        chosen_by_rust,
        ..Routed::one(place, subject.has_positions)
    })
}

fn put(step: &Step, lookup: &Lookup, mut selection: Selection) -> Outcome<Routed> {
    let target = step.operand(0).ok_or(Reason::NoRule)?;
    let mut has_positions = target.has_positions;
    if let Some(values) = lookup.values.and_then(|values| step.operand(values)) {
        let dim = list_dim_of_values(step, lookup);
        // `inverse[order] = arange(n)` undoes a sort.
        let counts_up = values.shared().is_some() && !is_alike(values, dim);
        has_positions |= values.has_positions || counts_up;
        if !counts_up {
            join_owners(&mut selection.list.owners, values, dim)?;
        }
    }
    if selection.positions.is_empty() {
        return Ok(Routed::one(target.place.clone(), target.has_positions));
    }
    let size = step.call.shape(0)[selection.dim];
    let mut owners = match &target.place {
        Place::Along(_, order) => order.owners(size),
        _ => vec![None; size as usize],
    };
    let mut chosen_by_rust = Vec::new();
    for (position, owner) in selection.positions.iter().zip(&selection.list.owners) {
        let own = &mut owners[*position as usize];
        *own = common_owner(*own, *owner).ok_or(Reason::Mixes)?;
        chosen_by_rust.extend(selection.is_chosen_by_rust.then_some(*own));
    }
    let place = match &target.place {
        Place::Along(_, Order::Rows { .. }) => target.place.clone(),
        _ => Place::Along(
            selection.dim,
            Order::listed(List {
                owners,
                group_starts: None,
            }),
        ),
    };
    Ok(Routed {
        chosen_by_rust,
        ..Routed::one(place, has_positions)
    })
}
