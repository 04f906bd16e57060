//! `cargo xtask cuda-bundle`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::built::Built;
use crate::command::{Run, checkout, sources};
use crate::dry;
use crate::pinned::Pinned;
use crate::release::Release;
use crate::wheel::Wheel;

const LARGEST_MIB: f64 = 50.0;

/// Builds a folder that checks the runtime on a GPU host that has PyTorch 2.11 and nothing else.
pub(crate) fn run(is_tried_dry: bool) -> Result<()> {
    let mut build = Pinned::to(Release::MIDDLE)?.cargo()?;
    build.args(["build", "--release"]);
    build.args(["--package", "tch-checkpoint-cuda-check"]);
    build.args(["--package", "tch-checkpoint-bench"]);
    build.args(["--package", "tch-checkpoint-dry-cuda-library"]);
    let built = Built::by(build)?;

    let mut files = vec![
        (built.path("exactness")?.to_owned(), ""),
        (built.path("bench")?.to_owned(), ""),
        (built.path("whole-run")?.to_owned(), ""),
        (checkout().join("tests/cuda/check.py"), ""),
    ];
    let driver = sources(&["bench/driver/*.py"])?;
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
    if is_tried_dry {
        try_dry(&built, &bundle)?;
    }
    Ok(())
}

/// As on a GPU host, nothing but the script says where libtorch is.
fn try_dry(built: &Built, bundle: &Path) -> Result<()> {
    let mut check = Command::new(Wheel::of(Release::MIDDLE)?.python());
    check.arg(bundle.join("check.py")).arg("--rounds=1");
    check
        .arg("--output")
        .arg(checkout().join("target/cuda-bundle-dry"));
    dry::preload(built, &mut check)?.run()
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
