//! A published BERT's configuration, tokenizer and weights.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use serde_json::Value;
use tch::Tensor;
use tch::nn::VarStore;
use tch_checkpoint_examples::bert::Config;
use tokenizers::Tokenizer;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::processors::bert::BertProcessing;

use crate::hub;
use crate::model::HEAD;

pub(crate) enum Pretrained {
    Folder(PathBuf),
    Hub(String),
}

impl Pretrained {
    /// The folder of this name if there is one, and else the model on the hub.
    pub(crate) fn find(name: &str) -> Self {
        if Path::new(name).is_dir() {
            Self::Folder(name.into())
        } else {
            Self::Hub(name.to_owned())
        }
    }

    pub(crate) fn config(&self) -> Result<Config> {
        let json = self.json("config.json")?;
        let required = [
            ("model_type", "bert"),
            ("position_embedding_type", "absolute"),
        ];
        for (key, supported) in required {
            if let Some(found) = json.get(key).filter(|found| *found != supported) {
                bail!("config.json has {key} {found}, but this example needs \"{supported}\"");
            }
        }
        let config: Config = serde_json::from_value(json).context("cannot use config.json")?;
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
        match self.file("tokenizer.json") {
            Ok(file) => Tokenizer::from_file(file)
                .map_err(|error| anyhow!("cannot use tokenizer.json: {error}")),
            Err(error) => self.standard_tokenizer().context(error),
        }
    }

    /// Older models have only a vocabulary.
    fn standard_tokenizer(&self) -> Result<Tokenizer> {
        let vocabulary = WordPiece::from_file(&self.file("vocab.txt")?.to_string_lossy());
        let mut tokenizer = Tokenizer::new(vocabulary.build().map_err(Error::from_boxed)?);
        let special = |token: &str| -> Result<_> {
            let id = tokenizer.token_to_id(token);
            let id = id.with_context(|| format!("vocab.txt has no {token}"))?;
            Ok((token.to_owned(), id))
        };
        let ends = BertProcessing::new(special("[SEP]")?, special("[CLS]")?);
        let settings = self.json("tokenizer_config.json").unwrap_or_default();
        let mut normalizer = BertNormalizer::default();
        normalizer.lowercase = settings["do_lower_case"].as_bool().unwrap_or(true);
        tokenizer
            .with_normalizer(Some(normalizer))
            .with_pre_tokenizer(Some(BertPreTokenizer))
            .with_post_processor(Some(ends));
        Ok(tokenizer)
    }

    pub(crate) fn load_weights(&self, variables: &VarStore) -> Result<()> {
        let stored = Tensor::read_safetensors(self.file("model.safetensors")?)?;
        let stored: HashMap<_, _> = stored
            .into_iter()
            .map(|(name, weights)| (current_name(&name), weights))
            .collect();
        for (name, variable) in variables.variables() {
            let Some(weights) = stored.get(&name) else {
                ensure!(name.starts_with(HEAD), "model.safetensors has no {name}");
                continue;
            };
            let (found, expected) = (weights.size(), variable.size());
            ensure!(
                found == expected,
                "{name} is {found:?} in model.safetensors, but {expected:?} by config.json"
            );
            variable.detach().f_copy_(weights)?;
        }
        Ok(())
    }

    fn json(&self, name: &str) -> Result<Value> {
        let text = fs::read_to_string(self.file(name)?)?;
        serde_json::from_str(&text).with_context(|| format!("{name} is not JSON"))
    }

    fn file(&self, name: &str) -> Result<PathBuf> {
        match self {
            Self::Folder(folder) => {
                let file = folder.join(name);
                ensure!(file.is_file(), "{} has no {name}", folder.display());
                Ok(file)
            }
            Self::Hub(model) => hub::file(model, name),
        }
    }
}

/// Models with a head put `bert.` first, and old ones use TensorFlow's names in layer norms.
fn current_name(stored: &str) -> String {
    let name = stored.strip_prefix("bert.").unwrap_or(stored);
    name.replace(".gamma", ".weight").replace(".beta", ".bias")
}
