"""Two simulated CUDA cards, on which tensors have real values.

They refuse what a card refuses or would do differently from run to run, count what crosses the bus,
and fail on request. They say nothing of a real card's speed or rounding.
"""

import threading
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

as_host_tensors = torch._C.DisableTorchFunctionSubclass

MOST_EIGH = 32_000

FACTORIES = "arange as_tensor empty eye full linspace logspace ones rand randn tensor zeros"
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
# The host waits for these too: to learn the result's shape, or to check for an error.
WAITS = {
    "nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount", "linalg_cholesky",
    "linalg_eigh", "linalg_eigvalsh", "linalg_svd", "linalg_svdvals", "linalg_inv", "linalg_solve",
}  # fmt: skip
ATOMIC_SUMS = {"scatter_add", "index_add", "scatter_reduce", "index_reduce", "cumsum", "put"}
NEEDS_FINITE = {"linalg_eigh", "linalg_eigvalsh", "linalg_svd", "linalg_svdvals"}


class Misuse(AssertionError):
    """Not a RuntimeError, so that `auto` cannot hide it by leaving for the CPU."""


@dataclass
class Traffic:
    operations: int = 0
    up: list[int] = field(default_factory=list)  # the bytes of each transfer
    down: list[int] = field(default_factory=list)
    waits: Counter = field(default_factory=Counter)  # by cause
    cards: set[int] = field(default_factory=set)


def leaves(value):
    if isinstance(value, list | tuple):
        for part in value:
            yield from leaves(part)
    else:
        yield value


