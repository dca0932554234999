"""Every key, declared once.

A field here is all that a key needs to be checked, listed in the help, hashed into ids, shown in
labels, logged, handed to the worker, stored, re-run and reported.
"""

import json
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from duelbench.catalog.decoders import kept_percentage_in
from duelbench.catalog.precisions import FLOAT32, PRECISIONS, Precision
from duelbench.catalog.recipes import PLAIN, RECIPES, Recipe
from duelbench.catalog.tasks import DEFAULT_TASK, TASKS, Task
from duelbench.core.declare import key, keys_of, newer_in, released, values_of
from duelbench.core.names import hashed, label_of, shape_name, short_name
from duelbench.core.parsers import (
    anything,
    choice,
    choices,
    entries,
    flag,
    flag_or,
    fraction,
    function,
    growth,
    mapping,
    mapping_of,
    one_of,
    one_or_two,
    optional,
    per_second,
    scalar,
    seconds,
    size,
    some_of,
    text,
    text_encoding,
    whole,
    word,
)
from duelbench.core.profiles import IF_SLOWER
from duelbench.core.wording import tasks_where
from duelbench.errors import one_after_another

#: The value of ``git_ref`` that means the files as they are, and no commit.
WORKING_TREE = "."

#: Given a parser of values, returns a parser of a mapping by the names of options.
_by_option = partial(entries, r"[a-z][a-z0-9_]*", "Name it with small letters, digits and _.")
#: Declares a key that chooses the model, and so may differ within a race under ``across=model``.
_model_key = partial(released, across="model")
#: Declares a key of the user's data, whose value is taken as typed.
_data_key = partial(key, is_text=True)
#: Declares a key that chooses code to run, so that a stored value needs the user's consent.
_code_key = partial(key, is_text=True, needs_trust=True)
#: Declares a key that belongs to one invocation, so that a cell neither logs nor stores it.
_unstored_key = partial(released, param=None, is_stored=False, is_text=True)


def _label_of_git_ref(setup: Any) -> str:
    return "worktree" if setup.git_ref == WORKING_TREE else short_name(setup.git_ref)


@dataclass(frozen=True, kw_only=True)
class Model:
    """The part of a workload that a worker loads."""

    model: str = _model_key(
        "",
        text,
        "a built-in model, such as gpt2 or tiny-bert",
        "See [models](configuration.md#choose-a-model).",
        name="model.name",
        param="model",
        label=lambda workload: short_name(workload.model),
    )
    source: str | None = _model_key(None, optional(text), name="model.source", param=None)
    #: The source once more, where the model's name does not already say which it is.
    other_source: str | None = key(None, None, param="source", across="model")
    #: A preset's architecture, which random weights are built from.
    config: dict[str, Any] = _model_key({}, mapping, name="model.config", param=None)
    checkpoint: str | None = _model_key(
        None,
        optional(text),
        "a Hub id or a folder, in place of model",
        "See [checkpoints](checkpoints.md).",
        is_text=True,
    )
    revision: str | None = released(
        None,
        optional(text),
        "the checkpoint's branch, tag or commit",
        "The tag `model_commit` says which commit ran.",
        is_text=True,
    )
    trust_remote_code: bool = _model_key(
        False, flag, "let the checkpoint run its own Python", param=None
    )
    weights: str = released(
        None,
        optional(one_of("random", "pretrained")),
        "random or pretrained",
        "A `model` is random by default, which needs no download. A `checkpoint` is pretrained.",
    )
    module: str | None = _code_key(
        None,
        optional(function),
        "net:build returns your own model, in place of model",
        "See [your own code](own-code.md).",
        across="model",
    )
    inputs: str | None = _code_key(
        None, optional(function), "net:example(batch, seq_len) returns its arguments"
    )
    module_dir: str | None = _code_key(
        None,
        optional(text),
        "where those two are imported from; by default, here",
        in_id=False,  # The folder may move.
    )
    seed: int = released(0, whole(0), "the seed of the inputs and of random weights")
    task: str = released(
        DEFAULT_TASK.name,
        one_of(*TASKS),
        one_after_another([*TASKS], "or"),
        "See [tasks](methodology.md#tasks).",
    )
    prompt: str | None = _data_key(
        None,
        optional(scalar),
        "the name of a checkpoint's prompt, or a text, to put before each row",
        "See [prompts](data.md#prompts).",
    )
    chat: bool = key(
        False,
        flag,
        "give each row as a user's message, in the checkpoint's chat template",
        "See [generation](generation.md#your-prompts).",
    )

    @property
    def task_kind(self) -> Task:
        """The declaration of its task."""
        return TASKS[self.task]


