"""Architectures to export to ONNX, small with random weights or as they were published."""

import dataclasses
import warnings
from collections.abc import Callable

import torch
import transformers
from torch import nn
from vision_modules import Detector, MobileNetV3, UNet

SMALL = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
TEXT = SMALL | {"vocab_size": 100}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}


@dataclasses.dataclass
class Case:
    """A string in an input's shape is a free axis, which takes each of its two `extents`."""

    model: nn.Module
    shapes: dict[str, tuple]
    extents: dict[str, tuple[int, int]]
    call: Callable = lambda model, **inputs: model(**inputs)[0]

    def inputs(self, turn):
        random = torch.Generator().manual_seed(turn)
        made = {}
        for name, axes in self.shapes.items():
            shape = [self.extents[axis][turn] if isinstance(axis, str) else axis for axis in axes]
            if name.endswith("ids"):
                low, high = (0, 2) if name == "token_type_ids" else (4, 99)
                made[name] = torch.randint(low, high, shape, generator=random)
            elif name.endswith("mask"):
                made[name] = torch.ones(shape, dtype=torch.int64)
                made[name][1:, -3:] = 0
            else:
                made[name] = torch.randn(shape, generator=random)
        return made

    def export(self, path, dynamo):
        case = self

        class Positional(nn.Module):
            def __init__(self):
                super().__init__()
                self.model = case.model

            def forward(self, *inputs):
                return case.call(self.model, **dict(zip(case.shapes, inputs, strict=True)))

        free = {
            name: {place: axis for place, axis in enumerate(axes) if isinstance(axis, str)}
            for name, axes in self.shapes.items()
        }
        axes = {"dynamic_shapes": (tuple(free.values()),)} if dynamo else {"dynamic_axes": free}
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                Positional().eval(),
                tuple(self.inputs(0).values()),
                path,
                input_names=list(self.shapes),
                dynamo=dynamo,
                verbose=False,
                **axes,
            )


def load(kind, source, **small):
    """The published model if `source` names one."""
    model_class = getattr(transformers, kind)
    if source:
        return model_class.from_pretrained(source)
    return model_class(model_class.config_class(**small))


def text_case(model, call=Case.call):
    shapes = {"input_ids": ("batch", "tokens"), "attention_mask": ("batch", "tokens")}
    return Case(model, shapes, {"batch": (2, 3), "tokens": (64, 23)}, call)


def image_case(model, heights, widths, call=lambda model, images: model(images)):
    extents = {"batch": (2, 1), "height": heights, "width": widths}
    return Case(model, {"images": ("batch", 3, "height", "width")}, extents, call)


def first_output(model, images):
    return model(images)[0]


def logits(model, **inputs):
    return model(**inputs, use_cache=False).logits


def bert():
    return text_case(load("BertModel", None, **TEXT))


def mpnet(source=None):
    return text_case(load("MPNetModel", source, **TEXT))


def gpt2(source=None):
    small = {"vocab_size": 100, "n_embd": 32, "n_layer": 2, "n_head": 2}
    return text_case(load("GPT2LMHeadModel", source, **small), logits)


def qwen3():
    return text_case(
        load("Qwen3ForCausalLM", None, **TEXT, num_key_value_heads=1, head_dim=16), logits
    )


