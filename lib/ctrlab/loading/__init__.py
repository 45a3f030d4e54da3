"""From a source of rows to batches of tensors. torch starts here, but `timed` needs none, so this imports nothing."""
