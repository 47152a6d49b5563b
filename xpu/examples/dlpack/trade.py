"""Trades tensors with xpu through DLPack, and checks each trade.

    cargo build --example dlpack
    python3 xpu/examples/dlpack/trade.py target/debug/examples/libdlpack.so

It uses NumPy, or PyTorch and CuPy if xpu's default device is a CUDA one.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int32, c_size_t, c_ssize_t, c_void_p, py_object
from typing import Any

import numpy

LEGACY_DEFAULT_STREAM = 1
# A capsule keeps only a pointer to its name, so the names must live for good.
NAMES = {True: b"dltensor_versioned", False: b"dltensor"}
USED_NAMES = {True: b"used_dltensor_versioned", False: b"used_dltensor"}
Destructor = ctypes.PYFUNCTYPE(None, c_void_p)


def declare(library: ctypes.CDLL, name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    function = library[name]
    function.restype, function.argtypes = result, parameters
    return function


new_capsule = declare(ctypes.pythonapi, "PyCapsule_New", py_object, c_void_p, c_char_p, Destructor)
# These take a capsule's address, since a destructor may not make a new reference to its dying object.
is_named = declare(ctypes.pythonapi, "PyCapsule_IsValid", c_int, c_void_p, c_char_p)
pointer_of = declare(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, c_void_p, c_char_p)
rename = declare(ctypes.pythonapi, "PyCapsule_SetName", c_int, c_void_p, c_char_p)

xpu = ctypes.CDLL(sys.argv[1])
last_error = declare(xpu, "trade_last_error", c_char_p)
our_stream = declare(xpu, "trade_stream", c_ssize_t)
new_squares = declare(xpu, "trade_squares", c_void_p, c_size_t, c_size_t, c_bool, POINTER(c_int32))
turn = declare(xpu, "trade_turn", c_void_p, c_void_p, c_size_t, c_size_t)
discard = declare(xpu, "trade_discard", None, c_void_p)
export = declare(xpu, "trade_export", c_void_p, c_void_p, c_bool, c_ssize_t)
delete = declare(xpu, "trade_delete", None, c_void_p, c_bool)
scale_managed = declare(xpu, "trade_scale", c_bool, c_void_p, c_bool, c_float, c_ssize_t)
bytes_in_use = declare(xpu, "trade_bytes_in_use", c_size_t)


def checked(result: Any) -> Any:
    if not result:
        raise BufferError(last_error().decode())
    return result


@Destructor
def delete_unless_taken(capsule: int) -> None:
    for is_versioned, name in NAMES.items():
        if is_named(capsule, name):
            delete(pointer_of(capsule, name), is_versioned)


class Squares:
    """A matrix that an xpu kernel is still filling. Any library's `from_dlpack` takes it, once."""

    def __init__(self, rows: int, columns: int, read_only: bool = False, legacy: bool = False) -> None:
        self.matrix, self.location, self.legacy = None, (c_int32 * 2)(), legacy
        self.matrix = checked(new_squares(rows, columns, read_only, self.location))

    def __del__(self) -> None:
        if self.matrix:
            discard(self.matrix)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.location[0], self.location[1]

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if not self.matrix or copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a matrix is exported once, where it is, with no copy")
        if stream is None:
            stream = LEGACY_DEFAULT_STREAM if our_stream() else 0
        is_versioned = max_version is not None and max_version[0] >= 1 and not self.legacy
        matrix, self.matrix = self.matrix, None
        managed = checked(export(matrix, is_versioned, stream))
        # The address is the first field of the description, which a versioned struct has after 32 bytes.
        self.address = c_void_p.from_address(managed + 32 * is_versioned).value
        return new_capsule(managed, NAMES[is_versioned], delete_unless_taken)


def scale(tensor: Any, factor: float, legacy: bool = False, their_stream: int = 0) -> None:
    """Has an xpu kernel scale another library's tensor in place."""
    capsule = tensor.__dlpack__(stream=our_stream() or None, **({} if legacy else {"max_version": (1, 0)}))
    is_versioned = bool(is_named(id(capsule), NAMES[True]))
    managed = pointer_of(id(capsule), NAMES[is_versioned])
    # The new name tells the capsule that the deleter is now ours to call.
    rename(id(capsule), USED_NAMES[is_versioned])
    checked(scale_managed(managed, is_versioned, factor, their_stream))


def refused(tensor: numpy.ndarray, words: str) -> None:
    references = sys.getrefcount(tensor)
    try:
        scale(tensor, 2.0)
    except BufferError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error about {words}")
    assert sys.getrefcount(tensor) == references, "the deleter was not called exactly once"


def expected_squares(rows: int, columns: int) -> numpy.ndarray:
    return (numpy.arange(rows * columns).astype(numpy.float32) ** 2).reshape(rows, columns)


