"""Puts frozen files back as a user would still have them: unchanged, and where their pickles expect them."""

import os
import pickle
import pickletools
import struct
import zipfile
from pathlib import Path

HERE = Path(__file__).absolute().parent
FILES = HERE / "files-0.1.0.zip"
NOTEBOOKS = HERE / "notebooks-0.1.0.zip"
INTERFACE = HERE / "interface-0.1.0.json"

WRITTEN_IN = Path("/tmp/ctrlab-0.1.0")
MODIFIED_NS = 1_700_000_000 * 10**9


def unpack(archive, folder):
    with zipfile.ZipFile(archive) as files:
        files.extractall(folder)
    for file in folder.rglob("*"):
        os.utime(file, ns=(MODIFIED_NS, MODIFIED_NS))
    return folder


def unpickle(file, folder):
    """Loads a pickle as if it had been written in `folder`. Only its paths are changed."""
    data = file.read_bytes()
    operations = list(pickletools.genops(data))
    ends = [start for _, _, start in operations[1:]] + [len(data)]
    moved = bytearray()
    for (opcode, argument, start), end in zip(operations, ends, strict=True):
        if opcode.name == "FRAME":  # optional, and its length would be wrong
            continue
        if isinstance(argument, str) and WRITTEN_IN.name in argument:
            # A Path is pickled in parts, and an absolute part discards those before it.
            path = os.fsencode(folder) + argument.partition(WRITTEN_IN.name)[2].encode()
            moved += pickle.BINUNICODE + struct.pack("<I", len(path)) + path
        else:
            moved += data[start:end]
    return pickle.loads(moved)