@dataclass(frozen=True, kw_only=True)
class Workload(Model):
    """What is computed. Workloads that differ only in the keys below share their workers."""

    batch: int = released(
        1,
        whole(1),
        "how many sequences a call gets",
        across="batch",
        label=lambda workload: f"batch{workload.batch}",
    )
    seq_len: int | None = released(
        128,
        optional(whole(1)),
        "how many tokens a sequence has",
        "With `data` it is the most that a row keeps, and by default "
        "[the model's own limit](data.md#long-texts). Images and audio have none.",
    )
    new_tokens: int | None = released(
        32, optional(whole(1)), f"how many tokens {tasks_where(lambda task: task.generates)} adds"
    )
    data: str | None = _data_key(
        None,
        optional(text),
        "a file of texts, a folder of images or audio, or sample",
        "See [your own data](data.md).",
        in_id=False,  # Its digest is in the id instead, so that the file may move.
    )
    data_digest: str | None = _data_key(
        None,
        optional(text),
        "refuse data that has another hash than this",
        "By default, the hash that it has when the sweep starts.",
    )
    columns: tuple[str, ...] = _data_key(
        (), one_or_two, "the column of texts, or [a,pair], by name or number"
    )
    labels: str | None = _data_key(None, optional(text), "the column of true labels")
    header: bool = key(True, flag, "false for a CSV, TSV or .xlsx without one")
    encoding: str | None = _data_key(
        None,
        optional(text_encoding),
        "of a text file that is not UTF-8, such as cp1252",
        "See [your file](data.md#your-file).",
    )
    padding: str = key(
        "longest",
        one_of("longest", "max_length", "sorted"),
        "longest, max_length or sorted",
        "See [padding](data.md#padding).",
        across="padding",
        label=lambda workload: workload.padding,
    )
    time_rows: int | None = key(
        None,
        optional(whole(1)),
        "about how many rows are timed",
        "By default, 20 batches and at least 48 rows.",
    )
    judge_rows: int | None = key(
        None,
        optional(whole(1)),
        "judge agreement on only this many rows",
        "See [a part of the rows](data.md#use-a-part-of-the-rows).",
    )
    skip_rows: int = key(0, whole(0), "leave out the rows that judge_rows=N would take")
    rate: float | None = key(
        None,
        optional(per_second),
        "requests a second, arriving at random",
        "Without it, calls follow each other. See [load](load.md#requests-at-a-rate).",
    )

    @property
    def shape(self) -> str:
        """Its batch size and lengths in one word: ``4x128``, or ``4x128+32`` with new tokens."""
        shape = shape_name(self.batch, self.seq_len)
        return f"{shape}+{self.new_tokens}" if self.new_tokens else shape

    @property
    def positions(self) -> int:
        """The length of a sequence when the call ends. An image or a clip has only new ones."""
        return (self.seq_len or 0) + (self.new_tokens or 0)

    @property
    def tokens(self) -> int:
        """The positions of a whole batch. An input without any counts as one."""
        return self.batch * max(self.positions, 1)

    @cached_property
    def id(self) -> str:
        """A hash of what is computed. Stored ids rest on the order of these values."""
        return hashed(
            self.model,
            self.revision,
            json.dumps(self.config, sort_keys=True),
            self.weights,
            self.seed,
            self.task,
            self.batch,
            self.seq_len,
            self.new_tokens,
            newer=newer_in(self),
        )


