rows: 6000
batch_size: 128
steps: 40