def is_cuda(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"


class OnCard(Tensor):
    machine: "Machine"
    is_cuda, is_cpu = True, False
    device = property(lambda self: torch.device("cuda", self.card))

    @classmethod
    def __torch_function__(cls, function, _types, arguments=(), options=None):
        with as_host_tensors():
            return cls.machine.run(function, arguments, options or {})

    def __reduce_ex__(self, _protocol):
        raise Misuse("A tensor on a card was pickled.")


class Event:
    def __init__(self):
        self._uploads = []

    def record(self, stream):
        self._uploads = list(stream.uploads)

    def synchronize(self):
        if self._uploads:
            OnCard.machine.wait("event", self._uploads)


class Machine:
    """Patches torch, for all threads, until `patch` is undone."""

    def __init__(self, patch):
        self.traffic, self.uploads, self._own = Traffic(), [], threading.local()
        self._fault = None
        patch.setattr(OnCard, "machine", self, raising=False)
        patch.setattr(Tensor, "to", self._moving(Tensor.to))
        patch.setattr(Tensor, "cuda", lambda tensor: tensor.to("cuda"))
        for name in FACTORIES.split():
            patch.setattr(torch, name, self._making(getattr(torch, name)))
        for name, value in {
            "is_available": lambda: True, "device_count": lambda: 2, "current_device": self.current_device,
            "set_device": lambda card: setattr(self._own, "card", card), "current_stream": lambda _: self,
            "Event": Event, "Stream": self._new_stream, "memory_allocated": lambda _: 0, "memory_reserved": lambda _: 0,
            "get_device_properties": self._properties,
        }.items():  # fmt: skip
            patch.setattr(torch.cuda, name, value)

    def measure(self, call):
        self.traffic = Traffic()
        return call(), self.traffic

    def fail(self, error, after=0):
        """Every operation past the next `after` raises this, so nothing can be read back either."""
        self._fault = error and (error, self.traffic.operations + after)

    def current_device(self):
        return getattr(self._own, "card", 0)

    def _properties(self, _card):
        self._operate()
        return SimpleNamespace(total_memory=2**33)

    def _new_stream(self, *_):
        raise Misuse("A new stream keeps its freed memory from all others.")

    def _operate(self):
        self.traffic.operations += 1
        if self._fault and self.traffic.operations > self._fault[1]:
            raise self._fault[0]

    def wait(self, cause, uploads=None):
        """A card may read the source of an upload at any time until someone has waited for it."""
        self.traffic.waits[cause] += 1
        for upload in list(self.uploads) if uploads is None else uploads:
            if upload:
                source, sent = upload
                upload.clear()
                if source.numpy().tobytes() != sent:
                    raise Misuse("A buffer was written before its upload had been waited for.")
        self.uploads[:] = filter(None, self.uploads)

    def _place(self, result, card):
        for tensor in leaves(result):
            if type(tensor) is Tensor:
                tensor.__class__, tensor.card = OnCard, card
        return result

    def _card(self, device):
        index = torch.device(device).index
        self.traffic.cards.add(card := self.current_device() if index is None else index)
        return card

    def _send(self, size):
        self.traffic.up.append(size)
        self.wait("upload")

    def _making(self, make):
        def made(*arguments, **options):
            options.pop("pin_memory", None)
            if not is_cuda(device := options.get("device")):
                return make(*arguments, **options)
            if make.__name__.endswith("tensor"):
                return make(*arguments, **options | {"device": None}).to(device)
            self._operate()
            result = make(*arguments, **options | {"device": "cpu"})
            return self._place(unwritten(result, make.__name__), self._card(device))

        return made

    def _moving(self, convert):
        def to(tensor, *arguments, non_blocking=False, **options):
            given = [*arguments, options.pop("device", None), options.pop("dtype", None)]
            target = next((own for own in given if isinstance(own, str | torch.device)), None)
            dtype = next((own for own in given if isinstance(own, torch.dtype)), tensor.dtype)
            if not is_cuda(target):
                return convert(tensor if target is None else tensor.cpu(), dtype)
            if isinstance(tensor, OnCard):
                if tensor.card != self._card(target):
                    raise Misuse("A tensor went from one card to another.")
                return convert(tensor, dtype)
            self._operate()
            if non_blocking:
                self.traffic.up.append(tensor.nbytes)
                self.uploads.append([tensor, tensor.numpy().tobytes()])
            else:
                self._send(tensor.nbytes)
            return self._place(convert(tensor, dtype, copy=True), self._card(target))

        return to

    def run(self, function, arguments, options):
        """An operation in which some tensor is on a card."""
        name, first = function.__name__, arguments[0] if arguments else None
        if name == "__get__":
            return self._place(function(*arguments), first.card)
        if name in ("__len__", "dim", "size", "numel", "stride", "is_floating_point", "is_complex"):
            return function(*arguments, **options)
        self._operate()
        if name == "cpu" or (name == "numpy" and options.get("force")):
            self.traffic.down.append(first.nbytes)
            self.wait("download")
            return first.clone() if name == "cpu" else first.clone().numpy(force=True)
        if name in ("numpy", "__array__"):
            raise Misuse("NumPy cannot read a tensor on a card.")
        card = self._only_card(name, arguments, options)
        self._check(name, first)
        if name in READS or name in WAITS:
            self.wait(name)
        result = function(*arguments, **options)
        if name == "new_tensor":
            self._send(result.nbytes)
        if name == "linalg_cholesky_ex":  # a failed factor is undefined
            result.L[result.info != 0] = torch.nan
        return self._place(unwritten(result, name), card)

    def _only_card(self, name, arguments, options):
        operands = [*arguments, *options.values()]
        if name in ("__getitem__", "__setitem__"):
            self._index(operands.pop(1))
            if not isinstance(operands[0], OnCard):
                raise Misuse("An index on a card was used on the host.")
        cards = set()
        for operand in leaves(operands[:1] if name == "new_tensor" else operands):
            if isinstance(operand, OnCard):
                cards.add(operand.card)
            elif isinstance(operand, Tensor | np.ndarray) and operand.ndim:
                raise Misuse(f"{name} mixes a card's tensor with the host's.")
        if len(cards) > 1:
            raise Misuse(f"{name} mixes two cards.")
        return cards.pop()

    def _index(self, index):
        for part in index if isinstance(index, tuple) else [index]:
            if isinstance(part, OnCard):
                if part.dtype == torch.bool or not part.ndim:
                    self.wait("index")
            elif isinstance(part, Tensor | np.ndarray | list):
                self._send(np.asarray(part).nbytes)

    def _check(self, name, first):
        if name.rstrip("_") in ATOMIC_SUMS and first.is_floating_point():
            raise Misuse(f"On a card, {name} adds in no fixed order.")
        if name in ("linalg_eigh", "linalg_eigvalsh") and first.shape[:-2].numel() > MOST_EIGH:
            raise Misuse(f"{name} is reported to fail on so many matrices.")
        if name in NEEDS_FINITE and not first.isfinite().all():
            raise Misuse(f"On a card, {name} fails on values that are not finite.")


def unwritten(result, name):
    """Memory that was only reserved holds anything."""
    return result.fill_(torch.nan) if "empty" in name and result.is_floating_point() else result
