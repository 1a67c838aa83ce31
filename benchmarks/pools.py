"""Stored completions from a claimed language model, and from services that differ from it."""

import pathlib

import numpy as np

from notebooks.completions import LanguageModel

FOLDER = pathlib.Path(__file__).parent / ".pools"
PROMPTS = [
    "The weather today is",
    "In 1905, the city of",
    "My favourite food is",
    "Scientists have found that",
    "The court ruled that",
]
LENGTH = 8
# Each service's completions for each prompt.
SIZES = {"claimed": 1000, "gpt2": 400, "4-bit weights": 400, "temperature 0.9": 400}
BATCH = 20


def draw_pool(service):
    claimed = LanguageModel("distilbert/distilgpt2", LENGTH)
    suspect = LanguageModel("openai-community/gpt2", LENGTH)
    model = {"gpt2": suspect, "4-bit weights": claimed.quantised(4)}.get(service, claimed)
    temperature = 0.9 if service == "temperature 0.9" else 1.0
    rng = np.random.default_rng(list(SIZES).index(service))
    prompts = PROMPTS * BATCH
    texts, standings, suspected = [], [], []
    for _ in range(SIZES[service] // BATCH):
        batch = model.complete(rng, prompts, temperature)
        texts += batch
        standings.append(claimed.standings(prompts, batch))
        suspected.append(suspect.standings(prompts, batch)[2])
    return {
        "texts": np.array(texts),
        "tokens": claimed.tokens(texts),
        "standings": np.concatenate(standings, axis=1),
        # Each token's probability under the model that is suspected.
        "suspected": np.concatenate(suspected),
    }


def pool(service):
    """Row i completes prompt i modulo their number. It is drawn once, and then read from disk."""
    path = FOLDER / f"{service}.npz"
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        np.savez(path, **draw_pool(service))
    with np.load(path) as stored:
        return dict(stored)
