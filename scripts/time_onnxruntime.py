"""The ONNX Runtime peers of the embedder's benchmarks.

Usage: time_onnxruntime.py MODEL_FOLDER THREADS float32|blocks|dynamic

It builds the model's graph from ONNX Runtime's fused operators, as that project's own optimizer
and model builder do. "blocks" has 8-bit weights and activations in blocks of 64, and "dynamic" is
quantize_dynamic, per channel. It reads and writes lines as time_pytorch.py does. A decoder's first
id is the lead, which is left out of the mean.
"""

import json
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches numpy bfloat16)
import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from safetensors.numpy import load_file

BATCH_TOKENS = 1024
BLOCK = 64
FUSED = "com.microsoft"


class Graph:
    """A graph under construction, and the model that it is for."""

    def __init__(self, folder: Path, precision: str) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        self.weights = {name: value.astype(np.float32) for name, value in load_file(folder / "model.safetensors").items()}
        self.precision = precision
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def weight(self, name: str) -> str:
        return self.constant(self.weights[name])

    def joined(self, *names: str) -> np.ndarray:
        return np.concatenate([self.weights[name] for name in names])

    def add(self, operator: str, *inputs: str, outputs: int = 1, **attributes: str | float) -> list[str]:
        name = f"node{len(self.nodes)}"
        results = [f"{name}.{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(operator, inputs, results, name, **attributes))
        return results

    def multiply(self, x: str, *names: str) -> str:
        matrix = self.joined(*(name + ".weight" for name in names))
        if self.precision != "blocks":
            return self.add("MatMul", x, self.constant(matrix.T))[0]
        blocks = matrix.reshape(len(matrix), -1, BLOCK)
        scales = np.maximum(np.abs(blocks).max(axis=2), 1e-30) / 127
        rounded = (np.rint(blocks / scales[:, :, None]) + 128).astype(np.uint8)
        return self.add(
            "MatMulNBits", x, self.constant(rounded), self.constant(scales),
            domain=FUSED, N=matrix.shape[0], K=matrix.shape[1], bits=8, block_size=BLOCK, accuracy_level=4,
        )[0]

    def encoder(self) -> str:
        heads, epsilon = self.config["num_attention_heads"], self.config["layer_norm_eps"]

        def add_and_normalise(state: str, x: str, part: str) -> str:
            norm = [self.weight(part + name) for name in (".LayerNorm.weight", ".LayerNorm.bias", ".dense.bias")]
            return self.add("SkipLayerNormalization", self.multiply(x, part + ".dense"), state, *norm, domain=FUSED, epsilon=epsilon)[0]

        tables = ("word_embeddings.weight", "position_embeddings.weight", "token_type_embeddings.weight", "LayerNorm.weight", "LayerNorm.bias")
        state = self.add(
            "EmbedLayerNormalization", "ids", "types", *(self.weight("embeddings." + name) for name in tables),
            outputs=2, domain=FUSED, epsilon=epsilon,
        )[0]
        for layer in range(self.config["num_hidden_layers"]):
            at = f"encoder.layer.{layer}."
            parts = [at + "attention.self." + name for name in ("query", "key", "value")]
            bias = self.constant(self.joined(*(part + ".bias" for part in parts)))
            if self.precision == "blocks":
                mixed = self.add("MultiHeadAttention", *(self.multiply(state, part) for part in parts), bias, domain=FUSED, num_heads=heads)[0]
            else:
                matrix = self.constant(self.joined(*(part + ".weight" for part in parts)).T)
                mixed = self.add("Attention", state, matrix, bias, domain=FUSED, num_heads=heads)[0]
            state = add_and_normalise(state, mixed, at + "attention.output")
            wide = self.add("BiasGelu", self.multiply(state, at + "intermediate.dense"), self.weight(at + "intermediate.dense.bias"), domain=FUSED)[0]
            state = add_and_normalise(state, wide, at + "output")
        return state

    def decoder(self) -> str:
        heads, epsilon, layers = self.config["num_attention_heads"], self.config["rms_norm_eps"], self.config["num_hidden_layers"]
        half = self.config["hidden_size"] // heads // 2
        angles = np.outer(np.arange(self.config["max_position_embeddings"]), self.config["rope_theta"] ** (-np.arange(half) / half))
        cosines, sines = (self.constant(f(angles).astype(np.float32)) for f in (np.cos, np.sin))

        def add_and_normalise(state: str, x: str, norm: str) -> tuple[str, str]:
            results = self.add("SkipSimplifiedLayerNormalization", state, x, self.weight(norm + ".weight"), outputs=4, domain=FUSED, epsilon=epsilon)
            self.nodes[-1].output[1:3] = ["", ""]
            return results[3], results[0]

        state = self.add("Gather", self.weight("model.embed_tokens.weight"), "ids")[0]
        normal = self.add("SimplifiedLayerNormalization", state, self.weight("model.layers.0.input_layernorm.weight"), epsilon=epsilon)[0]
        for layer in range(layers):
            at = f"model.layers.{layer}."
            parts = [f"{at}self_attn.{name}_proj" for name in "qkv"]
            projected = self.multiply(normal, *parts)
            if parts[0] + ".bias" in self.weights:
                projected = self.add("Add", projected, self.constant(self.joined(*(part + ".bias" for part in parts))))[0]
            mixed = self.add(
                "GroupQueryAttention", projected, "", "", "", "", "last_positions", "length", cosines, sines,
                outputs=3, domain=FUSED, num_heads=heads, kv_num_heads=self.config["num_key_value_heads"], do_rotary=1,
            )[0]
            state, normal = add_and_normalise(state, self.multiply(mixed, at + "self_attn.o_proj"), at + "post_attention_layernorm")
            gate = self.add("QuickGelu", self.multiply(normal, at + "mlp.gate_proj"), domain=FUSED, alpha=1.0)[0]
            wide = self.add("Mul", gate, self.multiply(normal, at + "mlp.up_proj"))[0]
            next_norm = f"model.layers.{layer + 1}.input_layernorm" if layer + 1 < layers else "model.norm"
            state, normal = add_and_normalise(state, self.multiply(wide, at + "mlp.down_proj"), next_norm)
        return normal


def build(folder: Path, precision: str, path: Path) -> bool:
    """Writes the model's graph, and reports whether it is an encoder."""
    graph = Graph(folder, precision)
    is_encoder = graph.config["model_type"] == "bert"
    output = graph.encoder() if is_encoder else graph.decoder()
    shapes = {"ids": ["batch", "tokens"], "types": ["batch", "tokens"], "last_positions": ["batch"], "length": []}
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT32, shape) for name, shape in shapes.items()]
    outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "model", inputs, outputs, graph.constants),
        ir_version=10, opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)],
    )
    onnx.save(model, path)
    if precision == "dynamic":
        quantize_dynamic(
            path, path, op_types_to_quantize=["MatMul", "Attention"], per_channel=True, reduce_range=True,
            extra_options={"DefaultTensorType": TensorProto.FLOAT},
        )
    return is_encoder


