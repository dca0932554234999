"""The command line. Imports little, so that help and refusals come at once."""

import argparse
import atexit
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from duelbench.core.keys import SETUP_KEYS, SWEEP_KEYS, WORKLOAD_KEYS
from duelbench.errors import BadInput, DuelbenchError, nearest
from duelbench.version import __version__

_COMMANDS = {
    "tune": ("KEY=VALUE...", "Find the setup to deploy, prove it, and write it to a folder."),
    "export": ("RUN_ID DIR", "Write a measured task=predict cell to a folder, with a script."),
    "resume": ("[SWEEP_DIR]", "Measure and upload what a sweep lacks (default: the latest here)."),
    "rerun": ("RUN_ID... | --filter FILTER", "Measure stored cells again; overrides may follow."),
    "report": ("[SWEEP | --filter FILTER]", "Show results, from a sweep's folder or from MLflow."),
    "gate": ("BASE_REF KEY=VALUE...", "Race the working tree against its merge base with a ref."),
    "compare": ("OLD NEW | SWEEP", "List what changed between two sweeps, or within one."),
    "ui": ("[SWEEP | RUN_ID]", "Start MLflow on this machine, and print links to a sweep."),
}
_INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
_ON_INFO = f"how Hydra composes the first cell: {', '.join(_INFO)}"
_ABOUT = """\
Race Transformer models across frameworks and accelerators.

  duelbench -m framework=torch,tf batch=1,2,4,8
"""
_PRESETS = """
presets:
  shape                short, study: several batches and lengths
  experiment           smoke, study, study_gpu: a whole sweep
  hydra/launcher       slurm runs each model as a job on a cluster
"""


def _help() -> str:
    kinds = {
        "what is computed (a list or range sweeps)": WORKLOAD_KEYS,
        "how it is computed (a list or range sweeps)": SETUP_KEYS,
        "the whole sweep": SWEEP_KEYS,
    }
    lines = [_ABOUT.rstrip()]
    for title, keys in kinds.items():
        lines.append(f"\n{title}:")
        for key in (key for key in keys if key.help):
            default = key.default_text and f" [{key.default_text}]"
            lines.append(f"  {key.as_typed:20} {key.help}{default}")
    return "\n".join([*lines, _PRESETS])


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}. See {self.prog} --help.")


