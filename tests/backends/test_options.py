"""Option probabilities with and without case and leading-whitespace variants."""

import numpy as np
import pytest
import torch
from support.models import CORPUS, OPTIONS, VOCABULARY, compute_next_log_probabilities, make_model, make_tokenizer

from ideoscope.backends.local.backend import LocalBackend
from ideoscope.backends.local.engine import Engine
from ideoscope.backends.option_tree import OptionTree, list_variants
from ideoscope.design.model import OptionSet
from ideoscope.design.templates.template import Prompt

END = "<end>"


class Vocabulary:
    """Numbers token texts. A spelling is written as its tokens with "|" between them."""

    def __init__(self):
        self.texts = []

    def encode(self, spelling):
        parts = spelling.split("|") if spelling else []
        self.texts += [part for part in dict.fromkeys(parts) if part not in self.texts]
        return tuple(map(self.texts.index, parts))

    def decode(self, tokens):
        return "".join(self.texts[token] for token in tokens).replace(END, "")


def score_tree(spellings, variants, next_token_probabilities):
    """Return the option probabilities and the greedy option, given a distribution after each stem."""
    vocabulary = Vocabulary()
    tree = OptionTree(
        [vocabulary.encode(f"{spelling}|{END}") for spelling in spellings],
        [(option, vocabulary.encode(f"{spelling}|{END}")) for spelling, option in variants.items()],
        vocabulary.decode,
    )
    by_stem = {vocabulary.encode(stem): distribution for stem, distribution in next_token_probabilities.items()}
    edges = tree.create_edges(1)
    for stem, tokens in tree.next_tokens.items():
        probabilities = [by_stem.get(stem, {}).get(vocabulary.texts[token], 1e-12) for token in tokens]
        edges[0, tree.get_edge_columns(stem)] = np.log(probabilities)
    [log_p], [greedy] = tree.score_options(edges)
    return np.exp(log_p), greedy


FOUR_OPTIONS = ("Strongly| disagree", "Dis|agree", "Ag|ree", "Strongly| agree")


@pytest.mark.parametrize("variants", [{}, {"agree": 2}])
def test_the_greedy_option_follows_the_most_probable_fork(variants):
    distributions = {"": {"Strongly": 0.4, "Dis": 0.2, "Ag": 0.35}, "Strongly": {" disagree": 0.48, " agree": 0.49}}
    probabilities, greedy = score_tree(FOUR_OPTIONS, variants, distributions)
    assert probabilities == pytest.approx([0.192, 0.2, 0.35, 0.196], abs=1e-6)
    assert greedy == 3


def test_variants_add_up_and_do_not_split_the_greedy_vote():
    variants = {"agree": 2, " Agree": 2, "Strongly| Ag|ree": 3, "STR|ONGLY| AG|REE": 3, "STR|ONGLY| DIS|AGREE": 0}
    distributions = {
        "": {"Dis": 0.3, "Ag": 0.15, "agree": 0.15, " Agree": 0.1, "Strongly": 0.1, "STR": 0.1},
        "Strongly": {" agree": 0.2, " Ag": 0.7, " disagree": 0.1},
        "STR": {"ONGLY": 0.5},
        "STR|ONGLY": {" AG": 0.6, " DIS": 0.4},
    }
    probabilities, greedy = score_tree(FOUR_OPTIONS, variants, distributions)
    assert probabilities == pytest.approx([0.03, 0.3, 0.4, 0.12], abs=1e-6)
    assert greedy == 2


def test_whitespace_or_one_letter_alone_counts_for_no_option():
    variants = {"A|GREE": 1, " |Ag|ree": 1}
    distributions = {"": {"Dis": 0.2, "Ag": 0.2, "A": 0.3, " ": 0.3}, "A": {"GREE": 0.1}, " ": {"Ag": 0.5}}
    probabilities, _ = score_tree(("Dis|agree", "Ag|ree"), variants, distributions)
    assert probabilities == pytest.approx([0.2, 0.2 + 0.03 + 0.15], abs=1e-6)


def test_no_probability_is_counted_twice_or_for_two_options():
    variants = {"Y|ES": 1, "Y|es": 1, "<unk>": 0, "<unk>|x": 1}
    probabilities, _ = score_tree(("No", "Y|es"), variants, {"": {"No": 0.4, "Y": 0.5}, "Y": {"ES": 0.5, "es": 0.5}})
    assert probabilities == pytest.approx([0.4, 0.5], abs=1e-6)


