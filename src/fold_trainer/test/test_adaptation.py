"""Architecture changes to the checkpoint that a run or a flywheel starts from."""

import pytest

from fold_core.errors import FoldbotError
from fold_trainer.flywheel import versions
from fold_trainer.flywheel.settings import PRESETS
from fold_trainer.flywheel.store import FolderStore
from fold_trainer.recipe import Adaptation
from fold_trainer.start import Start, adapt_network


def test_first_store_version_has_the_adapted_architecture(tiny_checkpoint, tmp_path):
    adapt = {"max_committed_steps": 6, "drop": ["future_heads"]}
    settings = PRESETS["small"].updated({"recipe": {"adapt": adapt}}, "test")
    store = FolderStore(tmp_path)

    versions.begin(store, tiny_checkpoint, settings)

    original = Start.of_checkpoint(tiny_checkpoint).network
    adapted = Start.of_checkpoint(store.version(0)).network
    assert adapted.architecture.max_committed_steps == 6
    assert not adapted.committed_projection.any()
    assert not adapted.flow_heads
    assert adapted.action_out.weight.equal(original.action_out.weight)


def test_existing_delay_conditioning_cannot_be_resized(tiny_checkpoint):
    original = Start.of_checkpoint(tiny_checkpoint).network
    adapted = adapt_network(original, Adaptation(max_committed_steps=6))

    with pytest.raises(FoldbotError, match="the checkpoint has max_committed_steps=6"):
        adapt_network(adapted, Adaptation(max_committed_steps=3))
