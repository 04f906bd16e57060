//! A call as the rules see it, and the form of their answer.

use tch_checkpoint_bridge::Call;

use crate::op::{Access, Operator};

/// A label for each dimension of a tensor. The operator mixes a dimension that has none.
pub(crate) type Labels = Vec<Option<usize>>;

pub(crate) struct Pattern {
    pub(crate) operands: Vec<Labels>,
    /// The labels of the first result, and of any other that has as many dimensions.
    pub(crate) result: Labels,
    /// A label that the result lacks is summed. Otherwise it is mixed, as in a mean.
    pub(crate) sums: bool,
    /// The operand to which that sum is added.
    pub(crate) addend: Option<usize>,
}

pub(super) fn all(rank: usize) -> Labels {
    Vec::from_iter((0..rank).map(Some))
}

pub(super) fn except(rank: usize, mixed: &[usize]) -> Labels {
    Vec::from_iter((0..rank).map(|dim| (!mixed.contains(&dim)).then_some(dim)))
}

/// All dimensions but the last `mixed` ones.
pub(super) fn leading(rank: usize, mixed: usize) -> Labels {
    except(rank, &Vec::from_iter(rank.saturating_sub(mixed)..rank))
}

/// A call's arguments, which outlast its run.
pub(crate) struct Arguments {
    pub(crate) operator: &'static Operator,
    /// The operator's name, which is the same for its form that works in place.
    pub(crate) name: &'static str,
    /// The numbers of each argument.
    numbers: Vec<Vec<f64>>,
    operands: Vec<Operand>,
    /// For each element of a list of indices, whether it is a tensor.
    pub(super) has_index: Vec<bool>,
}

struct Operand {
    argument: usize,
    shape: Vec<i64>,
    is_mask: bool,
}

impl Arguments {
    pub(crate) fn of(operator: &'static Operator, call: &Call<'_>) -> Self {
        let mut arguments = Self {
            operator,
            name: operator.name.strip_suffix('_').unwrap_or(operator.name),
            numbers: Vec::new(),
            operands: Vec::new(),
            has_index: Vec::new(),
        };
        for (index, name) in operator.argument_names.iter().enumerate() {
            arguments
                .numbers
                .push(call.numbers_argument(index).unwrap_or_default());
            if name == "indices" {
                arguments.has_index =
                    Vec::from_iter(call.list_argument(index).map(|it| it.is_some()));
            }
        }
        for (argument, tensor) in call.operands() {
            let is_mask = tensor.dense().is_some_and(|dense| {
                let layout = dense.layout();
                layout.is_integral() && layout.item_size() == 1
            });
            arguments.operands.push(Operand {
                argument,
                shape: tensor.shape(),
                is_mask,
            });
        }
        arguments
    }

    /// Each argument's name, with its numbers.
    pub(crate) fn all_numbers(&self) -> impl Iterator<Item = (&str, &[f64])> {
        let names = self.operator.argument_names.iter().map(String::as_str);
        names.zip(self.numbers.iter().map(Vec::as_slice))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.all_numbers().any(|(own, _)| own == name)
    }

    /// There are none if the argument is missing, or is no number.
    pub(crate) fn numbers(&self, name: &str) -> &[f64] {
        let mut all = self.all_numbers();
        all.find(|(own, _)| *own == name)
            .map_or(&[], |(_, numbers)| numbers)
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.numbers(name).iter().any(|number| *number != 0.0)
    }

    /// The dimensions that an argument names, in a tensor of this rank.
    pub(super) fn dims(&self, name: &str, rank: usize) -> Vec<usize> {
        let counted_from_the_start =
            |dim: &f64| (*dim as i64).rem_euclid(rank.max(1) as i64) as usize;
        Vec::from_iter(self.numbers(name).iter().map(counted_from_the_start))
    }

    pub(crate) fn dim(&self, name: &str, rank: usize) -> usize {
        self.dims(name, rank).first().copied().unwrap_or(0)
    }

    /// The operands that an argument has, by their index among all.
    pub(crate) fn operands_of(&self, name: &str) -> impl Iterator<Item = usize> {
        let names = &self.operator.argument_names;
        (0..self.operands.len()).filter(move |index| names[self.operands[*index].argument] == name)
    }

    pub(crate) fn operand(&self, name: &str) -> Option<usize> {
        self.operands_of(name).next()
    }

    pub(super) fn operand_count(&self) -> usize {
        self.operands.len()
    }

    pub(crate) fn shape(&self, operand: usize) -> &[i64] {
        self.operands.get(operand).map_or(&[], |it| &it.shape)
    }

    pub(crate) fn rank(&self, operand: usize) -> usize {
        self.shape(operand).len()
    }

    pub(super) fn is_mask(&self, operand: usize) -> bool {
        self.operands[operand].is_mask
    }

    pub(super) fn highest_rank(&self) -> usize {
        let operands = self.operands.iter();
        let inputs = operands.filter(|it| self.operator.access(it.argument) != Access::Out);
        inputs.map(|it| it.shape.len()).max().unwrap_or(0)
    }

    /// A pattern with these labels for the first operands. Each operand takes the last of its labels, as
    /// in broadcasting, and a further operand has none.
    pub(super) fn pattern(&self, given: Vec<Labels>, result: Labels) -> Pattern {
        let mut pattern = Pattern {
            operands: Vec::new(),
            result,
            sums: false,
            addend: None,
        };
        let mut given = given.into_iter();
        for operand in 0..self.operands.len() {
            pattern
                .operands
                .push(self.fit(operand, &given.next().unwrap_or_default()));
        }
        pattern
    }

    pub(super) fn fit(&self, operand: usize, labels: &[Option<usize>]) -> Labels {
        let rank = self.rank(operand);
        match labels.len().checked_sub(rank) {
            Some(missing) => labels[missing..].to_vec(),
            None => vec![None; rank],
        }
    }

    /// All operands and results have these labels.
    pub(super) fn side_by_side(&self, labels: Labels) -> Pattern {
        self.pattern(vec![labels.clone(); self.operands.len()], labels)
    }

    pub(super) fn pointwise(&self) -> Pattern {
        self.side_by_side(all(self.highest_rank()))
    }
}
