"""FAST action tokens: a chunk's cosine transform, rounded, then byte-pair encoded."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy.fft import dct
from tokenizers import Tokenizer, models, trainers

from fold_core.errors import FoldbotError, reading
from fold_core.files import read_json, write_json

FAST_FILE = "fast_tokenizer.json"
MAX_TOKENS = 50

_SCALE = 10
# No coefficient of 30 values in [-1, 1] passes sqrt(30), so this alphabet spells every chunk.
_LARGEST = 55
_FIRST_LETTER = 0x100 + _LARGEST


@dataclass(frozen=True)
class FastTokenizer:
    low: np.ndarray  # (12,) the 1st and 99th percentiles of the offsets from the state
    high: np.ndarray
    merges: Tokenizer

    @classmethod
    def fit(cls, offsets: np.ndarray, vocabulary: int) -> Self:
        """From (n, HORIZON, 12) chunks, each less the state that it started from."""
        alphabet = [chr(_FIRST_LETTER + value) for value in range(-_LARGEST, _LARGEST + 1)]
        if vocabulary < len(alphabet):
            raise FoldbotError(f"fast_vocabulary must be 0, or at least {len(alphabet)}")
        low, high = np.quantile(offsets, [0.01, 0.99], axis=(0, 1))
        tokenizer = cls(low, high, Tokenizer(models.BPE()))
        trainer = trainers.BpeTrainer(
            vocab_size=vocabulary, min_frequency=2, initial_alphabet=alphabet, show_progress=False
        )
        tokenizer.merges.train_from_iterator(tokenizer.spell(offsets), trainer)
        return tokenizer

    def spell(self, offsets: np.ndarray) -> list[str]:
        """One letter for each coefficient, the lowest frequency of every joint first."""
        span = self.high - self.low
        moves = span > 1e-4
        scaled = 2 * (offsets.clip(self.low, self.high) - self.low) / np.where(moves, span, 1) - 1
        coefficients = np.rint(_SCALE * dct(scaled * moves, axis=1, norm="ortho")).astype(int)
        return ["".join(map(chr, _FIRST_LETTER + chunk.ravel())) for chunk in coefficients]

    def encode(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ids (n, MAX_TOKENS), cut or padded with zeros, and which of them are real."""
        tokens = np.full((len(offsets), MAX_TOKENS), -1)
        for row, encoding in zip(
            tokens, self.merges.encode_batch(self.spell(offsets)), strict=True
        ):
            row[: len(encoding.ids)] = encoding.ids[:MAX_TOKENS]
        return tokens.clip(0), tokens >= 0

    def save(self, folder: Path) -> None:
        bounds = {"low": self.low.tolist(), "high": self.high.tolist()}
        write_json(folder / FAST_FILE, bounds | {"merges": json.loads(self.merges.to_str())})

    @classmethod
    def load(cls, folder: Path) -> Self:
        with reading(folder / FAST_FILE):
            stored = read_json(folder / FAST_FILE)
            merges = Tokenizer.from_buffer(json.dumps(stored["merges"]).encode())
            return cls(np.array(stored["low"]), np.array(stored["high"]), merges)
