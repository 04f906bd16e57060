//! The rules for operators that take or put elements by index.

use super::arguments::{Arguments, Labels, Pattern, all, except};

/// A call that takes a list of entries from its first operand, or puts one there.
pub(crate) struct Lookup {
    pub(crate) indices: Vec<Index>,
    /// Where the list lies in the result that is taken, or in the values that are put.
    pub(crate) list_dim: usize,
    /// The rank of that result, or of those values once they are broadcast.
    pub(crate) list_rank: usize,
    pub(crate) puts: bool,
    /// The operand that is put, unless that is a number.
    pub(crate) values: Option<usize>,
}

pub(crate) struct Index {
    pub(crate) operand: usize,
    /// The dimensions of the first operand that it selects from. Only a mask has several.
    pub(crate) dims: std::ops::Range<usize>,
    pub(crate) is_mask: bool,
    /// Its own dimension along which the list lies.
    pub(crate) list_dim: usize,
}

const ADVANCED: &[&str] = &["index", "_unsafe_index", "index_put", "_index_put_impl"];

impl Lookup {
    pub(crate) fn of(call: &Arguments) -> Option<Self> {
        let rank = call.rank(0);
        let values = ["source", "src", "values", "value"]
            .into_iter()
            .find_map(|name| call.operand(name));
        let is_elementwise = matches!(
            call.name,
            "gather" | "scatter" | "scatter_add" | "scatter_reduce"
        );
        let is_by_slices = matches!(
            call.name,
            "index_select" | "index_add" | "index_copy" | "index_fill"
        );
        if is_elementwise || is_by_slices {
            let dim = call.dim("dim", rank);
            let index = Index {
                operand: call.operand("index")?,
                dims: dim..dim + 1,
                is_mask: false,
                list_dim: if is_elementwise { dim } else { 0 },
            };
            let puts = !matches!(call.name, "gather" | "index_select");
            return Some(Self {
                indices: vec![index],
                list_dim: dim,
                list_rank: rank,
                puts,
                values,
            });
        }
        if call.name == "masked_select" && call.shape(0) == call.shape(1) {
            let mask = Index {
                operand: 1,
                dims: 0..rank,
                is_mask: true,
                list_dim: 0,
            };
            return Some(Self {
                indices: vec![mask],
                list_dim: 0,
                list_rank: 1,
                puts: false,
                values,
            });
        }
        if !ADVANCED.contains(&call.name) {
            return None;
        }
        let indices = advanced_indices(call);
        let indexed: usize = indices.iter().map(|index| index.dims.len()).sum();
        let are_neighbours = indices
            .windows(2)
            .all(|pair| pair[0].dims.end == pair[1].dims.start);
        Some(Self {
            list_dim: if are_neighbours {
                indices.first()?.dims.start
            } else {
                0
            },
            list_rank: rank.checked_sub(indexed)? + broadcast_rank(call, &indices),
            indices,
            puts: values.is_some(),
            values,
        })
    }
}

/// The tensors in a list of optional indices, as in `x[:, rows, columns]`.
fn advanced_indices(call: &Arguments) -> Vec<Index> {
    let (mut operands, mut indices, mut dim) = (call.operands_of("indices"), Vec::new(), 0);
    for &is_present in &call.has_index {
        let mut covered = 1;
        if is_present && let Some(operand) = operands.next() {
            let is_mask = call.is_mask(operand);
            if is_mask {
                covered = call.rank(operand);
            }
            indices.push(Index {
                operand,
                dims: dim..dim + covered,
                is_mask,
                list_dim: 0,
            });
        }
        dim += covered;
    }
    indices
}

/// The rank to which the indices are broadcast. A mask stands for a list of its true elements.
fn broadcast_rank(call: &Arguments, indices: &[Index]) -> usize {
    let rank = |index: &Index| {
        if index.is_mask {
            1
        } else {
            call.rank(index.operand)
        }
    };
    indices.iter().map(rank).max().unwrap_or(0)
}

pub(super) fn pattern(call: &Arguments) -> Option<Pattern> {
    if call.name == "embedding" {
        let rank = call.rank(1);
        let mut pattern = call.pattern(vec![vec![None, Some(rank)], all(rank)], all(rank + 1));
        // Backward then counts each index among all the rows.
        if call.flag("scale_grad_by_freq") {
            pattern.operands[1].fill(None);
        }
        return Some(pattern);
    }
    let lookup = Lookup::of(call)?;
    let rank = call.rank(0);
    let indexed = Vec::from_iter(lookup.indices.iter().flat_map(|index| index.dims.clone()));
    let subject = except(rank, &indexed);

    // The list's dimensions take the place of the indexed ones, with labels that the subject has not.
    let mut list = Labels::from_iter(subject.iter().copied().filter(Option::is_some));
    let new_labels =
        Labels::from_iter((0..lookup.list_rank.checked_sub(list.len())?).map(|it| Some(rank + it)));
    let place = lookup.list_dim.min(list.len());
    list.splice(place..place, new_labels.clone());

    let result = if lookup.puts {
        subject.clone()
    } else {
        list.clone()
    };
    let mut pattern = call.pattern(vec![subject], result);
    for index in &lookup.indices {
        // The index of `gather` and `scatter` has an element for each of the list's.
        let has_all_dims = call.name == "gather" || call.name.starts_with("scatter");
        if !index.is_mask {
            let labels = if has_all_dims { &list } else { &new_labels };
            pattern.operands[index.operand] = call.fit(index.operand, labels);
        }
    }
    if let Some(values) = lookup.values {
        pattern.operands[values] = call.fit(values, &list);
    }
    if matches!(call.name, "index_add" | "scatter_add") || call.flag("accumulate") {
        pattern.sums = true;
        pattern.addend = Some(0);
    }
    Some(pattern)
}
