"""These tests sort made-up boxes into reading order, and put right-to-left text in order."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preproc_gen.runtime.postprocessors.bidirectional import in_logical_order
from preproc_gen.runtime.stages.reading_order import reading_order
from preproc_gen.runtime.stages.windows import box_corners


def table(rows, heights=(24, 24)):
    """Return the corners of two columns of words that share baselines, in reading order."""
    boxes = [
        (left, baseline - height, left + 80, baseline)
        for baseline in range(60, 60 + 50 * rows, 50)
        for left, height in zip((40, 560), heights, strict=True)
    ]
    return box_corners(np.float32(boxes))


def rotated(corners, degrees):
    return cv2.transform(corners, cv2.getRotationMatrix2D((0, 0), degrees, 1))


def test_a_page_without_lines_has_an_empty_order():
    assert reading_order(np.zeros((0, 4, 2))) == []


@given(st.integers(1, 30), st.floats(-180, 180), st.sampled_from([(24, 24), (18, 40), (40, 18)]))
def test_the_order_holds_at_any_angle_and_with_two_type_sizes(rows, degrees, heights):
    corners = rotated(table(rows, heights), degrees)
    shuffled = np.random.default_rng(rows).permutation(len(corners))
    assert shuffled[reading_order(corners[shuffled])].tolist() == list(range(2 * rows))


@pytest.mark.parametrize("degrees", [-2.5, -2, 1, 2])
@pytest.mark.parametrize("rows", [4, 20])
def test_the_tilt_is_found_even_if_the_boxes_of_short_words_do_not_show_it(rows, degrees):
    upright = table(rows)
    centres = upright.mean(axis=1, keepdims=True)
    assert reading_order(upright - centres + rotated(centres, degrees)) == list(range(2 * rows))


def test_a_few_lines_that_were_read_upside_down_do_not_turn_the_page():
    corners = table(4)
    corners[[1, 4]] = np.roll(corners[[1, 4]], 2, axis=1)
    assert reading_order(corners) == list(range(8))


def test_a_row_of_right_to_left_text_starts_at_the_right():
    assert reading_order(table(2), right_to_left=True) == [1, 0, 3, 2]


def as_script(text, first_letter):
    """Replace the capitals A to H with letters of a right-to-left script."""
    return text.translate({ord("A") + index: first_letter + index for index in range(8)})


@pytest.mark.parametrize("first_letter", [0x0633, 0x05D0], ids=["Arabic", "Hebrew"])
@pytest.mark.parametrize(
    ("visual", "logical"),
    [
        ("plain 12 text", "plain 12 text"),
        ("DCBA", "ABCD"),
        ("FE 12.50 CBA", "ABC 12.50 EF"),
        ("34 12 CBA", "ABC 12 34"),
        ("FE iphone 15 pro CBA", "ABC iphone 15 pro EF"),
        ("3d DCBA", "ABCD 3d"),
        (".FE (DC) BA", "AB (CD) EF."),
        (".FE )DC( BA", "AB (CD) EF."),
        ("he said FE CBA twice", "he said ABC EF twice"),
        ("\u0661\u0662\u0663 CBA", "ABC \u0661\u0662\u0663"),
    ],
)
def test_right_to_left_text_is_returned_in_logical_order(visual, logical, first_letter):
    assert in_logical_order(as_script(visual, first_letter)) == as_script(logical, first_letter)
