"""What a benchmark reports, and that its two sides do the same work. No test here is timed."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fold_bringup.bench import inference, trial
from fold_core.errors import FoldbotError
from fold_policy.policy import Policy


def test_the_plain_peer_draws_the_same_candidates_as_the_sampler(tiny_checkpoint):
    policy = Policy.load(tiny_checkpoint, device="cpu")
    request = replace(inference.request_with(inference.GUIDED), anchors_rad=np.empty((0, 12)))
    prefix = policy.sampler.encode(policy.inputs(request))
    [(drawn, _)] = policy.sampler.sample(prefix, [policy.order(request)])
    theirs = torch.stack(inference.one_at_a_time(policy, request))
    np.testing.assert_allclose(theirs, drawn.chunks, atol=1e-4)


def test_sides_that_ran_apart_are_joined_only_if_they_ran_the_same_trial(tmp_path, monkeypatch):
    sides = SimpleNamespace(ours=lambda _: {"seconds": 2}, peer=lambda _: {"seconds": 5})
    monkeypatch.setitem(sys.modules, "fold_bringup.bench.sums", sides)

    def speedup(side, size=1):
        trial.run("sums", [side], tmp_path, "small", "cpu", size)
        return json.loads((tmp_path / "result.json").read_text())["speedup"]

    assert [speedup("ours"), speedup("peer"), speedup("peer", size=2)] == [None, 2.5, None]
    sides.peer = lambda _: __import__("no_such_peer")
    with pytest.raises(FoldbotError, match=r"needs no_such_peer\. Add --only ours"):
        speedup("peer")
