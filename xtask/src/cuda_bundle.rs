//! `cargo xtask cuda-bundle`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::built::Built;
use crate::command::{checkout, sources};
use crate::pinned::Pinned;
use crate::release::Release;

const LARGEST_MIB: f64 = 50.0;

/// Builds a folder that checks the runtime on a GPU host that has PyTorch 2.11 and nothing else.
pub(crate) fn run() -> Result<()> {
    let mut build = Pinned::to(Release::MIDDLE)?.cargo()?;
    build.args(["build", "--release"]);
    build.args(["--package", "tch-checkpoint-cuda-check"]);
    build.args(["--package", "tch-checkpoint-bench"]);
    let built = Built::by(build)?;

    let mut files = vec![
        (built.path("exactness")?.to_owned(), ""),
        (built.path("bench")?.to_owned(), ""),
        (checkout().join("tests/cuda/check.py"), ""),
    ];
    let driver = sources(&["examples/bench/driver/*.py"])?;
    files.extend(driver.iter().map(|file| (checkout().join(file), "driver")));

    let bundle = checkout().join("target/cuda-bundle");
    let place = bundle.display();
    let bytes = copy_into(&bundle, &files).with_context(|| format!("cannot write {place}"))?;
    let size = bytes as f64 / f64::from(1 << 20);
    ensure!(
        size <= LARGEST_MIB,
        "{place} takes {size:.1} MiB, which is over {LARGEST_MIB}"
    );
    println!("Wrote {place} ({size:.1} MiB). Copy it to the GPU host, and there run");
    println!("    python3 cuda-bundle/check.py");
    Ok(())
}

/// Copies each file into its subfolder, and returns their total size.
fn copy_into(bundle: &Path, files: &[(PathBuf, &str)]) -> Result<u64> {
    let mut bytes = 0;
    for (file, subfolder) in files {
        let folder = bundle.join(subfolder);
        fs::create_dir_all(&folder)?;
        bytes += fs::copy(file, folder.join(file.file_name().unwrap_or_default()))?;
    }
    Ok(bytes)
}
