import json
import socket
from functools import partial
from unittest.mock import create_autospec

import huggingface_hub
import numpy as np
import pyarrow as pa
import pytest

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.embeddings import text_encoder
from ltv_tasks.embeddings.item_embeddings import add_embeddings
from ltv_tasks.embeddings.model_files import resolve_model_directory
from ltv_tasks.embeddings.model_head import ModelHead
from ltv_tasks.embeddings.networks import load_torch_network
from ltv_tasks.settings.bandit import TextSettings

WORDS = ["red", "blue", "shoe", "hat", "wool", "large"]
TEXTS = ["red shoe", "blue wool hat", "hat", "large red wool hat " * 20, "blue shoe"]


@pytest.fixture
def model_factory(tmp_path, monkeypatch):
    """A function that saves a small model with random weights, and returns its settings, tokenizer and module."""
    import torch
    import transformers

    get_assets_path = partial(huggingface_hub.cached_assets_path, assets_dir=tmp_path / "assets")
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", get_assets_path)

    def create_model(family="bert", pooling=None, seed=0):
        directory = tmp_path / "model"
        vocabulary = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *WORDS, *(f"w{index}" for index in range(30))]
        tokenizer = transformers.BertTokenizer(
            {word: index for index, word in enumerate(vocabulary)}, model_max_length=32
        )
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.AutoConfig.for_model(family, vocab_size=len(vocabulary), pad_token_id=1, **sizes)
        torch.manual_seed(seed)
        model = transformers.AutoModel.from_config(config).eval()
        tokenizer.save_pretrained(directory)
        model.save_pretrained(directory)
        if pooling:
            (directory / "1_Pooling").mkdir()
            (directory / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
        return TextSettings(model=str(directory)), tokenizer, model

    return create_model


def encode_titles(titles, settings, cache_directory=None):
    return np.array(add_embeddings(pa.table({"title": titles}), settings, cache_directory)["embedding"].to_pylist())


@pytest.mark.parametrize(
    ("family", "pooling"),
    [
        ("bert", None),
        ("distilbert", {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}),
        ("roberta", {"pooling_mode": "cls"}),
        ("mpnet", None),
    ],
)
def test_a_local_model_matches_torch_on_padded_batches(model_factory, family, pooling):
    settings, tokenizer, model = model_factory(family, pooling)
    batch = tokenizer(TEXTS, padding=True, truncation=True, return_tensors="pt")
    states = model(input_ids=batch.input_ids, attention_mask=batch.attention_mask)[0].detach().numpy()
    expected = states[:, 0] if pooling else (states * batch.attention_mask.numpy()[..., None]).sum(axis=1)
    expected = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(encode_titles(TEXTS, settings), expected, atol=1e-5)


def write_modules(directory, *class_names):
    """Write a modules.json with Transformer, Pooling and then `class_names`."""
    names = ["Transformer", "Pooling", *class_names]
    modules = [
        {"type": name if "." in name else f"sentence_transformers.models.{name}", "path": f"{index}_{name}"}
        for index, name in enumerate(names)
    ]
    (directory / "modules.json").write_text(json.dumps(modules))


def write_config(path, **config):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(config))


def test_the_prompt_and_the_dense_layers_are_applied_in_order(model_factory, tmp_path):
    import torch
    from safetensors.torch import save_file

    directory = tmp_path / "model"
    settings, tokenizer, model = model_factory(pooling={"pooling_mode": "mean", "include_prompt": False})
    write_modules(directory, "Dense", "Normalize", "Dense")
    write_config(directory / "config_sentence_transformers.json", prompts={"query": "w1 ", "document": "w2 w3 "})
    first = torch.nn.Linear(16, 8)
    second = torch.nn.Linear(8, 4, bias=False)
    for name, layer, activation in (("2_Dense", first, "activation.Tanh"), ("4_Dense", second, "linear.Identity")):
        sizes = {"in_features": layer.in_features, "out_features": layer.out_features, "bias": layer is first}
        write_config(directory / name / "config.json", **sizes, activation_function=f"torch.nn.modules.{activation}")
    save_file(first.state_dict(prefix="linear."), directory / "2_Dense" / "model.safetensors")
    torch.save(second.state_dict(prefix="linear."), directory / "4_Dense" / "pytorch_model.bin")
    normalize = torch.nn.functional.normalize
    for text, vector in zip(TEXTS[:3], encode_titles(TEXTS[:3], settings), strict=True):
        states = model(**tokenizer(f"w2 w3 {text}", return_tensors="pt"))[0][:, 3:]  # without [CLS], w2 and w3
        expected = normalize(second(normalize(first(states.mean(1)).tanh())))
        np.testing.assert_allclose(vector, expected.detach()[0], atol=1e-5)


def test_the_default_prompt_has_priority_and_is_converted_to_lower_case_with_the_text(tmp_path):
    prompts = {"clustering": "Topic: ", "document": "Passage: "}
    write_config(tmp_path / "config_sentence_transformers.json", prompts=prompts, default_prompt_name="clustering")
    write_config(tmp_path / "sentence_bert_config.json", do_lower_case=True)
    assert ModelHead.load(tmp_path).prepare_text("Red Hat") == "topic: red hat"


