#!/usr/bin/env python3
"""Llamas and a BERT with random weights in real shapes, on a GPU. It checks xpu's results against those of transformers in `f32`, and
times xpu in turns with PyTorch, which is compiled, tuned and run as CUDA graphs. It takes the path of the benchmark `serve` of the
package `models`, and then the names of models if not all are wanted.

Several copies may run at once, and check their models side by side. Each tunes PyTorch and takes its times only while all others wait."""

import fcntl
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch._inductor.config
import transformers
from torch import Tensor, nn
from torch.nn import functional

DECODED, PROMPT, TURNS = 128, 2048, 7
# The greatest error in a logit or in an element of a vector, as a share of the greatest of those.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 8e-2}
Ask = Callable[[object], tuple[float, list[float]]]
# The copies share a lock on this file while they check a model, and hold it alone to time one.
LOCK = open(__file__, "rb")


class Shape(NamedTuple):
    dim: int
    layers: int
    heads: int
    kv_heads: int
    hidden: int
    vocabulary: int


SMALL, MEDIUM, LARGE = Shape(288, 6, 6, 6, 768, 32_000), Shape(2048, 22, 32, 4, 5632, 32_000), Shape(4096, 32, 32, 8, 14_336, 128_256)
MINILM = Shape(384, 6, 12, 12, 1536, 30_522)


class LlamaLayer(nn.Module):
    """Matrices with the same input are stacked, which saves PyTorch launches."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads, self.kv_heads, head_size = shape.heads, shape.kv_heads, shape.dim // shape.heads
        self.norms = nn.ModuleList(nn.RMSNorm(shape.dim, eps=1e-5) for _ in range(2))
        self.project = nn.Linear(shape.dim, (shape.heads + 2 * shape.kv_heads) * head_size, bias=False)
        self.merge = nn.Linear(shape.dim, shape.dim, bias=False)
        self.widen = nn.Linear(shape.dim, 2 * shape.hidden, bias=False)
        self.narrow = nn.Linear(shape.hidden, shape.dim, bias=False)
        for cache in ("keys", "values"):
            self.register_buffer(cache, torch.zeros(1, shape.kv_heads, DECODED, head_size))

    def forward(self, x: Tensor, turn: Tensor, position: Tensor | None, visible: Tensor | None) -> Tensor:
        """Takes a token with its position, or a whole prompt."""
        heads = self.project(self.norms[0](x)).view(1, len(x), self.heads + 2 * self.kv_heads, -1).transpose(1, 2)
        unturned, values = heads[:, : -self.kv_heads], heads[:, -self.kv_heads :]
        turned = unturned * turn[0] + unturned.roll(unturned.shape[-1] // 2, -1) * turn[1]
        queries, keys = turned[:, : self.heads], turned[:, self.heads :]
        if position is not None:
            self.keys[:, :, position], self.values[:, :, position] = keys, values
            keys, values = self.keys, self.values
        attended = functional.scaled_dot_product_attention(queries, keys, values, visible, is_causal=visible is None, enable_gqa=True)
        x = x + self.merge(attended.transpose(1, 2).reshape(x.shape))
        gate, gated = self.widen(self.norms[1](x)).chunk(2, dim=1)
        return x + self.narrow(functional.silu(gate) * gated)


class Llama(nn.Module):
    """All state stays on the device, so that a graph can repeat a call. Compiling a layer compiles all, in far less time."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.embedding = nn.Embedding(shape.vocabulary, shape.dim)
        self.layers = nn.ModuleList(LlamaLayer(shape) for _ in range(shape.layers))
        self.output = nn.Sequential(nn.RMSNorm(shape.dim, eps=1e-5), nn.Linear(shape.dim, shape.vocabulary, bias=False))
        pairs = shape.dim // shape.heads // 2
        angles = torch.arange(PROMPT).outer(10_000.0 ** (-torch.arange(pairs) / pairs))
        self.register_buffer("turns", torch.stack([angles.cos().repeat(1, 2), torch.hstack([-angles.sin(), angles.sin()])]))
        self.register_buffer("masks", torch.full((DECODED, DECODED), -torch.inf).triu(1))
        self.register_buffer("token", torch.tensor([1]))
        self.register_buffer("position", torch.tensor([0]))
        for layer in self.layers:
            layer.compile(dynamic=False)

    @torch.compile(dynamic=False)
    def begin(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.embedding(self.token), self.turns[:, self.position], self.masks[self.position][None, None]

    @torch.compile(dynamic=False)
    def end(self, x: Tensor) -> None:
        self.token.copy_(self.output(x).argmax(dim=1))
        self.position.copy_((self.position + 1) % DECODED)

    def decode(self) -> None:
        x, turn, visible = self.begin()
        for layer in self.layers:
            x = layer(x, turn, self.position, visible)
        self.end(x)

    def read(self, tokens: Tensor) -> None:
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, self.turns, None, None)
        self.end(x[-1:].clone())


