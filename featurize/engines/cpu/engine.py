"""The engine of our CPU kernels: a whole convolutional network, or else the large linear layers of any other.

A worker that finds a whole network in the cache never has to import torch.
"""

import dataclasses

from featurize.engines.cpu.native import Native
from featurize.engines.cpu.plan import Program
from featurize.engines.graph.steps import Step
from featurize.engines.interface import EngineUse, Loaded, NetworkSpec, Unsupported
from featurize.engines.storage import Compiled, compiled_once
from featurize.engines.target import Target


def load(spec: NetworkSpec, precision: str) -> Loaded:
    """`fast` is 16-bit integers in convolutions, and 8-bit ones in linear layers. Raises Unsupported."""
    target = Target.host()
    if not target.usable:
        raise Unsupported("it needs a processor with vector multiply-add")
    rounded = precision == "fast" and target.has_int16_products
    if spec.keeps_module:
        return _with_our_linear_layers(spec, rounded, "it runs only the large linear layers of this network")
    compiled = compiled_once(["program", *spec.identity(), rounded], lambda: _compile(spec, rounded))
    if "refusal" in compiled.facts:
        return _with_our_linear_layers(spec, rounded, compiled.facts["refusal"])
    facts = compiled.facts
    steps = [Step(**step) for step in facts["steps"]]
    code = bytes.fromhex(facts["code"])
    program = Program(steps, facts["inputs"], facts["outputs"], facts["gives_tuple"], compiled.arrays, code)
    native = Native(program, spec.normalization, target)
    native.on_call = compiled.mark_used
    return native


def _compile(spec: NetworkSpec, rounded: bool) -> Compiled:
    from featurize.engines.cpu.lowering import lower
    from featurize.engines.graph.tracing import trace

    try:
        program = lower(trace(spec.build(), spec.module_shape), Target.host(), rounded)
    except Unsupported as refusal:
        return Compiled({"refusal": str(refusal)}, {})
    facts = {
        "steps": [dataclasses.asdict(step) for step in program.steps],
        "inputs": program.inputs,
        "outputs": program.outputs,
        "gives_tuple": program.gives_tuple,
        "code": program.code.hex(),
    }
    return Compiled(facts, program.arrays)


def _with_our_linear_layers(spec: NetworkSpec, rounded: bool, refusal: str) -> Loaded:
    from featurize.engines.cpu.dense import share_packed_weights, use_our_products
    from featurize.engines.pytorch import Eager, store_channels_last

    module = spec.build()
    products = use_our_products(module, fewest_bits=8 if rounded else 32)
    if not products:
        raise Unsupported(refusal)
    store_channels_last(module)
    if not spec.is_on_trial:  # which may run only the first layers
        share_packed_weights(products, ["products", *spec.identity(), rounded])
    rounds = any(product.bits < 32 for product in products.values())
    return Eager(module, spec.normalization, EngineUse("kernels", "fast" if rounds else "exact"))
