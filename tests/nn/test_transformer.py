import numpy as np
import pytest

from toolkit import UserError, losses, nn, ops, value_and_grad
from toolkit.autodiff import check
from toolkit.backend import Backend

TOKENS = np.array([[3, 1, 4, 10, 4, 1, 3, 11]])
TARGETS = np.array([[-100, -100, -100, 4, 1, 3, 11]])


def small_decoder(seed=0, dtype="float64", **settings):
    settings = {
        "width": 32,
        "layers": 2,
        "heads": 3,
        "head_size": 12,
        "hidden": 48,
        "init_std": 1.0,
    } | settings
    return nn.Transformer(12, **settings).init(seed, dtype)


def bits(model):
    return losses.cross_entropy(model(TOKENS[:, :-1]), TARGETS, reduction="sum") / np.log(2)


def reference_leaves(arrays):
    """Views in the reference's order, with each layer's output matrix as [heads, width, d]."""
    leaves = [arrays["embedding"], arrays["final_norm.weight"]]
    for layer in ("layers.0", "layers.1"):
        names = (
            "attention_norm",
            "attention.output",
            "attention.qkv",
            "feed_forward_norm",
            "gate",
            "down",
        )
        own = [arrays[f"{layer}.{name}.weight"] for name in names]
        own[1] = own[1].reshape(32, 3, 12).transpose(1, 0, 2)
        leaves += own
    return leaves


@pytest.mark.parametrize("fused", [False, True])
def test_the_decoder_gives_the_reference_value(fused):
    model = small_decoder()
    for j, leaf in enumerate(reference_leaves(model.parameters())):
        k = np.arange(leaf.size).reshape(leaf.shape)
        leaf[...] = ((37 * k * k + 11 * k + 101 * j) % 199 - 99) / 500
    with Backend(fused=fused).active():
        value, gradients = value_and_grad(bits)(model)
    leaves = reference_leaves(gradients)
    assert value == pytest.approx(22.4931189052816, abs=1e-12)
    found = [leaves[0].flat[96], leaves[4].flat[0], leaves[13].flat[5]]
    assert found == pytest.approx(
        [1.03655257139277, -0.00663879619806, 0.00735934628622], abs=1e-13
    )


def assert_complex_step_agrees(make, loss, draw):
    """Each draw checks a tenth of the elements, so that the ten check them all."""
    gradients, lifted = value_and_grad(loss)(make("float64"))[1], make("complex128")
    for name, x in lifted.parameters().items():
        some = x.reshape(-1)[draw::10]
        reference = check.by_element(lambda: loss(lifted), some)
        assert check.compare(gradients[name].ravel()[draw::10], reference, 1e-10, 5e-10).holds, name


@pytest.mark.slow
@pytest.mark.parametrize("draw", range(10))
def test_the_whole_decoder_agrees_with_the_complex_step(draw):
    assert_complex_step_agrees(lambda dtype: small_decoder(draw, dtype), bits, draw)


@pytest.mark.parametrize("draw", range(10))
def test_one_layer_agrees_with_the_complex_step(draw):
    x, probe = np.random.default_rng(draw).standard_normal((2, 1, 5, 12))

    def layer(dtype):
        return small_decoder(draw, dtype, width=12, head_size=4, kv_heads=3, hidden=10).layers[0]

    assert_complex_step_agrees(layer, lambda block: ops.sum(block(x) * probe), draw)


@pytest.mark.parametrize("kv_heads", [1, 2, 4])
def test_a_cache_gives_the_logits_of_the_whole_sequence(kv_heads):
    model = small_decoder(heads=4, kv_heads=kv_heads, init_std=0.3)
    cache = model.new_cache()
    pieces = [model(TOKENS[:, part], cache) for part in (slice(0, 3), slice(3, 4), slice(4, 8))]
    np.testing.assert_allclose(np.concatenate(pieces, 1), model(TOKENS), rtol=1e-11, atol=1e-12)


def test_generation_is_the_same_with_and_without_the_cache_also_beyond_the_context():
    model, lengths = small_decoder(init_std=0.3), []

    def uncached(tokens):
        lengths.append(tokens.shape[1])
        return model(tokens)

    settings = {"temperature": 2.0, "context": 8, "seed": 1}
    tokens = list(nn.generate(model, [3, 1], 30, **settings))
    assert tokens == list(nn.generate(uncached, [3, 1], 30, **settings))
    assert len(set(tokens)) > 3
    assert max(lengths) == 8


@pytest.mark.parametrize("token", [-1, 12])
def test_a_token_out_of_range_is_refused(token):
    with pytest.raises(UserError, match=f"token {token} is out of range"):
        small_decoder()(np.array([[0, token]]))