class BertLayer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads, self.norms = shape.heads, nn.ModuleList(nn.LayerNorm(shape.dim) for _ in range(2))
        self.project, self.merge = nn.Linear(shape.dim, 3 * shape.dim), nn.Linear(shape.dim, shape.dim)
        self.network = nn.Sequential(nn.Linear(shape.dim, shape.hidden), nn.GELU(), nn.Linear(shape.hidden, shape.dim))
        self.compile(dynamic=False)

    def forward(self, x: Tensor, visible: Tensor) -> Tensor:
        queries, keys, values = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(queries, keys, values, visible[:, None, None])
        x = self.norms[0](x + self.merge(attended.transpose(1, 2).flatten(2)))
        return self.norms[1](x + self.network(x))


def wait_for_idle_gpu() -> None:
    """PyTorch chooses its kernels by timing them. On a GPU that others use it chooses badly, and decodes up to a fifth slower."""
    fcntl.flock(LOCK, fcntl.LOCK_UN)
    fcntl.flock(LOCK, fcntl.LOCK_EX)


def as_graph(step: Callable[[], object]) -> Callable[[], None]:
    # The first calls compile kernels and allocate workspaces, which a capture does not allow.
    for _ in range(3):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return graph.replay


@contextmanager
def served(model: transformers.PreTrainedModel) -> Iterator[Ask]:
    """xpu reads the checkpoint that transformers writes."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        with subprocess.Popen([sys.argv[1], folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

            def ask(request: object) -> tuple[float, list[float]]:
                print(json.dumps(request), file=server.stdin, flush=True)
                return json.loads(server.stdout.readline())

            yield ask


def check(name: str, dtype: torch.dtype, found: list[float], expected: Tensor) -> None:
    error, most = (torch.tensor(found) - expected.flatten()).abs().max().item(), expected.abs().max().item()
    print(f"{name}: off by {error:.1e}, of up to {most:.1f}", flush=True)
    if not error <= TOLERANCES[dtype] * most:
        sys.exit("that is too much")


def compare(name: str, count: int, ask: Ask, request: object, theirs: Callable[[], object]) -> None:
    def turn() -> tuple[float, float, float]:
        own, start = ask(request)[0], time.perf_counter()
        theirs()
        other = time.perf_counter() - start
        return count / own, count / other, other / own

    own, other, speed = (statistics.median(column) for column in zip(*[turn() for _ in range(2 + TURNS)][2:]))
    print(f"| {name} | {own:,.0f} | {other:,.0f} | {speed:.2f}× |", flush=True)


def llama(name: str, shape: Shape, dtype: torch.dtype, is_timed: bool = True) -> None:
    config = transformers.LlamaConfig(
        vocab_size=shape.vocabulary, hidden_size=shape.dim, intermediate_size=shape.hidden, num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads, num_key_value_heads=shape.kv_heads, tie_word_embeddings=False, max_position_embeddings=4096,
    )
    model, prompt = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype), random.choices(range(shape.vocabulary), k=PROMPT)
    with served(model) as ask:
        answer = [int(token) for token in ask({"answer": [prompt[:301], 64]})[1]]
        expected = model.float()(torch.tensor([prompt[:301] + answer[:-1]])).logits[0, 300:]
        del model
        check(f"{name}, logits", dtype, ask({"logits": [prompt[:301], *([token] for token in answer[:7])]})[1], expected[:8])
        best = expected.max(dim=1)
        print(f"{name}: {(best.indices == torch.tensor(answer)).sum()} of 64 tokens are the likeliest")
        check(f"{name}, logits of those tokens", dtype, expected[range(64), answer].tolist(), best.values)
        if not is_timed:
            return
        torch.set_default_dtype(dtype)
        peer, tokens = Llama(shape), torch.tensor(prompt)
        torch.set_default_dtype(torch.float32)
        wait_for_idle_gpu()
        decode, read = as_graph(peer.decode), as_graph(lambda: peer.read(tokens)) if shape != SMALL else None
        compare(f"{name}, tokens decoded", DECODED, ask, {"answer": [[1], DECODED]}, lambda: [(decode(), peer.token.item()) for _ in range(DECODED)])
        if read:
            compare(f"{name}, tokens of a prompt", PROMPT, ask, {"answer": [prompt, 1]}, lambda: (read(), peer.token.item()))


def bert(name: str, shape: Shape, dtype: torch.dtype) -> None:
    config = transformers.BertConfig(
        vocab_size=shape.vocabulary, hidden_size=shape.dim, intermediate_size=shape.hidden, num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
    )
    model = transformers.BertModel(config).to(dtype).eval()
    sentences = [random.choices(range(shape.vocabulary), k=random.randint(7, 64)) for _ in range(256)]
    padded = torch.tensor([sentence + [-1] * (64 - len(sentence)) for sentence in sentences], device="cpu")
    tokens = padded.to(model.device)

    def pooled(x: Tensor) -> Tensor:
        return (x * (tokens >= 0)[..., None]).sum(dim=1) / (tokens >= 0).sum(dim=1, keepdim=True)

    with served(model) as ask:
        expected = pooled(model.float()(tokens.clamp(min=0), attention_mask=tokens >= 0).last_hidden_state)
        check(f"{name}, vectors", dtype, ask({"vectors": sentences})[1], expected)
        layers, embeddings, vectors = [BertLayer(shape).to(dtype) for _ in range(shape.layers)], model.embeddings.to(dtype), torch.empty_like(expected)

        def forward() -> None:
            x, visible = embeddings(tokens.clamp(min=0)), tokens >= 0
            for layer in layers:
                x = layer(x, visible)
            vectors.copy_(pooled(x))

        wait_for_idle_gpu()
        embed = as_graph(forward)
        compare(f"{name}, sentences", 256, ask, {"vectors": sentences}, lambda: (tokens.copy_(padded), embed(), vectors.cpu()))


MODELS: dict[str, Callable[[str], None]] = {
    "24M-f32": lambda name: llama(name, SMALL, torch.float32),
    "1.1B-f16": lambda name: llama(name, MEDIUM, torch.float16),
    "1.1B-f32": lambda name: llama(name, MEDIUM, torch.float32, is_timed=False),
    "8B-bf16": lambda name: llama(name, LARGE, torch.bfloat16),
    "MiniLM-f32": lambda name: bert(name, MINILM, torch.float32),
    "MiniLM-f16": lambda name: bert(name, MINILM, torch.float16),
}


def main() -> None:
    # With this the compiler writes and fuses the matrix-vector products itself.
    torch._inductor.config.coordinate_descent_tuning = True
    torch._dynamo.config.recompile_limit = 64
    transformers.logging.disable_progress_bar()
    torch.manual_seed(1)
    random.seed(1)
    torch.set_grad_enabled(False)
    torch.set_default_device("cuda")
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}\n\n| A second | xpu | PyTorch | Speed |\n|---|---|---|---|")
    for name in sys.argv[2:] or MODELS:
        fcntl.flock(LOCK, fcntl.LOCK_SH)
        MODELS[name](name)
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
