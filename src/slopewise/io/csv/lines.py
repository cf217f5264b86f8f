"""Counting of lines in bytes. A line ends in a line feed, a carriage return, or both."""

import numpy as np


def find_line_stop(data: bytes, line_count: int, start: int = 0) -> tuple[int, int]:
    """Return the offset after `line_count` lines of `data` from `start`, and `line_count`.

    If fewer lines end in `data`, return its length and their number.
    """
    if not line_count:
        return start, 0
    window_bytes = 256 * line_count
    while True:
        window = np.frombuffer(data, np.uint8)[start : start + window_bytes + 1]
        is_line_feed = window == ord("\n")
        is_line_end = is_line_feed | (window == ord("\r"))
        is_line_end[:-1] &= is_line_feed[:-1] | ~is_line_feed[1:]
        line_ends = np.flatnonzero(is_line_end[:window_bytes])
        if len(line_ends) >= line_count:
            return start + int(line_ends[line_count - 1]) + 1, line_count
        if start + window_bytes >= len(data):
            return len(data), len(line_ends)
        window_bytes *= 8
