"""docs/arithmetic.md in NumPy, line by line and with its names. It shares no code with the engine."""

import decimal
import math
import struct

import numpy as np
from blake3 import blake3

F = np.float32
FLOOR, STEP, ORIGIN, L, T = F(2.0**-40), F(1 / 126.9), F(4223), F(1 / math.log(2)), F(2.0**-50)
PEAK = ORIGIN + 10


def bits(x):
    return np.asarray(x, F).view(np.int32)


def largest(x, axis=-1, floor=FLOOR):
    return np.maximum(abs(x).max(axis, keepdims=True), floor)


def binade(x):
    return (bits(x) & 0x7F800000).view(F)


def shrink(x, t):
    return np.where(abs(x) <= t, F(0), x)


def bf16(x):
    return ((bits(x) + 0x7FFF + (bits(x) >> 16 & 1)) & -0x10000).view(F)


def exact_sum(x, axis=-1):
    return x.astype(np.int64).sum(axis, keepdims=True).astype(F)


def dot(a, b):
    return (a.astype(np.float64) @ b.astype(np.float64).T).astype(F)


def total(x, axis=-1):
    u = binade(largest(x, axis)) * 2.0 ** (1 - (16 if x.shape[axis] <= 256 else 22))
    return exact_sum(np.rint(x * (1 / u)), axis) * u


def rsqrt(x):
    y = (0x5F375A86 - (bits(x) >> 1)).view(F)
    for _ in range(2):
        y = (x * -0.5 * y * y + 1.5) * y
    return y


def exp(t):
    a = (bits(t) << 12).view(F)
    return binade(a) + 0.5 * a * (bits(a) & 0x7FFFFF | 0x3F800000).view(F)


def sigmoid(x):
    return 1.5 / (exp(np.clip(x * -L + ORIGIN, ORIGIN - 30, ORIGIN + 30)) + 1.5)


def log2(x):
    m = x / binade(x)
    z = (m - 1) / (m + 1)
    s = z * z
    series = (((s * F(1 / 9) + F(1 / 7)) * s + F(1 / 5)) * s + F(1 / 3)) * s + 1
    return ((bits(x) >> 23) - 127).astype(F) + series * z * F(2 / math.log(2))


def levels(x, axis=-1):
    scale = largest(x, axis) * STEP
    return x * (1 / scale), scale


def quantise(x, axis=-1):
    y, scale = levels(x, axis)
    return np.rint(y), scale


def product(left, a, right, b):
    return dot(left, right) * (F(1) if a is None else a.reshape(-1, 1)) * (F(1) if b is None else b.reshape(1, -1))


def merge(target, rows, index):
    u = binade(largest(rows, (0, 1))) * 2.0**-39
    sums = np.zeros(target.shape, np.int64)
    np.add.at(sums, index, np.trunc(rows * (1 / u)).astype(np.int64))
    target += sums.astype(F) * u


def words(label, n):
    return np.frombuffer(blake3(f"gradmint {label}".encode()).digest(4 * n), "<i4")


def rotary(config, length):
    with decimal.localcontext(prec=40):
        ln, size = decimal.Decimal(config.rope_theta).ln(), config.head_size
        f = np.array([float((ln * (decimal.Decimal(-i) / size)).exp()) for i in range(0, size, 2)]) / math.tau
    if config.rope_scaling != "none":
        low, high = config.rope_low_frequency_factor, config.rope_high_frequency_factor
        k = np.clip((config.rope_original_length * f - low) / (high - low), 0, 1) * (config.rope_scaling == "llama3")
        f = (1 - k) * (f / config.rope_factor) + k * f
    a = np.arange(length)[:, None] * f
    a, c, s = (a - np.rint(a)) * math.tau, 1.0, 1.0
    for n in range(28, 0, -2):
        c, s = 1 - c * (a * a) / (n * (n - 1)), 1 - s * (a * a) / (n * (n + 1))
    return [(np.rint(x * 2**24) / 2**24).astype(F) for x in (c, s * a)]


def turn(x, cos, sin):
    first, second = np.split(x, 2, -1)
    return np.hstack([second * -sin + first * cos, first * sin + second * cos])


def channel(r):
    return np.maximum(np.maximum(r, r.max() * 2.0**-4), FLOOR) * STEP


def weight(score, top):
    return exp(np.maximum(score + (PEAK - top), PEAK - 30))


