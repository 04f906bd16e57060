//! Makes a random operator draw in replay what it drew in forward.

use parking_lot::ReentrantMutex;
use tch_checkpoint_bridge::{self as bridge, Call, Device, Generator, RandomState};

use crate::base::error::{Error, Result};
use crate::op::Draws;

/// Held while a default generator's state is read or lent.
static DEFAULT_GENERATORS: ReentrantMutex<()> = ReentrantMutex::new(());

pub(crate) enum Randomness {
    None,
    /// The generator as it was. The shared one is never rewound, so other threads may draw.
    Private(Generator),
    /// The default generator's states around an operator that takes no other.
    Default(Box<[RandomState; 2]>),
}

impl Randomness {
    /// Runs a call, and if it succeeds, returns what replay needs to draw the same numbers.
    pub(crate) fn run(draws: Draws, device: Device, call: &mut Call<'_>) -> Result<Option<Self>> {
        Ok(match draws {
            Draws::Never => call.run().then_some(Self::None),
            Draws::FromArgument(argument) => {
                call.run_on_private_generator(argument)?.map(Self::Private)
            }
            Draws::FromDefaultGenerator => {
                let _lock = DEFAULT_GENERATORS.lock();
                let before = device.random_state()?;
                let succeeded = call.run();
                let after = device.random_state()?;
                succeeded.then(|| match before == after {
                    true => Self::None,
                    false => Self::Default(Box::new([before, after])),
                })
            }
        })
    }

    pub(crate) fn replay(
        &self,
        operator: &'static str,
        run: impl FnOnce(Option<&Generator>) -> Result<()>,
    ) -> Result<()> {
        let [before, after] = match self {
            Self::None => return run(None),
            Self::Private(generator) => return run(Some(generator)),
            Self::Default(states) => &**states,
        };
        lend_default_generators(std::slice::from_ref(before), || {
            run(None)?;
            let is_in_step = before.device().random_state()? == *after;
            is_in_step
                .then_some(())
                .ok_or(Error::GeneratorShared { operator })
        })
    }
}

/// Runs `draw` with default generators in these states, and then puts back the ones that they had.
pub(crate) fn lend_default_generators<T>(
    states: &[RandomState],
    draw: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let _lock = (!states.is_empty()).then(|| DEFAULT_GENERATORS.lock());
    let current = states.iter().map(|state| state.device().random_state());
    let current: Vec<_> = current.collect::<bridge::Result<_>>()?;
    states.iter().try_for_each(RandomState::restore)?;
    let outcome = draw();
    current.iter().try_for_each(RandomState::restore)?;
    outcome
}