def embed(session: onnxruntime.InferenceSession, inputs: list[list[int]], lead: int) -> dict[int, np.ndarray]:
    by_length: dict[int, list[int]] = defaultdict(list)
    for index, tokens in enumerate(inputs):
        by_length[len(tokens)].append(index)
    vectors: dict[int, np.ndarray] = {}
    for length, indices in by_length.items():
        size = max(1, BATCH_TOKENS // length)
        for start in range(0, len(indices), size):
            batch = indices[start : start + size]
            ids = np.array([inputs[i] for i in batch], np.int32)
            feed = {"ids": ids, "types": np.zeros_like(ids), "last_positions": np.full(len(batch), length - 1, np.int32), "length": np.array(length, np.int32)}
            vectors.update(zip(batch, session.run(None, feed)[0][:, lead:].mean(axis=1)))
    return vectors


def main() -> None:
    folder, threads, precision = sys.argv[1:]
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.onnx"
        lead = 0 if build(Path(folder), precision, path) else 1
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    for line in sys.stdin:
        inputs = json.loads(line)
        start = time.perf_counter()
        vectors = embed(session, inputs, lead)
        seconds = time.perf_counter() - start
        print(json.dumps({"seconds": seconds, "first": vectors[0].tolist()}), flush=True)


if __name__ == "__main__":
    main()
