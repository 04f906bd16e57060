//! Trades of bytes for time, and how to keep only the good ones.

/// With this many choices on a frontier, neighbours are about half a percent of the bytes apart.
const MOST_CHOICES: usize = 192;
/// Up to this many choices are sorted. Sorting more would take longer than the rest of the planning.
const MOST_SORTED: usize = 16 * MOST_CHOICES;

/// One way to choose what is kept, and what that costs.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Choice {
    pub(super) bytes: usize,
    pub(super) nanoseconds: u64,
    /// The index of the choice's last decision, in a list that its frontier has.
    pub(super) last_decision: Option<u32>,
}

/// Drops each choice that another beats in both bytes and time, and thins the rest out evenly.
pub(super) fn keep_best(choices: &mut Vec<Choice>) {
    choices.sort_by_key(|choice| (choice.bytes, choice.nanoseconds));
    let mut fastest = u64::MAX;
    choices.retain(|choice| {
        let is_faster = choice.nanoseconds < fastest;
        fastest = fastest.min(choice.nanoseconds);
        is_faster
    });
    if choices.len() > MOST_CHOICES {
        let mut bins = Candidates::in_bins(choices[choices.len() - 1].bytes);
        for choice in choices.drain(..) {
            bins.add(choice);
        }
        *choices = bins.into_choices();
    }
}

/// Choices that are being collected for a frontier.
pub(super) enum Candidates {
    All(Vec<Choice>),
    /// Only the fastest choice in each range of bytes. Zero bytes is a range of its own, so that
    /// there is always a choice that fits.
    InBins {
        bin_bytes: usize,
        fastest: Vec<Option<Choice>>,
    },
}

impl Candidates {
    /// Makes room for `count` choices of up to `most_bytes`.
    pub(super) fn new(count: usize, most_bytes: usize) -> Self {
        if count <= MOST_SORTED {
            Self::All(Vec::new())
        } else {
            Self::in_bins(most_bytes)
        }
    }

    fn in_bins(most_bytes: usize) -> Self {
        Self::InBins {
            bin_bytes: most_bytes / (MOST_CHOICES - 1) + 1,
            fastest: vec![None; MOST_CHOICES],
        }
    }

    pub(super) fn add(&mut self, choice: Choice) {
        match self {
            Self::All(choices) => choices.push(choice),
            Self::InBins { bin_bytes, fastest } => {
                let bin = &mut fastest[choice.bytes.div_ceil(*bin_bytes)];
                let cost = |choice: Choice| (choice.nanoseconds, choice.bytes);
                if bin.is_none_or(|best| cost(choice) < cost(best)) {
                    *bin = Some(choice);
                }
            }
        }
    }

    pub(super) fn best(self) -> Vec<Choice> {
        let mut choices = self.into_choices();
        keep_best(&mut choices);
        choices
    }

    fn into_choices(self) -> Vec<Choice> {
        match self {
            Self::All(choices) => choices,
            Self::InBins { fastest, .. } => fastest.into_iter().flatten().collect(),
        }
    }
}
