"""What spawned processes have to import by name."""

from fold_trainer.train import train


def train_both_ways(recipe, folder):
    train(recipe, folder / "ddp", "cpu", 1)
    for _ in range(2):  # the second time, it restores its shards and finds nothing left to do
        train(recipe.updated({"shard": True}, "test"), folder / "fsdp", "cpu", 1)
