"""What `widedeep` and `federated` share: optimizers, metrics and checkpoints."""
