"""A frozen sentence encoder of the BERT family, such as MiniLM, run straight from its safetensors."""

from functools import cache

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from ...core.errors import ConfigError
from ...core.hub import model_config, model_file, require_extra

_WHAT = "An instruction in other words"


class SentenceEncoder:
    """Embeds a sentence as the mean of its tokens' last states, at unit length."""

    def __init__(self, name: str) -> None:
        self._config = model_config(name, _WHAT)
        if (kind := self._config.get("model_type")) != "bert":
            raise ConfigError(f"{_WHAT} needs a model of the type bert, and {name!r} is {kind!r:.40}.")
        tokenizers = require_extra("tokenizers", _WHAT)
        tokenizer = tokenizers.Tokenizer.from_file(model_file(name, "tokenizer.json", _WHAT))
        tokenizer.padding = None
        tokenizer.truncation = tokenizers.Truncation(self._config["max_position_embeddings"])
        self._tokenizer = tokenizer.compile()
        try:
            self._weights = load_file(model_file(name, "model.safetensors", _WHAT))
        except SafetensorError as error:
            raise ConfigError(f"{_WHAT}: cannot read the weights of {name!r}: {error}.") from None

    def __call__(self, sentence: str) -> Tensor:
        ids = self._tokenizer.encode(sentence).ids
        word, position, segment = (
            self._weights[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        states = self._norm("embeddings", (word[ids] + position[: len(ids)] + segment[0]).float())
        for depth in range(self._config["num_hidden_layers"]):
            states = self._block(f"encoder.layer.{depth}", states)
        return functional.normalize(states.mean(0), dim=0)

    def _block(self, at: str, states: Tensor) -> Tensor:
        heads = self._config["num_attention_heads"]
        query, key, value = (
            self._linear(f"{at}.attention.self.{name}", states).unflatten(1, (heads, -1)).transpose(0, 1)
            for name in ("query", "key", "value")
        )
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(0, 1).flatten(1)
        states = states + self._linear(f"{at}.attention.output.dense", attended)
        states = self._norm(f"{at}.attention.output", states)
        hidden = functional.gelu(self._linear(f"{at}.intermediate.dense", states))
        return self._norm(f"{at}.output", states + self._linear(f"{at}.output.dense", hidden))

    def _linear(self, at: str, states: Tensor) -> Tensor:
        return functional.linear(states, *self._layer(at))

    def _norm(self, at: str, states: Tensor) -> Tensor:
        gain, shift = self._layer(f"{at}.LayerNorm")
        return functional.layer_norm(states, gain.shape, gain, shift, self._config["layer_norm_eps"])

    def _layer(self, at: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{at}.weight"].float(), self._weights[f"{at}.bias"].float()


@cache
def sentence_encoder(name: str) -> SentenceEncoder:
    return SentenceEncoder(name)
