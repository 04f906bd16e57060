use tch_checkpoint_macros::checkpoint;

#[checkpoint]
fn count(words: &[&str]) -> usize {
    words.len()
}

struct Settings;

#[checkpoint]
impl Settings {
    fn new() -> Self {
        Self
    }
}

#[checkpoint]
const DEPTH: usize = 12;

// The items still stand, so that these uses give no second error.
fn main() {
    let _ = (count(&[]), Settings::new(), DEPTH);
}
