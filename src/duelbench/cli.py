"""The command line. Imports little, so that help and refusals come at once."""

import argparse
import atexit
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from duelbench.core.keys import SETUP_KEYS, SWEEP_KEYS, WORKLOAD_KEYS
from duelbench.errors import BadInput, DuelbenchError, nearest
from duelbench.version import __version__


class _Command(NamedTuple):
    usage: str
    summary: str


#: The command that needs no name. Like each below, it is a module of ``commands/``.
_SWEEP = "sweep"
_ADD_TRANSFORMERS_4 = "add-transformers4"
_COMMANDS = {
    "tune": _Command(
        "KEY=VALUE...", "Find the setup to deploy, prove it, and write it to a folder."
    ),
    "export": _Command(
        "RUN_ID DIR", "Write a measured task=predict cell to a folder, with a script."
    ),
    "resume": _Command("[SWEEP_DIR]", "Go on with a sweep or a tune (default: the latest here)."),
    "rerun": _Command(
        "RUN_ID... | --filter FILTER", "Measure stored cells again; overrides may follow."
    ),
    "report": _Command(
        "[SWEEP | --filter FILTER]", "Show results, from a sweep's folder or from MLflow."
    ),
    "gate": _Command(
        "BASE_REF KEY=VALUE...", "Race the working tree against its merge base with a ref."
    ),
    "compare": _Command("OLD NEW | SWEEP", "List what changed between two sweeps, or within one."),
    "ui": _Command("[SWEEP | RUN_ID]", "Start MLflow on this machine, and print links to a sweep."),
    _ADD_TRANSFORMERS_4: _Command(
        "", "Give framework=tf and older models an environment beside this one."
    ),
}
#: What Hydra can print for ``--info``.
_INFO_KINDS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
#: New objects between two garbage collections. At Python's 700, collecting is a large part of
#: imports and planning.
_GC_THRESHOLD = 50_000
#: As in a shell, a command that a signal has ended exits with this plus the signal's number.
_EXIT_BY_SIGNAL = 128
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


class _Parser(argparse.ArgumentParser):
    """Raises ``BadInput`` where argparse would exit."""

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}. See {self.prog} --help.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in these arguments, or else in the process's own. Return the exit code."""
    signal.signal(signal.SIGTERM, _interrupt)
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # once MLflow is imported, a last collection slows down the exit
    try:
        options = parse(list(sys.argv[1:] if arguments is None else arguments))
        module = options.command.replace("-", "_")
        command = importlib.import_module(f"duelbench.commands.{module}")
        return int(command.main(options))
    except DuelbenchError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt as interrupt:
        signal_number = interrupt.args[0] if interrupt.args else signal.SIGINT
        return _EXIT_BY_SIGNAL + int(signal_number)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BY_SIGNAL + signal.SIGPIPE


def _interrupt(signal_number: int, _frame: object) -> NoReturn:
    raise KeyboardInterrupt(signal_number)


def parse(arguments: list[str]) -> argparse.Namespace:
    """Return the flags of a command line, with its ``command`` and its free ``arguments``.

    ``typed`` holds the whole line, for a sweep to keep.
    """
    if sys.platform not in ("linux", "darwin"):
        raise BadInput(f"{sys.platform} is not supported. Use Linux, macOS, or WSL2 on Windows.")
    first = arguments[0] if arguments else ""
    if first in _COMMANDS:
        options = _parser_for(first).parse_intermixed_args(arguments[1:])
        options.command = first
    elif first[:1].isalpha() and first.replace("-", "").isalnum():
        raise BadInput(f"{first} is no command, and no KEY=VALUE. {nearest(first, _COMMANDS)}")
    else:
        options = _parser_for(_SWEEP).parse_intermixed_args(arguments)
        options.command = _SWEEP
        if options.overrides is not None:
            from duelbench.config.arguments import with_overrides

            return parse(with_overrides(arguments, options.overrides))
        if options.config_path:
            options.config_dir.append(options.config_path)
            options.config_name = options.config_name or "config"
    options.typed = arguments
    return options


def _parser_for(command: str) -> _Parser:
    parser = _sweep_parser() if command == _SWEEP else _subcommand_parser(command)
    add = parser.add_argument
    add("arguments", nargs="*", help=argparse.SUPPRESS)
    if command == _SWEEP:
        _add_sweep_flags(parser)
    if command in (_SWEEP, "rerun", "resume", "tune", "gate"):
        add("-cd", "--config-dir", action="append", default=[], metavar="DIR", help="your presets")
    if command in (_SWEEP, "rerun", "gate"):
        add("--dry-run", action="store_true", help="list the cells of each model, and stop")
    if command in ("rerun", "report"):
        add("--filter", help="as in MLflow's search box: \"tags.status = 'oom'\"")
    if command in ("resume", "rerun", "export"):
        add("--trust", action="store_true", help="let a stored config choose the code that runs")
    if command == "resume":
        add("--allow-mixed", action="store_true", help="go on with other hardware or versions")
        add("--minutes", metavar="N", help="for a tune; default: as many as it had")
        add("-o", "--output", metavar="DIR", help="a new folder for a tune's pick")
    if command == "report":
        _add_report_flags(parser)
    if command == "tune":
        _add_tune_flags(parser)
    if command == "compare":
        _add_comparison_flags(parser, default_slowdown=None)
    if command == "gate":
        _add_comparison_flags(parser, default_slowdown="10%%")
    if command == "ui":
        add("--port", type=int, help="default: 5000, or a free one")
    if command == _ADD_TRANSFORMERS_4:
        add("--pip-args", default="", metavar="TEXT", help="for pip: --pip-args='--quiet'")
    return parser


