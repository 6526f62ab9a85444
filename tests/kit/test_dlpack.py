"""Passes arrays through Gantry by DLPack, with NumPy and, if it is there, PyTorch.

Usage: test_dlpack.py LIBGANTRY
"""

import ctypes
import importlib.util
import sys
import unittest
import weakref

import numpy as np

gantry = ctypes.PyDLL(sys.argv.pop(1))
gantry.gantry_error_message.restype = ctypes.c_char_p
python = ctypes.pythonapi
python.PyCapsule_GetPointer.restype = ctypes.c_void_p
python.PyCapsule_New.restype = ctypes.py_object
NAME = b"dltensor_versioned"
USED = b"used_dltensor_versioned"


def check(status):
    if status:
        raise BufferError(gantry.gantry_error_message().decode())


class Tensor:
    def __init__(self, array):
        self.handle = ctypes.c_void_p()
        capsule = ctypes.py_object(array.__dlpack__(max_version=(1, 0)))
        managed = ctypes.c_void_p(python.PyCapsule_GetPointer(capsule, NAME))
        check(gantry.gantry_tensor_from_dlpack(managed, ctypes.byref(self.handle)))
        python.PyCapsule_SetName(capsule, USED)

    def __del__(self):
        gantry.gantry_release(self.handle)

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **_):
        managed = ctypes.c_void_p()
        check(gantry.gantry_tensor_to_dlpack(self.handle, ctypes.byref(managed)))
        return python.PyCapsule_New(managed, NAME, None)


class Exchange(unittest.TestCase):
    def test_dtypes_and_views_come_back_in_place(self):
        for dtype in [
            "f2",
            "f4",
            "f8",
            "i1",
            "i2",
            "i4",
            "i8",
            "u1",
            "u2",
            "u4",
            "u8",
            "?",
        ]:
            whole = np.arange(60).astype(dtype).reshape(3, 4, 5)
            for view in (
                whole,
                whole.T,
                whole[::-1, 1:, ::2],
                whole[1, 2, 3, ...],
                whole[:0],
            ):
                back = np.from_dlpack(Tensor(view))
                np.testing.assert_array_equal(back, view, strict=True)
                self.assertTrue(back.flags.writeable)
                self.assertTrue(back.size == 0 or back.ctypes.data == view.ctypes.data)

    def test_read_only_stays_so(self):
        self.assertFalse(
            np.from_dlpack(Tensor(np.broadcast_to(1.0, (4, 4)))).flags.writeable
        )

    def test_the_source_lives_as_long_as_its_last_user(self):
        source = np.ones(7)
        alive = weakref.ref(source)
        back = np.from_dlpack(Tensor(source))
        del source
        self.assertIsNotNone(alive())
        del back
        self.assertIsNone(alive())

    def test_refusals_name_the_cause(self):
        self.assertRaisesRegex(BufferError, "code 5", Tensor, np.zeros(2, complex))
        self.assertRaisesRegex(BufferError, "rank", Tensor, np.zeros((1,) * 9))

    @unittest.skipUnless(importlib.util.find_spec("torch"), "PyTorch is not installed")
    def test_pytorch(self):
        import torch

        for dtype in torch.float32, torch.bfloat16, torch.int64, torch.bool:
            view = torch.arange(12).to(dtype).reshape(3, 4).T[1:]
            back = torch.from_dlpack(Tensor(view))
            self.assertEqual((back.data_ptr(), back.dtype), (view.data_ptr(), dtype))
            self.assertTrue(torch.equal(back, view))


unittest.main()
