"""The white noise of N-GenIC, which gives a seed the same phases as in CAMELS and Quijote."""

from typing import Any

import numpy as np
from numba import njit, uint64

from tracerfield.threads import for_slabs

WORD = 2**48
TERMS_PER_DOZEN = 202
# Streams advanced side by side: enough to fill the vector units, few enough to stay in the first cache.
LANES = 128


@njit(forceinline=True)
def _seed_streams(seeds: np.ndarray, state: np.ndarray) -> None:
    """Set the twelve 48-bit words that start each stream, and clear its borrow."""
    register = np.maximum(seeds, 1)
    state[:] = 0
    # The shift register feeds back from 13 places before its end, so 12 bits can leave it at once.
    for part in range(12 * 4):
        words = state[part // 4 * LANES :]
        for lane in range(uint64(len(seeds))):
            word, bits = words[lane], register[lane]
            for bit in range(12):
                word = (word << 1) | (~(bits >> bit) & 1)
            words[lane] = word
            register[lane] = (bits >> 12) | (((bits ^ (bits >> 18)) & 0xFFF) << 19)


@njit(inline="always")
def _advance(state: np.ndarray, lanes: int, terms: int) -> None:
    """Up to twelve more terms. Their number is a constant where this is inlined, so the words stay in registers."""
    for lane in range(uint64(lanes)):
        s = state[lane:]
        a, b, c, d, e, f = s[0], s[LANES], s[2 * LANES], s[3 * LANES], s[4 * LANES], s[5 * LANES]
        g, h, i, j, k, m = s[6 * LANES], s[7 * LANES], s[8 * LANES], s[9 * LANES], s[10 * LANES], s[11 * LANES]
        borrow = s[12 * LANES]
        for _ in range(terms):
            difference = h - a - borrow
            borrow = (difference >> 63) & 1
            a, b, c, d, e, f, g, h, i, j, k, m = b, c, d, e, f, g, h, i, j, k, m, difference & (WORD - 1)
        for row, value in enumerate((a, b, c, d, e, f, g, h, i, j, k, m, borrow)):
            s[row * LANES] = value


@njit(nogil=True, cache=True)
def ranlux(seeds: np.ndarray, out: np.ndarray) -> None:
    """Fill each row of `out` (streams, draws) with the uniform draws of GSL's ranlxd1 for that seed."""
    # Rows of lanes: twelve words, oldest first, and then the borrow.
    state = np.empty(13 * LANES, np.int64)
    for first in range(0, len(seeds), LANES):
        lanes = min(LANES, len(seeds) - first)
        _seed_streams(seeds[first : first + lanes], state)
        for drawn in range(0, out.shape[1], 12):
            for _ in range(TERMS_PER_DOZEN // 12):
                _advance(state, lanes, 12)
            _advance(state, lanes, TERMS_PER_DOZEN % 12)
            for lane in range(lanes):
                row = out[first + lane, drawn : drawn + 12]
                for draw in range(uint64(len(row))):
                    row[draw] = state[uint64(lane) + draw * uint64(LANES)] * (1 / WORD)


@njit(nogil=True, cache=True)
def seed_table(seed: int, size: int) -> np.ndarray:
    """The seed of each column of modes, (size, size).

    It is filled in shells from the four corners, so a larger mesh only adds entries.
    """
    draws, table = np.empty((1, size * size)), np.empty((size, size), np.int64)
    ranlux(np.array([seed], np.int64), draws)
    used = 0
    for shell in range(size // 2):
        for corner in range(4):
            for place in range(2 * shell + 1):
                a, b = (shell, place) if place < shell else (place - shell, shell)
                table[~a if corner & 1 else a, ~b if corner & 2 else b] = np.int64(draws[0, used] * 2147483647)
                used += 1
    return table


def white_noise(seed: int, size: int, threads: int = 1, room: np.ndarray | None = None) -> np.ndarray:
    """Hermitian modes with a mean |w|^2 of 1: complex64, (size, size, size / 2 + 1), laid out as rfftn.

    They are made in the memory of `room`, if that is given.
    """
    table = seed_table(seed, size)
    modes = np.ndarray((size, size, size // 2 + 1), np.complex64, room)

    def draw_planes(start: int, stop: int) -> None:
        columns = modes[start:stop].reshape(-1, size // 2 + 1)
        ranlux(table[start:stop].ravel(), columns.view(np.float32))
        real, imaginary = columns.ravel().real, columns.ravel().imag
        phase = np.float32(2 * np.pi) * real
        # N-GenIC draws again after an exact 0, a 2^-48 event; the next value up serves as well.
        amplitude = np.sqrt(-np.log(imaginary.clip(min=np.float32(1 / WORD))))
        np.multiply(amplitude, np.cos(phase), out=real)
        np.multiply(amplitude, np.sin(phase), out=imaginary)

    for_slabs(draw_planes, size, size**2, threads)
    make_hermitian(modes)
    return modes


def make_hermitian(modes: Any) -> None:
    """Make independent draws, in a numpy or torch array, the modes of a real field with no mean."""
    half = len(modes) // 2
    mirror = -np.arange(2 * half)
    for plane in (modes[..., 0], modes[..., -1]):
        plane[half + 1 :] = plane[mirror[half + 1 :]][:, mirror].conj()
        for row in (plane[0], plane[half]):
            row[half + 1 :] = row[mirror[half + 1 :]].conj()
            row.imag[::half] = 0
    modes[0, 0, 0] = 0
