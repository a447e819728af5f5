"""Generated checkpoints and tiny Hugging Face models, which stand in for weights that are large or cannot be had."""

import json
import math

import torch

import featurize
from featurize.engines.target import Target
from featurize.extractors import extractor_class
from test_featurize.engines.networks import EXACT_KERNELS

TINY = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
PREPROCESSOR = {
    "size": {"shortest_edge": 36},
    "crop_size": {"height": 32, "width": 32},
    "image_mean": [0.5] * 3,
    "image_std": [0.25] * 3,
}


def make(name, **settings):
    if "weights" in settings:
        settings["weights"] = str(settings["weights"])
    return extractor_class(name)(**settings)


def on_kernels(extractor, batch):
    """Its rows. Fails if the network falls back to PyTorch on a processor that the kernels are made for."""
    runtime = featurize.Runtime(engine="kernels")
    rows = extractor.load(runtime)(batch)
    assert runtime.used == [EXACT_KERNELS] or not Target.host().usable
    return rows


def in_pytorch(extractor, batch):
    return extractor.load(featurize.Runtime(engine="torch"))(batch)


def generated_state(shapes):
    """Tensors of these shapes, by name, with which activations neither die nor blow up."""
    generator = torch.Generator().manual_seed(0)
    state = {}
    for key, shape in shapes.items():
        if len(shape) > 1:
            bound = math.sqrt(6 / math.prod(shape[1:]))
            limits = (-bound, bound)
        else:
            limits = (0.5, 1) if key.endswith(("running_var", "weight")) else (-0.1, 0.1)
        state[key] = torch.empty(shape).uniform_(*limits, generator=generator)
    return state


def with_biases(weight_shapes):
    """The shapes of each layer's weight and bias, from that of its weight."""
    shapes = {}
    for layer, shape in weight_shapes.items():
        shapes[f"{layer}.weight"] = shape
        shapes[f"{layer}.bias"] = shape[:1]
    return shapes


def generate_weights(network):
    """Gives the network generated weights, and returns them."""
    shapes = {key: tensor.shape for key, tensor in network.state_dict().items() if tensor.is_floating_point()}
    state = generated_state(shapes)
    network.load_state_dict(state, strict=False, assign=True)
    return state


def tiny_model(folder, kind):
    """Saves a Dinov2, Siglip, CLIP or XCLIP model for pictures of 32x32, and returns it."""
    import transformers

    torch.manual_seed(0)
    vision = TINY | {"image_size": 32, "patch_size": 16}
    if kind == "XCLIP":
        vision |= {"mit_hidden_size": 32, "mit_intermediate_size": 8, "mit_num_attention_heads": 2}
    text = TINY | {"vocab_size": 16, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 3}
    if kind == "Dinov2":
        config = transformers.Dinov2Config(**vision)
    else:
        config = getattr(transformers, f"{kind}Config")(vision_config=vision, text_config=text, projection_dim=32)
    model = getattr(transformers, f"{kind}Model")(config).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    return model
