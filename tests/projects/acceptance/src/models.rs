// The four models, from whichever `rust_bert` the including module names.

use rust_bert::{bart, bert, gpt2, t5};
use tch::nn::Path;

use crate::{FEED_FORWARD, HEADS, LAYERS, LENGTH, Logits, Model, VOCABULARY, WIDTH};

pub const MODELS: [(&str, Model); 4] =
    [("BERT", bert), ("GPT-2", gpt2), ("T5", t5), ("BART", bart)];

fn bert(path: Path) -> Logits {
    let config = bert::BertConfig {
        hidden_size: WIDTH,
        intermediate_size: FEED_FORWARD,
        max_position_embeddings: LENGTH,
        num_attention_heads: HEADS,
        num_hidden_layers: LAYERS,
        vocab_size: VOCABULARY,
        ..Default::default()
    };
    let model = bert::BertForMaskedLM::new(path, &config);
    Box::new(move |tokens| {
        let output = model.forward_t(Some(tokens), None, None, None, None, None, None, true);
        output.prediction_scores
    })
}

fn gpt2(path: Path) -> Logits {
    let config = gpt2::Gpt2Config {
        n_ctx: LENGTH,
        n_embd: WIDTH,
        n_head: HEADS,
        n_layer: LAYERS,
        n_positions: LENGTH,
        vocab_size: VOCABULARY,
        ..Default::default()
    };
    let model = gpt2::GPT2LMHeadModel::new(path, &config);
    Box::new(move |tokens| {
        let output = model.forward_t(Some(tokens), None, None, None, None, None, true);
        output.unwrap().lm_logits
    })
}

fn t5(path: Path) -> Logits {
    let config = t5::T5Config {
        d_ff: FEED_FORWARD,
        d_kv: WIDTH / HEADS,
        d_model: WIDTH,
        num_heads: HEADS,
        num_layers: LAYERS,
        vocab_size: VOCABULARY,
        ..Default::default()
    };
    let model = t5::T5ForConditionalGeneration::new(path, &config);
    Box::new(move |tokens| {
        let tokens = Some(tokens);
        let output = model.forward_t(tokens, None, None, tokens, None, None, None, None, true);
        output.decoder_output
    })
}

fn bart(path: Path) -> Logits {
    let config = bart::BartConfig {
        d_model: WIDTH,
        decoder_attention_heads: HEADS,
        decoder_ffn_dim: FEED_FORWARD,
        decoder_layers: LAYERS,
        encoder_attention_heads: HEADS,
        encoder_ffn_dim: FEED_FORWARD,
        encoder_layers: LAYERS,
        max_position_embeddings: LENGTH,
        vocab_size: VOCABULARY,
        ..Default::default()
    };
    let model = bart::BartForConditionalGeneration::new(path, &config);
    Box::new(move |tokens| {
        let tokens = Some(tokens);
        let output = model.forward_t(tokens, None, None, tokens, None, None, true);
        output.decoder_output
    })
}
