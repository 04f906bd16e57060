//! Compiles the C++ side against the libtorch that `torch-sys` found.

mod libtorch;

use std::path::Path;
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
    println!("cargo::rerun-if-changed=src/ffi.rs");
    let Some(libtorch) = Libtorch::find(&ThisHost)? else {
        return Ok(());
    };
    cxx_build::bridge("src/ffi.rs")
        .file("cpp/all.cc")
        .flag("-isystem")
        .flag(&libtorch.headers)
        .flag("-isystem")
        .flag(libtorch.headers.join(libtorch::API_HEADERS))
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
