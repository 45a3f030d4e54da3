"""Raw rows to batches, with no store at hand.

- `encoder` is what users call, and `saved` is its folder;
- `served_rows` takes dicts and frames apart into columns, and `served_values` makes Arrow arrays of those;
- `spellings` finds the token that a number stands for;
- `dict_reader` and `dict_kernels` are a quicker road for dicts of plain values, and both roads fill in an `encoded`.
"""