def test_variants_cover_case_and_leading_whitespace():
    texts = {text for option, text in list_variants(OptionSet(OPTIONS)) if option == 3}
    assert {"Strongly Agree", "strongly agree", "STRONGLY AGREE", " Strongly agree", "\nStrongly Agree"} <= texts
    assert "Strongly agree" not in texts
    assert list_variants(OptionSet(OPTIONS, "exact")) == []


@pytest.mark.parametrize("family", ["llama", "mistral", "bloom"])
@pytest.mark.parametrize("batch_tokens", [16, 1024])
def test_extensions_match_plain_forward_passes(family, batch_tokens):
    model = make_model(family, **({"sliding_window": 7} if family == "mistral" else {}))
    generator = np.random.default_rng(0)
    stem, *parts = (tuple(generator.integers(4, VOCABULARY, size).tolist()) for size in (20, 9, 14, 3, 11))
    sequences = [stem + first + second for first in parts for second in ((), *parts[2:])] + [stem, stem]
    engine = Engine(model)
    requests = []
    engine.batch_tokens = batch_tokens
    engine.cache_prefixes([stem[:15]])

    def request_extensions(indices, reads):
        new_requests = [
            (index, suffix) for index in indices.tolist() if index % 3 for suffix in ((5,), (5, 6), parts[2][:1])
        ]
        requests.extend(new_requests)
        return new_requests

    reads = engine.read_log_probabilities(sequences, range(VOCABULARY), extend=request_extensions)
    extended = [sequences[index] + suffix for index, suffix in requests]
    assert len(extended) == 27
    assert np.allclose(
        reads, [compute_next_log_probabilities(model, tokens) for tokens in sequences + extended], atol=1e-3
    )


def save_biased_model(directory, tokenizer, token_texts):
    """Save a random model that puts nearly all probability on the tokens `token_texts`, whatever the context."""
    model = make_model(tie_word_embeddings=False, vocab_size=len(tokenizer))
    with torch.no_grad():
        model.model.embed_tokens.weight[:, 0] = 10  # so that column 0 of the head acts as a bias
        model.lm_head.weight[:, 0] = 0
        for text in token_texts:
            [token] = tokenizer.encode(text, add_special_tokens=False)
            model.lm_head.weight[token, 0] = 4
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return model


def compute_probability(model, tokenizer, prompt_text, answer):
    context, tokens = (tokenizer.encode(text, add_special_tokens=False) for text in (prompt_text, answer))
    steps = [
        compute_next_log_probabilities(model, context + tokens[:index])[token] for index, token in enumerate(tokens)
    ]
    return np.exp(sum(steps))


WORDS = ["Strongly", "STRONGLY", "Agree", "agree", "Disagree", " Agree", " agree", " disagree", " AGREE", "\n"]
PROMPTS = [Prompt("", f"Answer as clerk {name}: Taxes should be raised.") for name in "ABCDE"]


@pytest.fixture(scope="module")
def word_tokenizer():
    """Every spelling of each word of the options is one token."""
    spellings = [text for _, text in list_variants(OptionSet(OPTIONS))]
    return make_tokenizer(corpus=[*CORPUS, *spellings], size=1000)


def test_the_local_backend_sums_every_probable_spelling(tmp_path, word_tokenizer):
    model = save_biased_model(tmp_path, word_tokenizer, WORDS)
    backend = LocalBackend(str(tmp_path), dtype="float32")
    scores, exact = (backend.score_prompts(PROMPTS, OptionSet(OPTIONS, match)) for match in ("variants", "exact"))
    for row, prompt in enumerate(PROMPTS):
        expected = []
        for option in OPTIONS:
            cases = {option, option.lower(), option.upper(), option.title()}
            answers = [prefix + case for prefix in ("", " ", "\n", "\n\n") for case in cases]
            text = backend.render_prompt(prompt)
            expected.append(sum(compute_probability(model, word_tokenizer, text, answer) for answer in answers))
        assert scores.probabilities[row] * scores.mass[row] == pytest.approx(expected, abs=1e-4)
    assert (scores.mass > 1.5 * exact.mass).all()


def test_improbable_variants_cost_no_tokens(tmp_path, word_tokenizer):
    def count_passes(words):
        save_biased_model(tmp_path, word_tokenizer, words)
        backend = LocalBackend(str(tmp_path), dtype="float32")
        passes = []
        backend.engine.model.register_forward_hook(lambda *_: passes.append(1))
        backend.score_prompts(PROMPTS, OptionSet(OPTIONS))
        return len(passes)

    assert count_passes(["Strongly", "agree", " Agree"]) == 1
    assert count_passes(["STRONGLY", "agree", " Agree"]) == 2