def numpy_reads_ours(legacy: bool) -> None:
    ours = Squares(1000, 1000, legacy=legacy)
    views = [numpy.from_dlpack(ours)]
    assert views[0].ctypes.data == ours.address and (views[0] == expected_squares(1000, 1000)).all()
    assert bytes_in_use() >= 4_000_000
    letting_go = threading.Thread(target=views.clear)
    letting_go.start()
    letting_go.join()
    Squares(2, 2, legacy=legacy).__dlpack__(max_version=(1, 0))
    assert bytes_in_use() == 0, "a tensor that was dropped, or never taken, still has its memory"


def we_change_numpys(legacy: bool) -> None:
    whole = numpy.ones(100_003, numpy.float32)
    part = whole[3:-1000].reshape(99, 1000)
    references = sys.getrefcount(part)
    scale(part, 3.0, legacy)
    assert (part == 3).all() and (whole[:3] == 1).all() and (whole[-1000:] == 1).all()
    assert sys.getrefcount(part) == references, "the deleter was not called exactly once"


def turned_squares(rows: int, columns: int) -> tuple[Squares, numpy.ndarray]:
    """A strided view of our memory, and what it should hold."""
    ours = Squares(rows, columns)
    ours.matrix = turn(ours.matrix, rows, columns)
    return ours, expected_squares(rows, columns)[1::2].T


def we_change_views(ones: Callable[[], Any], views: list[Callable[[Any], Any]]) -> None:
    """`ones` makes an array of 7 × 33 × 65."""
    for view in views:
        whole, expected = ones(), ones()
        view(expected)[...] = 3
        scale(view(whole), 3.0, their_stream=LEGACY_DEFAULT_STREAM if our_stream() else 0)
        assert (whole == expected).all()


FORWARD_VIEWS: list[Callable[[Any], Any]] = [lambda a: a.swapaxes(0, 2), lambda a: a[1:, ::3, 5:60:2], lambda a: a[2, :, 7]]


def wrong_arrays_are_refused() -> None:
    matrix = numpy.ones((4, 6), numpy.float32)
    refused(matrix.astype(numpy.float64), "holds float64, not float32")
    refused(numpy.lib.stride_tricks.as_strided(matrix, (3, 3), (4, 4)), "may overlap itself")
    refused(numpy.ones(17, numpy.uint8)[1:].view(numpy.float32), "not aligned to 4 bytes")
    matrix.flags.writeable = False
    refused(matrix, "read-only")


def with_numpy() -> None:
    for legacy in (False, True):
        numpy_reads_ours(legacy)
    ours, expected = turned_squares(31, 50)
    assert (numpy.from_dlpack(ours) == expected).all()
    print("NumPy reads our vectors in place")
    assert not is_host() or not numpy.from_dlpack(Squares(2, 2, read_only=True)).flags.writeable
    try:
        scale(numpy.ones(1, numpy.float32), 1.0)
    except BufferError as error:
        assert "host backend" in str(error) and not is_host(), error
        print(f"this device cannot change NumPy's arrays: {error}")
        return
    for legacy in (False, True):
        we_change_numpys(legacy)
    we_change_views(lambda: numpy.ones((7, 33, 65), numpy.float32), [*FORWARD_VIEWS, lambda a: a[::-2, 3:, ::-1]])
    wrong_arrays_are_refused()
    print("our kernel changes NumPy's arrays in place")


def is_host() -> bool:
    """Whether even device memory is on the CPU."""
    try:
        return Squares(0, 0, read_only=True).__dlpack_device__()[0] == 1
    except BufferError:
        return False


def with_torch_and_cupy() -> None:
    """Each side has work in flight on a stream of its own, and the host waits only to compare."""
    import cupy
    import torch

    side = 4096
    expected = expected_squares(side, side)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        ours = Squares(side, side)
        tensor = torch.from_dlpack(ours)
        theirs = tensor + tensor
        scale(theirs, 0.25, their_stream=stream.cuda_stream)
        assert tensor.data_ptr() == ours.address and ((theirs * 2).cpu().numpy() == expected).all()
    ours, turned = turned_squares(31, 50)
    assert (torch.from_dlpack(ours).cpu().numpy() == turned).all()
    we_change_views(lambda: torch.ones((7, 33, 65), device="cuda"), FORWARD_VIEWS)
    print("PyTorch reads our vectors, and our kernel changes its tensors, in place")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        ours = Squares(side, side)
        array = cupy.from_dlpack(ours)
        theirs = array + array
        scale(theirs, 0.25, their_stream=stream.ptr)
        assert array.data.ptr == ours.address and ((theirs * 2).get() == expected).all()
    print("CuPy reads our vectors, and our kernel changes its arrays, in place")


if __name__ == "__main__":
    if our_stream():
        with_torch_and_cupy()
    else:
        with_numpy()
