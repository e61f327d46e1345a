"""This module writes photos of one colour, and reads the result files of `infer`."""

import csv
import json
from pathlib import Path

from PIL import Image


def save_photo(path, colour="red"):
    """Write a PNG of one colour, whatever the path's extension, and create its folder."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (64, 64), colour).save(path, "PNG")


def json_lines(path):
    """Return the records of a JSON Lines file."""
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def csv_rows(path):
    """Return the rows of a CSV file as dictionaries."""
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
