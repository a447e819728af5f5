"""Tiny image-text-to-text models of several families, with random weights and a vocabulary of a few words."""

import tokenizers
import torch
import transformers

SIZE = 32
WORDS = "a the dog cat ball red blue runs sits sleeps on under and what colour is it user assistant".split()
SPECIAL = ["<pad>", "<s>", "</s>", "<unk>", "<image>", "<video>", "<fake_token_around_image>", "<global-img>"]
VOCABULARY = {token: number for number, token in enumerate([*SPECIAL, *WORDS, ".", ","])}
TOKEN_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = LAYERS | {"image_size": SIZE, "patch_size": 8}
TEXT = LAYERS | TOKEN_IDS | {"vocab_size": len(VOCABULARY)}
LLAMA = TEXT | {"model_type": "llama", "num_key_value_heads": 2}
SQUARE = {"height": SIZE, "width": SIZE}
CHAT_TEMPLATE = (
    "<s>{% for message in messages %}{{ message.role }} {% for part in message.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}{% endfor %}"
    "{% if add_generation_prompt %} assistant{% endif %}"
)


def make_tokenizer(modalities=("image", "video")):
    """It starts each text with <s>, as the chat template does too."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(VOCABULARY, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    words.add_special_tokens(SPECIAL)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens={f"{modality}_token": f"<{modality}>" for modality in modalities},
        model_input_names=["input_ids", "attention_mask"],
    )


def smolvlm():
    config = transformers.SmolVLMConfig(
        vision_config=VISION, text_config=LLAMA, scale_factor=2, image_token_id=VOCABULARY["<image>"], pad_token_id=0
    )
    images = transformers.SmolVLMImageProcessor(size={"longest_edge": 4 * SIZE}, max_image_size={"longest_edge": SIZE})
    videos = transformers.SmolVLMVideoProcessor()
    return config, transformers.SmolVLMProcessor(images, make_tokenizer(), videos, 4, CHAT_TEMPLATE)


def llava():
    vision = VISION | {"model_type": "clip_vision_model"}
    config = transformers.LlavaConfig(
        vision_config=vision, text_config=LLAMA, image_token_index=VOCABULARY["<image>"], vision_feature_layer=-1
    )
    images = transformers.CLIPImageProcessor(size={"shortest_edge": SIZE}, crop_size=SQUARE)
    return config, transformers.LlavaProcessor(
        images, make_tokenizer(), 8, "default", CHAT_TEMPLATE, num_additional_image_tokens=1
    )


def qwen():
    """Qwen3-VL. Its template has a place for a video, and starts a thought unless it is told not to."""
    tokenizer = make_tokenizer()
    tokenizer.vision_start_token, tokenizer.vision_end_token = "<fake_token_around_image>", "<global-img>"
    tokenizer.vision_start_token_id, tokenizer.vision_end_token_id = 6, 7
    patches = {"patch_size": 8, "temporal_patch_size": 2}
    vision = patches | {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
    rope = {"rope_type": "default", "rope_theta": 10_000, "mrope_section": [4, 2, 2]}
    config = transformers.Qwen3VLConfig(
        vision_config=vision | {"num_position_embeddings": 16, "deepstack_visual_indexes": []},
        text_config=TEXT | {"num_key_value_heads": 2, "head_dim": 16, "rope_parameters": rope},
        image_token_id=4,
        video_token_id=5,
        vision_start_token_id=6,
        vision_end_token_id=7,
    )
    patches["size"] = {"shortest_edge": SIZE**2, "longest_edge": 100 * SIZE**2}
    template = (
        "<s>user {% for part in messages[0].content %}{{ part.text if part.type == 'text' else"
        " '<fake_token_around_image><' + part.type + '><global-img>' }}{% endfor %} assistant"
        "{% if enable_thinking is not false %} <think>{% endif %}"
    )
    images = transformers.Qwen2VLImageProcessor(**patches)
    videos = transformers.Qwen3VLVideoProcessor(**patches)
    return config, transformers.Qwen3VLProcessor(images, tokenizer, videos, template)


def video_llava():
    vision = VISION | {"model_type": "clip_vision_model"}
    config = transformers.VideoLlavaConfig(
        vision_config=vision, text_config=LLAMA, image_token_index=4, video_token_index=5, vision_feature_layer=-1
    )
    sizes = {"size": {"shortest_edge": SIZE}, "crop_size": SQUARE}
    images = transformers.CLIPImageProcessor(**sizes)
    videos = transformers.VideoLlavaVideoProcessor(**sizes)
    return config, transformers.VideoLlavaProcessor(images, videos, make_tokenizer(), 8)


def instructblip_video():
    config = transformers.InstructBlipVideoConfig(
        vision_config=VISION, qformer_config=TEXT, text_config=LLAMA, num_query_tokens=2, video_token_index=5
    )
    tokenizer = make_tokenizer(["image"])  # the published one has no video token, and its processor adds it
    videos = transformers.InstructBlipVideoVideoProcessor(size=SQUARE)
    return config, transformers.InstructBlipVideoProcessor(videos, tokenizer, make_tokenizer(), 2)


def blip():
    text = TEXT | {"encoder_hidden_size": 32, "sep_token_id": 2}
    config = transformers.BlipConfig(vision_config=VISION, text_config=text)
    return config, transformers.BlipProcessor(transformers.BlipImageProcessor(size=SQUARE), make_tokenizer())


def vit_gpt2():
    """It is saved with an image processor and a tokenizer, and no processor."""
    decoder = transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, vocab_size=len(VOCABULARY), **TOKEN_IDS)
    encoder = transformers.ViTConfig(**VISION)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        encoder, decoder, decoder_start_token_id=1, **TOKEN_IDS
    )
    return config, transformers.ViTImageProcessor(size=SQUARE), make_tokenizer()


def save_tiny(folder, family):
    """Its weights are large enough for the words to depend on the pictures, and it writes no special token."""
    config, *parts = family()
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for parameter in model.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=0.3)
    model.generation_config.update(suppress_tokens=list(range(len(SPECIAL))), **TOKEN_IDS)
    for part in (model, *parts):
        part.save_pretrained(folder)
    return folder
