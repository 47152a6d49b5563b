#!/usr/bin/env python3
"""`generate` and `embed` on the host, in turns with transformers and sentence-transformers on the same cores. It takes the folder
that has the two commands, and prints medians."""

import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

LLAMA, BERT = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
TURNS, TOKENS = 5, 64
WORDS = "a the small old river city runs under over every green market price reads letters slowly before winter comes".split()


def ours(command: str, row: str, arguments: list[str], text: str | None = None) -> float:
    """The rate in the line of its notes that has this word."""
    line = [Path(sys.argv[1]) / command, *arguments]
    done = subprocess.run(line, input=text, env=os.environ | {"XPU_DEVICE": "host"}, capture_output=True, text=True, check=True)
    return float(re.findall(rf"{row}.* ([\d.]+) a second", done.stderr)[0])


def rate(count: int, work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return count / (time.perf_counter() - start)


def decoding(model: PreTrainedModel, prompt: torch.Tensor) -> float:
    """A bare loop, which is faster than `generate`."""
    results = [model(prompt, logits_to_keep=1)]

    def step() -> None:
        last = results.pop()
        results.append(model(last.logits.argmax(dim=-1), past_key_values=last.past_key_values))

    return rate(TOKENS, lambda: [step() for _ in range(TOKENS)])


def compare(name: str, own: Callable[[], float], theirs: Callable[[], float]) -> None:
    theirs()
    turns = [(own(), theirs()) for _ in range(TURNS)]
    first, second, speed = (statistics.median(column) for column in zip(*((a, b, a / b) for a, b in turns)))
    print(f"| {name} | {first:.1f} | {second:.1f} | {speed:.2f}× |", flush=True)


def main() -> None:
    torch.set_grad_enabled(False)
    random.seed(1)
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n\n| A second | xpu | PyTorch | Speed |\n|---|---|---|---|")
    tokenizer, story, long = AutoTokenizer.from_pretrained(LLAMA), "Once upon a time", " ".join(random.choices(WORDS, k=512))
    short_tokens, long_tokens = (tokenizer(text, return_tensors="pt")["input_ids"] for text in (story, long))
    for weights, dtype in [("f32", torch.float32), ("bf16", torch.bfloat16), ("f16", torch.float16), ("i8", torch.bfloat16)]:
        model, options = AutoModelForCausalLM.from_pretrained(LLAMA, dtype=dtype), ["--raw", "--weights", weights, "--tokens"]
        own = partial(ours, "generate", f"answer: {TOKENS}", [*options, str(TOKENS), story])
        compare(f"Tokens decoded, `{weights}`", own, partial(decoding, model, short_tokens))
        if weights == "f32":
            theirs = partial(rate, long_tokens.numel(), partial(model, long_tokens, logits_to_keep=1))
            compare(f"Tokens of a prompt of {long_tokens.numel()}", partial(ours, "generate", "prompt", [*options, "1", long]), theirs)
    sentences = [" ".join(random.choices(WORDS, k=random.randint(5, 60))) for _ in range(256)]
    theirs = partial(rate, len(sentences), partial(SentenceTransformer(BERT, device="cpu").encode, sentences))
    compare("Sentences embedded", partial(ours, "embed", "lines", ["-"], "\n".join(sentences)), theirs)


if __name__ == "__main__":
    main()
