"""Hugging Face models under the backend give eager's outputs and gradients."""

import copy

import pytest
import torch
from fusion_checks import compiled

import warploom

SIZES = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
WORDS = {"vocab_size": 67, "bos_token_id": 0, "eos_token_id": 0}


def build(transformers, name):
    tokens = torch.randint(67, (2, 12))
    inputs = {"input_ids": tokens, "labels": tokens}
    if name == "gpt2":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_positions=16, use_cache=False, **SIZES, **WORDS))
        # Without this it logs a warning, which splits the graph.
        model.loss_type = "ForCausalLM"
    elif name == "llama":
        sizes = {"intermediate_size": 48, "num_key_value_heads": 1, **SIZES, **WORDS}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(use_cache=False, **sizes))
    elif name == "bert":
        model = transformers.BertForMaskedLM(transformers.BertConfig(intermediate_size=48, **SIZES, **WORDS))
        inputs["attention_mask"] = torch.arange(12) < torch.tensor([[12], [7]])
    else:
        config = transformers.ViTConfig(intermediate_size=48, image_size=12, patch_size=4, num_labels=5, **SIZES)
        model = transformers.ViTForImageClassification(config)
        inputs = {"pixel_values": torch.randn(2, 3, 12, 12).bfloat16(), "labels": torch.tensor([1, 4])}
    return model.eval(), inputs


def outputs_and_gradients(run, model, inputs):
    inputs = {name: x.to(model.device, model.dtype if x.is_floating_point() else None) for name, x in inputs.items()}
    result = run(**inputs)
    names, weights = zip(*model.named_parameters())
    return {"loss": result.loss, "logits": result.logits, **dict(zip(names, torch.autograd.grad(result.loss, weights)))}


@pytest.mark.parametrize("name", ["gpt2", "llama", "bert", "vit"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, pytest.param(torch.float32, marks=pytest.mark.gpu)], ids=str)
def test_a_model_is_as_near_to_the_truth_as_eager(name, dtype, device, needs):
    torch.manual_seed(0)
    model, inputs = build(needs("transformers"), name)
    precise = copy.deepcopy(model.to(device, dtype)).double()
    truth = outputs_and_gradients(precise, precise, inputs)
    eager, fused = (outputs_and_gradients(run, model, inputs) for run in (model, compiled(model)))
    # The gradient of the keys' bias is zero, and all that any of the three has there is noise.
    floor = torch.finfo(dtype).eps * min(x.norm() for key, x in truth.items() if "weight" in key)
    for key, want in truth.items():
        ours, theirs = ((found[key].double() - want).norm() for found in (fused, eager))
        assert fused[key].dtype == eager[key].dtype
        assert ours <= 2 * theirs + 2 * torch.finfo(dtype).eps * want.norm() + floor, key


@pytest.mark.simulator
@pytest.mark.unchecked
def test_pretrained_distilgpt2_gives_the_same_logits(needs):
    transformers, name = needs("transformers"), "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    tokens = transformers.AutoTokenizer.from_pretrained(name)("The loom holds the", return_tensors="pt").input_ids
    with torch.no_grad(), warploom.profile() as profile:
        got, want = (run(tokens, use_cache=False).logits for run in (compiled(model), model))
    assert len(profile.kernels) >= 3 * 6
    torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-4)
