"""The habits of Hydra's users."""

import logging
from pathlib import Path

import hydra
import pytest
import yaml
from hydra.core.global_hydra import GlobalHydra
from place import scripted

from duelbench.config.planning import plan_sweep


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.slow
def test_cfg_prints_the_job_hydra_or_a_package(here):
    cells = list(yaml.safe_load_all(here("--cfg", "job", "batch=1,2").out))
    assert [cell["batch"] for cell in cells] == [1, 2] and "hydra" not in cells[0]
    node = yaml.safe_load(here("--cfg", "hydra", "hydra/launcher=slurm").out)
    assert list(node) == ["hydra"] and node["hydra"]["launcher"]["timeout_min"] == 720
    assert {"hydra", "batch"} <= yaml.safe_load(here("-c", "all").out).keys()
    assert yaml.safe_load(here("--cfg=job", "-p", "model", "model=gpt2").out)["name"] == "gpt2"
    folder = "--cfg=hydra", "-p", "hydra.sweep.dir", "hydra.sweep.dir=b${batch}", "batch=4"
    assert (here(*folder).out, here(*folder, "--resolve").out) == ("b${batch}\n", "b4\n")
    assert "Did you mean model?" in here("--cfg=job", "-p", "modle", code=2).err
    assert "Add --cfg" in here("-p", "model", code=2).err and not here.sweeps()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("what", "shown"),
    [
        ("all", "Installed Hydra Plugins"),
        ("config", "batch: 3"),
        ("defaults", "model/gpt2"),
        ("defaults-tree", "model: gpt2"),
        ("searchpath", "/conf"),
    ],
)
def test_info_is_hydras_own(here, what, shown):
    handlers = list(logging.getLogger().handlers)
    assert shown in here("model=GPT2,ctrl", "batch=3,4", "env.A=é", f"--info={what}").out
    assert logging.getLogger().handlers == handlers and not here.sweeps()


@pytest.mark.slow
def test_config_name_picks_another_root(here):
    write("mine/size/big.yaml", "# @package _global_\nseq_len: 9")
    write("mine/size/small.yaml", "# @package _global_\nseq_len: 2")
    write(
        "mine/night.yaml",
        "defaults: [config, {size: small}, {override model: gpt2}, _self_]\nbatch: 3\n"
        "hydra: {sweeper: {params: {framework: 'torch,tf'}}}",
    )
    listed = here("-cd", "mine", "--config-name", "night.yaml", "size=big", "--dry-run").out
    assert "1 3x9 torch-eager gpt2" in listed and "2 3x9 tf-graph gpt2" in listed
    assert "--config-dir" in here("-cn", "night", code=2).err
    write("mine/bare.yaml", "batch: 3")
    assert "defaults: [config, _self_]" in here("-cd", "mine", "-cn", "bare", code=2).err


@pytest.mark.slow
def test_another_programs_config_yaml_is_used_only_when_named(here):
    write("mine/config.yaml", "learning_rate: 3")
    here("-cd", "mine", "--dry-run")
    assert "no key learning_rate" in here("-cd", "mine", "-cn", "config", code=2).err


def test_the_search_path_can_be_extended(here):
    write("more/model/mine.yaml", "defaults: [gpt2]\nname: mine")
    path = f"hydra.searchpath=['file://{here.folder}/more']"
    assert "torch-eager mine" in here(path, "model=gpt2,mine", "--dry-run").out


@pytest.mark.slow
@pytest.mark.cold
def test_the_hydra_resolver_sees_each_cell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planned = plan_sweep([
        "model=gpt2,ctrl", "framework=torch,tf", "seed=${hydra:job.num}",
        "env.M=${hydra:runtime.choices.model}", "lock_dir=${hydra:runtime.cwd}/locks",
        "mlflow.experiment=${hydra:job.name}", "hydra.job.name=mine",
        "mlflow.tags.out=${hydra:runtime.output_dir}", "hydra.run.dir=out/${now:%f}",
    ])  # fmt: skip
    plan = planned.plan
    found = [(cell.workload.seed, cell.setup.env["M"]) for cell in plan.cells]
    assert found == [(0, "gpt2"), (1, "gpt2"), (2, "ctrl"), (3, "ctrl")]
    assert (plan.settings.lock_dir, plan.tracking.experiment) == (f"{tmp_path}/locks", "mine")
    assert plan.settings.tags["out"] == f"{tmp_path}/{planned.hydra.sweep_dir}"


