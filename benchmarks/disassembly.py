"""Reads the machine code of a GPU binary: its instructions, main loop and spills."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

#: The M, N and K in a matrix instruction's name.
_SHAPE = re.compile(r"MMA\.(?:SF\.)?(16)(8)(\d+)|^v_mfma_\w*?(\d+)x(\d+)x(\d+)")


class Instruction(NamedTuple):
    address: int
    name: str
    operands: str
    #: Where a branch goes.
    target: int | None

    @property
    def flops(self) -> int:
        """Zero unless it is a matrix instruction."""
        shape = _SHAPE.search(self.name)
        m, n, k = (int(size) for size in shape.groups() if size) if shape else (0, 0, 0)
        return 2 * m * n * k

    @property
    def spills(self) -> bool:
        return self.name.startswith(("STL", "LDL", "scratch_"))


def _run(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _read_sass(binary: Path) -> list[Instruction]:
    text = _run("nvdisasm", "--print-code", binary)
    labels = dict(re.findall(r"^(\.L_x_\d+):(?=\s+(?:\.L_x_\d+:\s+)*/\*(\w+)\*/)", text, re.M))
    instructions = []
    for address, name, operands in re.findall(
        r"/\*(\w{4,})\*/\s+(?:@!?\w+ )?([A-Z][\w.]*)(.*?);", text
    ):
        label = re.search(r"\.L_x_\d+", operands) if name.startswith("BRA") else None
        target = int(labels[label[0]], 16) if label and label[0] in labels else None
        instructions.append(Instruction(int(address, 16), name, operands.strip(), target))
    return instructions


def _read_gcn(binary: Path) -> list[Instruction]:
    tool = Path(os.environ.get("LLVM_PREFIX", "/usr/lib/llvm-22"), "bin", "llvm-objdump")
    instructions = []
    for name, operands, digits in re.findall(
        r"^\t(\w+)(.*?)// (\w+):", _run(tool, "-d", binary), re.M
    ):
        address, target = int(digits, 16), None
        if "branch" in name:
            # The operand counts words from the next instruction, in 16 bits.
            target = address + 4 + 4 * ((int(operands) + 0x8000) % 0x10000 - 0x8000)
        instructions.append(Instruction(address, name, operands.strip(), target))
    return instructions


def disassemble(binary: Path, target: str) -> list[Instruction]:
    return _read_gcn(binary) if target.startswith("gfx") else _read_sass(binary)


def find_main_loop(instructions: list[Instruction]) -> list[Instruction]:
    """The span of the backward branches round matrix instructions, in a binary of one kernel."""
    matrix = [each.address for each in instructions if each.flops]
    loops = [
        (each.target, each.address)
        for each in instructions
        if each.target is not None and any(each.target <= at < each.address for at in matrix)
    ]
    if not loops:
        return []
    start, end = min(loops)[0], max(end for _, end in loops)
    return [each for each in instructions if start <= each.address <= end]


def count_others_per_megaflop(loop: list[Instruction]) -> float:
    """No-ops are left out: an assembler adds more of them the less else there is to issue."""
    loop = [each for each in loop if each.name not in ("NOP", "s_nop")]
    return 1e6 * sum(not each.flops for each in loop) / sum(each.flops for each in loop)
