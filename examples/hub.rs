//! A published model's files, from a folder or from the Hugging Face hub.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tch::Tensor;
use tch::nn::VarStore;
use tempfile::NamedTempFile;
use tokenizers::Tokenizer;

pub(crate) enum Published {
    Folder(PathBuf),
    Hub(String),
}

impl Published {
    /// The folder of this name if there is one, and else the model on the hub.
    pub(crate) fn find(name: &str) -> Self {
        if Path::new(name).is_dir() {
            Self::Folder(name.into())
        } else {
            Self::Hub(name.to_owned())
        }
    }

    /// Reads `config.json`, in which each `required` key must have that value or be left out.
    pub(crate) fn config<C: DeserializeOwned>(&self, required: &[(&str, Value)]) -> Result<C> {
        let json = self.json("config.json")?;
        for (key, supported) in required {
            if let Some(found) = json.get(key).filter(|found| *found != supported) {
                bail!("config.json has {key} {found}, but this example needs {supported}");
            }
        }
        serde_json::from_value(json).context("cannot use config.json")
    }

    pub(crate) fn tokenizer(&self) -> Result<Tokenizer> {
        Tokenizer::from_file(self.file("tokenizer.json")?)
            .map_err(|error| anyhow!("cannot use tokenizer.json: {error}"))
    }

    /// `rename` gives a stored tensor its variable's name. A variable that `is_new` may be missing.
    pub(crate) fn load_weights(
        &self,
        variables: &VarStore,
        rename: fn(&str) -> String,
        is_new: fn(&str) -> bool,
    ) -> Result<()> {
        let stored = Tensor::read_safetensors(self.file("model.safetensors")?)?;
        let stored: HashMap<_, _> = stored
            .into_iter()
            .map(|(name, weights)| (rename(&name), weights))
            .collect();
        for (name, variable) in variables.variables() {
            let Some(weights) = stored.get(&name) else {
                ensure!(is_new(&name), "model.safetensors has no {name}");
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

    pub(crate) fn json(&self, name: &str) -> Result<Value> {
        let text = fs::read_to_string(self.file(name)?)?;
        serde_json::from_str(&text).with_context(|| format!("{name} is not JSON"))
    }

    pub(crate) fn file(&self, name: &str) -> Result<PathBuf> {
        match self {
            Self::Folder(folder) => {
                let file = folder.join(name);
                ensure!(file.is_file(), "{} has no {name}", folder.display());
                Ok(file)
            }
            Self::Hub(model) => download(model, name),
        }
    }
}

/// Finds out before training that its result could not be written to `file`.
pub(crate) fn check_output(file: &Path, extension: &str) -> Result<()> {
    let (name, path) = (file.display(), std::path::absolute(file)?);
    let has_extension = path.extension().is_some_and(|end| end == extension);
    ensure!(has_extension, "{name} must end in .{extension}");
    let has_folder = path.parent().is_some_and(|folder| folder.is_dir());
    ensure!(has_folder, "the folder of {name} does not exist");
    Ok(())
}

/// Fetches each file once. `HF_ENDPOINT` names a mirror, and `HF_TOKEN` a login.
fn download(model: &str, name: &str) -> Result<PathBuf> {
    let is_word = |part: &str| part.starts_with(|first: char| first.is_ascii_alphanumeric());
    ensure!(
        model.split('/').all(is_word),
        "{model} is neither a folder nor the name of a model"
    );
    let home = env::home_dir().context("there is no home folder to download into")?;
    let folder = home.join(".cache/tch-checkpoint/models").join(model);
    let file = folder.join(name);
    if file.is_file() {
        return Ok(file);
    }

    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".to_owned());
    let mut request = ureq::get(&format!("{hub}/{model}/resolve/main/{name}"));
    if let Ok(token) = env::var("HF_TOKEN") {
        request = request.set("Authorization", &format!("Bearer {token}"));
    }
    let response = request
        .call()
        .map_err(|error| anyhow!("cannot download {error}"))?;
    eprintln!("Downloading {}", file.display());
    fs::create_dir_all(&folder)?;
    let mut partial = NamedTempFile::new_in(&folder)?;
    io::copy(&mut response.into_reader(), &mut partial).context("the download broke off")?;
    partial.persist(&file)?;
    Ok(file)
}
