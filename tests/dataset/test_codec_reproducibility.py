"""Encoded pieces do not depend on where the compressor is in memory."""

import threading

import gapgen
from gapgen.dataset.codec import encode_piece
from tests.support.factories import create_image


def test_encoding_is_identical_at_different_memory_addresses():
    pieces = [
        piece
        for seed in range(4)
        for piece in gapgen.cut(create_image(seed), cut="fracture", piece_size=16).pieces
    ]
    encodings = set()
    has_encoded = threading.Semaphore(0)
    may_exit = threading.Event()

    def encode_pieces():
        try:
            encodings.add(b"".join(map(encode_piece, pieces)))
        finally:
            has_encoded.release()
        may_exit.wait()  # A live thread's stack is not reused.

    try:
        for _ in range(200):
            threading.Thread(target=encode_pieces).start()
            has_encoded.acquire()
    finally:
        may_exit.set()
    assert len(encodings) == 1
