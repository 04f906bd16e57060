//! BERT in plain tch. Its variables have the names that `transformers` gives them.

mod config;
mod embeddings;
mod encoder;
mod layer;
mod tokens;

pub use config::{Activation, Config};
pub use embeddings::Embeddings;
pub use encoder::Encoder;
pub use layer::Layer;
pub use tokens::{Packing, Tokens, attention_bias};
