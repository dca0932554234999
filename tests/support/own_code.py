"""A team's repository, with a small model in it."""

import subprocess
from pathlib import Path
from textwrap import dedent

OWN = ("module=net:build", "inputs=net:example")
QUICKLY = ("seq_len=4", "measure.samples=6", "measure.warmup=1", "threads=1")

NET = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 32), nn.Dropout(0.5), nn.Linear(32, 8))

    def forward(self, x):
        return self.layers(x)


def build():
    return Net()


def example(batch, seq_len):
    return (torch.randn(batch, seq_len, 16),)
"""
KERNEL = "int version(void) { return 1; }"


def compiled(source, target, *libraries):
    """Compile C into a program, or into a library if the target ends in .so."""
    target.parent.mkdir(parents=True, exist_ok=True)
    kind = ["-shared", "-fPIC"] if target.suffix == ".so" else []
    command = ["cc", *kind, "-o", target, "-xc", "-", "-xnone", *libraries]
    subprocess.run(command, input=source, text=True, check=True)
    return target


def with_forward(*lines):
    """NET, with these lines before its forward pass returns."""
    added = "".join(f"        {line}\n" for line in lines)
    return NET.replace("        return self.layers(x)", added + "        return self.layers(x)")


class Repository:
    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        settings = ["user.name=test", "user.email=test@example.com", "protocol.file.allow=always"]
        command = ["git", *(word for one in settings for word in ("-c", one)), *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(dedent(text))

    def commit(self, files):
        self.write(files)
        self.git("add", "--force", "--", *files)
        self.git("commit", "--quiet", "--allow-empty", "--message=change")
        return self.git("rev-parse", "HEAD")

    def snapshot(self):
        """Every file of git's own and every Python file, with when it was written."""
        paths = [*(self.folder / ".git").rglob("*"), *self.folder.rglob("*.py*")]
        return {p: (p.stat().st_mtime_ns, p.read_bytes()) for p in paths if p.is_file()}
