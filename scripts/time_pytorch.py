"""The PyTorch peer of the embedder's benchmarks: bfloat16, batched by length.

Usage: time_pytorch.py MODEL_FOLDER THREADS

Each line on stdin is a JSON list of token id lists; a decoder's first id is the lead. Each line on
stdout gives the seconds that their vectors took, and the first vector.
"""

import json
import sys
import time
from collections import defaultdict

import torch
from transformers import AutoModel, PreTrainedModel

BATCH_TOKENS = 1024


@torch.inference_mode()
def embed(model: PreTrainedModel, inputs: list[list[int]]) -> torch.Tensor:
    by_length: dict[int, list[int]] = defaultdict(list)
    for index, tokens in enumerate(inputs):
        by_length[len(tokens)].append(index)
    lead = 0 if model.config.model_type == "bert" else 1
    vectors = torch.empty(len(inputs), model.config.hidden_size)
    for length, indices in by_length.items():
        size = max(1, BATCH_TOKENS // length)
        for start in range(0, len(indices), size):
            batch = indices[start : start + size]
            states = model(torch.tensor([inputs[i] for i in batch]), use_cache=False).last_hidden_state
            vectors[batch] = states[:, lead:].float().mean(dim=1)
    return vectors


def main() -> None:
    folder, threads = sys.argv[1:]
    torch.set_num_threads(int(threads))
    model = AutoModel.from_pretrained(folder, dtype=torch.bfloat16)
    for line in sys.stdin:
        inputs = json.loads(line)
        start = time.perf_counter()
        vectors = embed(model, inputs)
        seconds = time.perf_counter() - start
        print(json.dumps({"seconds": seconds, "first": vectors[0].tolist()}), flush=True)


if __name__ == "__main__":
    main()