@pytest.mark.slow
def test_a_sweep_keeps_hydras_three_files_and_can_start_from_them(here):
    naming = "hydra.job.config.override_dirname.exclude_keys=[lock_dir,measure.samples,model.name]"
    folder = "hydra.sweep.dir=runs/${hydra.job.override_dirname}"
    here(*scripted("batch=2,3", "measure.warmup=0", folder, naming, "hydra.job.chdir=true"))
    (saved,) = Path().glob("runs/*/.hydra")
    assert saved.parent.name == (
        "batch=2,3,framework=scripted,measure.warmup=0,model=script,seq_len=8"
    )
    assert "batch=2,3" in yaml.safe_load((saved / "overrides.yaml").read_text())
    choices = yaml.safe_load((saved / "hydra.yaml").read_text())["hydra"]["runtime"]["choices"]
    assert choices["framework"] == "scripted"
    here("--config-path", saved, "hydra.output_subdir=null")
    assert here.runs()[2].data.tags["cell_id"] == here.runs()[0].data.tags["cell_id"]
    assert not (here.sweeps()[0] / ".hydra").exists()


@pytest.mark.slow
def test_a_presets_env_set_and_env_copy_reach_the_worker(here, monkeypatch):
    monkeypatch.setenv("COPIED", "yes")
    job = "hydra: {job: {env_set: {SCRIPTED_VERSION: '7'}, env_copy: [COPIED]}}"
    write("mine/experiment/tuned.yaml", job)
    here("-cd", "mine", *scripted("experiment=tuned"))
    (run,) = here.runs()
    assert (run.data.tags["version.scripted"], run.data.params["env.COPIED"]) == ("7", "yes")


@pytest.mark.parametrize(
    "setting",
    [
        "hydra.verbose=true", "hydra.sweep.subdir=x", "hydra.job.num=3", "hydra.runtime.cwd=/",
        "hydra/job_logging=stdout", "hydra.sweeper.max_batch_size=2", "+hydra.launcher.x=1",
        "+hydra.callbacks.a={_target_:b}", "hydra.help.header=x", "hydra.job.override_dirname=x",
        "hydra.launcher.prefer=threads hydra/launcher=joblib", "hydra.mode=RUN batch=1,2",
        "hydra.output_subdir=../x", "hydra.output_subdir=results",
    ],
)  # fmt: skip
def test_a_setting_that_would_do_nothing_is_refused_by_name(here, setting):
    assert setting.lstrip("+").partition("=")[0] in here(*setting.split(), code=2).err
    assert not here.sweeps()


@pytest.mark.slow
def test_that_holds_in_a_preset_and_in_a_rerun_too(here):
    write("mine/experiment/loud.yaml", "hydra: {verbose: true}")
    assert "hydra.verbose" in here("-cd", "mine", "experiment=smoke,loud", code=2).err
    here(*scripted())
    assert (
        "hydra.verbose" in here("rerun", here.runs()[0].info.run_id, "hydra.verbose=1", code=2).err
    )


@pytest.mark.slow
def test_what_released_commands_pass_is_still_taken(here):
    quiet = "hydra/job_logging=disabled", "hydra/hydra_logging=none", "hydra.mode=MULTIRUN"
    assert here(*quiet, "--dry-run").err == ""
    assert "hydra.job.chdir has no effect" in here("hydra.job.chdir=True", "--dry-run").err


def test_a_program_that_uses_hydra_itself_is_left_alone(tmp_path):
    (tmp_path / "theirs.yaml").write_text("a: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        theirs = GlobalHydra.instance().hydra
        assert plan_sweep(["batch=${seq_len}"]).plan.cells[0].workload.batch == 128
        assert GlobalHydra.instance().hydra is theirs and hydra.compose("theirs") == {"a": 1}


@pytest.mark.parametrize(
    "typed", ["hydra.job.name=a,b", "hydra/launcher=basic,joblib", "hydra.searchpath=a,b"]
)
@pytest.mark.parametrize("flags", [["-m"], ["-m", "--info", "config"], ["-m", "--cfg", "job"]])
def test_no_refusal_advises_the_multirun_that_was_given(here, typed, flags):
    assert "multirun" not in here(typed, *flags, code=2).err
