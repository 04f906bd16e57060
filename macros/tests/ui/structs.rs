use tch_checkpoint_macros::checkpoint;

#[checkpoint(every = 2, impl = "non_reentrant")]
pub struct Forgotten<T>(pub T);

impl<T> Forgotten<T> {
    pub fn forward(&self) {}
}

fn main() {
    Forgotten(0).forward();
}
