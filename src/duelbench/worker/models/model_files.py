"""A checkpoint's files, from a folder or the Hub, with the true cause where one is unusable."""

import contextlib
import errno
import hashlib
import json
import os
import zipfile
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils import validate_repo_id
from safetensors import SafetensorError, safe_open

from duelbench.core.checkpoint_diagnosis import is_lfs_pointer, what_it_holds
from duelbench.protocol.failures import first_line_of
from duelbench.worker.backend import Unavailable

#: In the order in which they are looked for.
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
#: Follows the name of a weight file in the name of the list of its shards.
_INDEX_ENDING = ".index.json"
#: PyTorch's older format is a bare pickle, which begins so. Its newer one is a zip file.
_FIRST_BYTE_OF_A_PICKLE = b"\x80"


class ModelFiles:
    """The files of one checkpoint. Those of the Hub are downloaded as they are asked for."""

    def __init__(self, source: str, revision: str | None) -> None:
        self.source = source
        self.revision = revision
        self.is_folder = Path(source).is_dir()
        #: The tags that say which version of the checkpoint was read.
        self.facts: dict[str, str] = {}

    def config(self) -> Path:
        """Return config.json, and pin the revision so that other files come from its commit."""
        path = self.file("config.json")
        if not path:
            raise self._lacking("config.json", "check its name, and that transformers saved it")
        if self.is_folder:
            self.facts["model_digest"] = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        else:
            self.revision = path.parent.name  # the cache names its folder after the commit
            self.facts["model_commit"] = self.revision
        return path

    def weights(self) -> list[Path]:
        """Return the files of the weights in PyTorch's layout, as safetensors if there are any."""
        # Out of the Hub's reach, the cache may hold them in a later format than the first.
        must_know = self.is_folder or not self._has_cached_weights()
        for name in WEIGHT_FILES:
            if single_file := self.file(name, must_know):
                self._refuse_if_damaged(single_file)
                return [single_file]
            if index := self.file(name + _INDEX_ENDING, must_know):
                return [self._shard(shard_name) for shard_name in self._shard_names_in(index)]
        raise self._lacking(" or ".join(WEIGHT_FILES), "add the weights, or use weights=random")

    def file(self, name: str, must_know: bool = True) -> Path | None:
        """Return the path of a file, or None if the checkpoint is known not to have it.

        Out of the Hub's reach, an uncached file may exist or not. That raises ``Unavailable``,
        or without ``must_know`` counts as absent.
        """
        path = Path(self.source, name) if self.is_folder else self._download(name, must_know)
        if not (path and path.is_file()):
            return None
        if is_lfs_pointer(path):
            raise Unavailable(
                f"{name} of {self.source} is a Git LFS pointer, not the file itself; "
                "run `git lfs install` and `git lfs pull` there"
            )
        return path

    # Weights that are missing or damaged

    def _shard_names_in(self, index: Path) -> list[str]:
        try:
            return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self._damaged(index, error) from None

    def _shard(self, name: str) -> Path:
        path = self.file(name)
        if not path:
            raise Unavailable(f"{self.source} lacks {name}; download it again")
        self._refuse_if_damaged(path)
        return path

    def _refuse_if_damaged(self, path: Path) -> None:
        """Raise ``Unavailable`` if a file of weights is cut off.

        Safetensors and zip files state their own length, so that shows without reading a tensor.
        """
        try:
            if path.suffix == ".safetensors":
                with safe_open(path, framework="np"):
                    return
            with path.open("rb") as file:
                is_bare_pickle = file.read(1) == _FIRST_BYTE_OF_A_PICKLE
            if not is_bare_pickle:
                zipfile.ZipFile(path).close()
        except (SafetensorError, zipfile.BadZipFile) as error:
            raise self._damaged(path, error) from None

    def _damaged(self, path: Path, error: Exception) -> Unavailable:
        cure = "copy it again" if self.is_folder else f"delete {path.resolve()} to fetch it again"
        return Unavailable(f"{path.name} of {self.source} is cut off or damaged; {cure} ({error})")

    def _lacking(self, wanted: str, cure: str) -> Unavailable:
        """Return the error for a missing file. If it can, it says what the source holds instead."""
        names: list[str] = []
        if self.is_folder:
            names = [path.name for path in Path(self.source).iterdir()]
        else:
            with contextlib.suppress(Exception):  # the list only improves the message
                names = huggingface_hub.list_repo_files(self.source, revision=self.revision)
        diagnosis = what_it_holds(names) or f"has no {wanted}; {cure}"
        return Unavailable(f"{self.source} {diagnosis}")

    # The Hub and its cache

    def _download(self, name: str, must_know: bool) -> Path | None:
        try:
            validate_repo_id(self.source)
        except errors.HFValidationError:
            raise Unavailable(f"there is no folder {self.source}; name its present place") from None
        cached = self._look_up_in_cache(name)
        try:
            return Path(huggingface_hub.hf_hub_download(self.source, name, revision=self.revision))
        except errors.LocalEntryNotFoundError as error:
            # A mirror answers with a plain 404, without the Hub's header for a missing file.
            if 404 in _http_statuses_in(error):
                self._remember_absence(name)
                return None
            # The Hub was not reached, but the cache may know that the file does not exist.
            if cached is not None or not must_know or self._is_remembered_as_absent(name):
                return None
            raise self._unreadable(error, "it" if name == "config.json" else name) from error
        except errors.EntryNotFoundError:
            return None
        except (OSError, errors.HfHubHTTPError) as error:
            raise self._unreadable(error, "it") from error

    def _look_up_in_cache(self, name: str) -> object:
        """Return a cached file's path as text, a mark if it is known to be absent, or None."""
        return huggingface_hub.try_to_load_from_cache(self.source, name, revision=self.revision)

    def _has_cached_weights(self) -> bool:
        names = [name + ending for name in WEIGHT_FILES for ending in ("", _INDEX_ENDING)]
        return any(isinstance(self._look_up_in_cache(name), str) for name in names)

    def _absence_mark(self, name: str) -> Path:
        """Return the empty file that notes a file's absence. Raise ``KeyError`` without a commit.

        huggingface_hub notes what the Hub lacks, but not what a mirror lacks.
        """
        folder = huggingface_hub.cached_assets_path("duelbench", self.source, "absent")
        return Path(folder, self.facts["model_commit"], name)

    def _remember_absence(self, name: str) -> None:
        with contextlib.suppress(OSError, KeyError):  # a cache that is read-only, or no commit yet
            mark = self._absence_mark(name)
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()

    def _is_remembered_as_absent(self, name: str) -> bool:
        with contextlib.suppress(OSError, KeyError):
            return self._absence_mark(name).exists()
        return False

    def _unreadable(self, error: BaseException, wanted: str) -> Unavailable:
        """Return the error for a failed download. ``wanted`` is a file's name, or "it" for all."""
        causes = _chain_of_causes(error)
        statuses = _http_statuses_in(error)
        if any(isinstance(cause, errors.GatedRepoError) for cause in causes):
            why = "it is gated; accept its terms on the Hub, then set HF_TOKEN or `hf auth login`"
        elif any(isinstance(cause, errors.RevisionNotFoundError) for cause in causes):
            why = f"it has no revision {self.revision}; give one of its branches, tags or commits"
        elif 429 in statuses:
            why = "the Hub's rate limit is reached; wait some minutes, or set HF_TOKEN to raise it"
        elif statuses & {401, 403, 404}:
            why = "the Hub does not show it; check its name and, if it is private, HF_TOKEN"
        elif huggingface_hub.constants.HF_HUB_OFFLINE:
            cure = "unset that to download it"
            why = f"{wanted} is not in the cache, and HF_HUB_OFFLINE is set; {cure}"
        elif any(os.strerror(errno.ENOSPC) in str(cause) for cause in causes):
            cache = huggingface_hub.constants.HF_HUB_CACHE
            why = f"the disk that holds {cache} is full; free some space, or set HF_HUB_CACHE"
        else:
            why = f"check the connection and the disk ({first_line_of(error.__cause__ or error)})"
        return Unavailable(f"cannot read the checkpoint {self.source}: {why}")


def _http_statuses_in(error: BaseException) -> set[int | None]:
    responses = [getattr(cause, "response", None) for cause in _chain_of_causes(error)]
    return {getattr(response, "status_code", None) for response in responses}


def _chain_of_causes(error: BaseException | None) -> list[BaseException]:
    """Return the error, its cause, the cause of that, and so on."""
    causes = []
    while error:
        causes.append(error)
        error = error.__cause__
    return causes
