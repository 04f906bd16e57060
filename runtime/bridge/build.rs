//! Compiles the C++ side against the libtorch that `torch-sys` found.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

const SUPPORTED_MINORS: std::ops::RangeInclusive<u32> = 4..=15;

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
    if env::var_os("CARGO_CFG_UNIX").is_none() {
        return Err("tch-checkpoint needs Linux or macOS; on Windows, build under WSL.".into());
    }
    // With tch's `doc-only` feature there is no libtorch, and nothing will be linked.
    let Some(libraries) = env::var_os("DEP_TCH_LIBTORCH_LIB").map(PathBuf::from) else {
        return Ok(());
    };
    let headers = match setting("LIBTORCH_INCLUDE") {
        Some(root) => Path::new(&root).join("include"),
        None => libraries.with_file_name("include"),
    };
    let api_headers = headers.join("torch/csrc/api/include");
    // Later versions moved the numbers, and left the old header to include the new.
    let moved = Some(headers.join("torch/headeronly/version.h")).filter(|path| path.exists());
    let minor = minor_version(&moved.unwrap_or_else(|| api_headers.join("torch/version.h")))?;

    cxx_build::bridge("src/ffi.rs")
        .file("cpp/all.cc")
        .flag("-isystem")
        .flag(&headers)
        .flag("-isystem")
        .flag(&api_headers)
        .std(if minor < 12 { "c++17" } else { "c++20" })
        .define("_GLIBCXX_USE_CXX11_ABI", cxx11_abi()?.as_str())
        .define("GLOG_USE_GLOG_EXPORT", None)
        // GCC raises it, wrongly, in libtorch's inlined reference counting.
        .flag_if_supported("-Wno-stringop-overflow")
        .try_compile("tch-checkpoint-bridge")
        .map_err(|error| format!("the C++ bridge did not compile: {error}"))?;

    // Tests that extend libtorch compile against the same headers.
    println!("cargo::metadata=headers={}", headers.display());
    println!("cargo::metadata=cxx11_abi={}", cxx11_abi()?);
    expose_to_cargo_run(&libraries);
    Ok(())
}

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

fn minor_version(header: &Path) -> Result<u32, String> {
    let text = fs::read_to_string(header).map_err(|_| {
        format!(
            "libtorch's headers are missing ({} was not found); set LIBTORCH_INCLUDE to the \
             folder that holds their `include` folder.",
            header.display()
        )
    })?;
    let number = |name: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name));
        value
            .and_then(|value| value.trim().parse().ok())
            .unwrap_or(0)
    };
    let major = number("#define TORCH_VERSION_MAJOR");
    let minor = number("#define TORCH_VERSION_MINOR");
    if major == 2 && SUPPORTED_MINORS.contains(&minor) {
        return Ok(minor);
    }
    Err(format!(
        "tch-checkpoint supports libtorch 2.{} to 2.{}, but this build uses {major}.{minor}.",
        SUPPORTED_MINORS.start(),
        SUPPORTED_MINORS.end()
    ))
}

/// `torch-sys` does not export its choice of ABI, so this makes the same one.
fn cxx11_abi() -> Result<String, String> {
    if setting("LIBTORCH_USE_PYTORCH").is_none() {
        return Ok(setting("LIBTORCH_CXX11_ABI").unwrap_or_else(|| "1".into()));
    }
    let in_venv = env::var_os("VIRTUAL_ENV").is_some();
    let output = Command::new(if in_venv { "python" } else { "python3" })
        .args([
            "-c",
            "import torch; print(int(torch.compiled_with_cxx11_abi()))",
        ])
        .output();
    match output {
        Ok(output) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).trim().into())
        }
        _ => Err("LIBTORCH_USE_PYTORCH is set, but Python could not import torch.".into()),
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