def tile(a, b):
    u = binade(largest(a, -1, F(2.0**-90))) * 2.0**-10
    return dot(np.rint(a * (1 / u)), b.T) * u


def attend(q, k, v, cos, sin):
    """One query head of one sequence: its output, and the function that goes back through it."""
    length, size = q.shape
    tiles = [slice(at, at + 64) for at in range(0, length, 64)]

    def padded(x):
        return np.pad(x, ((0, -length % 64), (0, 0)))

    k = turn(k, cos, sin)
    c = (k.max(0) + k.min(0)) * 0.5
    ks, vs = channel(np.maximum(k.max(0) - c, c - k.min(0))), channel(largest(v, 0))
    keys, values = padded(np.rint((k - c) * (1 / ks))), padded(np.rint(v * (1 / vs)))
    queries, qs = map(padded, quantise(turn(q, cos, sin) * (ks * F(1 / math.log(2) / math.sqrt(size)))))
    qs = np.minimum(qs, 1)
    score = np.where(np.tri(len(keys), dtype=bool), dot(queries, keys) * qs, F(-np.inf))
    top, mass, mixed = np.full_like(qs, -np.inf), np.zeros_like(qs), np.zeros_like(queries)
    for n, i in enumerate(tiles):
        for j in tiles[n::-1]:
            raised = np.maximum(top[i], np.ceil(score[i, j].max(1, keepdims=True)))
            fade, top[i] = np.ldexp(F(1), np.maximum(top[i] - raised, -30).astype(int)), raised
            p = np.rint(weight(score[i, j], raised))
            mixed[i], mass[i] = dot(p, values[j].T) + mixed[i] * fade, exact_sum(p) + mass[i] * fade
    o = bf16(mixed * (1 / mass))

    def back(do):
        g, gs = map(padded, quantise(do * vs))
        e, share = weight(score, top), gs / mass
        s = (dot(g, values) - total(o * g)) * e
        dq = np.vstack([sum(tile(s[i, j], keys[j]) for j in tiles[n::-1]) for n, i in enumerate(tiles)]) * share
        dk, dv = (
            np.vstack([sum(tile(a[i, j].T, b[i]) for i in tiles[n:]) for n, j in enumerate(tiles)])
            for a, b in ((s * (share * qs), queries), (e * share, g))
        )
        dq = turn(bf16(dq)[:length] * (ks * F(1 / math.sqrt(size))), cos, -sin)
        return dq, bf16(dk)[:length], bf16(dv)[:length], ks, vs

    return o[:length] * vs, back


