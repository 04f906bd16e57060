//! The crate that `cargo xtask demo` builds, with a rewritten copy of the encoder beside this file.

mod encoder;

use std::error::Error;

use tch_checkpoint_examples::bert::{Config, Layer, Packing, Tokens, attention_bias};
use tch_checkpoint_examples::demo;

fn main() -> Result<(), Box<dyn Error>> {
    Ok(demo::run(encoder::Encoder::new, encoder::Encoder::forward)?)
}
