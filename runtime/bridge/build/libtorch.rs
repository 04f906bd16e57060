//! Works out which libtorch `torch-sys` chose, and whether the bridge supports it.
//!
//! `torch-sys` exports only the libraries' folder, so this repeats its choice of headers and ABI.

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

const SUPPORTED_MINORS: RangeInclusive<u32> = 0..=15;

/// The C++ API's folder among the headers.
pub(crate) const API_HEADERS: &str = "torch/csrc/api/include";

/// What the build script can ask of its surroundings.
pub(crate) trait Host {
    /// An environment variable.
    fn variable(&self, name: &str) -> Option<String>;

    /// What a Python script prints, unless it fails.
    fn evaluate(&self, python: &str, script: &str) -> Option<String>;
}

/// A supported libtorch, and how to compile against it.
#[derive(Debug)]
pub(crate) struct Libtorch {
    pub(crate) libraries: PathBuf,
    pub(crate) headers: PathBuf,
    pub(crate) standard: &'static str,
    pub(crate) cxx11_abi: String,
}

impl Libtorch {
    /// There is none under tch's `doc-only` feature. An error is one sentence for the user.
    pub(crate) fn find(host: &impl Host) -> Result<Option<Self>, String> {
        let system = host.variable("CARGO_CFG_TARGET_OS").unwrap_or_default();
        if !matches!(system.as_str(), "linux" | "macos") {
            return Err(format!(
                "tch-checkpoint builds for Linux (WSL too) and macOS, but not for {system}."
            ));
        }
        let Some(libraries) = host.variable("DEP_TCH_LIBTORCH_LIB").map(PathBuf::from) else {
            return Ok(None);
        };
        let beside_libraries = libraries.with_file_name("include");
        let (headers, remedy, cxx11_abi) = if host.variable("LIBTORCH_USE_PYTORCH").is_some() {
            let remedy = "install a PyTorch that has them";
            (beside_libraries, remedy, abi_of_pytorch(host)?)
        } else {
            let root = host.variable("LIBTORCH_INCLUDE");
            let root = root.or_else(|| host.variable("LIBTORCH"));
            let headers = root.map_or(beside_libraries, |root| Path::new(&root).join("include"));
            let remedy = "set LIBTORCH_INCLUDE to the folder that holds their `include` folder";
            let abi = host.variable("LIBTORCH_CXX11_ABI");
            (headers, remedy, abi.unwrap_or_else(|| "1".into()))
        };
        let (major, minor) = version(&headers).ok_or_else(|| {
            let place = headers.display();
            format!("libtorch's headers are missing from {place}, so {remedy}.")
        })?;
        if major != 2 || !SUPPORTED_MINORS.contains(&minor) {
            let (oldest, newest) = SUPPORTED_MINORS.into_inner();
            return Err(format!(
                "tch-checkpoint supports libtorch 2.{oldest} to 2.{newest}, but this build uses \
                 {major}.{minor}."
            ));
        }
        Ok(Some(Self {
            libraries,
            headers,
            standard: if minor < 12 { "c++17" } else { "c++20" },
            cxx11_abi,
        }))
    }
}

fn version(headers: &Path) -> Option<(u32, u32)> {
    // Later versions moved the numbers, and left the old header to include the new.
    let moved = fs::read_to_string(headers.join("torch/headeronly/version.h"));
    let original = || fs::read_to_string(headers.join(API_HEADERS).join("torch/version.h"));
    let text = moved.or_else(|_| original()).ok()?;
    let number = |part: &str| {
        let definition = format!("#define TORCH_VERSION_{part} ");
        let value = text.lines().find_map(|line| line.strip_prefix(&definition));
        value?.trim().parse().ok()
    };
    number("MAJOR").zip(number("MINOR"))
}

fn abi_of_pytorch(host: &impl Host) -> Result<String, String> {
    let in_venv = host.variable("VIRTUAL_ENV").is_some();
    let python = if in_venv { "python" } else { "python3" };
    let script = "import torch; print(int(torch.compiled_with_cxx11_abi()))";
    let printed = host.evaluate(python, script).unwrap_or_default();
    // A module may print as it is imported.
    let abi = printed.lines().last().map(str::to_owned);
    abi.ok_or_else(|| format!("LIBTORCH_USE_PYTORCH is set, but `{python}` cannot import torch."))
}
