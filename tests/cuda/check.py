"""Runs the exactness cases and the benchmark on one device, and writes results.md.

Other options go to the benchmark: --model NAME, --rounds N, --no-compile.
"""

import argparse
import ctypes
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
TORCH_RELEASE = "2.11"
IS_DRY = hasattr(ctypes.CDLL(None), "dry_cuda_take_log")


def libtorch_folder() -> Path:
    advice = f"run this with a Python that has PyTorch {TORCH_RELEASE}"
    try:
        torch = metadata.distribution("torch")
    except metadata.PackageNotFoundError:
        sys.exit(f"PyTorch is not installed: {advice}")
    if not torch.version.startswith(f"{TORCH_RELEASE}."):
        sys.exit(f"this is PyTorch {torch.version}: {advice}")
    return Path(str(torch.locate_file("torch/lib")))


def run_exactness(device: str) -> tuple[bool, str]:
    command = [str(BUNDLE / "exactness"), "--device", device]
    table = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or []:
            print(line, end="", flush=True)
            table += line
    return process.returncode == 0, table


def run_benchmark(device: str, output: Path, options: list[str]) -> tuple[bool, str]:
    table = output / "results.md"
    table.unlink(missing_ok=True)
    command = [sys.executable, str(BUNDLE / "driver/bench.py"), "--worker", str(BUNDLE / "bench")]
    command += ["--output", str(output), "--device", device, *options]
    passed = subprocess.run(command, check=False).returncode == 0
    return passed, table.read_text() if table.exists() else ""


def section(title: str, passed: bool, table: str) -> str:
    success = "ran to its end on dry CUDA, which is no GPU" if IS_DRY else "passed"
    return f"## {title}: {success if passed else 'FAILED'}\n\n{table}\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--device", default="cuda", help="cuda (default), cuda:N or cpu")
    parser.add_argument("--output", type=Path, default=Path("results"), help="default: results")
    arguments, options = parser.parse_known_args()
    folders = [str(libtorch_folder()), os.environ.get("LD_LIBRARY_PATH", "")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))

    is_exact, table = run_exactness(arguments.device)
    if not table:
        return 1
    arguments.output.mkdir(parents=True, exist_ok=True)
    results = arguments.output / "results.md"
    text = f"# tch-checkpoint on {arguments.device}, PyTorch {metadata.version('torch')}\n\n"
    text += section("Exactness and offload", is_exact, table)
    # Written twice, so that a benchmark that is cut short loses nothing.
    results.write_text(text)
    is_measured, table = run_benchmark(arguments.device, arguments.output / "bench", options)
    results.write_text(text + section("Benchmark", is_measured, table))
    print(f"Wrote {results}")
    return 0 if is_exact and is_measured else 1


if __name__ == "__main__":
    sys.exit(main())
