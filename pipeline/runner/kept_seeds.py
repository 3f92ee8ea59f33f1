"""Copies of a pipeline's trained seeds. DVC deletes a stage's output first, so they lie in the cache."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from ..core.errors import DataError
from ..core.files import folder_digest, publishing, remove
from ..evaluation.results import StoredResult, Training

_POLICY = "policy"


class Pack(StoredResult):
    """What is known of some trained seeds, besides their policies."""

    FILE = "pack.json"

    training: Training
    updates_per_second: float
    runtime: dict[str, JsonValue]
    policy_digest: str | None = None  # of a kept seed


@dataclass(frozen=True)
class KeptSeeds:
    cache: Path
    key: str  # of all that decides a seed's result, but for its number and its pack

    def keep(self, pack: Pack, policies: Path) -> None:
        for seed in pack.training.seeds:
            with publishing(self._folder(seed.seed)) as draft:
                draft.mkdir()
                if seed.divergence is None:
                    shutil.copytree(policies / seed.folder, draft / _POLICY)
                training = pack.training.model_copy(update={"seeds": [seed]})
                own = {"training": training, "policy_digest": folder_digest(draft / _POLICY)}
                pack.model_copy(update=own).save(draft)

    def restore(self, number: int, policies: Path) -> Pack | None:
        """Copy its policy into `policies`. None if the seed is absent or damaged."""
        folder = self._folder(number)
        with suppress(DataError):
            pack = Pack.load(folder)
            if pack.policy_digest == folder_digest(folder / _POLICY):
                for seed in pack.training.healthy:
                    shutil.copytree(folder / _POLICY, policies / seed.folder)
                return pack
        return None

    def drop(self, number: int) -> None:
        remove(self._folder(number))

    def _folder(self, number: int) -> Path:
        return self.cache / "seeds" / f"{self.key}-{number}"
