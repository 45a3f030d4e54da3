"""One module for each notebook: how it decides, and its sentences and drawings. The notebook keeps the idea."""