def _sweep_parser() -> _Parser:
    commands = "\n".join(f"  {name:17} {command.summary}" for name, command in _COMMANDS.items())
    return _Parser(
        "duelbench",
        usage="duelbench [-m] [KEY=VALUE...]\n       duelbench COMMAND ...",
        description=_help_on_keys(),
        epilog=f"commands, each with its own --help:\n{commands}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def _subcommand_parser(name: str) -> _Parser:
    command = _COMMANDS[name]
    usage = f"{command.usage} [options] [mlflow.tracking_uri=URI]" if command.usage else "[options]"
    return _Parser(
        f"duelbench {name}", usage=f"duelbench {name} {usage}", description=command.summary
    )


def _help_on_keys() -> str:
    """Return the main help's text, which lists the keys by their kinds, and then the presets."""
    keys_by_title = {
        "what is computed (a list or range sweeps)": WORKLOAD_KEYS,
        "how it is computed (a list or range sweeps)": SETUP_KEYS,
        "the whole sweep": SWEEP_KEYS,
    }
    lines = [_ABOUT.rstrip()]
    for title, keys in keys_by_title.items():
        lines.append(f"\n{title}:")
        for key in keys:
            if key.help:
                default = f" [{key.default_text}]" if key.default_text else ""
                lines.append(f"  {key.as_typed:20} {key.help}{default}")
    return "\n".join([*lines, _PRESETS])


def _add_sweep_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add("--version", action="version", version=f"duelbench {__version__}")
    add("-m", "--multirun", action="store_true", help="as in Hydra; lists sweep without it too")
    add("-c", "--cfg", choices=["job", "hydra", "all"], help="print the config, and stop")
    add("-p", "--package", metavar="KEY", help="with --cfg: only this part")
    add("--resolve", action="store_true", help="with --cfg: resolve Hydra's own node too")
    add(
        "-i",
        "--info",
        nargs="?",
        const="all",
        choices=_INFO_KINDS,
        metavar="WHAT",
        help=f"how Hydra composes the first cell: {', '.join(_INFO_KINDS)}",
    )
    add("-cn", "--config-name", metavar="NAME", help="your own file, in place of config.yaml")
    add("-cp", "--config-path", metavar="DIR", help="your presets, with their own config.yaml")
    # `mlflow run` hands over a parameter of several words as one argument.
    add("--overrides", metavar="TEXT", help="more arguments, in one string")


def _add_report_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add("--format", type=str.lower, choices=["table", "csv", "json", "markdown", "html"])
    add("-o", "--output", metavar="FILE", help="write there; its suffix picks the format")
    add("--baseline", metavar="LABEL", help="speed-ups over this setup, such as tf-graph")
    add("--max-latency", metavar="TIME", help="a budget for the median, such as 50ms")
    add("--max-p95", metavar="TIME", help="a budget for the 95th percentile, such as 80ms")
    add("--max-memory", metavar="SIZE", help="a budget for the peak memory, such as 2GB")


def _add_tune_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="DIR", help="a new folder for the model and its script")
    add(
        "--goal",
        type=str.lower,
        choices=["latency", "throughput", "capacity"],
        help="default: latency",
    )
    add("--max-p99", metavar="TIME", help="for capacity: from arrival to answer, such as 150ms")
    add("--rate", metavar="N", help="for capacity: the requests a second to count machines for")
    add("--max-p95", metavar="TIME", help="a limit for a call's 95th percentile, such as 40ms")
    add("--max-memory", metavar="SIZE", help="a limit for the peak memory, such as 1GB")
    add(
        "--min-agreement",
        metavar="SHARE",
        help="with plain PyTorch's answers; default: 0.98, and none for a generator",
    )
    add(
        "--min-neighbours",
        metavar="SHARE",
        help="of each row's ten nearest, that an embedder must keep; default: 0.9",
    )
    add("--max-kl", metavar="NATS", help="a generator's divergence for a token; default: 0.01")
    add("--max-first-token", metavar="TIME", help="a limit for a generator, such as 200ms")
    add("--minutes", metavar="N", help="for the whole command; default: 5, and 15 for capacity")
    add("--price-per-hour", metavar="PRICE", help="of this machine, such as 0.40USD, for the cost")
    add("--dry-run", action="store_true", help="list the candidates, and stop")


def _add_comparison_flags(parser: _Parser, default_slowdown: str | None) -> None:
    """Add the flags of ``compare`` and ``gate``. ``default_slowdown`` only goes into the help."""
    slowdown_help = "exit 1 on a regression, 3 if unsure"
    if default_slowdown:
        slowdown_help += f"; default: {default_slowdown}"
    add = parser.add_argument
    add("--fail-slower-than", metavar="PERCENT", help=slowdown_help)
    add("--fail-larger-than", metavar="GROWTH", help="of the peak memory: 10%% or 50MB")
    add("--fail-on-output-change", action="store_true", help="of a module, in float32")
    add("--format", type=str.lower, choices=["table", "markdown", "json"], default="table")
