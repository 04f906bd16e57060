//! PyTorch's samples of its operators, as TorchScript files.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::support::{python, succeed};

/// One variant of one operator, as `export_operators.py` lists it.
#[derive(Deserialize)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) in_place: bool,
    pub(super) differentiable: bool,
    pub(super) files: Vec<String>,
    pub(super) obstacle: String,
}

pub(super) static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    succeed(python("export_operators.py").arg(folder()));
    let index = fs::read_to_string(folder().join("index.json")).unwrap();
    serde_json::from_str(&index).unwrap()
});

pub(super) fn folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("operators")
}
