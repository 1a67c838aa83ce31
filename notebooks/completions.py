"""Sampling from a Hugging Face language model, and scoring text under it."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


class LanguageModel:
    """Completes prompts with up to `length` tokens."""

    def __init__(self, name, length):
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.eos_token
        self.network = AutoModelForCausalLM.from_pretrained(name).requires_grad_(False)
        self.end = self.tokenizer.eos_token_id
        self.length = length
        # The standings of the last completions, which halves the work of drawing and encoding.
        self._latest = {}

    def __getstate__(self):
        return vars(self) | {"_latest": {}}

    def _reader(self, prompts):
        """The logits after the prompts, and a function that reads one more token of each row.

        Rows that agree so far share a path. The logits come with each row's path among them.
        """
        distinct, paths = np.unique(prompts, return_inverse=True)
        # `padding=True` would change the tokenizer's state, and a cache would then start afresh.
        batch = self.tokenizer.pad(self.tokenizer(distinct.tolist()), return_tensors="pt")
        mask = batch.attention_mask
        first = self.network(**batch, position_ids=(mask.cumsum(1) - 1).clamp(0), logits_to_keep=1)

        def read(tokens):
            nonlocal mask, paths
            pairs, paths = np.unique([paths, tokens], axis=1, return_inverse=True)
            parents, tokens = torch.as_tensor(pairs)
            first.cache.batch_select_indices(parents)
            mask = torch.nn.functional.pad(mask[parents], (0, 1), value=1)
            given = {"attention_mask": mask, "position_ids": mask.sum(1, keepdim=True) - 1}
            logits = self.network(tokens[:, None], cache=first.cache, **given).logits
            return logits[:, 0].numpy(), paths

        return (first.logits[:, 0].numpy(), paths), read

    def complete(self, rng, prompts, temperature=1.0, top_p=1.0):
        """As `generate` does, but from `rng`, and with NumPy's much quicker sort."""
        draws = rng.random((len(prompts), self.length))

        def draw(rows, step, logits):
            falling = np.sort(logits)[::-1]
            sums = np.exp((falling - falling[0]) / float(temperature)).cumsum(dtype=float)
            nucleus = sums[np.searchsorted(sums, top_p * sums[-1])]
            drawn = falling[np.searchsorted(sums, draws[rows, step] * nucleus)]
            return np.argmax(logits == drawn[:, None], axis=1)

        tokens, found = self._walk(prompts, draw)
        self._latest = dict(zip(zip(prompts, map(tuple, tokens), strict=True), found, strict=True))
        return self.tokenizer.batch_decode(tokens, skip_special_tokens=True)

    def _walk(self, prompts, choose):
        """The tokens that `choose(rows, step, logits)` picks, to an end, and their standings."""
        state, read = self._reader(prompts)
        tokens = np.full((len(prompts), self.length), self.end)
        found = np.full((*tokens.shape, 3), np.nan)
        is_open = np.ones(len(prompts), bool)

        def extend(step, logits, paths, path):
            rows = np.flatnonzero(is_open & (paths == path))
            tokens[rows, step] = choose(rows, step, logits[path])
            chances = np.exp(logits[path] - logits[path].max())
            chances /= chances.sum()
            for row, own in zip(rows, chances[tokens[rows, step]], strict=True):
                likelier = chances[chances > own]
                found[row, step] = 1 + len(likelier), likelier.sum(), own

        # NumPy's sorts and sums take as long as the network does, and each uses one core.
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for step in range(self.length):
                logits, paths = read(tokens[:, step - 1]) if step else state
                list(pool.map(partial(extend, step, logits, paths), np.unique(paths[is_open])))
                is_open &= tokens[:, step] != self.end
        return tokens, found

    def tokens(self, texts):
        """A row for each text, cut or padded to `length`."""
        rows = self.tokenizer(list(texts)).input_ids
        return np.array([(row + [self.end] * self.length)[: self.length] for row in rows])

    def standings(self, prompts, texts):
        """Each token's rank, the likelier ones' probability, and its own. NaN is past the end."""
        rows = list(zip(prompts, map(tuple, self.tokens(texts)), strict=True))
        known = dict(self._latest)
        if new := [row for row in rows if row not in known]:
            prompts, tokens = map(np.array, zip(*new, strict=True))
            found = self._walk(prompts, lambda rows, step, _: tokens[rows, step])[1]
            known |= zip(new, found, strict=True)
        return np.moveaxis([known[row] for row in rows], -1, 0)

    def quantised(self, bits):
        """A copy with its layers' weights rounded to so many bits, on a scale for each output."""
        other = copy.deepcopy(self)
        for weights in other.network.transformer.h.parameters():
            if weights.ndim == 2:
                step = weights.abs().amax(0) / (2 ** (bits - 1) - 1)
                weights.copy_((weights / step).round() * step)
        return other
