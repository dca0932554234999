"""A checkpoint's files, from a folder or the Hub, with the true cause where one is unusable."""

import contextlib
import errno
import hashlib
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils import validate_repo_id
from safetensors import SafetensorError, safe_open

from duelbench.core.checkpoint_diagnosis import is_lfs_pointer, what_it_holds
from duelbench.worker.backend import Unavailable

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


class ModelFiles:
    def __init__(self, source: str, revision: str | None) -> None:
        self.source, self.revision = source, revision
        self.is_folder = Path(source).is_dir()
        self.facts: dict[str, str] = {}

    def config(self) -> Path:
        """Also pins the revision, so that the weights come from the same commit."""
        if not (path := self.file("config.json")):
            raise self._lacks("config.json", "check its name, and that transformers saved it")
        if self.is_folder:
            self.facts["model_digest"] = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        else:
            self.revision = self.facts["model_commit"] = path.parent.name
        return path

    def weights(self) -> list[Path]:
        """In PyTorch's layout, as safetensors if there are any."""
        # Out of the Hub's reach, the cache may hold them in a later format than the first.
        must_know = self.is_folder or not self._has_cached_weights()
        for name in WEIGHT_FILES:
            if single := self.file(name, must_know):
                return [self._whole(single)]
            if index := self.file(name + ".index.json", must_know):
                return [self._shard(shard) for shard in self._shards_in(index)]
        raise self._lacks(" or ".join(WEIGHT_FILES), "add the weights, or use weights=random")

    def _shards_in(self, index: Path) -> list[str]:
        try:
            return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self._damaged(index, error) from None

    def _shard(self, name: str) -> Path:
        if not (path := self.file(name)):
            raise Unavailable(f"{self.source} lacks {name}; download it again")
        return self._whole(path)

    def _whole(self, path: Path) -> Path:
        """Both formats state their own length, so a cut shows without reading the tensors."""
        try:
            if path.suffix == ".safetensors":
                with safe_open(path, framework="np"):
                    return path
            with path.open("rb") as file:
                is_old_pickle = file.read(1) == b"\x80"
            if not is_old_pickle:
                zipfile.ZipFile(path).close()
        except (SafetensorError, zipfile.BadZipFile) as error:
            raise self._damaged(path, error) from None
        return path

    def _damaged(self, path: Path, error: Exception) -> Unavailable:
        cure = "copy it again" if self.is_folder else f"delete {path.resolve()} to fetch it again"
        return Unavailable(f"{path.name} of {self.source} is cut off or damaged; {cure} ({error})")

    def _lacks(self, what: str, cure: str) -> Unavailable:
        names: list[str] = []
        if self.is_folder:
            names = [path.name for path in Path(self.source).iterdir()]
        else:
            with contextlib.suppress(Exception):  # the list only improves the message
                names = huggingface_hub.list_repo_files(self.source, revision=self.revision)
        return Unavailable(f"{self.source} {what_it_holds(names) or f'has no {what}; {cure}'}")

    def file(self, name: str, must_know: bool = True) -> Path | None:
        """Return None where the checkpoint is known not to have it.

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

    def _download(self, name: str, must_know: bool) -> Path | None:
        try:
            validate_repo_id(self.source)
        except errors.HFValidationError:
            raise Unavailable(f"there is no folder {self.source}; name its present place") from None
        cached = huggingface_hub.try_to_load_from_cache(self.source, name, revision=self.revision)
        try:
            return Path(huggingface_hub.hf_hub_download(self.source, name, revision=self.revision))
        except errors.LocalEntryNotFoundError as error:
            if 404 in _statuses_in(error):  # a mirror's, which lacks the Hub's word for it
                self._remember_absence(name)
                return None
            # The Hub was not reached, but the cache may know that the file does not exist.
            if cached is not None or not must_know or self._is_remembered_as_absent(name):
                return None
            raise self._refused(error, "it" if name == "config.json" else name) from error
        except errors.EntryNotFoundError:
            return None
        except (OSError, errors.HfHubHTTPError) as error:
            raise self._refused(error) from error

    def _absence_mark(self, name: str) -> Path:
        """huggingface_hub notes what the Hub lacks, but not what a mirror lacks."""
        folder = huggingface_hub.cached_assets_path("duelbench", self.source, "absent")
        return Path(folder, self.facts["model_commit"], name)

    def _remember_absence(self, name: str) -> None:
        with contextlib.suppress(OSError, KeyError):  # a cache that is read-only, or no commit yet
            (mark := self._absence_mark(name)).parent.mkdir(parents=True, exist_ok=True)
            mark.touch()

    def _is_remembered_as_absent(self, name: str) -> bool:
        with contextlib.suppress(OSError, KeyError):
            return self._absence_mark(name).exists()
        return False

    def _has_cached_weights(self) -> bool:
        names = (name + ending for name in WEIGHT_FILES for ending in ("", ".index.json"))
        found = huggingface_hub.try_to_load_from_cache
        return any(isinstance(found(self.source, n, revision=self.revision), str) for n in names)

    def _refused(self, error: BaseException, name: str = "it") -> Unavailable:
        chain = list(_causes(error))
        codes = _statuses_in(error)
        if any(isinstance(one, errors.GatedRepoError) for one in chain):
            why = "it is gated; accept its terms on the Hub, then set HF_TOKEN or `hf auth login`"
        elif any(isinstance(one, errors.RevisionNotFoundError) for one in chain):
            why = f"it has no revision {self.revision}; give one of its branches, tags or commits"
        elif 429 in codes:
            why = "the Hub's rate limit is reached; wait some minutes, or set HF_TOKEN to raise it"
        elif codes & {401, 403, 404}:
            why = "the Hub does not show it; check its name and, if it is private, HF_TOKEN"
        elif huggingface_hub.constants.HF_HUB_OFFLINE:
            why = (
                f"{name} is not in the cache, and HF_HUB_OFFLINE is set; unset that to download it"
            )
        elif any(os.strerror(errno.ENOSPC) in str(one) for one in chain):
            cache = huggingface_hub.constants.HF_HUB_CACHE
            why = f"the disk that holds {cache} is full; free some space, or set HF_HUB_CACHE"
        else:
            first = next((one for one in chain[1:]), error)
            why = f"check the connection and the disk ({str(first).strip().partition(chr(10))[0]})"
        return Unavailable(f"cannot read the checkpoint {self.source}: {why}")


def _statuses_in(error: BaseException) -> set[int | None]:
    return {getattr(getattr(one, "response", None), "status_code", None) for one in _causes(error)}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
