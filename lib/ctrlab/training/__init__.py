"""What `widedeep` and `federated` share. Each has a training loop of its own, built from these parts.

schema        a model's columns, and finding them by name in a source
runs          what makes two invocations one run, and which files are that run's
checkpoints   the file format of weights
loop          splits, an epoch with its progress bar, and the check for divergence
optimizers    MindSpore's update rules; `rows` makes their sparse steps fast
metrics       AUC and log loss
options       the defaults and flags that both commands have
"""
