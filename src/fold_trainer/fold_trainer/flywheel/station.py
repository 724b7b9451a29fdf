"""The station role: puts a rig's bags in the store."""

import hashlib
import re
import time
from pathlib import Path

from fold_dagger.shelf import find_bags
from fold_trainer.flywheel.store import Store

GRACE_S = 60  # a store cannot forget, so the operator gets this long to discard a bag


def upload_bags(store: Store, folder: Path, grace_s: float = GRACE_S) -> list[str]:
    """Returns the names of those that were new."""
    there, ready = set(store.names("bags")), {}
    for bag in find_bags(folder, quietly=True):
        closed = bag / "metadata.yaml"
        if closed.exists() and time.time() - closed.stat().st_mtime >= grace_s:
            # Two stations may give different bags one name.
            digest = hashlib.sha256(closed.read_bytes()).hexdigest()[:8]
            ready[f"{digest}_{re.sub(r'[^A-Za-z0-9_-]', '_', bag.name)[:80]}"] = bag
    new = {name: bag for name, bag in ready.items() if name not in there}
    store.put("bags", new)
    return list(new)
