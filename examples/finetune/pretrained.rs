//! A published BERT's configuration, tokenizer and weights.

use anyhow::{Context, Error, Result, ensure};
use tch::nn::VarStore;
use tch_checkpoint_examples::bert::Config;
use tokenizers::Tokenizer;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::processors::bert::BertProcessing;

use crate::hub::Published;
use crate::model::HEAD;

pub(crate) struct Pretrained(Published);

impl Pretrained {
    pub(crate) fn find(name: &str) -> Self {
        Self(Published::find(name))
    }

    pub(crate) fn config(&self) -> Result<Config> {
        let config: Config = self.0.config(&[
            ("model_type", "bert".into()),
            ("position_embedding_type", "absolute".into()),
        ])?;
        let sizes = [
            config.vocab_size,
            config.hidden_size,
            config.num_attention_heads,
            config.intermediate_size,
            config.max_position_embeddings,
            config.type_vocab_size,
        ];
        ensure!(
            sizes.iter().all(|size| *size > 0)
                && config.hidden_size % config.num_attention_heads == 0,
            "config.json needs sizes above 0, and heads that divide hidden_size"
        );
        Ok(config)
    }

    pub(crate) fn tokenizer(&self) -> Result<Tokenizer> {
        match self.0.file("tokenizer.json") {
            Ok(_) => self.0.tokenizer(),
            Err(error) => self.standard_tokenizer().context(error),
        }
    }

    /// Older models have only a vocabulary.
    fn standard_tokenizer(&self) -> Result<Tokenizer> {
        let vocabulary = WordPiece::from_file(&self.0.file("vocab.txt")?.to_string_lossy());
        let mut tokenizer = Tokenizer::new(vocabulary.build().map_err(Error::from_boxed)?);
        let special = |token: &str| -> Result<_> {
            let id = tokenizer.token_to_id(token);
            let id = id.with_context(|| format!("vocab.txt has no {token}"))?;
            Ok((token.to_owned(), id))
        };
        let ends = BertProcessing::new(special("[SEP]")?, special("[CLS]")?);
        let settings = self.0.json("tokenizer_config.json").unwrap_or_default();
        let mut normalizer = BertNormalizer::default();
        normalizer.lowercase = settings["do_lower_case"].as_bool().unwrap_or(true);
        tokenizer
            .with_normalizer(Some(normalizer))
            .with_pre_tokenizer(Some(BertPreTokenizer))
            .with_post_processor(Some(ends));
        Ok(tokenizer)
    }

    pub(crate) fn load_weights(&self, variables: &VarStore) -> Result<()> {
        (self.0).load_weights(variables, current_name, |name| name.starts_with(HEAD))
    }
}

/// Models with a head put `bert.` first, and old ones use TensorFlow's names in layer norms.
fn current_name(stored: &str) -> String {
    let name = stored.strip_prefix("bert.").unwrap_or(stored);
    name.replace(".gamma", ".weight").replace(".beta", ".bias")
}
