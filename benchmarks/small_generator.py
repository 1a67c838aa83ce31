"""A small language model, whose next word depends on the last. It needs no download."""

import numpy as np

import rankjax as rj

END = ""
WORDS = [END, "é", "日本", "🙂", *(f"w{index}" for index in range(296))]
PLACES = {word: index for index, word in enumerate(WORDS)}
PROMPTS = WORDS[1:6]
LENGTH = 8
BOUNDS = {"temperature": (0.3, 1.5), "top_p": (0.5, 1)}
TRUTH = {"temperature": 0.7, "top_p": 0.8}


def _logits():
    """Zipf's law in a random order, steeper after some words than after others."""
    rng = np.random.default_rng(0)
    ranks = rng.random((len(WORDS), len(WORDS))).argsort(1) + 1
    ranks[PLACES["é"]] = np.arange(len(WORDS)) + 1  # so that some completions are empty
    return -rng.uniform(1, 1.8, (len(WORDS), 1)) * np.log(ranks)


LOGITS = _logits()
ORDER = np.argsort(-LOGITS, axis=1)
RANKS = np.argsort(ORDER, axis=1)
FALLING = np.take_along_axis(LOGITS, ORDER, axis=1)
CHANCES = np.exp(FALLING) / np.exp(FALLING).sum(1, keepdims=True)
LIKELIER = CHANCES.cumsum(1) - CHANCES


def prompts(n):
    return [PROMPTS[row % len(PROMPTS)] for row in range(n)]


def complete(rng, theta, n):
    sums = np.exp(FALLING / theta["temperature"]).cumsum(1)
    sums /= sums[:, -1:]
    nuclei = np.where(sums >= theta["top_p"], sums, 1).min(1)
    last = np.array([PLACES[prompt] for prompt in prompts(n)])
    tokens = []
    for draws in rng.random((LENGTH, n)):
        ranks = np.sum(sums[last] < (draws * nuclei[last])[:, None], axis=1)
        last = np.where(last > 0, ORDER[last, ranks], 0)
        tokens.append(last)
    texts = [" ".join(WORDS[token] for token in row if token) for row in np.transpose(tokens)]
    return {"prompt": prompts(n), "text": texts}


def tokens(data):
    rows = [[PLACES[word] for word in text.split()] for text in data["text"]]
    padded = np.array([row + [0] * (LENGTH - len(row)) for row in rows])
    return {"prompt": data["prompt"], "tokens": padded}


def standings(data):
    """Each completion's mean cumulative probability, and how deep in the tail it went."""
    rows = tokens(data)["tokens"]
    before = np.column_stack([[PLACES[prompt] for prompt in data["prompt"]], rows[:, :-1]])
    ranks = RANKS[before, rows]
    likelier = LIKELIER[before, ranks]
    cumulative = likelier + CHANCES[before, ranks] / 2
    seen = before > 0
    return {
        "prompt": data["prompt"],
        "cumulative": cumulative.mean(1, where=seen),
        "deepest": likelier.max(1, where=seen, initial=0),
    }


SIMULATOR = rj.from_numpy(complete, encode=standings)
