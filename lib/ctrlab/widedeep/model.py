"""Wide&Deep over `Fields`, which all share one wide and one deep table. It has an output, or *head*, for each label."""

import itertools
import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag

from ctrlab.errors import UsageError
from ctrlab.training.options import DIM, HIDDEN
from ctrlab.util.checks import whole_number
from ctrlab.widedeep.fields import AnyBatch, Bags, Fields

__all__ = ["DIM", "HIDDEN", "Fields", "WideDeep", "layer_widths"]  # pickles look for `Fields` here


def layer_widths(hidden: Sequence[int]) -> tuple[int, ...]:
    if isinstance(hidden, str) or not isinstance(hidden, Iterable):
        raise UsageError(f"hidden must be a list with a width for each layer, such as [128, 64], not {hidden!r}")
    return tuple(whole_number("hidden", width, 1) for width in hidden)


class WideDeep(nn.Module):
    """Wide is a weighted sum of one number per id. Deep is a ReLU network on the weighted embeddings, side by side.

    A list counts as the mean of its items, and as zero if it has none.
    """

    def __init__(self, fields: Fields, dim: int = DIM, hidden: Sequence[int] = HIDDEN, seed: int = 0) -> None:
        super().__init__()
        self.fields = fields
        dim = whole_number("dim", dim, 1)
        widths = [len(fields) * dim, *layer_widths(hidden), fields.heads]
        random = torch.Generator().manual_seed(whole_number("seed", seed) % 2**64)
        # Checkpoints and parties' YAML files hold these names. As upstream, "dense" here means the network's layers.
        self.wide_table = nn.Parameter(torch.zeros(fields.ids + fields.extra_wide_ids, fields.heads))
        self.wide_bias = nn.Parameter(torch.zeros(fields.heads))
        self.deep_table = nn.Parameter(torch.empty(fields.ids, dim).normal_(std=0.01, generator=random))
        self.dense_weights = nn.ParameterList(
            torch.empty(inputs, outputs).normal_(std=math.sqrt(2 / inputs), generator=random)
            for inputs, outputs in itertools.pairwise(widths)
        )
        self.dense_biases = nn.ParameterList(torch.zeros(width) for width in widths[1:])

    def forward(self, ids: Tensor, weights: Tensor, bags: Bags | None = None) -> tuple[Tensor, Tensor]:
        """The wide and the deep part of the logit, each [rows, heads]. The tables get sparse gradients."""
        weights = weights.unsqueeze(2)
        wide = (embedding(ids, self.wide_table, sparse=True) * weights).sum(1) + self.wide_bias
        deep = (embedding(ids, self.deep_table, sparse=True) * weights).flatten(1)
        if lists := len(self.fields.schema.lists):
            if bags is None:
                raise UsageError("this model has lists: call it as model(*fields(batch), fields.bags(batch))")
            wide = wide + _means(self.wide_table, bags.wide_ids, bags.starts, lists).sum(0)
            deep = torch.cat([deep, *_means(self.deep_table, bags.deep_ids, bags.starts, lists)], 1)
        for layer, (weight, bias) in enumerate(zip(self.dense_weights, self.dense_biases, strict=True)):
            if layer > 0:
                deep = deep.relu()
            deep = torch.addmm(bias, deep, weight)
        return wide, deep

    def logits(self, batch: AnyBatch) -> Tensor:
        """[rows], or [rows, labels] for several, for a batch of the source that `fields` reads."""
        wide, deep = self(*self.fields(batch), self.fields.bags(batch))
        return (wide + deep).squeeze(1)


def _means(table: Tensor, ids: Tensor, starts: Tensor, lists: int) -> Tensor:
    """[lists, rows, the table's width]"""
    return embedding_bag(ids, table, starts, mode="mean", sparse=True).unflatten(0, (lists, len(starts) // lists))