def t5(source=None):
    small = {"vocab_size": 100, "d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2}
    case = text_case(load("T5ForConditionalGeneration", source, **small, num_heads=2), logits)
    case.shapes["decoder_input_ids"] = ("batch", "written")
    case.extents["written"] = (16, 5)
    return case


def clip():
    vision = SMALL | {"image_size": 32, "patch_size": 8}
    case = text_case(
        load("CLIPModel", None, text_config=TEXT | {"eos_token_id": 2}, vision_config=vision)
    )
    case.shapes["pixel_values"] = ("images", 3, 32, 32)
    case.extents["images"] = (4, 1)
    return case


def dinov2(source=None):
    model = load("Dinov2Model", source, **SMALL, image_size=56, patch_size=14)
    return image_case(
        model, *([(224, 168), (224, 252)] if source else [(70, 42), (84, 98)]), first_output
    )


def detr(source=None):
    layers = {"encoder_layers": 1, "decoder_layers": 1, "num_queries": 5, "d_model": 32}
    widths = {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
    backbone = transformers.ResNetConfig(**RESNET, out_features=["stage2"])
    model = load("DetrForObjectDetection", source, backbone_config=backbone, **layers, **widths)
    sides = [(320, 257), (416, 301)] if source else [(48, 37), (64, 45)]
    return image_case(model, *sides, lambda model, images: model(images)[:2])


def load_whisper(source):
    layers = {"encoder_layers": 1, "decoder_layers": 2, "max_source_positions": 20, "d_model": 32}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    widths = {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "vocab_size": 100, "pad_token_id": 0}
    return load("WhisperForConditionalGeneration", source, **layers, **heads, **widths)


def whisper_encoder(source=None):
    model = load_whisper(source).model.encoder
    shape = ("batch", 80, 2 * model.config.max_source_positions)
    return Case(model, {"input_features": shape}, {"batch": (2, 1)})


def whisper_decoder(source=None):
    model = load_whisper(source)
    config = model.config
    heads = config.decoder_attention_heads

    def step(model, input_ids, heard, **past):
        cache = transformers.EncoderDecoderCache(
            transformers.DynamicCache(), transformers.DynamicCache()
        )
        for i in range(config.decoder_layers):
            cache.self_attention_cache.update(past[f"key_{i}"], past[f"value_{i}"], i)
        hidden = model.model.decoder(input_ids, encoder_hidden_states=heard, past_key_values=cache)
        layers = cache.self_attention_cache.layers
        return model.proj_out(hidden[0]), *(x for own in layers for x in (own.keys, own.values))

    shapes = {
        "input_ids": ("batch", "tokens"),
        "heard": ("batch", config.max_source_positions, config.d_model),
    }
    for i in range(config.decoder_layers):
        shapes[f"key_{i}"] = shapes[f"value_{i}"] = "batch", heads, "past", config.d_model // heads
    return Case(model, shapes, {"batch": (2, 1), "tokens": (3, 1), "past": (7, 20)}, step)


def wav2vec2(source=None):
    stem = {"conv_dim": (16, 16), "conv_stride": (5, 4), "conv_kernel": (10, 5)}
    positions = {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
    model = load("Wav2Vec2ForCTC", source, **SMALL, **stem, **positions)
    samples = (32000, 20011) if source else (800, 1011)
    return Case(
        model, {"input_values": ("batch", "samples")}, {"batch": (2, 1), "samples": samples}
    )


def resnet18(source=None):
    if source:
        import timm

        return image_case(timm.create_model(source, pretrained=True), (224, 161), (224, 200))
    model = load("ResNetForImageClassification", None, **RESNET)
    return image_case(model, (32, 41), (48, 29), first_output)


def mobilenet_v3():
    return image_case(MobileNetV3(), (32, 41), (48, 29))


def unet():
    return image_case(UNet(), (32, 21), (48, 30))


def detector():
    return image_case(Detector(), (64, 32), (96, 64))


PUBLISHED = {
    mpnet: "sentence-transformers/all-mpnet-base-v2",
    dinov2: "facebook/dinov2-small",
    detr: "facebook/detr-resnet-50",
    whisper_encoder: "openai/whisper-tiny",
    whisper_decoder: "openai/whisper-tiny",
    t5: "google-t5/t5-small",
    gpt2: "distilbert/distilgpt2",
    wav2vec2: "facebook/wav2vec2-base-960h",
    resnet18: "resnet18.a1_in1k",
}
ARCHITECTURES = [*PUBLISHED, bert, qwen3, clip, mobilenet_v3, unet, detector]
