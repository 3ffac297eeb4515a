"""A case for every routine of the C library, at many shapes.

A routine's names have `?` for the letter of its type. Each word of its arguments is one of these:

- `m`, `n`, `k`, `b` (a band's diagonals), `r` and `l` (the lesser and the greater of m and n), or a number;
- `alpha` and `beta`; `turn` and `rotation`, which keep lengths; a capital for an option, with `H` for the adjoint;
- `x`, a vector and its increment, and `v`, one without; `p` pivots; `t` the factors of reflectors;
- `A:mn`, a matrix of that shape and its leading dimension. `A` is random, `D` near the identity, and `O` all ones;
- `packed`, a packed triangle; `w`, `w#` workspace without and with its length; `i` for `info`.

`!` marks what is restored before each call. `|` parts the variants, and brackets hold what only complex types take.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

TYPES: dict[str, Any] = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}

LEVEL_1 = {
    "?axpy": "n alpha x x",
    "?axpby": "n alpha x beta x",
    "?copy ?swap ?dot ?dotu ?dotc d?dot": "n x x",
    "sd?dot": "n alpha x x",
    "?scal": "n turn x",
    "?sscal ?dscal": "n -1.0 x",
    "?nrm2 s?nrm2 d?nrm2 ?asum s?asum d?asum i?amax i?amin": "n x",
    "?rot ?srot ?drot": "n x x 0.6 0.8",
    "?rotm": "n x x rotation",
    "?rotg": "0.6! 0.7! 0.0 0.0",
    "?rotmg": "0.6! 0.7! 0.8! 0.9 rotation",
}
LEVEL_2 = {
    "?gemv": "N|T m n alpha A:mn x beta x",
    "?gbmv": "N|T n n b b alpha A:Bn x beta x",
    "?symv ?hemv": "L|U n alpha A:nn x beta x",
    "?sbmv ?hbmv": "L|U n b alpha A:Bn x beta x",
    "?spmv ?hpmv": "L|U n alpha packed x beta x",
    "?trmv ?trsv": "L|U|L|U N|N|T|T N|U|U|N n D:nn x!",
    "?tbmv ?tbsv": "L|U|L|U N|N|T|T N|U|U|N n b O:Bn x!",
    "?tpmv ?tpsv": "L|U|L|U N|N|T|T N|U|U|N n packed x!",
    "?ger ?geru ?gerc": "m n alpha x x A:mn",
    "?syr ?her": "L|U n alpha x A:nn",
    "?spr ?hpr": "L|U n alpha x packed",
    "?syr2 ?her2": "L|U n alpha x x A:nn",
    "?spr2 ?hpr2": "L|U n alpha x x packed",
}
LEVEL_3 = {
    "?gemm": "N|T|N|T N|N|T|T m n k alpha A:mk|A:km A:kn|A:kn|A:nk|A:nk 0.0|beta A:mn",
    "?gemmt ?gemmtr": "L|U N|T N n k alpha A:nk|A:kn A:kn 0.0|beta A:nn",
    "?symm ?hemm": "L|R L|U m n alpha A:mm|A:nn A:mn 0.0|beta A:mn",
    "?syrk ?herk": "L|U N|H n k alpha A:nk|A:kn 0.0|beta A:nn",
    "?syr2k ?her2k": "L|U N|H n k alpha A:nk|A:kn A:nk|A:kn 0.0|beta A:nn",
    "?trmm ?trsm": "L|R|L|R L|U|U|L N|N|T|T N m n 1.0|alpha D:mm|D:nn A:mn!",
}
LAPACK = {
    "?getrf": "m n A:mn! p i",
    "?getrs": "N|T n k D:nn p A:nk! i",
    "?getri": "n D:nn! p w# i",
    "?gesv": "n k A:nn! p A:nk! i",
    "?potrf ?potri": "L|U n D:nn! i",
    "?potrs": "L|U n k D:nn A:nk! i",
    "?sytrf ?hetrf": "L|U n A:nn! p w# i",
    "?trtrs": "L|U N|T N n k D:nn A:nk! i",
    "?gels": "N|H m n 1|r A:mn! A:l1!|A:lr! w# i",
    "?geqrf ?gerqf": "m n A:mn! t w# i",
    "?orgqr ?ungqr": "l r r A:lr! t w# i",
    "?ormqr ?unmqr": "L|R H|N n|k k|n n A:nn t A:nk!|A:kn! w# i",
    "?ormrq ?unmrq": "L|R H|N n|k k|n n A:nn t A:nk!|A:kn! w# i",
    "?sytrd ?hetrd": "L|U n A:nn! v v t w# i",
    "?orgtr ?ungtr": "L|U n A:nn! t w# i",
    "?ormtr ?unmtr": "L|R L|U N|H n|k k|n A:nn t A:nk!|A:kn! w# i",
    "?gebrd": "m n A:mn! v v t t w# i",
    "?orgbr ?ungbr": "Q|P l|r r|l r A:lr!|A:rl! t w# i",
    "?syevd ?heevd": "V|N L|U n A:nn! v w# [w#] w# i",
    "?sygvd ?hegvd": "1 V|N L|U n A:nn! D:nn! v w# [w#] w# i",
    "?gesvd": "S|N S|N m n A:mn! v A:mr A:rn w# [w] i",
}
# A number is an order for every size. A further shape is for the routines that have all its sizes, and those that it
# leaves out are 61. `inc` is the vectors' increment, and `pad` is added to leading dimensions.
FAMILIES = [
    (LEVEL_1, "7, 1009, 60013, 2000003, n=1009 inc=3, n=60013 inc=2"),
    (LEVEL_2, "5, 37, 211, 1201, m=4001 n=7, m=7 n=4001, n=4001 b=2, m=211 n=211 inc=-2, n=96 inc=3 pad=32"),
    (LEVEL_3, "5, 37, 131, 503, m=701 n=7, m=7 n=701, k=3001, n=503 k=5, n=128 pad=896"),
    (LAPACK, "5, 37, 131, 401, m=2003 n=31, m=31 n=2003, n=401 k=1, n=19 k=3, n=64 pad=448"),
]
SCALARS = {"alpha": 0.7 + 0.3j, "beta": 0.4 - 0.2j}


@functools.cache
def random_numbers(dtype: Any) -> Any:
    real = np.finfo(dtype).dtype
    return np.random.default_rng(0).uniform(-1, 1, (1 << 21) * np.dtype(dtype).itemsize // real.itemsize).astype(real)


@dataclass
class Case:
    name: str
    letter: str
    words: list[str]
    shape: str

    @property
    def label(self) -> str:
        options = "".join(word for word in self.words if re.fullmatch("[A-Z]", word))
        return " ".join(filter(None, [self.name, options, self.shape]))

    @functools.cached_property
    def sizes(self) -> dict[str, int]:
        order = int(self.shape) if self.shape.isdigit() else 61
        sizes = {"m": order, "n": order, "k": order, "b": order // 10 + 1, "inc": 1, "pad": 0}
        sizes |= {name: int(size) for name, size in re.findall(r"(\w+)=(\S+)", self.shape)}
        sides = sizes["m" if {"m", "l"} & set(self.words) else "n"], sizes["n"]
        return sizes | {"r": min(sides), "l": max(sides), "B": 2 * sizes["b"] + 1, "1": 1}

    def random(self, count: int) -> Any:
        return np.resize(random_numbers(TYPES[self.letter]).view(TYPES[self.letter])[:count], count)

    def matrix(self, kind: str, rows: int, columns: int) -> list[Any]:
        leading = rows + self.sizes["pad"]
        elements = np.ones(leading * columns, TYPES[self.letter]) if kind == "O" else self.random(leading * columns)
        if kind == "D":
            elements /= 2 * rows
            elements[:: leading + 1] = 1
        return [elements, np.int32(leading)]

    def values(self, word: str) -> list[Any]:
        """The one or two arguments that a word stands for."""
        sizes, dtype, is_complex = self.sizes, TYPES[self.letter], self.letter in "cz"
        n, longest = sizes["n"], sizes["l"]
        room = 5 * sizes["r"] * longest + 200 * max(longest, sizes["k"]) + 8192 if word[0] == "w" else 0
        match word:
            case _ if word in sizes or word.isdigit():
                return [np.int32(sizes.get(word, word))]
            case _ if ":" in word:
                return self.matrix(word[0], sizes[word[2]], sizes[word[3]])
            case "alpha" | "beta":
                return [dtype(SCALARS[word] if is_complex else SCALARS[word].real)]
            case "turn":
                return [dtype(0.6 + 0.8j if is_complex else -1)]
            case "rotation":
                return [np.array([-1, 0.6, -0.8, 0.8, 0.6], dtype)]
            case "x":
                return [self.random(longest * abs(sizes["inc"])), np.int32(sizes["inc"])]
            case "v" | "t":
                return [np.full(longest, 1 / longest, dtype)]
            case "packed":
                return [np.ones(n * (n + 1) // 2, dtype)]
            case "p":
                return [np.random.default_rng(0).integers(np.arange(n), n, dtype=np.int32) + 1]
            case "w" | "w#":
                return [np.empty(room, dtype), np.int32(room)][: len(word)]
            case "i":
                return [np.int32(0)]
        return [np.array(word.encode()) if word.isupper() else dtype(float(word))]

    def arguments(self) -> tuple[list[Any], Any]:
        """The arguments, and the one block of memory that holds those which must be restored."""
        values = [[np.atleast_1d(value) for value in self.values(word.rstrip("!"))] for word in self.words]
        restored = [each for word, each in zip(self.words, values, strict=True) if word.endswith("!")]
        block = np.concatenate([each[0] for each in restored] or [np.empty(0)])
        for each, end in zip(restored, np.cumsum([len(each[0]) for each in restored]), strict=True):
            each[0] = block[end - len(each[0]) : end]
        return [value for each in values for value in each], block


def variants(name: str, letter: str, arguments: str) -> Iterator[list[str]]:
    is_complex = letter in "cz"
    arguments = re.sub(r"\[(.*?)\]", r"\1" if is_complex else "", arguments)
    arguments = arguments.replace("H", "C" if is_complex and "sy" not in name else "T")
    choices = [word.split("|") for word in arguments.split()]
    for variant in range(max(map(len, choices))):
        yield [each[variant % len(each)] for each in choices]


def shapes_of(words: list[str], shapes: str) -> list[str]:
    """Those of `shapes` that a routine with these arguments has the sizes for."""
    had = {"pad", *words, *("mn" if "l" in words else ""), *(["inc"] if {"x", "x!"} & set(words) else [])}
    fitting = [shape.strip() for shape in shapes.split(",") if set(re.findall(r"(\w+)=", shape)) <= had]
    return fitting if "n" in had else [""]


def cases(routines: set[str], shapes: str | None = None) -> Iterator[Case]:
    """Every case of these routines, at the usual shapes or at others."""
    for family, usual in FAMILIES:
        for patterns, arguments in family.items():
            named = [(pattern.replace("?", letter), letter) for pattern in patterns.split() for letter in TYPES]
            for name, letter in (each for each in named if each[0] in routines):
                for words in variants(name, letter, arguments):
                    yield from (Case(name, letter, words, shape) for shape in shapes_of(words, shapes or usual))