#: The values that the key ``across`` takes.
_ACROSS = tuple(dict.fromkeys(key.across for key in keys_of(Workload) if key.across))


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How it is computed. A label's parts come in the order of these fields."""

    framework: str = released(
        "",
        word,
        "torch, tf, keras, jax, ort (ONNX Runtime) or openvino",
        name="framework.name",
        param="framework",
    )
    backend: str = released("", text, name="framework._target_", param=None)
    #: Each accelerator that the framework has, and the mode that it runs as.
    modes: dict[str, str] = released({}, mapping_of(word), name="framework.modes", param=None)
    has_autograd: bool = released(False, flag, name="framework.has_autograd", param=None)
    backend_path: str | None = released(None, optional(text), name="framework.path", param=None)
    install: str | None = released(None, optional(text), name="framework.install", param=None)
    offered_options: dict[str, list[str]] = key(
        {}, _by_option(choices), name="framework.options", param=None, in_id=False
    )
    offered_dtypes: tuple[str, ...] = key(
        (), some_of(*PRECISIONS), name="framework.dtypes", param=None, in_id=False
    )
    has_lossy_backend: bool = key(False, flag, name="framework.lossy", param=None, in_id=False)
    accelerator: str = released(
        "",
        word,
        "none, eager, torchscript, compile, xla or xla_auto",
        "See [accelerators](configuration.md#choose-accelerators).",
        name="accelerator.name",
        param="accelerator",
    )
    mode: str = released("", None, label=lambda setup: setup.mode)
    device: str = released(
        "cpu",
        one_of("cpu", "cuda"),
        "cpu or cuda",
        "See [GPUs](gpus.md).",
        name="device.name",
        param="device",
        label=lambda setup: f"cuda{setup.device_index or ''}",
    )
    device_index: int = released(0, whole(0), "which card, counted from 0", name="device.index")
    dtype: str = released(
        FLOAT32.name,
        one_of(*PRECISIONS),
        one_after_another([*PRECISIONS], "or"),
        "See [dtypes](methodology.md#dtypes) and [int8](engines.md#race-int8).",
        label=lambda setup: setup.precision.label,
    )
    threads: int | None = released(
        None,
        optional(whole(1, 4096)),
        "CPU threads; by default, one for each usable core",
        "Affinity, cgroup quotas and Slurm limit the cores. Hyper-threads count. Instances share "
        "them evenly.",
        label=lambda setup: f"t{setup.threads}",
    )
    instances: int = key(
        1,
        whole(1, 4096),
        "copies that run at once, each on threads cores of its own",
        "See [several instances](load.md#several-instances).",
        label=lambda setup: f"i{setup.instances}",
    )
    autograd: bool = released(
        False,
        flag,
        "leave PyTorch's gradient recording on",
        f"This applies to `{tasks_where(lambda task: task.takes_autograd)}`.",
        label=lambda setup: "autograd",
    )
    git_ref: str | None = _code_key(
        None,
        optional(text),
        "the commit to import module from; . is the working tree",
        "See [commits](own-code.md#race-two-commits).",
        label=_label_of_git_ref,
    )
    #: What ``git_ref`` stood for when the sweep was planned. None for the working tree.
    git_commit: str | None = key(None, None, param=None, in_id=False)
    python: str | None = released(
        None,
        optional(text),
        "the Python, or the environment, that runs the model",
        "See [two environments](regressions.md#race-two-environments).",
        is_text=True,
    )
    #: The number of its ``python`` among those that are swept, from 0. Unlike a path, that is the
    #: same on any machine.
    interpreter: int = released(
        0, None, param=None, label=lambda setup: f"py{setup.interpreter + 1}"
    )
    replica: int = released(
        0,
        whole(0),
        "a copy's number: 0,1 races a setup against itself",
        "That shows how noisy the machine is.",
        label=lambda setup: f"r{setup.replica}",
    )
    options: dict[str, str] = key(
        {},
        _by_option(choice),
        "a setting of one framework",
        "See [options](configuration.md#try-a-frameworks-option).",
    )
    env: dict[str, str] = key(
        {},
        entries(r"[A-Za-z_]\w*", "Name a variable with letters, digits and _.", scalar),
        "an environment variable for the framework",
        "See [variables](configuration.md#try-an-environment-variable).",
        is_text=True,
        needs_trust=True,
    )

    @property
    def precision(self) -> Precision:
        """The declaration of its dtype."""
        return PRECISIONS[self.dtype]

    @property
    def recipe(self) -> Recipe:
        """The declaration of its ``options.recipe``.

        An outside backend may give that option values of its own, which ask nothing of duelbench.
        """
        return RECIPES.get(self.options.get("recipe", ""), PLAIN)

    @property
    def needs_calibration(self) -> bool:
        """Whether it is fitted to some of the user's rows."""
        chooses_layers = kept_percentage_in(self.options) > 0
        return self.precision.needs_calibration or self.recipe.needs_calibration or chooses_layers

    @property
    def is_lossy(self) -> bool:
        """Whether it is meant to change some answers, so that no tolerance can judge it."""
        return self.has_lossy_backend or self.precision.is_lossy

    @cached_property
    def id(self) -> str:
        """A hash of how it is computed. Stored ids rest on the order of these values."""
        return hashed(
            self.framework,
            self.mode,
            self.dtype,
            self.autograd,
            self.device,
            self.device_index,
            self.threads,
            self.interpreter,
            self.replica,
            newer=newer_in(self),
        )

    @cached_property
    def label(self) -> str:
        """Its framework and mode, then whatever is not the default: ``tf-xla-cuda-bf16``."""
        parts = {
            key.name: key.label(self)
            for key, value in values_of(self)
            if key.label and value != key.default
        }
        without_a_part = {
            name: value for name, value in newer_in(self).items() if name not in parts
        }
        return label_of([self.framework, *parts.values()], without_a_part)


