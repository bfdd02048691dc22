"""Our Arm prefill kernels and llama.cpp's as shares of the peak rate of `sdot`, simulated by llvm-mca.

Both are cross-compiled, and qemu traces one matmul of each. llvm-mca then times the hottest loop, and the whole trace.
It takes every load to hit the first-level cache, and every branch to be predicted.
"""

import argparse
import os
import re
import subprocess
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path
from statistics import mode

KERNELS = Path(__file__).parents[2] / "npu/cpu/kernels"
FORMATS = "Q4_0", "Q4_K", "Q5_K", "Q6_K", "Q8_0"
ROWS, COLUMNS, TOKENS = 32, 768, 128
SDOT_PRODUCTS = 16
FIRST_LLVM_WITH_N1 = 17  # older ones take the name for a Cortex-A57
ONE_BY_ONE = {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1"}  # before qemu 8.1, and since


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llamacpp", type=Path, help="llama.cpp's source")
    parser.add_argument("--mca", default="llvm-mca-19")
    options = parser.parse_args()
    version = re.search(r"version (\d+)", run(options.mca, "--version"))
    if not version or int(version[1]) < FIRST_LLVM_WITH_N1:
        parser.error(f"{options.mca} has no model of Neoverse N1; use LLVM {FIRST_LLVM_WITH_N1} or later")
    peak = 16 / cycles(options.mca, [f"sdot v{sums}.4s, v30.16b, v31.4b[0]" for sums in range(16)], repeats=500)
    print(f"peak: {peak:.2f} sdot a cycle. Shares of it, ours / llama.cpp's:")
    with tempfile.TemporaryDirectory() as folder:
        program = build(options.llamacpp, Path(folder))
        code = disassemble(program)
        for name in FORMATS:
            loops, wholes = [], []
            for side in ("ours", "llamacpp"):
                addresses = trace(program, side, name)
                loop = hottest_loop(addresses, code)
                loops.append(sum(line.startswith("sdot") for line in loop) / cycles(options.mca, loop, 100) / peak)
                whole = cycles(options.mca, [code[address] for address in addresses], repeats=1)
                wholes.append(ROWS * COLUMNS * TOKENS / SDOT_PRODUCTS / whole / peak)
            print(name, "inner loop {:.0%} / {:.0%}, whole matmul {:.0%} / {:.0%}".format(*loops, *wholes), flush=True)


def run(*command: str | Path, text: str | None = None) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def build(llamacpp: Path, folder: Path) -> Path:
    """Each side has its own flags: ours are the package's, and llama.cpp's those of a native build on the board."""
    ggml, ours, theirs, program = llamacpp / "ggml", folder / "ours.o", folder / "theirs.o", folder / "calls"
    flags = (KERNELS / "flags.txt").read_text().split()
    run("aarch64-linux-gnu-gcc", *flags, "-fPIC", "-c", KERNELS / "isa/neon_dot.c", "-o", ours)
    includes = [f"-I{ggml / part}" for part in ("include", "src", "src/ggml-cpu")]
    native = "-std=gnu++17", "-O3", "-DNDEBUG", "-fPIC", "-mcpu=cortex-a76", "-ffunction-sections", *includes
    run("aarch64-linux-gnu-g++", *native, "-c", ggml / "src/ggml-cpu/arch/arm/repack.cpp", "-o", theirs)
    linked = Path(__file__).with_name("calls.c"), ours, theirs, "-lm", "-static", "-Wl,--gc-sections"
    run("aarch64-linux-gnu-gcc", "-O1", f"-I{KERNELS}", *linked, "-o", program)
    return program


def disassemble(program: Path) -> dict[int, str]:
    """Targets become `.`, and calls plain branches, since the trace has already followed them."""
    listing = run("aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", program)
    code = {}
    for address, line in re.findall(r"^ +(\w+):\t([^/\n]*)", listing, re.MULTILINE):
        code[int(address, 16)] = re.sub(r"^(blr?|ret)\b.*", "b .", re.sub(r"\w+ <.*>", ".", line))
    return code


def trace(program: Path, side: str, name: str) -> list[int]:
    log = program.with_suffix(".log")
    command = "qemu-aarch64", "-cpu", "cortex-a76", "-d", "exec,nochain", "-D", log, program, side, name
    subprocess.run([*command, *map(str, (ROWS, COLUMNS, TOKENS))], env=os.environ | ONE_BY_ONE, check=True)
    steps = re.findall(r"\[\w+/(\w+)/.*\] ?(\w*)", log.read_text())
    marks = [at for at, (_, function) in enumerate(steps) if function == "mark"]
    return [int(address, 16) for address, _ in steps[marks[0] : marks[-1]]]


def hottest_loop(addresses: list[int], code: dict[int, str]) -> list[str]:
    """What most often runs between two turns of the most frequent `sdot`."""
    hottest = next(address for address, _ in Counter(addresses).most_common() if code[address].startswith("sdot"))
    turns = [at for at, address in enumerate(addresses) if address == hottest]
    return [code[address] for address in mode(tuple(addresses[first:stop]) for first, stop in pairwise(turns))]


def cycles(mca: str, lines: list[str], repeats: int) -> float:
    """For each repeat."""
    views = "--instruction-info=false", "--resource-pressure=false"
    report = run(mca, "-mtriple=aarch64", "-mcpu=neoverse-n1", f"-iterations={repeats}", *views, text="\n".join(lines))
    return int(report.partition("Total Cycles:")[2].split()[0]) / repeats


if __name__ == "__main__":
    main()
