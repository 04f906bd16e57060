//! Downloads from the Hugging Face hub, each file once.

use std::path::PathBuf;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::NamedTempFile;

/// The local copy of a model's file. `HF_ENDPOINT` names a mirror, and `HF_TOKEN` a login.
pub(crate) fn file(model: &str, name: &str) -> Result<PathBuf> {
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
