"""The operations that transformer layers are made of, in plain torch.

A device backend subclasses `Operations` and is tested against it, one method at a time.

B is the batch, P the prefix tokens, M the chunks that share one prefix (flow draws, candidates
and guidance branches), T the query tokens, H the heads and d their size.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

EPSILON = 1e-6
_MAX_FLOAT32_KEY_COUNT = 128

type Rope = tuple[Tensor, Tensor]  # cosines and sines, each (..., tokens, 1, d / 2)


class RmsNorm(NamedTuple):
    """Float32 parameters, each (width,) or, for each chunk, (B, M, 1, width)."""

    gain: Tensor
    shift: Tensor | None = None

    def apply(self, x: Tensor) -> Tensor:
        unit = functional.rms_norm(x.float(), x.shape[-1:], eps=EPSILON)
        if self.shift is None:
            return (unit * self.gain).to(x.dtype)
        return torch.addcmul(self.shift, unit, self.gain).to(x.dtype)


class Operations:
    def project_heads(self, x: Tensor, qkv: nn.Linear, rope: Rope) -> tuple[Tensor, Tensor, Tensor]:
        """Return queries (..., T, H, d), and keys and values (..., T, d), after RoPE."""
        cos, sin = rope
        heads = qkv(x).unflatten(-1, (-1, 2 * cos.shape[-1]))
        low, high = heads[..., :-1, :].chunk(2, -1)  # a compiler vectorises slices, but not a roll
        halves = low * cos - high * sin, high * cos + low * sin
        rotated = torch.cat([half.to(heads.dtype) for half in halves], -1)
        return rotated[..., :-1, :], rotated[..., -1, :], heads[..., -1, :]

    def attend_prefix(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, xsa: bool) -> Tensor:
        """Return (B, T, H, d) for the last T of P tokens.

        `q` is (B, T, H, d), `k` and `v` are (B, P, d), and `mask` is (B, T, P) bool.
        """
        _, query_count, head_count, _ = q.shape
        attended = attend(
            q.transpose(1, 2).contiguous(),  # the CPU's kernel is slower on strides
            k.contiguous().unsqueeze(1).expand(-1, head_count, -1, -1),
            v.contiguous().unsqueeze(1).expand(-1, head_count, -1, -1),
            mask[:, None],
        ).transpose(1, 2)
        return _exclude_own_values(attended, v[:, -query_count:]) if xsa else attended

    def attend_chunks(
        self,
        q: Tensor,  # (B, M, T, H, d)
        k: Tensor,  # (B, M, T, d)
        v: Tensor,
        prefix_keys: Tensor,  # (B, P, d)
        prefix_values: Tensor,
        visible: Tensor,  # (B, M, P) bool
        xsa: bool,
    ) -> Tensor:
        """Each chunk attends to itself and to the prefix, which is never copied for it."""
        batch_size, chunk_count, token_count, head_count, head_size = q.shape
        rows = (q * head_size**-0.5).flatten(2, 3)
        prefix_scores = rows.flatten(1, 2) @ prefix_keys.mT
        prefix_scores = prefix_scores.view(batch_size, chunk_count, token_count * head_count, -1)
        prefix_scores = prefix_scores + torch.where(visible, 0.0, -torch.inf).unsqueeze(2)
        weights = torch.cat([prefix_scores, rows @ k.mT], -1).softmax(-1).to(v.dtype)
        on_prefix, on_chunk = weights.split([prefix_keys.shape[1], token_count], -1)
        from_prefix = (on_prefix.flatten(1, 2) @ prefix_values).view(q.shape)
        attended = from_prefix + (on_chunk @ v).view(q.shape)
        return _exclude_own_values(attended, v) if xsa else attended

    def project_gelu(self, x: Tensor, up: nn.Linear) -> Tensor:
        return functional.gelu(up(x), approximate="tanh")

    def project_geglu(self, x: Tensor, gate_up: nn.Linear) -> Tensor:
        """Return gelu(gate) * up. `gate_up` outputs the two side by side."""
        gate, up = gate_up(x).chunk(2, -1)
        if not torch.compiler.is_compiling():
            return functional.gelu(gate, approximate="tanh") * up
        wide = gate.float()  # the same function, without the tanh that a CPU is slow at
        gelu = wide * (math.sqrt(8 / math.pi) * (wide + 0.044715 * wide**3)).sigmoid()
        return (gelu * up).to(up.dtype)

    def add_and_rms_norm(
        self, x: Tensor, features: Tensor, linear: nn.Linear, gate: Tensor | None, norm: RmsNorm
    ) -> tuple[Tensor, Tensor]:
        """Return x + gate * linear(features), and that normalised. `gate` is like `norm.gain`."""
        update = linear(features)
        x = x + update if gate is None else torch.addcmul(x, gate, update)
        return x, norm.apply(x)

    def add_and_layer_norm(
        self, x: Tensor, features: Tensor, linear: nn.Linear, norm: nn.LayerNorm
    ) -> tuple[Tensor, Tensor]:
        """Return x + linear(features), and that normalised."""
        x = x + linear(features)
        return x, norm(x)


class TransformerLayer(nn.Module):
    """A backend replaces `operations`. `forward` takes and returns the residual stream together
    with its normalised copy, so that each addition can fuse with the norm after it.
    """

    operations = Operations()

    def get_linear_names(self) -> list[str]:
        return [name for name, child in self.named_children() if isinstance(child, nn.Linear)]


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """Scaled dot-product attention. Each tensor is (batch, heads, tokens, size)."""
    if q.device.type != "cpu" or k.shape[2] > _MAX_FLOAT32_KEY_COUNT:
        return functional.scaled_dot_product_attention(q, k, v, mask)
    with torch.autocast("cpu", enabled=False):  # at this size, bfloat16's is ten times slower
        attended = functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), mask)
    return attended.to(v.dtype)


def _exclude_own_values(attended: Tensor, own_values: Tensor) -> Tensor:
    """XSA: remove from (..., H, d) outputs their component along the token's (..., d) value."""
    y = attended.float()
    v = own_values.float().unsqueeze(-2)
    component = (y * v).sum(-1, keepdim=True) / (v.square().sum(-1, keepdim=True) + EPSILON)
    return (y - v * component).to(attended.dtype)
