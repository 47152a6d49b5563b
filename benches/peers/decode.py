#!/usr/bin/env python3
"""Greedy decoding of Llamas with random weights on a GPU, in tokens a second: by the `generate` whose path is given, and by PyTorch
as one CUDA graph, without and with its compiler, tuned. Both sides read each token back."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import tokenizers
import torch
import torch._inductor.config
import transformers
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 32_000
CONTEXT = 128


class Shape(NamedTuple):
    dim: int
    layers: int
    heads: int
    kv_heads: int
    hidden: int
    dtype: torch.dtype


MODELS = {"small": Shape(288, 6, 6, 6, 768, torch.float32), "big": Shape(2048, 22, 32, 4, 5632, torch.float16)}


class Layer(nn.Module):
    """Attention and a SwiGLU network. Matrices with the same input are stacked, which saves PyTorch launches."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads, self.kv_heads, head_size = shape.heads, shape.kv_heads, shape.dim // shape.heads
        self.norms = nn.ModuleList(nn.RMSNorm(shape.dim, eps=1e-5) for _ in range(2))
        self.project = nn.Linear(shape.dim, (shape.heads + 2 * shape.kv_heads) * head_size, bias=False)
        self.merge = nn.Linear(shape.dim, shape.dim, bias=False)
        self.widen = nn.Linear(shape.dim, 2 * shape.hidden, bias=False)
        self.narrow = nn.Linear(shape.hidden, shape.dim, bias=False)
        for cache in ("keys", "values"):
            self.register_buffer(cache, torch.zeros(1, shape.kv_heads, CONTEXT, head_size))

    def forward(self, x: Tensor, position: Tensor, turn: Tensor, visible: Tensor) -> Tensor:
        heads = self.project(self.norms[0](x)).view(1, self.heads + 2 * self.kv_heads, 1, -1)
        unturned, value = heads[:, : -self.kv_heads], heads[:, -self.kv_heads :]
        turned = unturned * turn[0] + unturned.roll(unturned.shape[-1] // 2, -1) * turn[1]
        self.keys[:, :, position], self.values[:, :, position] = turned[:, self.heads :], value
        attended = functional.scaled_dot_product_attention(turned[:, : self.heads], self.keys, self.values, visible, enable_gqa=True)
        x = x + self.merge(attended.flatten(1))
        both = self.widen(self.norms[1](x)).view(2, -1)
        return x + self.narrow(functional.silu(both[:1]) * both[1:])


class Decoder(nn.Module):
    """Each call decodes one token. All state stays on the device, so that a graph can repeat the call."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, shape.dim)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.output = nn.Sequential(nn.RMSNorm(shape.dim, eps=1e-5), nn.Linear(shape.dim, VOCABULARY, bias=False))
        pairs = shape.dim // shape.heads // 2
        angles = torch.arange(CONTEXT).outer(10_000.0 ** (-torch.arange(pairs) / pairs))
        self.register_buffer("turns", torch.stack([angles.cos().repeat(1, 2), torch.hstack([-angles.sin(), angles.sin()])]))
        self.register_buffer("causal", torch.ones(CONTEXT, CONTEXT, dtype=torch.bool).tril())
        self.register_buffer("token", torch.tensor([1]))
        self.register_buffer("position", torch.tensor([0]))

    def forward(self) -> None:
        x, turn, visible = self.embedding(self.token), self.turns[:, self.position], self.causal[self.position][None, None]
        for layer in self.layers:
            x = layer(x, self.position, turn, visible)
        self.token.copy_(self.output(x).argmax(dim=1))
        self.position += 1


def tokens_a_second(decoder: Decoder, step: Callable[[], None]) -> float:
    # The first calls compile kernels and allocate workspaces, which a capture does not allow.
    decoder.position.zero_()
    for _ in range(3):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    rates = []
    for _ in range(3):
        decoder.position.zero_()
        start = time.perf_counter()
        for _ in range(CONTEXT):
            graph.replay()
            decoder.token.item()
        rates.append(CONTEXT / (time.perf_counter() - start))
        assert decoder.position.item() == CONTEXT
    return max(rates)


def ours(generate: str, shape: Shape) -> float:
    """`generate` reads a checkpoint that transformers writes, on the default device of PyTorch."""
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, hidden_size=shape.dim, intermediate_size=shape.hidden, num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads, num_key_value_heads=shape.kv_heads, tie_word_embeddings=False, eos_token_id=None,
    )
    with tempfile.TemporaryDirectory() as folder:
        transformers.LlamaForCausalLM(config).to(shape.dtype).save_pretrained(folder)
        words = tokenizers.models.WordLevel({str(token): token for token in range(VOCABULARY)}, unk_token="0")
        tokenizers.Tokenizer(words).save(f"{folder}/tokenizer.json")
        command = [generate, "--model", folder, "--tokens", str(CONTEXT), "1"]
        notes = (subprocess.run(command, capture_output=True, text=True, check=True).stderr for _ in range(3))
        return max(float(re.findall(rf"answer: {CONTEXT} tokens, ([\d.]+)", own)[0]) for own in notes)


def main() -> None:
    # With this the compiler writes and fuses the matrix-vector products itself.
    torch._inductor.config.coordinate_descent_tuning = True
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    for name, shape in MODELS.items():
        with torch.device("cuda"):
            own, decoder = ours(sys.argv[1], shape), Decoder(shape).to(shape.dtype)
        plain, compiled = (tokens_a_second(decoder, step) for step in (decoder, torch.compile(decoder, dynamic=False)))
        print(f"{name}: xpu {own:.0f}, PyTorch {plain:.0f} as a graph and {compiled:.0f} compiled too", flush=True)


if __name__ == "__main__":
    main()
