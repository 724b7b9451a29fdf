"""Checkpoints on the Hugging Face Hub, down and up."""

import re
from pathlib import Path

import huggingface_hub
from httpx2 import HTTPError
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from fold_core.errors import FoldbotError
from fold_policy.card import CARD_FILE, SHIPPED, Card

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
# Not the optimiser state and older steps that a training run leaves beside the weights.
_WANTED = ["*.json", "*.safetensors", "params/*"]
_UNWANTED = ["train_state/*", "*/train_state/*", "*/params/*", "*/assets/*", "*/*.safetensors"]
# hf_xet moves large files, and raises these built-in exceptions when a transfer fails.
TRANSFER_ERRORS = (ConnectionError, TimeoutError, RuntimeError, HTTPError)


def describe_refusal(repo_id: str, error: Exception) -> str:
    """Return the message for a write that the Hub rejected, with the remedy for its cause."""
    cause = getattr(error, "server_message", None) or str(error).strip().partition("\n")[0]
    remedy = "Check the name, and log in with a write token: `hf auth login`"
    if "storage limit" in cause.lower():
        remedy = "The account's storage quota is full: free some or raise it, then run this again"
    return f"the Hub refused {repo_id}: {cause.rstrip('.')}. {remedy}"


def local_folder(name: str) -> Path:
    """`shipped`, the folder called `name` or else, for `owner/name[@revision]`, its download."""
    if name == "shipped":
        return SHIPPED
    path, hub_id = Path(name).expanduser(), _HUB_ID.fullmatch(name)
    if path.is_dir():
        return path.resolve()
    # `runs/typo` is a mistyped path, and its name should not be sent to a server.
    if not hub_id or path.parent.is_dir():
        raise FoldbotError(f"{name} is not a folder. Give a folder, or a Hub id such as owner/name")
    try:
        return Path(
            huggingface_hub.snapshot_download(
                hub_id["repo"],
                revision=hub_id["revision"],
                allow_patterns=_WANTED,
                ignore_patterns=_UNWANTED,
            )
        )
    except (HfHubHTTPError, LocalEntryNotFoundError, ValueError) as error:
        raise FoldbotError(
            f"{name} is not a folder, and the Hub did not supply it: {str(error).splitlines()[0]} "
            "Check the name and the network; a private repository needs `hf auth login`"
        ) from None
    except TRANSFER_ERRORS as error:
        raise FoldbotError(
            f"the download of {name} failed: {error!r}. Check the network and try again"
        ) from None


def push(folder: Path, repo_id: str, *, public: bool = False) -> str:
    """Upload one of our checkpoints and its model card in one commit, and return its URL."""
    card = Card.load(folder / CARD_FILE)
    readme = folder / "README.md"
    files: dict[str, Path | bytes] = {
        path.name: path for pattern in ("*.json", "*.safetensors") for path in folder.glob(pattern)
    }
    files[readme.name] = readme if readme.exists() else model_card(card, repo_id).encode()
    api = huggingface_hub.HfApi()
    try:
        api.create_repo(repo_id, private=not public, exist_ok=True)
        additions = [huggingface_hub.CommitOperationAdd(*item) for item in files.items()]
        return api.create_commit(repo_id, additions, commit_message="Upload policy").commit_url
    except (HfHubHTTPError, ValueError) as error:
        raise FoldbotError(describe_refusal(repo_id, error)) from None
    except TRANSFER_ERRORS as error:
        raise FoldbotError(
            f"the upload to {repo_id} failed: {error!r}. Check the network and try again"
        ) from None


def model_card(card: Card, repo_id: str) -> str:
    size = card.architecture
    return f"""---
library_name: foldbot
pipeline_tag: robotics
tags: [so101, garment-folding, flow-matching]
---

# {repo_id}

A foldbot policy that folds garments with two SO-101 arms.

```bash
./foldbot demo --checkpoint {repo_id}
```

| | |
|---|---|
| Cameras | {", ".join(card.cameras)}, fitted to {size.vision.image[1]} x {size.vision.image[0]} |
| Rate | {card.rate_hz} Hz |
| Joint units | {card.units} |
| Towers | {size.depth} layers; prefix width {size.prefix.width}, expert width {size.expert.width} |
| Trained heads | {", ".join(card.trained_heads)} |

`{CARD_FILE}` holds the whole architecture and the knobs for each garment type.
"""
