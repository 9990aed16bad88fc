import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import edit_config, padded_batch, refused, relative_error, save_small_bert

import opweld


def error_of(engine, reference, inputs):
    expected = reference(**inputs).last_hidden_state
    found = engine.run(**inputs)["last_hidden_state"]
    seen = inputs.get("attention_mask", torch.ones_like(inputs["input_ids"])).bool()
    return relative_error(found[seen], expected[seen])


def edit_weights(folder, edit):
    path = folder / "model.safetensors"
    save_file(edit({name: x.clone() for name, x in load_file(path).items()}), path)


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 5e-3), ("bf16", 3e-2)]
)
@pytest.mark.parametrize(
    "settings",
    [
        {
            "hidden_size": 21,
            "num_attention_heads": 3,
            "intermediate_size": 19,
            "hidden_act": "relu",
        },
        {"hidden_size": 80, "num_attention_heads": 2, "kind": transformers.BertForMaskedLM},
        {
            "hidden_size": 320,
            "num_attention_heads": 1,
            "hidden_act": "gelu_new",
            "shard_bytes": 500_000,
        },
    ],
    ids=["odd", "prefixed", "sharded"],
)
def test_any_width_and_head_count_match_transformers(
    tmp_path, device, settings, precision, tolerance
):
    reference = save_small_bert(tmp_path, **settings)
    engine = opweld.open_engine(tmp_path, device=device, precision=precision)
    for shape in [(1, 1), (5, 13), (2, 40)]:
        assert error_of(engine, reference, padded_batch(*shape, 50)) < tolerance


ACTIVATIONS = (
    "gelu_python gelu_10 gelu_accurate quick_gelu relu2 relu6 leaky_relu sigmoid tanh linear"
)


@pytest.mark.parametrize(
    "settings",
    [
        {"output_hidden_states": True},
        {"output_attentions": True, "attn_implementation": "eager"},
        *({"hidden_act": name} for name in ACTIVATIONS.split()),
    ],
    ids=str,
)
def test_harmless_settings_and_other_activations_run(tmp_path, settings):
    reference = save_small_bert(tmp_path, **settings)
    engine = opweld.open_engine(tmp_path, device="cpu")
    assert error_of(engine, reference, padded_batch(2, 9, 50)) < 1e-5


def test_tensorflows_names_for_norms_are_read(tmp_path):
    reference = save_small_bert(tmp_path)

    def rename(name):
        return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    edit_weights(tmp_path, lambda weights: {rename(name): x for name, x in weights.items()})
    assert (
        error_of(opweld.open_engine(tmp_path, device="cpu"), reference, padded_batch(2, 9, 50))
        < 1e-5
    )


def test_ids_may_be_int32_or_strided_and_the_other_inputs_omitted(tmp_path, device):
    reference = save_small_bert(tmp_path).to(device)
    engine = opweld.open_engine(tmp_path, device=device, precision="fp32")
    inputs = {name: x.to(device) for name, x in padded_batch(3, 12, 50).items()}
    assert error_of(engine, reference, {name: x.int() for name, x in inputs.items()}) < 1e-5
    assert error_of(engine, reference, {"input_ids": inputs["input_ids"][:, ::2]}) < 1e-5
    left_padded = inputs | {"attention_mask": inputs["attention_mask"].flip(1).bool()}
    assert error_of(engine, reference, left_padded) < 1e-5


def test_tf32_is_used_only_when_asked_for(tmp_path, device):
    reference = save_small_bert(tmp_path, hidden_size=256, intermediate_size=256)
    inputs = padded_batch(8, 40, 50)
    exact, loose = (
        error_of(
            opweld.open_engine(tmp_path, device=device, precision="fp32", tf32=tf32),
            reference,
            inputs,
        )
        for tf32 in (False, True)
    )
    assert exact < 1e-5
    assert 1e-5 < loose < 5e-3 if device == "cuda" else loose == exact


def test_bad_inputs_are_named_and_the_engine_goes_on(tmp_path, device):
    reference = save_small_bert(tmp_path)
    engine = opweld.open_engine(tmp_path, device=device, precision="fp32")
    with refused("input_ids is [1,41], outside the engine's range of [1,1] to [64,40]"):
        engine.run(input_ids=torch.zeros(1, 41).long())
    with refused("input_ids must be i64 or i32, but is f32[1,4]"):
        engine.run(input_ids=torch.zeros(1, 4))
    with refused("the index 50 is outside the table, which has 50 rows", "indices is input_ids"):
        engine.run(input_ids=torch.tensor([[1, 50]]))
    with refused("the index -7 is outside", "indices is token_type_ids"):
        engine.run(input_ids=torch.tensor([[1]]), token_type_ids=torch.tensor([[-7]]).int())
    assert error_of(engine, reference, padded_batch(2, 5, 50)) < 1e-5


def test_a_missing_or_misshapen_weight_is_named(tmp_path):
    save_small_bert(tmp_path)
    name = "encoder.layer.1.output.dense.bias"
    edit_weights(tmp_path, lambda weights: weights | {name: torch.zeros(31)})
    with refused(f"the weight {name} is f32[31], but the model needs f32[32]"):
        opweld.open_engine(tmp_path)
    edit_weights(tmp_path, lambda weights: {key: x for key, x in weights.items() if key != name})
    with refused(f"the weight {name} is missing from {tmp_path}/model.safetensors"):
        opweld.open_engine(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"model_type": "mamba"},
            'model_type is "mamba", but opweld takes only these architectures: bert',
        ),
        ({"is_decoder": True}, "is_decoder is true"),
        ({"position_embedding_type": "relative_key"}, 'position_embedding_type is "relative_key"'),
        ({"hidden_act": "mish"}, 'hidden_act is "mish"'),
        ({"hidden_size": "32"}, 'hidden_size is "32", but opweld takes only a positive integer'),
        ({"num_attention_heads": 5}, "a divisor of the hidden size"),
        ({"pruned_heads": {"0": [1]}}, "pruned_heads is"),
        ({"architectures": ["BertForMultipleChoice"]}, "architectures is"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(tmp_path, settings, message):
    save_small_bert(tmp_path)
    edit_config(tmp_path, **settings)
    with refused(message):
        opweld.open_engine(tmp_path)


def test_ranges_are_the_callers_within_the_models_limits(tmp_path):
    save_small_bert(tmp_path)
    engine = opweld.open_engine(
        tmp_path, device="cpu", shapes={"input_ids": ((2, 3), (4, 5), (99, 7))}
    )
    assert [(spec.min, spec.opt, spec.max) for spec in engine.inputs] == [
        ((2, 3), (4, 5), (99, 7))
    ] * 3
    with refused("reaches a length of 41, but max_position_embeddings allows 40"):
        opweld.open_engine(tmp_path, shapes={"input_ids": "1x1:1x8:1x41"})
    with refused("there is a range for ids, but the inputs are input_ids"):
        opweld.open_engine(tmp_path, shapes={"ids": "1x8"})
