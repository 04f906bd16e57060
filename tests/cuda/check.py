"""Checks tch-checkpoint on one device, in parts of under 8 minutes, and writes results.md."""

import argparse
import ctypes
import os
import signal
import subprocess
import sys
from importlib import metadata
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
TORCH_RELEASE = "2.11"
# The most important comes first.
PARTS = {
    "exactness": "Exactness, offload and a full card",
    "auto": "Whole runs under auto",
    "crowded": "Whole runs that do not fit with every layer checkpointed",
    "offload": "Whole runs under a peak, with activations on the host",
    "optimiser": "Whole runs with the optimiser's state on the host",
    "llama-8k": "Llama-8B's step on 8K tokens, beside PyTorch's",
    "llama-32k": "Llama-8B's step on 32K tokens, beside PyTorch's",
    "benchmark": "The benchmark",
    "compile": "The benchmark's transformer beside torch.compile",
}
NEEDING_A_GPU = ("auto", "crowded", "offload", "optimiser", "llama-8k", "llama-32k")
MOST_SECONDS = 470
# A GPU's steps take milliseconds, so this many rounds take less time than starting the workers.
ROUNDS = 20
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


def command_of(part: str, arguments: argparse.Namespace) -> list[str]:
    device, output = arguments.device, arguments.output
    if part == "exactness":
        return [str(BUNDLE / "exactness"), "--device", device]
    whole_run = ["--worker", str(BUNDLE / "whole-run")]
    if part.startswith("llama-"):
        script = str(BUNDLE / "driver/gpu_times.py")
        # Triton does not run on dry CUDA.
        flags = ["--no-compile"] if IS_DRY else []
        return [sys.executable, script, part.removeprefix("llama-"), *whole_run, *flags]
    if part in NEEDING_A_GPU:
        return [sys.executable, str(BUNDLE / "driver/gpu_runs.py"), part, *whole_run]
    command = [sys.executable, str(BUNDLE / "driver/bench.py"), "--worker", str(BUNDLE / "bench")]
    command += ["--output", str(output / part), "--device", device, f"--rounds={arguments.rounds}"]
    models = [f"--model={name}" for name in arguments.model or []]
    if part == "benchmark":
        return [*command, "--no-compile", *models]
    return [*command, *(models or ["--model=transformer"])]


def run_part(part: str, command: list[str], device: str, results: Path) -> bool:
    """Writes the part's section into `results` as it comes, so that a timeout loses nothing."""
    environment = dict(os.environ)
    # The whole runs use the first GPU that they see.
    if part in NEEDING_A_GPU and ":" in device:
        index = int(device.partition(":")[2])
        visible = environment.get("CUDA_VISIBLE_DEVICES")
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
    results.write_text(f"## {PARTS[part]}\n\n")
    with results.open("a") as file:
        process = subprocess.Popen(command, stdout=file, env=environment, start_new_session=True)
        try:
            status: int | None = process.wait(MOST_SECONDS)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        if status is None:
            verdict = f"FAILED, as it took over {MOST_SECONDS} s"
        elif status != 0:
            verdict = "FAILED"
        else:
            verdict = "ran to its end on dry CUDA, which is no GPU" if IS_DRY else "passed"
        file.write(f"\nThis part: {verdict}.\n\n")
    print(results.read_text(), flush=True)
    return status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--part", action="append", choices=PARTS, help="only this one")
    parser.add_argument("--device", default="cuda", help="cuda (default), cuda:N or cpu")
    parser.add_argument("--output", type=Path, default=Path("results"), help="default: results")
    parser.add_argument("--model", action="append", help="only this one of the benchmark's")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help=f"the benchmark's ({ROUNDS})")
    arguments = parser.parse_args()
    device, output = arguments.device, arguments.output
    folders = [str(libtorch_folder()), os.environ.get("LD_LIBRARY_PATH", "")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    # Without this, some releases of cuBLAS refuse to be deterministic.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    output.mkdir(parents=True, exist_ok=True)

    usual = [part for part in PARTS if device != "cpu" or part not in NEEDING_A_GPU]
    title = f"# tch-checkpoint on {device}, PyTorch {metadata.version('torch')}\n\n"
    passed = True
    for part in arguments.part or usual:
        print(f"Running the part `{part}`", flush=True)
        command = command_of(part, arguments)
        passed = run_part(part, command, device, output / f"{part}.md") and passed
        # The parts of earlier calls stay in the results.
        files = [output / f"{name}.md" for name in PARTS]
        sections = [file.read_text() for file in files if file.exists()]
        (output / "results.md").write_text(title + "".join(sections))
    print(f"Wrote {output / 'results.md'}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
