//! Compiles the C++ side against the libtorch that `torch-sys` found.

mod libtorch;
mod stamp;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use crate::libtorch::{Host, Libtorch};

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(sentence) => {
            println!("cargo::error={sentence}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<(), String> {
    println!("cargo::rerun-if-changed=cpp");
    require_fresh_declarations()?;
    let Some(libtorch) = Libtorch::find(&ThisHost)? else {
        return Ok(());
    };
    let api_headers = libtorch.headers.join(libtorch::API_HEADERS);
    cc::Build::new()
        .cpp(true)
        // cxx links the standard library.
        .cpp_link_stdlib(None)
        .file("cpp/all.cc")
        .include(".")
        .include(cxx_headers()?)
        .flag(format!("-isystem{}", libtorch.headers.display()).as_str())
        .flag(format!("-isystem{}", api_headers.display()).as_str())
        // Debug information doubles the time that libtorch's headers take. CXXFLAGS=-g adds it.
        .debug(false)
        .std(libtorch.standard)
        .define("_GLIBCXX_USE_CXX11_ABI", libtorch.cxx11_abi.as_str())
        .define("GLOG_USE_GLOG_EXPORT", None)
        // GCC raises it, wrongly, in libtorch's inlined reference counting.
        .flag_if_supported("-Wno-stringop-overflow")
        .try_compile("tch-checkpoint-bridge")
        .map_err(|error| format!("the C++ bridge did not compile: {error}"))?;

    // Tests that extend libtorch compile against the same headers.
    println!("cargo::metadata=headers={}", libtorch.headers.display());
    println!("cargo::metadata=cxx11_abi={}", libtorch.cxx11_abi);
    expose_to_cargo_run(&libtorch.libraries);
    Ok(())
}

fn require_fresh_declarations() -> Result<(), String> {
    let read = |path: &str| {
        println!("cargo::rerun-if-changed={path}");
        fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))
    };
    let first_line = stamp::first_line(&read(stamp::DECLARATIONS)?);
    if !read(stamp::GENERATED)?.starts_with(&first_line) {
        return Err(format!(
            "{} is older than {}; run `cargo xtask bridge`.",
            stamp::GENERATED,
            stamp::DECLARATIONS
        ));
    }
    Ok(())
}

/// A folder in which cxx's header has its usual name, `rust/cxx.h`.
fn cxx_headers() -> Result<PathBuf, String> {
    let variable = |name: &str| env::var_os(name).ok_or(format!("cargo did not set {name}."));
    let original = variable("DEP_CXXBRIDGE1_HEADER")?;
    let folder = Path::new(&variable("OUT_DIR")?).join("include");
    fs::create_dir_all(folder.join("rust"))
        .and_then(|()| fs::copy(original, folder.join("rust/cxx.h")))
        .map_err(|error| format!("cannot copy cxx's header: {error}"))?;
    Ok(folder)
}

struct ThisHost;

impl Host for ThisHost {
    fn variable(&self, name: &str) -> Option<String> {
        // Cargo tracks the variables that it sets itself.
        if name.starts_with("LIBTORCH") {
            println!("cargo::rerun-if-env-changed={name}");
        }
        env::var(name).ok()
    }

    fn evaluate(&self, python: &str, script: &str) -> Option<String> {
        let output = Command::new(python).args(["-c", script]).output().ok()?;
        let printed = String::from_utf8(output.stdout).ok();
        printed.filter(|_| output.status.success())
    }
}

/// `cargo run` and `cargo test` put a link search path on the library path only if it lies in the
/// target folder. Without this link the user sets `LD_LIBRARY_PATH`, as with plain `tch`.
fn expose_to_cargo_run(libraries: &Path) {
    let Some(out) = env::var_os("OUT_DIR") else {
        return;
    };
    let link = Path::new(&out).join("libtorch");
    fs::remove_file(&link).ok();
    #[cfg(unix)]
    if std::os::unix::fs::symlink(libraries, &link).is_ok() {
        println!("cargo::rustc-link-search=native={}", link.display());
    }
}
