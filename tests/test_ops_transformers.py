"""Models from `transformers` give the same results with Warploom's attention as with their own."""

import pytest
import torch

import warploom as wl

transformers = pytest.importorskip("transformers")
wl.ops.register_with_transformers()


@pytest.mark.unchecked
def test_gpt2_writes_the_same_text(device):
    name = "openai-community/gpt2"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float16).to(device)
    except OSError as error:
        pytest.skip(f"{name} cannot be reached: {error}")
    prompt = tokenizer("The capital of France is Paris, and the capital of", return_tensors="pt").to(device)
    want = model.generate(**prompt, max_new_tokens=4, do_sample=False)
    model.set_attn_implementation("warploom")
    assert model.config._attn_implementation == "warploom"
    assert torch.equal(model.generate(**prompt, max_new_tokens=4, do_sample=False), want)


def tiny_llama(device, **options):
    sizes = {"hidden_size": 128, "intermediate_size": 32, "vocab_size": 16, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, num_key_value_heads=1, **options)
    torch.manual_seed(0)
    return transformers.LlamaModel(config).to(device, torch.float16)


def test_padding_on_either_side_is_left_out(device):
    model, tokens = tiny_llama(device), torch.arange(12, device=device).view(2, 6)
    real = torch.tensor([[0, 0, 1, 1, 1, 1], [1, 1, 1, 1, 1, 0]], device=device)
    want = model(tokens, real).last_hidden_state[real.bool()]
    model.set_attn_implementation("warploom")
    # A few roundings of fp16, on states of size 1.
    torch.testing.assert_close(model(tokens, real).last_hidden_state[real.bool()], want, rtol=0, atol=2**-7)


def test_a_sliding_window_hides_old_keys_with_a_cache_and_with_padding(device):
    sizes = {"hidden_size": 128, "intermediate_size": 32, "vocab_size": 16, "num_hidden_layers": 1}
    config = transformers.MistralConfig(**sizes, num_attention_heads=2, num_key_value_heads=1, sliding_window=3)
    torch.manual_seed(0)
    model, tokens = transformers.MistralModel(config).to(device, torch.float16), torch.arange(14, device=device)
    tokens, real = tokens.view(2, 7), torch.tensor([[0, 0, 1, 1, 1, 1, 1], [1] * 7], device=device)

    def states():
        prompt = model(tokens[:, :6], real[:, :6], use_cache=True)
        step = model(tokens[:, 6:], real, past_key_values=prompt.past_key_values)
        return torch.cat([prompt.last_hidden_state, step.last_hidden_state], 1)[real.bool()]

    want = states()
    model.set_attn_implementation("warploom")
    torch.testing.assert_close(states(), want, rtol=0, atol=2**-7)
    with pytest.raises(NotImplementedError, match="padding between tokens"):
        model(tokens, real.roll(1, 1))


def test_what_the_kernel_would_leave_out_is_refused(device):
    model, tokens = tiny_llama(device, attention_dropout=0.1), torch.arange(4, device=device)[None]
    model.set_attn_implementation("warploom")
    with pytest.raises(NotImplementedError, match="`dropout`"):
        model.train()(tokens)
    with pytest.raises(NotImplementedError, match="only of .batch, keys."):
        model.eval()(tokens, torch.ones(1, 1, 4, 4, dtype=torch.bool, device=device))
    with pytest.raises(NotImplementedError, match="static cache"):
        model.eval()(tokens, past_key_values=transformers.StaticCache(model.config, max_cache_len=8))
