"""Bulk tokenization of texts with repeated sentences. Each distinct sentence is tokenized once."""

import json
import re
from array import array
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

from tokenizers import Tokenizer

SPLITTER = "\U0010fffd"  # a private-use character, put inside a control token's text so that it is not recognised
VERIFIED_TEXT_COUNT = 16  # texts of each call that are also tokenized unsplit, as a check

# A segment runs to the end of a clause or line, and on to the first plain gap between words.
_SEGMENT = re.compile(r"(?!\Z)[^\n.:?!]*+(?:.*?[A-Za-z.:?!](?= [A-Za-z])|.*)", re.DOTALL)
_SPANS_WORD_BOUNDARY = re.compile(r"[A-Za-z.:?!][ Ġ▁]")
_ANCHOR = "a"  # stands for what precedes a segment


class BulkTokenizer:
    """A copy of the tokenizer `source` for large batches. `add_bos` adds its special tokens to each text."""

    def __init__(self, source: Tokenizer, add_bos: bool) -> None:
        self.backend = Tokenizer.from_str(source.to_str())
        self._add_bos = add_bos
        self.backend.no_truncation()
        self.backend.no_padding()
        vocabulary = self.backend.get_vocab()
        self.max_token_id: int = max(vocabulary.values())
        self._can_split = not _SPANS_WORD_BOUNDARY.search("\n".join(vocabulary))

    def __call__(self, texts: Sequence[str]) -> list["array[int]"]:
        """Return the tokens of each of `texts`."""
        if self._can_split and len(texts) > 2 * VERIFIED_TEXT_COUNT:
            sequences = self._tokenize_segments(texts)
            stride = len(texts) // VERIFIED_TEXT_COUNT
            if sequences[::stride] == self._tokenize_full_texts(texts[::stride], self._add_bos):
                return sequences
            self._can_split = False
        return self._tokenize_full_texts(texts, self._add_bos)

    def _tokenize_segments(self, texts: Sequence[str]) -> list["array[int]"]:
        split_texts = [_SEGMENT.findall(text) or [""] for text in texts]
        first_segments = list({segments[0] for segments in split_texts})
        later_segments = list(set(chain.from_iterable(segments[1:] for segments in split_texts)))
        anchor, *anchored = self._tokenize_full_texts([_ANCHOR + segment for segment in ("", *later_segments)], False)
        first_tokens = dict(zip(first_segments, self._tokenize_full_texts(first_segments, self._add_bos), strict=True))
        later_tokens = {
            segment: tokens[len(anchor) :] for segment, tokens in zip(later_segments, anchored, strict=True)
        }
        get_later_tokens = later_tokens.__getitem__
        return [
            array("i", b"".join([first_tokens[first], *map(get_later_tokens, rest)])) for first, *rest in split_texts
        ]

    def _tokenize_full_texts(self, texts: Sequence[str], add_bos: bool) -> list["array[int]"]:
        encodings = self.backend.encode_batch_fast(texts, add_special_tokens=add_bos)
        for index, text in enumerate(texts):
            if SPLITTER in text:
                encodings[index] = self._literal_tokenizer.encode(text, add_special_tokens=add_bos)
        return [array("i", encoding.ids) for encoding in encodings]

    @cached_property
    def _literal_tokenizer(self) -> Tokenizer:
        """A copy that drops the splitter only after it has looked for control tokens, so their text stays text."""
        spec = json.loads(self.backend.to_str())
        remove_splitter = {"type": "Replace", "pattern": {"String": SPLITTER}, "content": ""}
        spec["normalizer"] = {"type": "Sequence", "normalizers": [remove_splitter, *filter(None, [spec["normalizer"]])]}
        for token in spec["added_tokens"]:
            token["normalized"] = False
        return Tokenizer.from_str(json.dumps(spec))