class MicroBatch:
    def __init__(self, config, view, sums, batch, label):
        self.config, self.view, self.sums, self.inputs = config, view, sums, {}
        self.tokens, self.targets, self.rows_count = batch[:, :-1].ravel(), batch[:, 1:].ravel(), len(batch)
        self.turns, sites = rotary(config, batch.shape[1] - 1), 8 * config.layers + 2
        w = words(f"rows {label}", sites + len(self.tokens))
        self.row_keys = (w[:sites, None] | 1) * w[sites:]

    def dither(self, y, site):
        return np.rint(y + (self.row_keys[site, :, None] * (words("columns", y.shape[1]) | 1)).astype(F) * 2.0**-32)

    def r(self, x):
        if not self.config.rotate:
            return x
        u, n = binade(largest(x)) * 2.0**-17, math.gcd(x.shape[1], 64)
        signs = np.array([[(-1) ** (i & j).bit_count() for i in range(n)] for j in range(n)])
        return dot(np.rint(x * (1 / u)).reshape(-1, n), signs).reshape(x.shape) * (u * F(1 / math.sqrt(n)))

    def norm(self, x):
        g = 2.0 ** (7 if x.shape[1] <= 256 else 10) / binade(largest(x))
        h = np.maximum(g, FLOOR)
        return rsqrt(exact_sum(np.rint((x * g) ** 2)) * F(1 / x.shape[1]) + h * F(self.config.norm_epsilon) * h) * g

    def linear(self, x, w):
        y, s = levels(self.r(x))
        self.inputs[w] = np.rint(y), s
        fine = product(np.rint((y - np.rint(y)) * 128), s * 2.0**-7, *self.view[w]) if self.config.rotate else F(0)
        return bf16(product(np.rint(y), s, *self.view[w]) + fine)

    def normed_linear(self, x, gain, w):
        return self.linear(x * self.norm(x) * self.view[gain], w)

    def rows(self, d, site):
        y, scale = levels(self.r(d))
        return self.dither(y, site), scale

    def columns(self, x, site):
        y, scale = levels(x, 0)
        return self.dither(y, site).T, scale

    def through(self, d, w):
        values, scales = quantise(self.r((self.view[w][0] * self.view[w][1]).T))
        return self.r(bf16(product(*d, values, scales)))

    def spread(self, x, gain, d, site):
        f, gain = np.maximum(self.norm(x) * d[1], F(2.0**-120)), self.view[gain]
        values, c = self.columns((self.r(x * gain) if self.config.rotate else x) * f, site)
        return product(d[0].T, None, values, c if self.config.rotate else c * gain)

    def unnorm(self, d, x, gain):
        n = x * self.norm(x)
        self.sums[gain] += total(d * n, 0)[0]
        return (d * self.view[gain] - n * (total(d * n * self.view[gain]) * F(1 / x.shape[1]))) * self.norm(x)

    def narrow(self, d, w, site):
        self.sums[w] += product(*self.columns(d * self.inputs[w][1], site + 1), self.inputs[w][0].T, None)
        return self.through(self.rows(d, site), w)

    def widen(self, d, w, x, site):
        d = self.rows(d, site)
        self.sums[w] += self.r(self.spread(x, w - 1, d, site + 1).T).T
        return self.unnorm(self.through(d, w), x, w - 1)

    def attention(self, qkv):
        heads, kv_heads, size = self.config.heads, self.config.kv_heads, self.config.head_size
        group, (cos, sin) = heads // kv_heads, self.turns
        qkv = qkv.reshape(self.rows_count, len(cos), -1, size)
        output, backs = np.zeros_like(qkv[:, :, :heads]), {}
        for row, head in np.ndindex(len(qkv), heads):
            own = qkv[row][:, [head, heads + head // group, heads + kv_heads + head // group]]
            output[row, :, head], backs[row, head] = attend(*own.swapaxes(0, 1), cos, sin)

        def back(do):
            do, d = do.reshape(output.shape), np.zeros_like(qkv)
            for row, shared in np.ndindex(len(qkv), kv_heads):
                members = range(shared * group, (shared + 1) * group)
                dq, dk, dv, ks, vs = zip(*(backs[row, head](do[row, :, head]) for head in members), strict=True)
                d[row][:, members] = np.stack(dq, 1)
                d[row, :, heads + shared] = turn(sum(dk) * (F(math.log(2)) / ks[0]), cos, -sin)
                d[row, :, heads + kv_heads + shared] = sum(dv) * (1 / vs[0])
            return d.reshape(len(self.tokens), -1)

        return output.reshape(len(self.tokens), -1), back

    def from_layer(self, layer, x):
        """The loss, and the gradient of x."""
        if layer == self.config.layers:
            return self.head(x, 1 + 6 * layer, 8 * layer)
        at, site = 1 + 6 * layer, 8 * layer
        attended, back = self.attention(self.normed_linear(x, at, at + 1))
        m = self.linear(attended, at + 2) + x
        g, u = np.split(self.normed_linear(m, at + 3, at + 4), 2, 1)
        s = sigmoid(g)
        loss, d = self.from_layer(layer + 1, self.linear(s * g * u, at + 5) + m)
        dh = self.narrow(d, at + 5, site)
        d = self.widen(np.hstack([((1 - s) * (g * s) + s) * u * dh, g * s * dh]), at + 4, m, site + 2) + d
        return loss, self.widen(back(self.narrow(d, at + 2, site + 4)), at + 1, x, site + 6) + d

    def head(self, x, gain, site):
        w, hit = 0 if self.config.tied else gain + 1, (np.arange(len(x))[:, None], self.targets[:, None])
        z, (values, scales), peak = self.normed_linear(x, gain, w), self.view[w], 1.5 * 2**30
        below = (z - z.max(1, keepdims=True)) * L
        e = exp(np.maximum(below + (ORIGIN + 30), ORIGIN))
        mass = exact_sum(np.trunc(e))
        loss = np.rint(np.minimum(log2(mass * F(1 / peak)) - below[hit], 2**20) * 2**20).astype(np.int64).sum()
        d, t = (self.dither(e * F(1 / (peak * (1 / 126.9))), site), F(peak * (1 / 126.9)) / mass), e[hit] / mass - 1
        d[0][hit] = 0
        self.sums[w] += self.spread(x, gain, d, site + 1)
        merge(self.sums[w], self.r(x * self.norm(x) * self.view[gain]) * t, self.targets)
        others = bf16(product(*d, *quantise((values * scales).T)))
        return int(loss), self.unnorm(self.r(values[self.targets] * (scales[self.targets] * t) + others), x, gain)

    def run(self):
        loss, d = self.from_layer(0, self.r(self.view[0][0][self.tokens] * self.view[0][1][self.tokens]))
        merge(self.sums[0], self.r(d), self.tokens)
        return loss


def power(base, exponent):
    return 1.0 if not exponent else (half := power(base, exponent >> 1)) * half * (base if exponent & 1 else 1.0)


def adam(m, v, g, optimiser, rates):
    first, second, g = optimiser.adam_beta1, optimiser.adam_beta2, shrink(g, T)
    m, v = shrink(m * F(first) + g * F(1 - first), T), shrink(v * F(second) + g * g * F(1 - second), T * T)
    rate = rates.adam * math.sqrt(1 - power(second, rates.age)) / (1 - power(first, rates.age))
    return rsqrt(v + F(1e-10 * 1e-10)) * m * F(rate), m, v


def muon(m, g, optimiser, rates):
    a, b, c, beta, tall = F(3.4445), F(-4.775), F(2.0315), F(optimiser.muon_momentum), g.shape[0] > g.shape[1]
    m = shrink(m * beta + g, T)
    x = shrink(g + m * beta, T) * 2.0**16
    x = x * rsqrt(total(total(x * x), 0) + 2.0**-20)
    x = x.T if tall else x
    for _ in range(5):
        values, s = quantise(x)
        gram = product(values, s, values, s)
        d = gram.diagonal()[:, None].copy()
        np.fill_diagonal(gram, 0)
        square = product(*quantise(gram), *quantise(gram))
        own, h = (d * c + b) * d + a + square.diagonal()[:, None] * c, d * c + b / 2
        np.fill_diagonal(square, 0)
        x = np.clip(product(*quantise((square * c + gram * (h + h.T)) * s.T), values.T, None) + x * own, -2, 2)
    return (x.T if tall else x) * F(rates.muon * math.sqrt(max(1, g.shape[0] / g.shape[1]))), m


def hashed(label, arrays):
    heads = (struct.pack(f"<BB{x.ndim}Q", x.itemsize, x.ndim, *x.shape) + blake3(x.tobytes()).digest() for x in arrays)
    return blake3(f"gradmint {label}\0".encode() + b"".join(heads)).digest()


def first_state(config, specs, seed):
    def first(spec):
        d = 0.02 / math.sqrt(2 * config.layers) if spec.name.split(".")[-1] in ("out", "down") else 0.02
        drawn = words(f"weights {seed} {spec.name}", math.prod(spec.shape)).astype(F) * F(d * math.sqrt(3) * 2**-31)
        return drawn.reshape(spec.shape) if len(spec.shape) == 2 else np.ones(spec.shape, F)

    return [[first(spec), *[np.zeros(spec.shape, F)] * (1 + (spec.optimiser == "adam"))] for spec in specs]


def step(config, optimiser, state, batches, lanes, seed, rates):
    """What the vectors hash for one step, for a healthy model whose tensors are one part each."""
    view = [quantise(w) if w.ndim == 2 else w for w, *_ in state]
    sums, loss = [[np.zeros_like(w) for w, *_ in state] for _ in range(lanes)], 0
    for index, batch in enumerate(batches):
        loss += MicroBatch(config, view, sums[index * lanes // len(batches)], batch, f"{seed} {index}").run()
    tokens = batches[:, :, 1:].size
    gradient = [shrink(sum(tensor) * F(1 / tokens), T) for tensor in zip(*sums, strict=True)]
    for tensor, g in zip(state, gradient, strict=True):
        rule, rate = (adam, rates.adam) if len(tensor) == 3 else (muon, rates.muon)
        change, *tensor[1:] = rule(*tensor[1:], g, optimiser, rates)
        tensor[0] = shrink(tensor[0] * F(1 - rate * optimiser.weight_decay if g.ndim == 2 else 1) - change, T)
    views = [hashed("view", [v[0].astype(np.int8), v[1][:, 0]] if isinstance(v, tuple) else [v]) for v in view]
    nats = struct.pack("<d", loss / tokens * (2**-20 * math.log(2)))
    return b"".join([nats, *views, hashed("gradient", gradient), *(hashed("state", tensor) for tensor in state)])
