"""Sampling from a Hugging Face language model, and scoring text under it."""

import copy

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

    def _reader(self, prompts):
        """The logits after each prompt, and a function that reads further tokens."""
        distinct, rows = np.unique(prompts, return_inverse=True)
        batch = self.tokenizer(distinct.tolist(), padding=True, return_tensors="pt")
        places = (batch.attention_mask.cumsum(1) - 1).clamp(0)
        first = self.network(**batch, position_ids=places, logits_to_keep=1)
        first.cache.batch_select_indices(torch.as_tensor(rows))
        mask = batch.attention_mask[rows]

        def read(tokens):
            nonlocal mask
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            given = {"attention_mask": mask, "position_ids": mask.sum(1, keepdim=True) - 1}
            tokens = torch.as_tensor(tokens)[:, None]
            return self.network(tokens, cache=first.cache, **given).logits[:, 0].numpy()

        return first.logits[:, 0].numpy()[rows], read

    def complete(self, rng, prompts, temperature=1.0, top_p=1.0):
        """As `generate` does, but from `rng`, and with NumPy's much quicker sort."""
        logits, read = self._reader(prompts)
        tokens = np.full((len(prompts), self.length), self.end)
        is_open = np.ones(len(prompts), bool)
        for step, draws in enumerate(rng.random((self.length, len(prompts)))):
            logits = read(tokens[:, step - 1]) if step else logits
            for row in np.flatnonzero(is_open):
                falling = np.sort(logits[row])[::-1]
                sums = np.exp((falling - falling[0]) / float(temperature)).cumsum(dtype=float)
                nucleus = sums[np.searchsorted(sums, top_p * sums[-1])]
                drawn = falling[np.searchsorted(sums, draws[row] * nucleus)]
                tokens[row, step] = np.argmax(logits[row] == drawn)
            is_open &= tokens[:, step] != self.end
        return self.tokenizer.batch_decode(tokens, skip_special_tokens=True)

    def tokens(self, texts):
        """A row for each text, cut or padded to `length`."""
        rows = self.tokenizer(list(texts)).input_ids
        return np.array([(row + [self.end] * self.length)[: self.length] for row in rows])

    def standings(self, prompts, texts):
        """Each token's rank, the likelier ones' probability, and its own. Padding is masked."""
        tokens = self.tokens(texts)
        logits, read = self._reader(prompts)
        found = np.zeros((3, *tokens.shape))
        for step in range(self.length):
            logits = read(tokens[:, step - 1]) if step else logits
            for row, token in enumerate(tokens[:, step]):
                weights = np.exp(logits[row] - logits[row].max())
                weights /= weights.sum()
                likelier = weights[weights > weights[token]]
                found[:, row, step] = 1 + len(likelier), likelier.sum(), weights[token]
        is_padding = np.zeros(tokens.shape, bool)
        is_padding[:, 1:] = tokens[:, :-1] == self.end
        return [np.ma.array(x, mask=is_padding) for x in found]

    def quantised(self, bits):
        """A copy with its layers' weights rounded to so many bits, on a scale for each output."""
        other = copy.deepcopy(self)
        for weights in other.network.transformer.h.parameters():
            if weights.ndim == 2:
                step = weights.abs().amax(0) / (2 ** (bits - 1) - 1)
                weights.copy_((weights / step).round() * step)
        return other