@pytest.mark.parametrize(
    ("class_name", "config", "cause"),
    [
        ("LSTM", {}, "module LSTM"),
        ("custom_code.Dense", {}, "module custom_code.Dense"),
        ("Dense", {"use_residual": True}, "option use_residual"),
        ("Dense", {"activation_function": "custom_code.Tanh"}, "activation custom_code.Tanh"),
    ],
)
def test_a_model_with_a_module_that_cannot_be_applied_is_refused(tmp_path, class_name, config, cause):
    write_modules(tmp_path, class_name)
    write_config(tmp_path / "2_Dense" / "config.json", **config)
    with pytest.raises(InvalidInputError, match=f"{cause} .*is not supported"):
        encode_titles(["hat"], TextSettings(model=str(tmp_path)))


def test_the_weights_of_dense_layers_are_added_to_a_downloaded_snapshot(tmp_path, monkeypatch):
    write_modules(tmp_path, "Dense")
    download = create_autospec(huggingface_hub.snapshot_download)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda _, name: str(tmp_path / name))
    assert resolve_model_directory("team/model") == tmp_path
    download.assert_called_once_with("team/model", revision=tmp_path.name, allow_patterns="2_Dense/*")


def test_the_torch_network_matches_the_exported_graph(model_factory, tmp_path):
    settings, tokenizer, _ = model_factory()
    states = load_torch_network(tmp_path / "model", "cpu")(np.array([tokenizer("red shoe").input_ids]))
    mean = states.mean(axis=1)
    np.testing.assert_allclose(encode_titles(["red shoe"], settings), mean / np.linalg.norm(mean), atol=1e-5)


def test_only_uncached_texts_are_encoded_and_a_changed_model_invalidates_the_cache(
    model_factory, tmp_path, monkeypatch
):
    settings = model_factory()[0]
    encode_texts = text_encoder.TextEncoder.encode_texts
    encode_spy = create_autospec(encode_texts, side_effect=encode_texts)
    monkeypatch.setattr(text_encoder.TextEncoder, "encode_texts", encode_spy)
    first = encode_titles(["hat", "red shoe", "hat"], settings, tmp_path / "cache")
    second = encode_titles(["red shoe", "blue hat"], settings, tmp_path / "cache")
    assert [call.args[1] for call in encode_spy.call_args_list] == [["hat", "red shoe"], ["blue hat"]]
    assert (first[1] == second[0]).all()
    with monkeypatch.context() as patch:
        patch.setattr(text_encoder, "TextEncoder", None)
        assert (encode_titles(["hat"], settings, tmp_path / "cache") == first[0]).all()
    assert not np.allclose(encode_titles(["hat"], model_factory(seed=1)[0], tmp_path / "cache"), first[0])


def test_title_and_description_are_joined_and_an_item_without_text_has_no_embedding(model_factory):
    settings = model_factory()[0]
    items = pa.table({"title": ["red", None, " ", None], "description": ["shoe", "red shoe", None, None]})
    embeddings = add_embeddings(items, settings, None)["embedding"].to_pylist()
    assert embeddings[0] == embeddings[1] == encode_titles(["red shoe"], settings)[0].tolist()
    assert embeddings[2:] == [None, None]


def test_the_default_model_reflects_similarity_and_opens_no_connection_once_downloaded(tmp_path, monkeypatch):
    titles = ["leather hiking boots", "waterproof walking shoes", "espresso machine"]
    boots, shoes, machine = encode_titles(titles, TextSettings(), tmp_path)
    assert boots @ shoes > boots @ machine + 0.2
    connection_attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: connection_attempts.append(address))
    assert encode_titles(["coffee maker"], TextSettings(), tmp_path)[0] @ machine > 0.5
    assert not connection_attempts


def test_a_model_that_cannot_be_loaded_raises_an_error_that_lists_the_alternatives(tmp_path):
    with pytest.raises(InvalidInputError, match=r"(?s)Hugging Face name.*local directory.*`embedding` column"):
        encode_titles(["hat"], TextSettings(model=str(tmp_path)))


def test_a_supplied_embedding_is_used_without_encoding():
    items = pa.table({"title": ["a", "b", "c"], "embedding": [[3.0, 4.0], None, []]})
    column = add_embeddings(items, TextSettings(model="/no/model"), None)["embedding"]
    assert column.type == pa.list_(pa.float32(), 2)
    assert column.to_pylist() == [[3, 4], None, None]


@pytest.mark.parametrize("embeddings", [[[1.0], [1.0, 2.0]], [[1.0, float("nan")]], [[1.0, None]], ["1, 2"]])
def test_malformed_embeddings_raise(embeddings):
    with pytest.raises(InvalidInputError, match="embedding"):
        add_embeddings(pa.table({"embedding": embeddings}), TextSettings(), None)


def test_items_without_text_are_returned_unchanged():
    items = pa.table({"item_id": ["a"], "title": pa.array([None], pa.string())})
    assert add_embeddings(items, TextSettings(), None) == items