@dataclass(frozen=True, kw_only=True)
class Measure:
    """How long and how exactly each cell is timed."""

    #: Stands before each field's name in a command.
    PREFIX = "measure."

    samples: int | None = released(
        None,
        optional(whole(1)),
        "a fixed number of timed calls",
        "By default, timing stops once the result is precise. A p95 needs 200.",
        unset="adaptive",
    )
    warmup: int | None = released(
        None,
        optional(whole(0)),
        "a fixed number of warm-up calls",
        "By default, warming up stops once calls get no quicker.",
        unset="adaptive",
    )
    until: str = key(
        "precision",
        one_of("precision", "verdict"),
        "precision or verdict: when timing stops",
        "See [when timing stops](methodology.md#when-timing-stops).",
    )
    threshold: float | None = key(
        None,
        optional(growth),
        "until=verdict settles whether the new side is this much slower",
        "`gate` sets it. See [the gate](regressions.md#how-the-gate-decides).",
        is_text=True,
    )
    max_seconds: float = released(
        10,
        seconds,
        "the most time spent timing one cell",
        "It does not apply with `measure.samples`. Under a `rate`, it is the time for which "
        "requests arrive, and by default 60.",
    )
    precision: float = released(
        0.02, fraction, "stop once intervals are within ± this share", is_text=True
    )
    processes: int = released(
        1,
        whole(1),
        "how often to repeat it all in fresh processes",
        "The three keys for calls and seconds apply to each repeat.",
    )
    margin: float = released(
        0.03, fraction, "a difference below this share names no winner", is_text=True
    )
    timeout: float = released(
        600,
        seconds,
        "seconds allowed for a load, a compilation or a call",
        "A load includes its download.",
    )
    isolate: bool = released(False, flag, "load the model anew for every shape")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What holds for a whole sweep."""

    measure: Measure = field(default_factory=Measure)
    memory_limit: int | None = released(
        None,
        optional(size),
        "the most memory a setup may use, such as 16GB",
        "By default, what is free less 5%. `16GB` is 16e9 bytes; `16GiB` and `16g` are 16 x 2^30.",
    )
    across: tuple[str, ...] = key(
        (),
        some_of(*_ACROSS, checkpoint="model"),
        f"{', '.join(_ACROSS)}: race its values against each other",
        "See [racing models](configuration.md#race-models-or-batch-sizes).",
        param=None,
        is_text=True,
    )
    profile: bool | str = key(
        False,
        flag_or(IF_SLOWER),
        "true also records where each cell's time goes",
        "See [profiles](profiles.md). `gate` sets `slower`, which profiles only where the new code "
        "is slower than the old.",
    )
    baseline: Any = _unstored_key(
        None,
        anything,
        "the setup that the others are compared with",
        "By default, the first. See [the baseline](configuration.md#choose-the-baseline).",
    )
    interpreters: dict[str, Any] = _unstored_key(
        {}, mapping, "the Python for one framework", "NAME is the framework. `python` overrides it."
    )
    lock_dir: str = _unstored_key(
        "/tmp/duelbench-locks",
        text,
        "a folder for locks",
        "Sweeps that share it never time at once on one device. "
        "Containers on one host should mount the same folder.",
    )
    cache_dir: str | None = _unstored_key(
        None,
        optional(text),
        "a folder for exported graphs; by default, ~/.cache/duelbench",
        "`XDG_CACHE_HOME` changes the default. See [the cache](engines.md#the-graph-cache).",
    )
    cache_limit: int | None = _unstored_key(
        None, optional(size), "the most that cache_dir keeps; by default, 20GB"
    )
    fail_fast: bool = _unstored_key(False, flag, "stop after the first race with a failure")
    tags: dict[str, str] = key(
        {},
        entries(r"\w+([./-]\w+)*", "Name a tag with letters, digits, _ . / and -.", scalar),
        "a tag on every run",
        "See [tags](mlflow.md#tag-your-runs).",
        name="mlflow.tags",
        param=None,
        is_text=True,
    )


@dataclass(frozen=True)
class Tracking:
    """Where the runs go."""

    uri: str | None = _unstored_key(
        None,
        optional(text),
        "where runs go; by default, mlflow.db here",
        "`MLFLOW_TRACKING_URI` changes the default. See [stores](stores.md).",
        name="mlflow.tracking_uri",
    )
    experiment: str | None = _unstored_key(
        None,
        optional(text),
        "MLflow's experiment; by default, duelbench",
        "MLflow's own variables change the default.",
        name="mlflow.experiment",
    )


WORKLOAD_KEYS = keys_of(Workload)
SETUP_KEYS = keys_of(Setup)
SWEEP_KEYS = (*keys_of(Settings), *keys_of(Measure), *keys_of(Tracking))
#: The keys that a command or a preset can set, by their names.
KEYS = {key.name: key for key in (*WORKLOAD_KEYS, *SETUP_KEYS, *SWEEP_KEYS) if key.parse}
