//! Makes a random operator draw in replay what it drew in forward.

use parking_lot::ReentrantMutex;
use tch_checkpoint_bridge::{Call, Device, Generator, RandomState};

use crate::base::error::{Error, Result};
use crate::op::Draws;

/// This is held while a default generator's state is read or lent. It has no rank, because code that
/// has borrowed a generator can run operators that borrow it again.
static DEFAULT_GENERATORS: ReentrantMutex<()> = ReentrantMutex::new(());

pub(crate) enum Randomness {
    None,
    /// A clone of the generator as it was. The shared one is never rewound, so other threads may draw.
    Private(Generator),
    /// The operator takes no generator, so replay borrows the device's default one.
    Default(Box<DefaultStates>),
}

pub(crate) struct DefaultStates {
    before: RandomState,
    after: RandomState,
}

impl Randomness {
    /// Runs a call. If that succeeds, returns what replay needs to draw the same numbers.
    pub(crate) fn run(draws: Draws, device: Device, call: &mut Call<'_>) -> Result<Option<Self>> {
        match draws {
            Draws::Never => Ok(call.run().then_some(Self::None)),
            Draws::FromArgument(argument) => {
                Ok(call.run_on_private_generator(argument)?.map(Self::Private))
            }
            Draws::FromDefaultGenerator => {
                let _lock = DEFAULT_GENERATORS.lock();
                let before = device.random_state()?;
                let succeeded = call.run();
                let after = device.random_state()?;
                if !succeeded {
                    Ok(None)
                } else if before == after {
                    Ok(Some(Self::None))
                } else {
                    Ok(Some(Self::Default(Box::new(DefaultStates {
                        before,
                        after,
                    }))))
                }
            }
        }
    }

    /// Calls `run` so that it draws forward's numbers, with a generator if it is to use one.
    pub(crate) fn replay(
        &self,
        operator: &'static str,
        run: impl FnOnce(Option<&Generator>) -> Result<()>,
    ) -> Result<()> {
        let DefaultStates { before, after } = match self {
            Self::None => return run(None),
            Self::Private(generator) => return run(Some(generator)),
            Self::Default(states) => states.as_ref(),
        };
        lend_default_generators(std::slice::from_ref(before), || {
            run(None)?;
            if before.device().random_state()? != *after {
                return Err(Error::GeneratorShared { operator });
            }
            Ok(())
        })
    }
}

/// Runs `draw` with the default generators in these states, and then puts back the ones they had.
pub(crate) fn lend_default_generators<T>(
    states: &[RandomState],
    draw: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if states.is_empty() {
        return draw();
    }
    let _lock = DEFAULT_GENERATORS.lock();
    let mut own_states = Vec::new();
    for state in states {
        own_states.push(state.device().random_state()?);
    }
    for state in states {
        state.restore()?;
    }
    let outcome = draw();
    for state in own_states {
        state.restore()?;
    }
    outcome
}
