"""The time from three 640x480 frames on the host to a chunk on the host, with ten Euler steps.

All have random weights. `small` and `medium` run with one CPU thread, guided and with three
candidates, beside the same network run plainly. The others stand beside LeRobot's pi0.5.
"""

import functools

import numpy as np
import torch

from fold_bringup.bench.trial import OUR_OWN, Figures, Trial, median_s, timed_s
from fold_bringup.bench.weights import (
    LEROBOT_CAMERAS,
    lerobot_pi05,
    noting_memory,
    random_network,
    save_random_checkpoint,
)
from fold_core.arm import HOME_RAD
from fold_core.garments import GarmentType
from fold_core.knobs import Knobs
from fold_core.planning import Request
from fold_core.robot import CAMERAS, Observation
from fold_policy import checkpoint
from fold_policy.architecture import PRESETS
from fold_policy.card import CARD_FILE, SHIPPED, Card
from fold_policy.policy import MIN_FLOAT8_CAPABILITY, Policy
from fold_policy.sampler import step_times

# All three are drawn and scored. Taking the first rules out a second draw, which depends on luck.
GUIDED = Knobs(guidance_scale=2, candidates=3, pick_at_random=True)


def ours(trial: Trial) -> Figures:
    if trial.preset in OUR_OWN:
        return _times(_on_one_core(trial), 50 * trial.size, headline="guided_s")
    figures, exact_chunk = _measure_variant(trial, {"precision": "bfloat16"})
    for name, settings in _list_variants(checkpoint.pick_device(trial.device)).items():
        variant, chunk = _measure_variant(trial, settings)
        errors = abs(chunk - exact_chunk)
        figures[name] = variant | {"mean_error_std": errors.mean(), "most_std": errors.max()}
    return figures


def _list_variants(device: torch.device) -> dict[str, dict[str, str]]:
    if device.type != "cuda":
        return {"int8": {"precision": "int8"}}
    variants = {"triton": {"precision": "bfloat16", "compiled": "triton"}}
    if torch.cuda.get_device_capability() >= MIN_FLOAT8_CAPABILITY:
        variants["float8"] = {"precision": "float8", "compiled": "triton"}
    return variants


def _measure_variant(trial: Trial, settings: dict[str, str]) -> tuple[Figures, np.ndarray]:
    """Also return a plain chunk, in standard deviations of the actions."""
    device = checkpoint.pick_device(trial.device)
    on_gpu = device.type == "cuda"
    figures: Figures = {}
    with noting_memory(device, figures):
        policy = _random_policy(trial, device, settings)
        figures["warm_up_s"] = timed_s(policy.warm_up) if on_gpu else 0
        figures |= _times(policy, _repeats(trial), headline="guided_s" if on_gpu else "plain_s")
    return figures, policy.plan(request_with(Knobs())).chunk_rad / policy.statistics.offset_std


def peer(trial: Trial) -> Figures:
    if trial.preset in OUR_OWN:
        policy = _on_one_core(trial, "compiled=false", "precision=float32")
        work = functools.partial(one_at_a_time, policy, request_with(GUIDED))
        return {"seconds": median_s(work, 50 * trial.size)}
    from lerobot.policies.utils import prepare_observation_for_inference

    device = checkpoint.pick_device(trial.device)
    frames = dict(zip(LEROBOT_CAMERAS, request_with(Knobs()).observation.images, strict=True))
    figures: Figures = {}
    with noting_memory(device, figures):
        pi05, batch = lerobot_pi05(device)

        def plan() -> torch.Tensor:
            observation = prepare_observation_for_inference(dict(frames), device)
            return pi05.predict_action_chunk(batch | observation).cpu()

        for _ in range(3 if device.type == "cuda" else 0):  # compile, and record the graphs
            plan()
        figures["seconds"] = median_s(plan, _repeats(trial))
    return figures


@torch.inference_mode()
def one_at_a_time(policy: Policy, request: Request) -> list[torch.Tensor]:
    """Each candidate's normalised chunk, from one prefix. Leaving out anchors only favours it."""
    network, knobs, order = policy.network, request.knobs, policy.order(request)
    inputs, chunks = policy.inputs(request), []
    prefix = network.encode(inputs)
    to_tensor = functools.partial(torch.as_tensor, device=inputs.state.device)

    def velocity(x: torch.Tensor, time: float, advantaged: bool) -> torch.Tensor:
        branch = to_tensor([[advantaged]])
        condition = network.condition(to_tensor([[time]]), inputs.garment[:, None], branch)
        modulation, visible = network.expert.modulate(condition), network.visible(prefix, branch)
        out = network.denoise(x, modulation, prefix.cache, visible)
        return network.velocity(out, x, to_tensor(time))

    for noise in order.noise(knobs.candidates):
        x = to_tensor(noise)[None, None] * knobs.temperature**0.5
        for time in step_times(knobs.euler_steps)[:-1].tolist():
            guided = velocity(x, time, False).lerp(velocity(x, time, True), knobs.guidance_scale)
            x = x - guided / knobs.euler_steps
        chunks.append(x[0, 0].cpu())
    return chunks


def _repeats(trial: Trial) -> int:
    return trial.size * (50 if checkpoint.pick_device(trial.device).type == "cuda" else 3)


def request_with(knobs: Knobs) -> Request:
    images = np.random.default_rng(0).integers(
        256, size=(len(CAMERAS), 480, 640, 3), dtype=np.uint8
    )
    anchors_rad = np.tile(HOME_RAD, (knobs.anchor_steps, 1))
    return Request(Observation(list(images), HOME_RAD), GarmentType.TOP_LONG, anchors_rad, knobs, 0)


def _times(policy: Policy, repeats: int, *, headline: str) -> Figures:
    times_s = {
        name: median_s(functools.partial(policy.plan, request_with(knobs)), repeats)
        for name, knobs in (("plain_s", Knobs()), ("guided_s", GUIDED))
    }
    return {"seconds": times_s[headline]} | times_s


def _on_one_core(trial: Trial, *overrides: str) -> Policy:
    """Loaded from a folder, so that it takes the precision that a user's would."""
    torch.set_num_threads(1)
    save_random_checkpoint(trial.folder, PRESETS[trial.preset], halved=False)
    return Policy.load(trial.folder, overrides, trial.device)


def _random_policy(trial: Trial, device: torch.device, settings: dict[str, str]) -> Policy:
    changes = {"architecture": PRESETS[trial.preset], **settings}
    card = Card.load(SHIPPED / CARD_FILE).model_copy(update=changes)
    network = random_network(card.architecture, device, halved=True)
    return Policy(card, network, checkpoint.load_statistics(SHIPPED))