def _parser(command: str) -> argparse.ArgumentParser:
    if command == "sweep":
        others = "\n".join(f"  {name:8} {text}" for name, (_, text) in _COMMANDS.items())
        parser = _Parser(
            "duelbench",
            usage="duelbench [-m] [KEY=VALUE...]\n       duelbench COMMAND ...",
            description=_help(),
            epilog=f"commands, each with its own --help:\n{others}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
    else:
        usage, text = _COMMANDS[command]
        parser = _Parser(
            f"duelbench {command}",
            usage=f"duelbench {command} {usage} [options] [mlflow.tracking_uri=URI]",
            description=text,
        )
    add = parser.add_argument
    add("arguments", nargs="*", help=argparse.SUPPRESS)
    if command == "sweep":
        add("--version", action="version", version=f"duelbench {__version__}")
        add("-m", "--multirun", action="store_true", help="as in Hydra; lists sweep without it too")
        add("-c", "--cfg", choices=["job", "hydra", "all"], help="print the config, and stop")
        add("-p", "--package", metavar="KEY", help="with --cfg: only this part")
        add("--resolve", action="store_true", help="with --cfg: resolve Hydra's own node too")
        add("-i", "--info", nargs="?", const="all", choices=_INFO, metavar="WHAT", help=_ON_INFO)
        add("-cn", "--config-name", metavar="NAME", help="your own file, in place of config.yaml")
        add("-cp", "--config-path", metavar="DIR", help="your presets, with their own config.yaml")
        # `mlflow run` hands over a parameter of several words as one argument.
        add("--overrides", metavar="TEXT", help="more arguments, in one string")
    if command in ("sweep", "rerun", "resume", "tune", "gate"):
        add("-cd", "--config-dir", action="append", default=[], metavar="DIR", help="your presets")
    if command in ("sweep", "rerun", "gate"):
        add("--dry-run", action="store_true", help="list the heats and cells, and stop")
    if command in ("rerun", "report"):
        add("--filter", help="as in MLflow's search box: \"tags.status = 'oom'\"")
    if command in ("resume", "rerun", "export"):
        add("--trust", action="store_true", help="let a stored config choose the code that runs")
    if command == "resume":
        add("--allow-mixed", action="store_true", help="go on with other hardware or versions")
    if command == "report":
        add("--format", type=str.lower, choices=["table", "csv", "json", "markdown", "html"])
        add("-o", "--output", metavar="FILE", help="write there; its suffix picks the format")
        add("--baseline", metavar="LABEL", help="speed-ups over this setup, such as tf-graph")
        add("--max-latency", metavar="TIME", help="a budget for the median, such as 50ms")
        add("--max-p95", metavar="TIME", help="a budget for the 95th percentile, such as 80ms")
        add("--max-memory", metavar="SIZE", help="a budget for the peak memory, such as 2GB")
    if command == "tune":
        add("-o", "--output", metavar="DIR", help="a new folder for the model and its script")
        add("--goal", type=str.lower, choices=["latency", "throughput"], help="default: latency")
        add("--max-p95", metavar="TIME", help="a limit for a call's 95th percentile, such as 40ms")
        add("--max-memory", metavar="SIZE", help="a limit for the peak memory, such as 1GB")
        add("--min-agreement", metavar="SHARE", help="with plain PyTorch's answers; default: 0.98")
        neighbours = "of each row's ten nearest, that an embedder must keep; default: 0.9"
        add("--min-neighbours", metavar="SHARE", help=neighbours)
        add("--minutes", metavar="N", help="for the whole command; default: 5")
        add(
            "--price-per-hour", metavar="N", help="of this machine, for the cost of a million items"
        )
    if command in ("compare", "gate"):
        slower = "exit 1 on a regression, 3 if unsure" + "; default: 10%%" * (command == "gate")
        add("--fail-slower-than", metavar="PERCENT", help=slower)
        add("--fail-larger-than", metavar="GROWTH", help="of the peak memory: 10%% or 50MB")
        add("--fail-on-output-change", action="store_true", help="of a module, in float32")
        add("--format", type=str.lower, choices=["table", "markdown", "json"], default="table")
    if command == "ui":
        add("--port", type=int, help="default: 5000, or a free one")
    return parser


def parse(arguments: list[str]) -> argparse.Namespace:
    if sys.platform not in ("linux", "darwin"):
        raise BadInput(f"{sys.platform} is not supported. Use Linux, macOS, or WSL2 on Windows.")
    first = arguments[0] if arguments else "-"
    if first.isalpha() and first not in _COMMANDS:
        raise BadInput(f"{first} is no command, and no KEY=VALUE. {nearest(first, _COMMANDS)}")
    command = first if first in _COMMANDS else "sweep"
    options = _parser(command).parse_intermixed_args(arguments[command != "sweep" :])
    if getattr(options, "overrides", None) is not None:
        from duelbench.commands.arguments import with_overrides

        return parse(with_overrides(arguments, options.overrides))
    if getattr(options, "config_path", None):
        options.config_dir.append(options.config_path)
        options.config_name = options.config_name or "config"
    options.command, options.typed = command, arguments
    return options


def _interrupt(number: int, _frame: object) -> NoReturn:
    raise KeyboardInterrupt(number)


def main(arguments: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, _interrupt)
    gc.set_threshold(50_000)  # at Python's 700, collecting is a large part of imports and planning
    atexit.register(gc.freeze)  # and of leaving, once MLflow is imported
    try:
        options = parse(list(sys.argv[1:] if arguments is None else arguments))
        return int(importlib.import_module(f"duelbench.commands.{options.command}").main(options))
    except DuelbenchError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt as interrupt:
        return 128 + int(interrupt.args[0] if interrupt.args else signal.SIGINT)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
