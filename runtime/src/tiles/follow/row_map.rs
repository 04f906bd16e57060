//! Where the rows lie in a storage, and so in any view of it.

use tch_checkpoint_bridge::Layout;

/// The byte at `address` belongs to row `(address - base) / step % period`.
///
/// A tensor of the shape `[batch, rows, width]` has a step of one row's width, and a period of its rows.
/// The period is longer than the count in a slice of a longer tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowMap {
    base: i64,
    step: i64,
    period: i64,
    pub(super) count: i64,
}

/// The rows that a view has. At index `i` of `dim`, it has row `first + i / inner % count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Location {
    /// There is none if the view lies within one row.
    pub(super) dim: Option<usize>,
    pub(super) first: i64,
    pub(super) count: i64,
    pub(super) inner: i64,
}

/// A dimension along which a view moves through its storage. The stride is in bytes.
struct Axis {
    dim: usize,
    size: i64,
    stride: i64,
}

fn axes(layout: &Layout) -> impl Iterator<Item = Axis> {
    let item = layout.item_size() as i64;
    let dims = layout.sizes().iter().zip(layout.strides()).enumerate();
    let all = dims.map(move |(dim, (size, stride))| Axis {
        dim,
        size: *size,
        stride: stride * item,
    });
    all.filter(|axis| axis.size > 1 && axis.stride != 0)
}

fn offset(layout: &Layout) -> i64 {
    layout.offset() * layout.item_size() as i64
}

impl RowMap {
    /// The map by which `layout` has `count` rows along `dim`, each `inner` times in a row. There is none
    /// if its other dimensions cut across those.
    pub(crate) fn of(layout: &Layout, dim: usize, inner: i64, count: i64) -> Option<Self> {
        let own = axes(layout).find(|axis| axis.dim == dim)?;
        let step = own.stride * inner;
        let mut period = if own.size > inner * count { count } else { 0 };
        for outer in axes(layout).filter(|axis| axis.dim != dim && axis.stride >= step) {
            period = greatest_common_divisor(period, outer.stride / step);
        }
        if period == 0 {
            period = count;
        }
        let wanted = Location {
            dim: Some(dim),
            first: 0,
            count,
            inner,
        };
        // A view of some columns begins inside its first row, and a slice of a buffer may begin anywhere.
        let bases = [offset(layout) - offset(layout) % step, offset(layout)];
        let mut maps = bases.into_iter().map(|base| Self {
            base,
            step,
            period,
            count,
        });
        maps.find(|map| period >= count && map.locate(layout) == Some(wanted))
    }

    /// The map of a storage of so many bytes, which is a row for each `step` of them.
    pub(super) fn of_buffer(bytes: usize, step: i64) -> Option<Self> {
        let count = (bytes as i64).checked_div(step)?;
        (count * step == bytes as i64).then_some(Self {
            base: 0,
            step,
            period: count,
            count,
        })
    }

    /// The map in which runs of `inner` of these rows are one row, of which there are `count`.
    pub(super) fn regrouped(self, inner: i64, count: i64) -> Option<Self> {
        let step = self.step * inner;
        (self.period == self.count).then_some(Self {
            step,
            period: count,
            count,
            ..self
        })
    }

    /// The map of this dimension flattened with the one right outside it, if `outer` is that.
    pub(super) fn flattened_with(self, outer: Self) -> Option<Self> {
        let are_neighbours = self.period == self.count && outer.step == self.step * self.count;
        are_neighbours.then_some(Self {
            period: self.count * outer.period,
            count: self.count * outer.count,
            ..self
        })
    }

    /// Whether a step along a view's `dim` changes only the row, and never anything else.
    pub(super) fn moves_only_rows(&self, layout: &Layout, dim: usize) -> bool {
        let cycle = self.step * self.period;
        let inside = axes(layout).filter(|axis| axis.stride % cycle != 0);
        let reach: i64 = inside.map(|axis| axis.stride * (axis.size - 1)).sum();
        let is_along =
            |axis: Axis| axis.dim == dim && axis.stride % self.step == 0 && axis.stride < cycle;
        axes(layout).any(is_along)
            && (offset(layout) - self.base).rem_euclid(cycle) + reach < self.step * self.count
    }

    /// There is no location if the view spreads the rows over several dimensions, or skips some.
    pub(super) fn locate(&self, layout: &Layout) -> Option<Location> {
        let start = offset(layout) - self.base;
        let first = start.div_euclid(self.step).rem_euclid(self.period);
        // How far the view reaches into a row.
        let mut reach = start.rem_euclid(self.step) + layout.item_size() as i64;
        let mut location = Location {
            dim: None,
            first,
            count: 1,
            inner: 1,
        };
        for Axis { dim, size, stride } in axes(layout) {
            if stride % (self.step * self.period) == 0 {
                continue;
            }
            if stride * (size - 1) < self.step {
                reach += stride * (size - 1);
                continue;
            }
            if location.dim.is_some() || self.step % stride != 0 {
                return None;
            }
            let inner = self.step / stride;
            if size % inner != 0 {
                return None;
            }
            reach += stride * (inner - 1);
            location = Location {
                dim: Some(dim),
                first,
                count: size / inner,
                inner,
            };
        }
        let goes_round =
            first == 0 && self.period == self.count && location.count % self.count == 0;
        if goes_round {
            location.count = self.count;
        }
        (reach <= self.step && first + location.count <= self.count).then_some(location)
    }
}

fn greatest_common_divisor(mut one: i64, mut other: i64) -> i64 {
    while other != 0 {
        (one, other) = (other, one % other);
    }
    one
}
