//! Compiles the C++ side against the headers that the bridge uses.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

/// libtorch includes these and does not ship them. `cpp/gloo.h` declares what it needs of them.
const GLOO_HEADERS: [&str; 5] = [
    "gloo/algorithm.h",
    "gloo/common/error.h",
    "gloo/context.h",
    "gloo/rendezvous/store.h",
    "gloo/transport/device.h",
];

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            println!("cargo::error=libtorch's process groups did not compile: {error}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cpp");
    println!("cargo::rerun-if-changed=src/ffi.rs");
    // With tch's `doc-only` feature there are no headers, and nothing will be linked.
    let Some(headers) = env::var_os("DEP_TCH_CHECKPOINT_BRIDGE_HEADERS").map(PathBuf::from) else {
        return Ok(());
    };
    let store = fs::read_to_string(headers.join("torch/csrc/distributed/c10d/TCPStore.hpp"));
    if !store.is_ok_and(|store| store.contains("useLibUV = true")) {
        return Err("the `c10d` feature needs libtorch 2.4 or later, with its c10d headers".into());
    }
    let empty_headers = Path::new(&env::var("OUT_DIR")?).join("empty");
    for header in GLOO_HEADERS.map(|header| empty_headers.join(header)) {
        fs::create_dir_all(header.parent().unwrap_or(&empty_headers))?;
        fs::write(header, "")?;
    }
    let abi = env::var("DEP_TCH_CHECKPOINT_BRIDGE_CXX11_ABI")?;
    let mut build = cxx_build::bridge("src/ffi.rs");
    let mut folders = vec![headers.join("torch/csrc/api/include"), headers.clone()];
    if env::var_os("CARGO_FEATURE_NCCL").is_some() {
        folders.extend(cuda_headers(&headers)?);
        build.define("USE_C10D_NCCL", None);
        println!("cargo::rustc-link-lib=torch_cuda");
    }
    for folder in folders {
        build.flag("-isystem").flag(folder);
    }
    build
        .file("cpp/backend.cc")
        .include(empty_headers)
        .std("c++20")
        .define("_GLIBCXX_USE_CXX11_ABI", abi.as_str())
        .define("GLOG_USE_GLOG_EXPORT", None)
        .define("USE_C10D_GLOO", None)
        .try_compile("tch-checkpoint-c10d")?;
    Ok(())
}

/// The headers of NCCL and CUDA: first those of the wheels that PyTorch was installed with, which
/// it was built against, and then the system's.
fn cuda_headers(libtorch: &Path) -> Result<Vec<PathBuf>, &'static str> {
    println!("cargo::rerun-if-env-changed=CUDA_HOME");
    let packages = libtorch.join("../..");
    let wheels = fs::read_dir(packages.join("nvidia")).into_iter().flatten();
    let mut roots = Vec::from_iter(wheels.flatten().map(|wheel| wheel.path()));
    roots.sort();
    roots.extend(env::var_os("CUDA_HOME").map(PathBuf::from));
    // Only this wheel has the compiler's headers, which CUDA's own include.
    roots.push(packages.join("triton/backends/nvidia"));
    let folders = Vec::from_iter(roots.iter().map(|root| root.join("include")));
    let has = |header| {
        let mut folders = folders.iter().map(PathBuf::as_path);
        Path::new("/usr/include").join(header).is_file()
            || folders.any(|folder| folder.join(header).is_file())
    };
    if has("nccl.h") && has("cuda_runtime.h") {
        return Ok(folders);
    }
    Err("the `nccl` feature needs nccl.h and CUDA's headers; use a PyTorch wheel, or set CUDA_HOME")
}
