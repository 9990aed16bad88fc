"""Texts as a folder's own libraries would prepare them: sentence-transformers, or transformers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opweld._core import Error, model_folders

Text = str | Sequence[str]
Settings = dict[str, Any]

_BERT_TOKENS = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_ROBERTA_TOKENS = {"unk": "<unk>", "sep": "</s>", "pad": "<pad>", "cls": "<s>", "mask": "<mask>"}
_MPNET_TOKENS = _ROBERTA_TOKENS | {"unk": "[UNK]"}
_CLASSES = {
    "bert": "Bert",
    "camembert": "Camembert",
    "distilbert": "DistilBert",
    "electra": "Bert",
    "mpnet": "MPNet",
    "roberta": "Roberta",
    "xlm-roberta": "XLMRoberta",
}
#: Each class's kind of model, and its special tokens.
_KINDS = {
    "Bert": ("WordPiece", _BERT_TOKENS),
    "Camembert": ("Unigram", _ROBERTA_TOKENS),
    "DistilBert": ("WordPiece", _BERT_TOKENS),
    "MPNet": ("WordPiece", _MPNET_TOKENS),
    "Roberta": ("BPE", _ROBERTA_TOKENS),
    "XLMRoberta": ("Unigram", _ROBERTA_TOKENS),
}
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read_settings(file: Path) -> Settings:
    """Without the keys that are null. A file that is not there has none."""
    if not file.exists():
        return {}
    try:
        settings = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise Error(f"{file}: {error}") from None
    if not isinstance(settings, dict):
        raise Error(f"{file} must hold a JSON object")
    return {key: value for key, value in settings.items() if value is not None}


def _pairs_of(texts: str | Sequence[Text], pairs: str | Sequence[str] | None) -> list[Any]:
    items: list[Any] = [texts] if isinstance(texts, str) else list(texts)
    if pairs is not None:
        seconds = [pairs] if isinstance(pairs, str) else list(pairs)
        if len(seconds) != len(items):
            raise Error(f"there are {len(items)} texts, but {len(seconds)} to pair them with")
        items = list(zip(items, seconds, strict=True))
    for i, item in enumerate(items):
        is_pair = isinstance(item, tuple | list | np.ndarray) and len(item) == 2
        if not all(isinstance(part, str) for part in (item if is_pair else [item])):
            raise Error(f"text {i} must be a string or a pair of them, not {item!r:.80}")
    if not items:
        raise Error("there is no text to tokenize")
    return items


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        try:
            import tokenizers
        except ImportError:
            raise Error("tokenize needs tokenizers; pip install 'opweld[hub]'") from None
        self._library = tokenizers
        root = folder
        encoder, base = model_folders(root)
        # An adapter may be saved with no tokenizer of its own.
        has_own = any(encoder.glob("tokenizer*.json")) or any(encoder.glob("vocab.*"))
        self._folder = folder = encoder if has_own else base
        self._config = read_settings(base / "config.json")
        sentence: Settings = {}
        self._prompts: Settings = {}
        self._pools_prompt = True
        if (root / "modules.json").exists():
            named = [encoder / "sentence_bert_config.json", *encoder.glob("sentence_*_config.json")]
            sentence = next(filter(None, map(read_settings, named)), {})
            self._prompts = read_settings(root / "config_sentence_transformers.json")
            self._pools_prompt = all(
                read_settings(root / module["path"] / "config.json").get("include_prompt", True)
                for module in json.loads((root / "modules.json").read_bytes())[1:2]
            )
        if sentence.get("processing_kwargs"):
            raise Error(
                f"{folder}: opweld does not apply sentence_bert_config.json's processing_kwargs"
            )
        self._settings = read_settings(folder / "special_tokens_map.json") | read_settings(
            folder / "tokenizer_config.json"
        )
        if "max_seq_length" in sentence:
            self._settings["model_max_length"] = sentence["max_seq_length"]
        self._settings |= sentence.get("processor_kwargs") or sentence.get("tokenizer_args") or {}

        family = self._config["model_type"]
        if family not in _CLASSES:
            raise Error(f"{folder} holds a {family} model, which takes no text")
        kind = str((self._config | self._settings).get("tokenizer_class", ""))
        kind = kind.removesuffix("Fast").removesuffix("Tokenizer") or _CLASSES[family]
        self._kind = "Bert" if kind == "Electra" else kind
        self._model, self._tokens = _KINDS.get(self._kind, ("", _BERT_TOKENS))
        names = self._settings.get("model_input_names", ["token_type_ids"] * (self._kind == "Bert"))
        self._has_types = "token_type_ids" in names and family not in ("distilbert", "mpnet")
        try:
            self._tokenizer = self._load()
            # A class has no say over a tokenizer of another kind.
            if type(self._tokenizer.model).__name__ != self._model:
                self._model = ""
            self._configure(lowers=sentence.get("do_lower_case", False))
        except Error:
            raise
        except Exception as error:  # The library raises nothing narrower.
            raise Error(f"{folder}: its tokenizer cannot be read: {error}") from error

    def prompt(self, text: str | None, name: str | None) -> str:
        if text is not None:
            if name is not None:
                raise Error("give prompt or prompt_name, not both")
            return text
        prompts = {"query": "", "document": ""} if self._prompts else {}
        prompts |= self._prompts.get("prompts", {})
        name = self._prompts.get("default_prompt_name") if name is None else name
        if name is not None and name not in prompts:
            raise Error(f"{self._folder} has no prompt called {name}; it has {sorted(prompts)}")
        return "" if name is None else prompts[name] or ""

    def encode(
        self, texts: str | Sequence[Text], pairs: str | Sequence[str] | None, prompt: str
    ) -> dict[str, Any]:
        items = [
            prompt + item if isinstance(item, str) else (prompt + item[0], item[1])
            for item in _pairs_of(texts, pairs)
        ]
        encoded = self._tokenizer.encode_batch(items)
        fields = {"input_ids": "ids", "attention_mask": "attention_mask"}
        if self._has_types:
            fields["token_type_ids"] = "type_ids"
        arrays = {
            name: np.array([getattr(each, field) for each in encoded], np.int64)
            for name, field in fields.items()
        }
        if prompt and not self._pools_prompt:
            arrays["prompt_length"] = np.full(len(items), self._length_of(prompt), np.int64)
        return arrays

    def _length_of(self, prompt: str) -> int:
        """With the special token before it, but not the one after."""
        ids = self._tokenizer.encode(prompt).ids
        last = self._tokenizer.get_added_tokens_decoder().get(ids[-1]) if ids else None
        return len(ids) - bool(last and last.special)

    def _token(self, role: str) -> str:
        token = self._settings.get(f"{role}_token", self._tokens[role])
        return str(token["content"] if isinstance(token, dict) else token)

    def _load(self) -> Any:
        """An older folder has only the vocabulary, and its class says the rest."""
        library, folder = self._library, self._folder
        if (folder / "tokenizer.json").exists():
            return library.Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8-sig"))
        if self._model == "WordPiece" and (folder / "vocab.txt").exists():
            words = (folder / "vocab.txt").read_text("utf-8-sig").removesuffix("\n").split("\n")
            vocabulary = {word: i for i, word in enumerate(words)}
            model = library.models.WordPiece(vocabulary, unk_token=self._token("unk"))
        elif self._model == "BPE" and (folder / "merges.txt").exists():
            model = library.models.BPE.from_file(
                str(folder / "vocab.json"), str(folder / "merges.txt")
            )
        else:
            raise Error(
                f"{folder} has no tokenizer.json; transformers writes one with "
                "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)"
            )
        tokenizer = library.Tokenizer(model)
        added = read_settings(folder / "added_tokens.json")
        tokenizer.add_tokens(sorted(added, key=added.__getitem__))
        tokenizer.add_special_tokens(list(map(self._token, _BERT_TOKENS)))
        for _, token in sorted(
            (int(number), token)
            for number, token in self._settings.get("added_tokens_decoder", {}).items()
        ):
            flags = {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
            tokenizer.add_tokens([library.AddedToken(token["content"], **flags)])
        ends = [
            (self._token(role), tokenizer.token_to_id(self._token(role))) for role in ("sep", "cls")
        ]
        if self._kind in ("Roberta", "MPNet"):
            tokenizer.post_processor = library.processors.RobertaProcessing(*ends)
        else:
            tokenizer.post_processor = library.processors.BertProcessing(*ends)
        return tokenizer

    def _configure(self, *, lowers: bool) -> None:
        """tokenizer_config.json outranks tokenizer.json, as it does in transformers."""
        tokenizer, settings = self._tokenizer, self._settings
        normalizers, splitters = self._library.normalizers, self._library.pre_tokenizers
        if self._model == "WordPiece":
            tokenizer.pre_tokenizer = splitters.BertPreTokenizer()
            tokenizer.normalizer = normalizers.BertNormalizer(
                handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
                strip_accents=settings.get("strip_accents"),
                lowercase=settings.get("do_lower_case", True),
            )
        elif self._model == "BPE":
            tokenizer.pre_tokenizer = splitters.ByteLevel(settings.get("add_prefix_space", False))
        elif self._model == "Unigram":
            scheme = "always" if settings.get("add_prefix_space", True) else "never"
            tokenizer.pre_tokenizer = splitters.Sequence(
                [splitters.WhitespaceSplit(), splitters.Metaspace(prepend_scheme=scheme)]
            )
        if lowers:
            rest = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
            tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *rest])

        positions = self._config.get("max_position_embeddings", 512)
        if self._config["model_type"] in ("camembert", "mpnet", "roberta", "xlm-roberta"):
            positions -= self._config.get("pad_token_id", 1) + 1
        stated = settings.get("model_max_length") or settings.get("max_len") or positions
        longest = int(min(stated, positions))
        cut, padded = tokenizer.truncation or {}, tokenizer.padding or {}
        tokenizer.enable_truncation(
            longest, direction=settings.get("truncation_side", cut.get("direction", "right"))
        )
        pad = tokenizer.token_to_id(self._token("pad"))
        tokenizer.enable_padding(
            direction=settings.get("padding_side", padded.get("direction", "right")),
            pad_id=self._config.get("pad_token_id", 0) if pad is None else pad,
        )
