//! Checkpointed layers in a `Sequential`.

use std::any::type_name;

use tch::Tensor;
use tch::nn::{Module, ModuleT, Sequential, SequentialT};

use crate::reentrant::{Shared, call_twice};
use crate::site::adding::Sequence;
use crate::site::{Site, Turn};

/// Adds checkpointed layers of the type `M` to a [`Sequential`] or a [`SequentialT`].
///
/// The layer is built as before, so the names of its variables stay the same.
///
/// ```
/// use tch::nn::{self, Module};
/// use tch::{Device, Kind, Tensor};
/// use tch_checkpoint::SequentialExt;
///
/// let store = nn::VarStore::new(Device::Cpu);
/// let block = |name: usize| {
///     let linear = nn::linear(store.root() / name, 8, 8, Default::default());
///     nn::func(move |x| x.apply(&linear).gelu("none"))
/// };
///
/// let mut model = nn::seq().add_checkpointed(block(0));
/// for (turn, index) in tch_checkpoint::layers!(1..5, every = 2) {
///     model = model.add_in_turn(turn, block(index));
/// }
/// let x = Tensor::ones([2, 8], (Kind::Float, Device::Cpu));
/// model.forward(&x).sum(Kind::Float).backward();
/// ```
pub trait SequentialExt<M>: Sized {
    /// Like `add`, for a layer that is always checkpointed.
    #[must_use]
    #[track_caller]
    fn add_checkpointed(self, layer: M) -> Self {
        let site = Site::new("Sequential::add_checkpointed::here", "", &[]);
        self.add_in_turn(site.lone(), layer)
    }

    /// Like `add`, for a layer that is checkpointed if the policy picks its turn, which comes from
    /// [`layers!`](crate::layers) or [`counter!`](crate::counter). The policy is asked at each
    /// forward.
    #[must_use]
    fn add_in_turn(self, turn: Turn, layer: M) -> Self;

    /// Like [`add_in_turn`](Self::add_in_turn), with the [reentrant](crate::reentrant()) scheme.
    #[must_use]
    fn add_reentrant_in_turn(self, turn: Turn, layer: M) -> Self;
}

impl<M: Module + 'static> SequentialExt<M> for Sequential {
    fn add_in_turn(self, turn: Turn, layer: M) -> Self {
        self.add_region(turn.of_type(type_name::<M>()), move |x, _| layer.forward(x))
    }

    fn add_reentrant_in_turn(self, turn: Turn, layer: M) -> Self {
        add_reentrant(self, turn, layer, |layer, x, _| layer.forward(x))
    }
}

impl<M: ModuleT + 'static> SequentialExt<M> for SequentialT {
    fn add_in_turn(self, turn: Turn, layer: M) -> Self {
        self.add_region(turn.of_type(type_name::<M>()), move |x, train| {
            layer.forward_t(x, train)
        })
    }

    fn add_reentrant_in_turn(self, turn: Turn, layer: M) -> Self {
        add_reentrant(self, turn, layer, M::forward_t)
    }
}

fn add_reentrant<S: Sequence, M: Send + 'static>(
    sequence: S,
    turn: Turn,
    layer: M,
    forward: fn(&M, &Tensor, bool) -> Tensor,
) -> S {
    let layer = Shared::new(layer);
    sequence.add_entry(move |x, train| {
        let forward = move |layer: &M, x: Tensor| forward(layer, &x, train);
        call_twice(turn, layer.clone(), x.shallow_clone(), forward)
    })
}
