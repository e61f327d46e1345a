"""Photos of one colour on disk, and the result files that `infer` writes for them."""

import csv
import json
from pathlib import Path

from PIL import Image


def save_photo(path, colour="red"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (64, 64), colour).save(path, "PNG")


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def csv_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
