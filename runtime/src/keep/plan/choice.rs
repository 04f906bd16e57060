//! Trades of bytes for time, and how to keep only the good ones.

const MOST_CHOICES: usize = 192;

/// One way to choose, and what it costs.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Choice {
    pub(super) bytes: usize,
    pub(super) nanoseconds: u64,
    /// The end of its list of decisions.
    pub(super) trail: Option<u32>,
}

/// Drops each choice that another beats, and then thins the rest out evenly.
pub(super) fn keep_best(choices: &mut Vec<Choice>) {
    choices.sort_by_key(|choice| (choice.bytes, choice.nanoseconds));
    let mut fastest = u64::MAX;
    choices.retain(|choice| {
        let is_faster = choice.nanoseconds < fastest;
        fastest = fastest.min(choice.nanoseconds);
        is_faster
    });
    if choices.len() > MOST_CHOICES {
        let mut bins = Bins::with_count(MOST_CHOICES - 1, choices[choices.len() - 1].bytes);
        choices.drain(..).for_each(|choice| bins.add(choice));
        choices.extend(bins.fastest.into_iter().flatten());
    }
}

/// The fastest choice in each range of bytes. Zero bytes is a range of its own.
pub(super) struct Bins {
    /// Without a width, every choice has a bin to itself.
    width: Option<usize>,
    fastest: Vec<Option<Choice>>,
}

impl Bins {
    /// Sorting all of many choices would take longer than the rest of the planning.
    pub(super) fn new(choices: usize, most_bytes: usize) -> Self {
        match choices <= 16 * MOST_CHOICES {
            true => Self {
                width: None,
                fastest: Vec::new(),
            },
            false => Self::with_count(MOST_CHOICES - 1, most_bytes),
        }
    }

    fn with_count(count: usize, most_bytes: usize) -> Self {
        Self {
            width: Some(most_bytes / count + 1),
            fastest: vec![None; count + 1],
        }
    }

    pub(super) fn add(&mut self, choice: Choice) {
        let Some(width) = self.width else {
            return self.fastest.push(Some(choice));
        };
        let bin = &mut self.fastest[choice.bytes.div_ceil(width)];
        if bin
            .is_none_or(|best| (choice.nanoseconds, choice.bytes) < (best.nanoseconds, best.bytes))
        {
            *bin = Some(choice);
        }
    }

    pub(super) fn best(self) -> Vec<Choice> {
        let mut choices = self.fastest.into_iter().flatten().collect();
        keep_best(&mut choices);
        choices
    }
}
