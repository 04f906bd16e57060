//! Compiles the backend against the headers that the bridge uses.

use std::env;
use std::path::Path;

fn main() -> Result<(), env::VarError> {
    println!("cargo::rerun-if-changed=cpp");
    println!("cargo::rerun-if-changed=src/lib.rs");
    // With tch's `doc-only` feature there are no headers, and nothing will be linked.
    let Ok(headers) = env::var("DEP_TCH_CHECKPOINT_BRIDGE_HEADERS") else {
        return Ok(());
    };
    let abi = env::var("DEP_TCH_CHECKPOINT_BRIDGE_CXX11_ABI")?;
    cxx_build::CFG.include_prefix = "simulated";
    cxx_build::bridge("src/lib.rs")
        .file("cpp/all.cc")
        .flag("-isystem")
        .flag(Path::new(&headers))
        .std("c++20")
        .define("_GLIBCXX_USE_CXX11_ABI", abi.as_str())
        .define("GLOG_USE_GLOG_EXPORT", None)
        // Either would make libtorch's headers take twice as long.
        .debug(false)
        .opt_level(0)
        .compile("simulated-device");
    Ok(())
}
