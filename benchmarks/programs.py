"""Builds the workloads and the CUPTI floor, for the benchmarks and the GPU tests."""

import shutil
import subprocess
from pathlib import Path

WORKLOADS = Path(__file__).parent / "workloads"


def toolkit() -> Path:
    nvcc = shutil.which("nvcc")
    if not nvcc:
        raise FileNotFoundError("nvcc is not on the PATH")
    return Path(nvcc).resolve().parent.parent


def compile_into(folder: Path, source: Path, compiler: str, *flags: str) -> Path:
    output = folder / source.stem
    if not output.exists():
        subprocess.run([compiler, "-O2", source, *flags, "-o", output], check=True)
    return output


def cuda(folder: Path, source: Path, *flags: str) -> Path:
    return compile_into(folder, source, "nvcc", "-arch=native", "-lcuda", *flags)


def opencl(folder: Path, source: Path) -> Path:
    return compile_into(folder, source, "cc", "-l:libOpenCL.so.1", "-pthread")


def floor(folder: Path) -> dict[str, str]:
    """The environment that puts a program on the floor."""
    flags = ["-shared", "-fPIC", "-lcupti"]
    for root in (toolkit(), toolkit() / "extras/CUPTI"):
        flags += [f"-I{root}/include", f"-L{root}/lib64", f"-Wl,-rpath,{root}/lib64"]
    library = compile_into(folder, Path(__file__).parent / "floor.cpp", "c++", *flags)
    return {"CUDA_INJECTION64_PATH": str(library)}
